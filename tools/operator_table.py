"""Writes docs/reference/operators.md from the catalog.

MXNet lives in an environment of its own, so the columns of libraries that are not installed stay
as they are. Run this in each environment.
"""

from pathlib import Path

from largetensor.backends import get_backend
from largetensor.catalog import families, operators
from largetensor.catalog.cases import cases_of
from largetensor.model.errors import UsageError

PAGE = Path(__file__).parents[1] / "docs/reference/operators.md"
SETS = ("numpy", "torch", "jax", "jax_x64", "cupy", "mxnet_np", "mxnet_nd")
INTRODUCTION = """\
# Operators by backend

This page is generated from the catalog by `python tools/operator_table.py`.

A cell has the dtype in which the operator's `broad` case runs, and is empty where the library lacks
it. One marked * runs on the physical tier only. A library may still turn out to lack a dtype, which
is `unsupported`.
"Variants" counts the declared geometries, values and [model forms](catalog.md#model-forms), before
the `full` profile varies them.
"""
Table = dict[str, dict[str, str]]  # by operator, then by heading


def _cell(op: str, name: str) -> str:
    choice = next(cases_of(op, "broad", [get_backend(name)]))
    return "" if choice.why_unsupported else choice.dtype + " *" * bool(choice.entry.physical_only)


def read() -> Table:
    lines = PAGE.read_text("utf-8").splitlines() if PAGE.exists() else []
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    return {row[1]: dict(zip(rows[0], row, strict=True)) for row in rows[2:]}


def column(name: str) -> tuple[str, dict[str, str]]:
    heading = f"{name} {get_backend(name).version.partition('+')[0]}"
    return heading, {op: _cell(op, name) for op in operators()}


def _kept_column(name: str, old: Table) -> tuple[str, dict[str, str]]:
    heading = next((h for row in old.values() for h in row if h.split()[0] == name), name)
    return heading, {op: old.get(op, {}).get(heading, "?") for op in operators()}


def main() -> None:
    old, columns = read(), {}
    for name in SETS:
        try:
            # MXNet's environment has an old NumPy.
            is_kept = name == "numpy" and old and get_backend(name).version.startswith("1.")
            heading, cells = _kept_column(name, old) if is_kept else column(name)
        except UsageError:
            heading, cells = _kept_column(name, old)
        columns[heading] = cells
    family_of = {entry.op: family for family, entries in families()[::-1] for entry in entries}
    rows = [["Family", "Operator", "Variants", *columns], ["---"] * (3 + len(columns))]
    rows += [
        [family_of[op], f"`{op}`", str(len(entries)), *(cells[op] for cells in columns.values())]
        for op, entries in operators().items()
    ]
    counts = ", ".join(
        f"{heading} has {sum(cell not in ('', '?') for cell in cells.values())}"
        for heading, cells in columns.items()
    )
    lines = [INTRODUCTION, f"Of {len(operators())} operators, {counts}.", ""]
    PAGE.write_text("\n".join([*lines, *(f"| {' | '.join(row)} |" for row in rows), ""]), "utf-8")


if __name__ == "__main__":
    main()

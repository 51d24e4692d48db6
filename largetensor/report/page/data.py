"""What the page's script is given: a short row for every result, and more for a failure."""

import math
import shlex
from typing import Any

from largetensor.model.quantities import format_bytes
from largetensor.model.sources import BOUNDARIES
from largetensor.report.overview import STATES, Overview, cause_of, command_of
from largetensor.report.results import Result, kernel_seconds, label_of, large_sizes
from largetensor.report.text import visible

_MOST_ELEMENTS = 10**30


def _length(size: dict[str, Any]) -> int:
    """Of the damaged tensor, which may be far smaller than the largest one."""
    mismatch = size.get("mismatch", {})
    ends = [stop for _, stop in (*size.get("wrong", ()), *size.get("unwritten", ()))]
    if ends and "shape" in mismatch and mismatch.get("tensor") == size.get("tensor"):
        return max(1, min(math.prod(mismatch["shape"]), _MOST_ELEMENTS), *ends)
    return max(1, size["elements"], *ends)


def _strip(size: dict[str, Any]) -> dict[str, Any]:
    return {
        "label": visible(size.get("label", f"{size['elements']:,} elements")),
        "verdict": size["verdict"],
        "tensor": visible(size.get("tensor", "")),
        "elements": size["elements"],
        "length": _length(size),
        "wrong": size.get("wrong", []),
        "unwritten": size.get("unwritten", []),
    }


def _script_command(result: Result, command: str) -> str:
    """For a file from before results carried their scripts."""
    if "reproducer" in result or "no_reproducer" in result:
        return ""
    if not command.startswith(f"largetensor run {shlex.quote(result['id'])} "):
        return ""
    return shlex.join(["largetensor", "repro", "RESULTS.json", result["id"]])


def _failure(result: Result) -> dict[str, Any]:
    command = command_of(result)
    large = large_sizes(result)
    sizes = [size for size in result["sizes"] if size in large or size["verdict"] != "passed"]
    return {
        "cause": visible(result.get("cause", "")) or cause_of(result),
        "command": visible(command),
        "reproducer": visible(result.get("reproducer", "")),
        "noReproducer": visible(result.get("no_reproducer", "")),
        "scriptCommand": visible(_script_command(result, command)),
        "attempts": result.get("attempts", 1),
        "boundaries": sorted({*result.get("boundaries", ()), *BOUNDARIES}),
        "strips": list(map(_strip, sizes)),
    }


def _facts(result: Result) -> str:
    if not result["seconds"]:
        return ""
    facts = [f"{kernel_seconds(result):.2f} s in the operator, {result['seconds']:.2f} s in all"]
    facts += [f"{format_bytes(result['peak_bytes'])} used"] if result["peak_bytes"] else []
    facts += [f"seed {result['seed']}"] if "seed" in result else []
    facts += [f"on {visible(result['host'])}"] if result.get("host") else []
    return "; ".join(facts)


def page_data(overview: Overview) -> dict[str, Any]:
    """The rows come with the most urgent first. Names that many share are given once."""
    ops: dict[str, int] = {}
    columns: dict[tuple[str, str, str], int] = {}
    rows = []
    for rank, state in enumerate(STATES):
        results = overview.by_state[state]
        if state == "failed":
            results = sorted(results, key=lambda r: (not overview.is_new(r), cause_of(r)))
        for result in results:
            column = result["backend"], result["device"], result["tier"]
            rows.append(
                [
                    visible(result["id"]),
                    ops.setdefault(result["op"], len(ops)),
                    columns.setdefault(column, len(columns)),
                    rank,
                    label_of(result),
                    int(state == "failed" and overview.is_new(result)),
                    _facts(result),
                    visible(result["diagnosis"]),
                    _failure(result) if state in ("failed", "flaky", "known") else None,
                ]
            )
    return {
        "states": STATES,
        "ops": list(map(visible, ops)),
        "columns": [list(map(visible, column)) for column in columns],
        "rows": rows,
    }

"""Operators that reduce an axis."""

from typing import Any

from largetensor.catalog.entry import INTEGERS, REALS, Entry
from largetensor.model.patterns import Integers, integers
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

# In these, the default pattern gives every tail a sum of its own, and a total near zero that a wrap
# moves by more than its tolerance. In narrower ones, a single total can be right by chance.
_EXACT_TOTALS = ("int32", "int64", "float32", "float64", "complex64", "complex128")
# The extremes of a bool tensor stand in its first period already.
_ORDERED = tuple(name for name in REALS if name != "bool")


def _reduction(
    op: str,
    variant: str,
    shape: Any,
    axis: int | None,
    pattern: Integers | None = None,
    **rest: Any,
) -> Entry:
    return Entry(
        op,
        variant,
        lambda dtype: (virtual(shape, dtype, pattern),),
        lambda xp, x: getattr(xp, op)(x, axis=axis),
        lambda x: getattr(x, op)(axis=axis),
        **rest,
    )


def _dense_columns(dtype: str) -> tuple[Any, ...]:
    # The tail differs from the rest, or a wrap would move the mean by less than its tolerance.
    return (virtual((N, 50), dtype, integers(1, 3)).updated(slice(N - N // 100, None), 2),)


ENTRIES = [
    _reduction("sum", "flat", (N,), None, dtype="float32", dtypes=_EXACT_TOTALS, rounds=True),
    _reduction("sum", "flat_dense", (N,), None, integers(1, 100), dtypes=INTEGERS),
    _reduction("sum", "columns", (N, 50), 0, dtype="float32", rounds=True),
    _reduction("sum", "rows", (N, 1001), 1, rounds=True),
    _reduction("mean", "flat", (N,), None, dtype="float32", dtypes=_EXACT_TOTALS, rounds=True),
    Entry(
        "mean",
        "columns_dense",
        _dense_columns,
        lambda xp, x: xp.mean(x, axis=0),
        lambda x: x.mean(axis=0),
        dtype="float32",
        dtypes=("float32", "float64"),
        rounds=True,
    ),
    *(
        _reduction(op, "flat", (N,), None, dtypes=_ORDERED)
        for op in ("min", "max", "argmin", "argmax")
    ),
    *(_reduction(op, "columns", (N, 1001), 0, dtypes=_ORDERED) for op in ("min", "max")),
    *(_reduction(op, "rows", (N, 1001), 1, dtypes=_ORDERED) for op in ("argmin", "argmax")),
]

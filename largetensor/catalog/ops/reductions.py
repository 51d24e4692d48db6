"""Totals, extremes and counts along an axis."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import FLOATS, INTEGERS, ORDERED, REALS, Entry, Inputs, Trait, quick
from largetensor.catalog.ops.forms import WIDTH, Reference, rows, smooth_rows
from largetensor.catalog.ops.values import dense, filled, one, some
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers, mask
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

# In these, the default pattern gives every tail a sum of its own, and a total near zero that a wrap
# moves by more than its tolerance. In narrower ones, a single total can be right by chance.
_EXACT_TOTALS = ("int32", "int64", *FLOATS, "complex64", "complex128")
_ROWWISE = Trait.GRADIENTS | Trait.BROADCASTS
_EXTREMES = ("min", "max", "argmin", "argmax")


def reduction(
    op: str, variant: str, inputs: Inputs, axis: Any, expect: Reference | None = None
) -> Entry:
    return Entry(op, variant, inputs, expect or getattr(Virtual, op), {"axis": axis})


def _total(op: str, variant: str, inputs: Inputs, axis: Any, **fields: Any) -> Entry:
    return reduction(op, variant, inputs, axis).but(Trait.ROUNDS, **{"dtype": "float32", **fields})


def _dense(op: str, variant: str, *row: int) -> Entry:
    return reduction(op, variant, lambda d: (dense(d, *row),), 0).of_floats()


def _extreme(op: str, variant: str, inputs: Inputs, axis: Any) -> Entry:
    # The extremes of a bool tensor stand in its first period already.
    return reduction(op, variant, inputs, axis).but(dtypes=ORDERED)


def _nan_as(value: float, x: Any) -> Any:
    return np.where(np.isnan(x), x.dtype.type(value), x)


def _with_nans(dtype: str) -> tuple[Any, ...]:
    """Too few to upset the zero sum, and never in the last places, which carry the answer."""
    return (virtual((N,), dtype).updated(some(N - 2, 8), np.nan),)


def _rows_with_nans(dtype: str) -> tuple[Any, ...]:
    return (virtual((N, WIDTH), dtype) * np.where(np.arange(WIDTH) % 7, 1, np.nan).astype(dtype),)


_WITHOUT_NANS: dict[str, Reference] = {
    "nansum": lambda x, axis: _nan_as(0, x).sum(axis),
    "nanmean": lambda x, axis: _nan_as(0, x).sum(axis) / x.dtype.type((x == x).sum(axis)),
    "nanmax": lambda x, axis: _nan_as(-np.inf, x).max(axis),
    "nanmin": lambda x, axis: _nan_as(np.inf, x).min(axis),
    "nanargmax": lambda x, axis: _nan_as(-np.inf, x).argmax(axis),
    "nanargmin": lambda x, axis: _nan_as(np.inf, x).argmin(axis),
}


def signs(dtype: str, *row: int) -> Any:
    """Ones of either sign, so that products stay small."""
    return virtual((N, *row), dtype, mask(0.4)) * -2 + 1


def factors(dtype: str) -> tuple[Any, ...]:
    return (signs(dtype).updated(some(N, 4), [2, 3, 2, 5]),)


def _product(x: Virtual, axis: None) -> Any:
    values, counts, _ = closed.tally(x)
    # A float exponent past 2^24 has no parity.
    powers = np.where(values == -1, 1 - 2 * (counts % 2), values.astype(float) ** counts)
    return np.prod(powers).astype(np.prod(values[:0]).dtype)


def _last_differs(usual: bool) -> Inputs:
    return lambda d: (filled((N,), d, usual).updated(-1, not usual),)


def _truth(op: str, extreme: Reference, share: float) -> list[Entry]:
    flat = reduction(op, "flat", _last_differs(op == "all"), None, lambda x, axis: extreme(x != 0))
    both = flat, rows(op, one(N, 8, pattern=mask(share)), axis=1)
    return [entry.but(dtype="bool", dtypes=REALS) for entry in both]


def _objects(xp: Any, x: Any) -> Any:
    try:
        bool(xp.constraint_check(x, "a false element"))
    except Exception as error:
        if "a false element" not in str(error):
            raise
        return np.True_
    return np.False_


_FLAT, _ROWS, _COLUMNS, _LONG_ROWS = one(N), one(N, WIDTH), one(N, 50), one(2, N)
_STRIPS = one(N, 4096)  # mocked memory is quick at passes over these columns

ENTRIES = [
    *quick(
        _total("sum", "flat", _FLAT, None, dtypes=_EXACT_TOTALS),
        reduction("sum", "flat_dense", one(N, pattern=integers(1, 100)), None).but(dtypes=INTEGERS),
        _total("sum", "columns", _COLUMNS, 0),
        _total("sum", "rows", _ROWS, 1, dtype="int8").but(_ROWWISE | Trait.OUT),
        _total("mean", "flat", _FLAT, None, dtypes=_EXACT_TOTALS),
        _dense("mean", "columns_dense", 50),
        *(_extreme(op, "flat", _FLAT, None) for op in _EXTREMES),
        *(_extreme(op, "columns", _STRIPS, 0) for op in ("min", "max")),
        *(_extreme(op, "rows", _ROWS, 1) for op in ("argmin", "argmax")),
    ),
    *(_extreme(op, "rows", _ROWS, 1).but(_ROWWISE) for op in ("min", "max")),
    *(_extreme(op, "columns", _STRIPS, 0) for op in ("argmin", "argmax")),
    *(_extreme(op, "last_axis", _LONG_ROWS, -1).but(Trait.FAR) for op in _EXTREMES),
    *(_extreme(op, "middle_axis", one(3, N, 50), 1) for op in _EXTREMES),
    *(_extreme(op, "short_axes", one(N, N, N), None) for op in _EXTREMES),
    _total("mean", "rows", _ROWS, 1, dtypes=FLOATS).but(_ROWWISE),
    _total("mean", "columns", _COLUMNS, 0, dtypes=FLOATS),
    *(
        _total(op, "last_axis", _LONG_ROWS, -1, dtypes=FLOATS).but(Trait.FAR)
        for op in ("sum", "mean")
    ),
    *(_total(op, "middle_axis", one(3, N, 50), 1, dtypes=FLOATS) for op in ("sum", "mean")),
    *(_dense(op, "flat_one_signed") for op in ("sum", "mean")),
    _dense("sum", "columns_dense", 50),
    _dense("mean", "integers").but(dtype="int8", dtypes=INTEGERS),
    reduction("sum", "count", one(N, pattern=mask(0.99)), None).but(
        Trait.FAR, dtype="bool", dtypes=("bool",)
    ),
    *(
        entry
        for op, expect in _WITHOUT_NANS.items()
        for entry in (
            reduction(op, "flat", _with_nans, None, expect).of_floats(Trait.ROUNDS),
            rows(op, _rows_with_nans, axis=1).of_floats(),
        )
    ),
    reduction(
        "ptp", "flat", one(N, pattern=integers(1, 100)), None, lambda x, axis: x.max() - x.min()
    ).but(dtypes=ORDERED),
    rows("ptp", one(N, WIDTH, pattern=integers(1, 100)), axis=1).but(dtypes=ORDERED),
    reduction("prod", "flat", factors, None, _product).but(
        dtype="float32", dtypes=("int8", *FLOATS)
    ),
    smooth_rows("prod", lambda d: (signs(d, 50) * virtual((N, 1), d, integers(1, 3)),), axis=1),
    *_truth("any", Virtual.max, 0.07),
    *_truth("all", Virtual.min, 0.93),
    *(
        reduction("count_nonzero", variant, inputs, axis, lambda x, axis: (x != 0).sum(axis)).but(
            Trait.FAR, dtypes=REALS
        )
        for variant, inputs, axis in (
            ("flat", one(N, pattern=mask(0.99)), None),
            ("rows", one(N, 50, pattern=mask(0.5)), 1),
        )
    ),
    Entry(
        "constraint_check",
        "flat",
        _last_differs(True),
        lambda x: ~x.min(),
        call=_objects,
        dtype="bool",
        dtypes=("bool",),
    ),
]

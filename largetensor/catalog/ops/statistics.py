"""Spreads, ranks and histograms."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import FLOATS, INTEGERS, ORDERED, Entry, Trait
from largetensor.catalog.ops.forms import WIDTH, rows, smooth_rows
from largetensor.catalog.ops.reductions import reduction
from largetensor.catalog.ops.values import banded, dense, followed, one, towering
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers, mask, uniform
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

_BINS = 4


def variance(x: Any, axis: Any, keepdims: bool = False) -> Any:
    wide = x.astype("float64")
    return np.square(wide - wide.mean(axis, keepdims=True)).mean(axis, keepdims=keepdims)


def _spread(op: str, power: float) -> list[Entry]:
    def expect(x: Any, axis: Any) -> Any:
        return (variance(x, axis) ** power).astype(x.dtype)

    return [
        reduction(op, "flat", lambda d: (towering(d),), None, expect).of_floats(),
        reduction(op, "flat_dense", lambda d: (dense(d),), None, expect).of_floats(),
        reduction(op, "columns_dense", lambda d: (dense(d, 50),), 0, expect).of_floats(),
        smooth_rows(op, one(N, WIDTH), axis=1),
    ]


def _quantile(x: Virtual, share: float) -> Any:
    position = share * (x.size - 1)
    low, high = closed.sort(x).at([int(position), int(np.ceil(position))]).astype(float)
    return low + (high - low) * (position % 1)


def _rank(op: str, *half: float) -> list[Entry]:
    # Libraries differ on the median of an even count, and N is odd.
    long = reduction(
        op,
        "flat",
        followed(lambda d: (banded(d),), *half),
        0,
        lambda x, *_, axis: _quantile(x, 0.5),
    )
    return [
        rows(op, followed(one(N, WIDTH, pattern=uniform(-4, 4)), *half), axis=1).of_floats(),
        long.of_floats().but(dtypes=ORDERED),
    ]


def _counts(x: Virtual, length: int) -> Any:
    values, counts, _ = closed.tally(x)
    found = np.zeros(length, np.int64)
    np.add.at(found, values.astype(np.int64), counts)
    return found


def _crowded(d: str) -> tuple[Any, ...]:
    """Nearly all in one bin, whose count so passes 2^24 at the same size as the elements do."""
    strays = virtual((N,), "bool", mask(0.002))
    return (np.where(strays, np.dtype(d).type(0), np.minimum(dense(d), 2)) + 0.5,)


def _weighted(d: str) -> tuple[Any, ...]:
    return virtual((N, WIDTH), d), virtual((N, WIDTH), d, integers(1, 5))


def _average(x: Any, weights: Any, axis: int) -> Any:
    return ((x * weights).sum(axis, "float64") / weights.sum(axis, "float64")).astype(x.dtype)


ENTRIES = [
    *_spread("var", 1),
    *_spread("std", 0.5),
    *_rank("median"),
    *_rank("quantile", 0.5),
    *_rank("percentile", 50),
    reduction("average", "rows", _weighted, 1, _average).of_floats(
        Trait.APPROXIMATES | Trait.GRADIENTS
    ),
    reduction("average", "flat_dense", lambda d: (dense(d), dense(d)), 0, _average).of_floats(),
    Entry(
        "histogram",
        "flat",
        _crowded,
        lambda x, bins, range: _counts(x, bins),
        {"bins": _BINS, "range": (0, _BINS)},
        "float32",
        FLOATS,
        Trait.FAR,
    ),
    Entry(
        "bincount",
        "flat",
        lambda d: (dense(d),),
        lambda x, minlength: _counts(x, minlength),
        {"minlength": _BINS},
        dtypes=[name for name in INTEGERS if name != "uint64"],
        traits=Trait.FAR,
    ),
    rows("trapezoid", one(N, WIDTH, pattern=uniform(0, 4)), axis=1).of_floats(),
    reduction(
        "trapezoid",
        "flat",
        one(N),
        0,
        lambda x, axis: x.sum() - (x.at(0) + x.at(-1)) / x.dtype.type(2),
    ).of_floats(),
]

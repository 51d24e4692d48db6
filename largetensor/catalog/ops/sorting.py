"""Operators that put values in order. Their inputs have no ties, or the order is the stable one."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import FLOATS, ORDERED, Entry, Trait, quick
from largetensor.catalog.ops.forms import mapped, rows
from largetensor.catalog.ops.values import PEAKS, banded, followed, one, peaked, tieless
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers
from largetensor.model.symbols import N, derived
from largetensor.model.virtual import Virtual

_WIDTH = 256
_WIDE_ENOUGH = ("int32", "int64", *FLOATS)


def _tieless(dtype: str) -> tuple[Any, ...]:
    return (tieless(dtype, _WIDTH),)


def _on_rows(op: str, *more: Any, reference: Any = None) -> Entry:
    entry = rows(op, followed(_tieless, *more), reference, axis=1)
    return entry.but(dtype="float32", dtypes=_WIDE_ENOUGH)


def _long(op: str, inputs: Any, expect: Any, **options: Any) -> Entry:
    return Entry(op, "long_axis", inputs, expect, options, dtypes=ORDERED)


def _top_of_rows(x: Any, k: int, axis: int) -> tuple[Any, Any]:
    order = np.argsort(-x, axis)[:, :k]
    return np.take_along_axis(x, order, axis), order


def _top(x: Virtual, k: int, axis: int) -> tuple[Any, Any]:
    values, _, firsts = closed.tally(x)
    return values[::-1][:k], firsts[::-1][:k]


def _unique(x: Virtual, *parts: str) -> tuple[Any, ...]:
    values, counts, firsts = closed.tally(x)
    inverse = mapped(lambda each: np.searchsorted(values, each))(x)
    found = {"values": values, "indices": firsts, "inverse": inverse, "counts": counts}
    return tuple(found[part] for part in parts)


_UNIQUES = {
    "unique": ("values",),
    "unique_counts": ("values", "counts"),
    "unique_inverse": ("values", "inverse"),
    "unique_all": ("values", "indices", "inverse", "counts"),
}

ENTRIES = [
    _on_rows("sort").but(Trait.GRADIENTS),
    _long("sort", one(N), lambda x, axis, stable: closed.sort(x), axis=0, stable=True),
    _on_rows("argsort"),
    _long("argsort", one(N), lambda x, axis, stable: closed.argsort(x), axis=0, stable=True),
    *quick(
        _on_rows("topk", 4, reference=_top_of_rows).but(Trait.GRADIENTS),
        _long("topk", lambda d: (peaked(d, 100, 1, integers(1, 60)), PEAKS), _top, axis=0),
    ),
    _on_rows("kthvalue", 7, reference=lambda x, k, axis: np.sort(x, axis)[:, k]),
    _long(
        "kthvalue",
        lambda d: (banded(d), derived(lambda n: n // 2)),
        lambda x, k, axis: closed.sort(x).at(k),
        axis=0,
    ),
    *(
        _long(op, one(N), lambda x, parts=parts: _unique(x, *parts)).but(
            Trait.SLOW if "inverse" in parts else Trait.NONE
        )
        for op, parts in _UNIQUES.items()
    ),
]

"""Operators that find or choose elements."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import ORDERED, REALS, Entry, Trait
from largetensor.catalog.ops.forms import GEOMETRIES, WIDTH, rows
from largetensor.catalog.ops.values import filled, followed, one
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers, mask, uniform
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

_SPARSE = mask(0.07)
_COLUMNS = 50


def _finder(op: str, variant: str, expect: Any, *shape: Any) -> Entry:
    return Entry(op, variant, one(*shape, pattern=_SPARSE), expect, dtype="bool")


def _where(variant: str, shape: Any) -> Entry:
    return Entry(
        "where",
        variant,
        lambda d: (virtual(shape, "bool", mask(0.4)), virtual(shape, d), virtual(shape, d)),
        np.where,
        traits={"flat": Trait.QUICK, "rows": Trait.GRADIENTS}.get(variant, Trait.NONE),
    )


def _places(ordered: Virtual, wanted: Any) -> Any:
    values, counts, _ = closed.tally(ordered)
    return np.cumsum([0, *counts])[np.searchsorted(values, wanted)]


def lower_triangle(rows: int, columns: int, dtype: str = "bool") -> Any:
    """With its diagonal in the last rows, where a wrapped row number would miss it."""
    return closed.concat(
        [filled((rows - columns, columns), dtype, 0), np.tri(columns, dtype=dtype)]
    )


def _triangle_indices(op: str, rows: int) -> Any:
    corner = np.tri(_COLUMNS, dtype=bool)
    ones = filled((rows - _COLUMNS, _COLUMNS), "bool", True)
    return closed.nonzero(closed.concat([corner, ones] if op == "tril" else [ones, corner.T]))


def _triangles(op: str, k: Any) -> list[Entry]:
    return [
        Entry(
            f"{op}_indices",
            "tall",
            lambda _: (N, k, _COLUMNS),
            lambda rows, *_: _triangle_indices(op, rows),
            dtype="int64",
            dtypes=("int64",),
        ),
        Entry(
            f"{op}_indices_from",
            "tall",
            followed(one(N, _COLUMNS), k),
            lambda x, _: _triangle_indices(op, len(x)),
            traits=Trait.SHAPE_ONLY,
        ),
    ]


def _edges(dtype: str) -> Any:
    return np.array([20, 50, 90], dtype)


_LEVELS = one(N, pattern=integers(1, 120))

ENTRIES = [
    _finder("nonzero", "flat", closed.nonzero, N).but(Trait.QUICK),
    _finder("nonzero", "rows", closed.nonzero, N, WIDTH),
    _finder("flatnonzero", "flat", lambda x: closed.nonzero(x)[0], N),
    _finder("argwhere", "flat", lambda x: closed.nonzero(x)[0][:, None], N),
    *(_where(variant, shape) for variant, shape in GEOMETRIES.items()),
    Entry(
        "searchsorted",
        "long_axis",
        lambda d: (closed.sort(*_LEVELS(d)), np.arange(1, 121).astype(d)),
        _places,
        dtypes=ORDERED,
    ),
    rows("searchsorted", lambda d: (_edges(d), *_LEVELS(d)), variant="many_values").but(
        dtypes=ORDERED
    ),
    rows("digitize", lambda d: (*_LEVELS(d), _edges(d)), variant="flat").but(dtypes=ORDERED),
    rows(
        "isin", lambda d: (virtual((N,), d, integers(0, 5)), np.array([1, 3], d)), variant="flat"
    ).but(dtypes=ORDERED),
    rows(
        "interp",
        lambda d: (virtual((N,), d, uniform(20, 90)), _edges(d), np.array([3, -1, 8], d)),
        variant="flat",
    ).but(Trait.APPROXIMATES, dtype="float64", dtypes=("float64",)),
    *_triangles("tril", 0),
    *_triangles("triu", _COLUMNS - N),
    Entry(
        "diag_indices_from",
        "square",
        one(N, N),
        lambda x: (closed.arange(0, len(x)),) * 2,
        dtypes=REALS,
        traits=Trait.SHAPE_ONLY,
    ),
]

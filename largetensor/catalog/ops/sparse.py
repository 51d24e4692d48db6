"""Conversions to and from sparse matrices, which go in and come out as their dense parts."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.forms import WIDTH, Reference
from largetensor.catalog.ops.values import filled, points, some
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

_COUNT = 64


def _values(d: str) -> Virtual:
    return virtual((_COUNT,), d, integers(1, 60))


def _triplets(d: str) -> tuple[Any, ...]:
    return (*points(WIDTH, _COUNT), _values(d), (N, WIDTH))


def _dense(rows: Any, columns: Any, values: Any, shape: Any) -> Any:
    return filled(shape, values.dtype, 0).updated((rows, columns), values)


def _matrix(d: str) -> tuple[Any, ...]:
    return (_dense(*_triplets(d)),)


def _by_columns(d: str) -> tuple[Any, ...]:
    """Else the walk down each column would page the whole matrix in again."""
    return (_dense(*_triplets(d)).T,)


def _coo(x: Virtual) -> tuple[Any, ...]:
    rows, columns = (each.dense() for each in closed.nonzero(x))
    return rows, columns, x.at(rows, columns)


def _pointers(places: Any, length: int) -> Any:
    distinct, counts = np.unique(places, return_counts=True)
    return closed.cumsum(filled((length + 1,), "int64", 0).updated(distinct + 1, counts))


def _csr(x: Virtual) -> tuple[Any, ...]:
    rows, columns, values = _coo(x)
    return _pointers(rows, len(x)), columns, values


def _csc(x: Virtual) -> tuple[Any, ...]:
    rows, columns, values = _coo(x)
    order = np.argsort(columns, kind="stable")
    return _pointers(columns, x.shape[1]), rows[order], values[order]


def _doubled(d: str) -> tuple[Any, ...]:
    *parts, shape = _triplets(d)
    return (*(closed.concat([each, each]) for each in parts), shape)


def _coalesced(rows: Any, columns: Any, values: Any, shape: Any) -> tuple[Any, ...]:
    rows, columns, values = (each[:_COUNT].dense() for each in (rows, columns, values))
    order = np.lexsort((columns, rows))
    return rows[order], columns[order], 2 * values[order]


def _product_inputs(d: str) -> tuple[Any, ...]:
    return np.arange(_COUNT), some(N, _COUNT), _values(d), (_COUNT, N), virtual((N, 64), d)


def _entry(op: str, inputs: Inputs, expect: Reference) -> Entry:
    return Entry(f"sparse_{op}", "rows", inputs, expect).of_floats(Trait.ROUNDS | Trait.INDEXED)


ENTRIES = [
    _entry("from_dense", _matrix, _coo),
    _entry("csr_matrix", _matrix, _csr),
    _entry("to_csc", _by_columns, _csc),
    _entry("to_dense", _triplets, _dense),
    _entry("coalesce", _doubled, _coalesced),
    _entry("dot", _product_inputs, lambda _, columns, values, __, x: values[:, None] * x[columns]),
    _entry(
        "where", lambda d: (*_matrix(d), virtual((N, WIDTH), d), virtual((N, WIDTH), d)), np.where
    ),
]

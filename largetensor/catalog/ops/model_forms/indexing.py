"""Reading and writing aligned rows by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops import scatter
from largetensor.catalog.ops.model_forms.form import (
    exact,
    forward_only,
    halved,
    in_bfloat16,
    through,
    without_bfloat16,
)
from largetensor.catalog.ops.model_forms.inputs import NARROW_WIDTH, ROWS, WIDE, WIDE_WIDTH, Shape
from largetensor.catalog.ops.values import filled, followed, labels, one, small, some
from largetensor.model.patterns import mask
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, indices, virtual

_WIDTH = 256  # of a table whose chosen rows each have values of their own
_TABLE = (N, _WIDTH)
_BAGS = (16, 4)


def _only_rows(table: Virtual, ids: Virtual, rows: Any) -> Any:
    return filled(table.shape, table.dtype.name, 0).updated(ids, rows)


def _rows_of_table(op: str, **options: Any) -> Entry:
    form = exact(op, "table_rows", lambda d: (virtual(_TABLE, d), some(N)), **options)
    return form.but(
        Trait.INDEXED, expect=lambda table, ids, **_: table[ids], expect_gradients=_only_rows
    )


def _bagged(d: str) -> tuple[Any, ...]:
    """The rows of a bag never tie, and each is the largest in some columns."""
    ids = indices(_BAGS, "int32", into=N)
    places = 5 * np.arange(64).reshape(*_BAGS, 1) + np.arange(_WIDTH)
    return ids, virtual(_TABLE, d).updated(ids, (8 + places % 64).astype(d))


def _to_largest_rows(ids: Virtual, table: Virtual, cotangent: Any) -> Any:
    rows = table[ids].dense()
    is_largest = rows == rows.max(axis=1, keepdims=True)
    return _only_rows(table, ids, np.where(is_largest, cotangent[:, None], 0).astype(table.dtype))


def _update(op: str, inputs: Inputs, expect_gradients: Callable[..., Any]) -> Entry:
    form = halved(scatter.ENTRIES, op, "rows", inputs=inputs, expect_gradients=expect_gradients)
    return form.but(Trait.GRADIENTS)


def _new_rows(d: str) -> tuple[Any, ...]:
    return virtual(_TABLE, d), some(N), virtual((64, _WIDTH), d)


def _places(shape: Shape) -> Any:
    return labels(shape[1], N, 1, *shape[2:])


def _along_axis(op: str, name: str, shape: Shape) -> Entry:
    def inputs(d: str) -> tuple[Any, ...]:
        return virtual(shape, d), _places(shape), virtual((N, 1, *shape[2:]), d)

    return exact(op, name, inputs, axis=1).but(Trait.INDEXED, scratch=[0])


def _picked(shape: Shape) -> Inputs:
    return lambda d: (virtual(shape, d), labels(shape[1], N, *shape[2:]))


_READS = [
    # The source is small and has an axis before the indexed one, and only the output is large.
    forward_only(
        exact("take", "small_source", lambda d: (virtual((2, 29, 1024), d), labels(29, N)), axis=1)
    ).but(Trait.INDEXED),
    _rows_of_table("take", axis=0),
    exact("take", "wide", followed(one(*WIDE), np.arange(WIDE_WIDTH) * 5 % WIDE_WIDTH), axis=1).but(
        Trait.INDEXED
    ),
    _rows_of_table("advanced_index"),
    *(
        exact("pick", name, _picked(shape), axis=1).but(Trait.INDEXED)
        for name, shape in ROWS.items()
    ),
    exact("slice", "wide", followed(one(*WIDE), (slice(None), slice(0, WIDE_WIDTH // 2)))),
    in_bfloat16(exact("embedding", "table_rows", lambda d: (some(N), virtual(_TABLE, d)))).but(
        Trait.INDEXED,
        expect=lambda ids, table: table[ids],
        expect_gradients=lambda ids, table, cotangent: _only_rows(table, ids, cotangent),
    ),
    without_bfloat16(
        exact("embedding", "tokens", lambda d: (labels(32, N), small((32, NARROW_WIDTH), d)))
    ).but(Trait.INDEXED),
    through("max_embedding_bag", exact("embedding_bag", "max_int32_indices", _bagged)).but(
        expect=lambda ids, table: table[ids].max(axis=1), expect_gradients=_to_largest_rows
    ),
    exact("embedding_bag", "sum", _bagged).but(
        expect=lambda ids, table: table[ids].dense().astype("float32").sum(1).astype(table.dtype),
        expect_gradients=lambda ids, table, cotangent: _only_rows(table, ids, cotangent[:, None]),
        dtypes=("float16", "float32", "float64"),
    ),
]

_WRITES = [
    *(
        _update(op, _new_rows, lambda x, ids, new, g: (g.updated(ids, 0), g[ids]))
        for op in ("index_put", "index_copy")
    ),
    _update("index_add", _new_rows, lambda x, ids, new, g: (g, g[ids])),
    _update(
        "index_fill",
        lambda d: (virtual(_TABLE, d), some(N), 1),
        lambda x, ids, value, g: g.updated(ids, 0),
    ),
    forward_only(halved(scatter.ENTRIES, "index_reduce", "rows", inputs=_new_rows)),
    *(
        _along_axis(op, name, shape)
        for op in ("put_along_axis", "scatter_add")
        for name, shape in ROWS.items()
    ),
    exact(
        "masked_fill", "wide", lambda d: (virtual(WIDE, d), virtual(WIDE, "bool", mask(0.4)), 1)
    ).but(scratch=[0]),
    halved(scatter.ENTRIES, "fill", "flat"),
]

FORMS = [*_READS, *_WRITES]

"""Writing by index. Each operator gives the updated array, which may be its own input."""

from functools import partial
from typing import Any

import numpy as np

from largetensor.catalog.entry import SIGNED, Entry, Inputs, Trait, quick
from largetensor.catalog.ops.coordinates import COLUMNS
from largetensor.catalog.ops.forms import WIDTH, Reference, rows
from largetensor.catalog.ops.values import filled, followed, labels, one, points, some
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers, mask
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

_ADDABLE = integers(-60, 60)


def _update(op: str, variant: str, inputs: Inputs, expect: Reference = Virtual.updated) -> Entry:
    traits = Trait.INDEXED if variant in ("rows", "points") else Trait.NONE
    return Entry(op, variant, inputs, expect, traits=traits, scratch=[0])


def _first_axis(op: str, expect: Reference = Virtual.updated, pattern: Any = None) -> list[Entry]:
    def inputs(*row: int) -> Inputs:
        return lambda d: (virtual((N, *row), d, pattern), some(N), virtual((64, *row), d, pattern))

    return [
        _update(op, "rows", inputs(COLUMNS), expect),
        _update(op, "long_axis", inputs(), expect),
    ]


def _merged(op: str, merge: Reference) -> list[Entry]:
    entries = _first_axis(op, lambda x, i, new: x.updated(i, merge(x[i], new)), _ADDABLE)
    return [entry.but(dtypes=SIGNED) for entry in entries]


def _put_along_axis(x: Any, where: Any, values: Any, axis: int, adds: bool = False) -> Any:
    np.put_along_axis(x, where, values + adds * np.take_along_axis(x, where, axis), axis)
    return x


def _along_axis(op: str, adds: bool) -> list[Entry]:
    def on_rows(d: str) -> tuple[Any, ...]:
        return virtual((N, WIDTH), d, _ADDABLE), labels(WIDTH, N, 1), virtual((N, 1), d, _ADDABLE)

    long = _first_axis(
        op, lambda x, i, new, axis: x.updated(i, new + x[i] if adds else new), _ADDABLE
    )[1]
    short = rows(op, on_rows, partial(_put_along_axis, adds=adds), axis=1)
    return [
        short.but(Trait.INDEXED, scratch=[0], dtypes=SIGNED),
        long.but(options={"axis": 0}, dtypes=SIGNED),
    ]


def _few_chosen(d: str) -> tuple[Any, ...]:
    return virtual((N,), d), filled((N,), "bool", False).updated(some(N), True), virtual((64,), d)


_BY_ROWS, _BY_ELEMENTS = _first_axis("index_put")

ENTRIES = [
    *quick(
        _BY_ROWS,
        _update(
            "index_put",
            "points",
            lambda d: (virtual((N, COLUMNS), d), points(COLUMNS), virtual((256,), d)),
        ),
        _BY_ELEMENTS,
    ),
    *_first_axis("index_copy"),
    *_merged("index_add", np.add),
    *_merged("index_reduce", np.maximum),
    _update("index_fill", "rows", lambda d: (virtual((N, COLUMNS), d), some(N), 1)),
    _update("index_fill", "long_axis", lambda d: (virtual((N,), d), some(N), 1)),
    _update(
        "put",
        "flat",
        lambda d: (virtual((N, COLUMNS), d), some(N * COLUMNS), virtual((64,), d)),
        lambda x, offsets, values: x.updated(divmod(offsets, COLUMNS), values),
    ),
    *_along_axis("put_along_axis", adds=False),
    *_along_axis("scatter_add", adds=True),
    _update(
        "masked_scatter",
        "flat",
        _few_chosen,
        lambda x, chosen, values: x.updated(at := closed.nonzero(chosen)[0], values[: len(at)]),
    ),
    _update(
        "masked_fill",
        "flat",
        lambda d: (virtual((N,), d), virtual((N,), "bool", mask(0.4)), 1),
        lambda x, chosen, value: np.where(chosen, x.dtype.type(value), x),
    ),
    _update(
        "slice_assign",
        "long_axis",
        lambda d: (virtual((N,), d), (slice(3, N - 2, 1),), virtual((N - 5,), d)),
    ),
    _update(
        "slice_assign",
        "last_rows",
        lambda d: (
            virtual((N, COLUMNS), d),
            (slice(N - 10, N, 1), slice(1, 49, 3)),
            virtual((10, 16), d),
        ),
    ),
    _update(
        "fill", "flat", followed(one(N), 1), lambda x, value: filled(x.shape, x.dtype, value)
    ).but(Trait.SHAPE_ONLY),
    _update(
        "fill_diagonal",
        "wide",
        followed(one(101, N + 101), 1),  # the last row starts past the boundary
        lambda x, value: x.updated((np.arange(101),) * 2, value),
    ),
    Entry("diagflat", "column", one(N, 1), lambda x: closed.diag(x[:, 0])),
    Entry(
        "one_hot",
        "rows",
        lambda _: (labels(WIDTH, N), WIDTH),
        lambda i, depth: i[:, None] == np.arange(depth),
        dtype="int64",
        dtypes=("int64",),
        traits=Trait.INDEXED,
    ),
]

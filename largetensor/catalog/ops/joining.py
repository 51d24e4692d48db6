"""Operators that join, split, repeat or pad."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait, quick
from largetensor.catalog.ops.forms import WIDTH, rows, sliding, within_rows
from largetensor.catalog.ops.values import followed, listed, one, two
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual


def _parts(*shapes: Any) -> Inputs:
    return lambda d: ([virtual(shape, d) for shape in shapes],)


def _pieces(x: Virtual, cuts: list[int], axis: int) -> tuple[Any, ...]:
    edges = zip([0, *cuts], [*cuts, x.shape[axis]], strict=True)
    return tuple(x[(*[slice(None)] * axis, slice(*pair))] for pair in edges)


def _split(op: str, shape: tuple[Any, ...], **options: Any) -> Entry:
    """Along N, once near its start and once past the boundary."""
    inputs = followed(one(*shape), [3, N - 5])
    return Entry(
        op, "long_axis", inputs, lambda x, cuts, **_: _pieces(x, cuts, shape.index(N)), options
    )


def _pad(x: Virtual, widths: Any, constant_values: int) -> Any:
    return closed.pad(x, widths, constant_values)


_ONES = {"constant_values": 1}

ENTRIES = [
    *quick(
        Entry("tile", "small_source", followed(one(7, WIDTH), (N, 1)), closed.tile),
        Entry("tile", "large_source", followed(one(N), (2,)), closed.tile),
        Entry("concat", "first_axis", _parts((N, 50), (N + 3, 50)), closed.concat, {"axis": 0}),
        Entry("concat", "last_axis", _parts((N, WIDTH), (N, 700)), closed.concat, {"axis": 1}).but(
            Trait.GRADIENTS | Trait.OUT
        ),
        Entry("pad", "both_axes", followed(one(N, WIDTH), ((2, 3), (1, 4))), _pad, _ONES),
    ),
    within_rows("tile", followed(one(N, WIDTH), (1, 2))),
    Entry("concat", "long_axis", _parts((N,), (9,)), closed.concat, {"axis": 0}),
    Entry("pad", "long_axis", followed(one(N), ((2, 3),)), _pad, _ONES),
    within_rows("pad", followed(one(N, WIDTH), ((0, 0), (1, 4))), **_ONES),
    *(
        sliding("pad", followed(one(N), ((2, 3),)), mode=mode).but(variant=f"long_axis_{mode}")
        for mode in ("reflect", "edge")
    ),
    Entry(
        "append",
        "long_axis",
        lambda d: (virtual((N,), d), virtual((9,), d)),
        lambda *parts, axis: closed.concat(parts),
        {"axis": 0},
    ),
    within_rows("append", two(N, WIDTH), axis=1),
    Entry(
        "insert",
        "long_axis",
        followed(one(N), N - 5, 1),
        lambda x, i, value, axis: closed.concat([x[:i], np.array([value], x.dtype), x[i:]]),
        {"axis": 0},
    ),
    rows("insert", followed(one(N, WIDTH), 7, 1), axis=1),
    Entry(
        "stack",
        "long_axis",
        listed(2, N),
        lambda parts, axis: closed.concat([x[None] for x in parts]),
        {"axis": 0},
    ),
    within_rows("stack", listed(2, N, WIDTH), axis=1),
    Entry("hstack", "long_axis", _parts((N,), (9,)), closed.concat),
    within_rows("hstack", listed(2, N, WIDTH)),
    Entry("vstack", "rows", _parts((N, 50), (9, 50)), closed.concat),
    within_rows("dstack", listed(2, N, 2, 500)),
    within_rows("column_stack", listed(2, N, WIDTH)),
    within_rows("repeat", followed(one(N, WIDTH), 2), axis=0),
    rows("repeat", followed(one(N), 64), variant="long_axis", axis=0),
    _split("split", (N,), axis=0),
    within_rows("split", followed(one(N, WIDTH), [3, 900]), axis=1),
    _split("array_split", (N,), axis=0),
    within_rows("array_split", followed(one(N, WIDTH), 2), axis=1),
    _split("vsplit", (N, 50)),
    _split("hsplit", (2, N)),
    _split("dsplit", (1, 2, N)),
    Entry("unstack", "long_axis", one(2, N), lambda x, axis: (x[0], x[1]), {"axis": 0}),
]

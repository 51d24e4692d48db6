"""Operators that rearrange one array."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait, quick
from largetensor.catalog.ops.forms import WIDTH, Reference, rows, windowed, within_rows
from largetensor.catalog.ops.values import filled, followed, one
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

_MATRICES = one(N, 16, 64)


def copied(entry: Entry) -> Entry:
    """Where the result may be a view in another order, a kernel should still do the moving."""
    op, options = entry.op, dict(entry.options)
    return entry.but(
        call=lambda xp, *inputs: xp.ascontiguousarray(getattr(xp, op)(*inputs, **options))
    )


def _moved(op: str, variant: str, inputs: Inputs, expect: Reference, **options: Any) -> Entry:
    traits = Trait.FAR if variant == "long_axis" else Trait.NONE
    return copied(Entry(op, variant, inputs, expect, options, traits=traits))


def _roll(x: Virtual, shift: int, axis: int) -> Any:
    return closed.concat([x[-shift:], x[:-shift]])


def _to_space(x: Any, block: int) -> Any:
    n, _, height, width = x.shape
    blocks = x.reshape(n, block, block, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(n, 1, height * block, width * block)


def _to_depth(x: Any, block: int) -> Any:
    n, _, height, width = x.shape
    blocks = x.reshape(n, height // block, block, width // block, block).transpose(0, 2, 4, 1, 3)
    return blocks.reshape(n, block * block, height // block, width // block)


def _swapped(op: str, *axes: int) -> list[Entry]:
    return [
        copied(within_rows(op, followed(_MATRICES, *(2 - each for each in axes[::-1])))),
        _moved(op, "long_axis", followed(one(N, 2), *axes), lambda x, *_: x.T),
    ]


ENTRIES = [
    *quick(
        _moved("flip", "flat", one(N), closed.flip, axis=0),
        _moved("flip", "rows", one(N, WIDTH), closed.flip, axis=0),
        _moved("permute_dims", "tall", followed(one(N, 3), (1, 0)), Virtual.transpose),
    ),
    copied(within_rows("flip", one(N, WIDTH), variant="within_rows", axis=1)),
    copied(within_rows("permute_dims", followed(_MATRICES, (0, 2, 1)))),
    _moved("flipud", "rows", one(N, WIDTH), lambda x: x[::-1]),
    copied(within_rows("fliplr", one(N, WIDTH))),
    _moved("fliplr", "long_axis", one(2, N), lambda x: x[:, ::-1]),
    *_swapped("swapaxes", 0, 1),
    *_swapped("moveaxis", 0, 1),
    copied(within_rows("rollaxis", followed(_MATRICES, 2, 1))),
    _moved("rollaxis", "long_axis", followed(one(2, N), 1, 0), lambda x, *_: x.T),
    copied(within_rows("matrix_transpose", _MATRICES, lambda x: x.swapaxes(1, 2))),
    _moved("matrix_transpose", "long_axis", one(N, 2), lambda x: x.T),
    copied(within_rows("rot90", followed(_MATRICES, 1, (1, 2)))),
    _moved("rot90", "long_axis", followed(one(N, 2), 1, (0, 1)), lambda x, *_: x[:, ::-1].T),
    Entry("roll", "long_axis", followed(one(N), N - 10), _roll, {"axis": 0}),
    within_rows("roll", followed(one(N, WIDTH), 7), axis=1),
    within_rows("reshape", followed(one(N, 64), (-1, 16))),
    Entry("reshape", "long_axis", followed(one(N * 64), (-1, 64)), windowed(np.reshape, stride=64)),
    Entry(
        "reshape_like",
        "rows",
        lambda d: (virtual((N, 16, 64), d), filled((N, 1024), d, 0)),
        windowed(lambda x, like: x.reshape(like.shape)),
    ),
    within_rows("ravel", one(N, 64)),
    within_rows("batch_flatten", _MATRICES, lambda x: x.reshape(len(x), -1)),
    within_rows("squeeze", one(N, 1), variant="long_axis", axis=1),
    within_rows("expand_dims", one(N), variant="long_axis", axis=0),
    *(within_rows(f"atleast_{ndim}d", one(N), variant="flat") for ndim in (1, 2, 3)),
    _moved("broadcast_to", "rows", followed(one(N, 1), (N, WIDTH)), closed.broadcast_to),
    _moved("broadcast_to", "long_axis", followed(one(1, WIDTH), (N, WIDTH)), closed.broadcast_to),
    _moved(
        "broadcast_like",
        "rows",
        lambda d: (virtual((N, 1), d), filled((N, WIDTH), d, 0)),
        lambda x, like: closed.broadcast_to(x, like.shape),
    ),
    Entry(
        "broadcast_arrays",
        "both",
        lambda d: (virtual((N, 1), d), virtual((1, N), d)),
        lambda a, b: tuple(closed.broadcast_to(x, (a.size, b.size)) for x in (a, b)),
    ),
    Entry(
        "meshgrid",
        "both",
        lambda d: (virtual((N,), d), virtual((N,), d)),
        lambda a, b, indexing: tuple(
            closed.broadcast_to(x, (a.size, b.size)) for x in (a[:, None], b)
        ),
        {"indexing": "ij"},
    ),
    within_rows("depth_to_space", followed(one(N, 4, 8, 32), 2), _to_space),
    within_rows("space_to_depth", followed(one(N, 1, 16, 64), 2), _to_depth),
    Entry(
        "shape",
        "flat",
        one(N),
        lambda x: np.array(x.shape),
        traits=Trait.SHAPE_ONLY | Trait.FAR,
        call=lambda xp, x: np.array([int(length) for length in xp.shape(x)]),
    ),
    Entry(
        "size",
        "rows",
        one(N, WIDTH),
        lambda x: np.int64(x.size),
        traits=Trait.SHAPE_ONLY | Trait.FAR,
    ),
    rows("packbits", one(N, 1024, pattern=integers(0, 2)), axis=1).but(
        dtype="uint8", dtypes=("bool", "uint8")
    ),
    Entry(
        "packbits",
        "long_axis",
        one(N, pattern=integers(0, 2)),
        windowed(np.packbits, halo=16, stride=8),
        {"axis": 0},
        "uint8",
        ("bool", "uint8"),
    ),
    rows("unpackbits", one(N), variant="long_axis", axis=0).but(dtype="uint8", dtypes=("uint8",)),
]

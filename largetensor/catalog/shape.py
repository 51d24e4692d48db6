"""Operators that only move data. Views are copied, so that a kernel does the moving."""

from functools import partial

from largetensor.catalog.entry import Entry
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_flip = partial(
    Entry,
    "flip",
    call=lambda xp, x, axis: xp.ascontiguousarray(xp.flip(x, axis)),
    expect=closed.flip,
)
_tile = partial(Entry, "tile", call=lambda xp, x, repeats: xp.tile(x, repeats), expect=closed.tile)
_concat = partial(
    Entry, "concat", call=lambda xp, parts, axis: xp.concat(parts, axis=axis), expect=closed.concat
)

ENTRIES = [
    _flip("flat", lambda d: (virtual((N,), d), 0)),
    _flip("rows", lambda d: (virtual((N, 1001), d), 0)),
    Entry(
        "transpose",
        "tall",
        lambda d: (virtual((N, 3), d),),
        lambda xp, x: xp.ascontiguousarray(xp.transpose(x)),
        lambda x: x.T,
    ),
    _tile("small_source", lambda d: (virtual((7, 1001), d), (N, 1))),
    _tile("large_source", lambda d: (virtual((N,), d), (2,))),
    _concat("first_axis", lambda d: ([virtual((N, 50), d), virtual((N + 3, 50), d)], 0)),
    _concat("last_axis", lambda d: ([virtual((N, 1001), d), virtual((N, 700), d)], 1)),
    Entry(
        "pad",
        "both_axes",
        lambda d: (virtual((N, 1001), d), ((2, 3), (1, 4))),
        lambda xp, x, widths: xp.pad(x, widths, constant_values=1),
        lambda x, widths: closed.pad(x, widths, 1),
    ),
]

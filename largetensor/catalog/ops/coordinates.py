"""Row-major coordinates to flat offsets, and back."""

from functools import partial
from typing import Any

from largetensor.catalog.entry import Entry, Trait, quick
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.tensor import ravel, unravel
from largetensor.model.virtual import indices, virtual

ROWS, COLUMNS = 100_000_000, 50

_entry = partial(Entry, dtype="int64", dtypes=("int64",))


def _offsets(*shape: Any) -> tuple[Any, ...]:
    return indices((4096,), "int64", into=virtual(shape, "int8").size), shape


def _coordinates(*shape: Any) -> tuple[Any, ...]:
    return tuple(unravel(*_offsets(*shape))), shape


_ravel = partial(_entry, "ravel_multi_index", expect=ravel)
_unravel = partial(
    _entry, "unravel_index", expect=lambda offsets, shape: tuple(unravel(offsets, shape))
)

ENTRIES = quick(
    _ravel("random", lambda _: _coordinates(N, COLUMNS), classic_n=ROWS),
    _ravel("three_axes", lambda _: _coordinates(7, N, COLUMNS)),
    _ravel(
        "round_trip",
        lambda _: _offsets(N, COLUMNS),
        call=lambda xp, i, shape: xp.ravel_multi_index(xp.unravel_index(i, shape), shape),
        expect=lambda offsets, shape: offsets,
        classic_n=ROWS,
    ),
    _ravel(
        "large_indices",
        lambda dtype: (
            tuple(virtual((N,), dtype, integers(0, length)) for length in (ROWS, COLUMNS)),
            (ROWS, COLUMNS),
        ),
    ).but(Trait.HEAVY),
    _unravel("random", lambda _: _offsets(N, COLUMNS), classic_n=ROWS),
    _unravel("three_axes", lambda _: _offsets(7, N, COLUMNS)),
    _unravel(
        "round_trip",
        lambda _: _coordinates(N, COLUMNS),
        call=lambda xp, c, shape: xp.unravel_index(xp.ravel_multi_index(c, shape), shape),
        expect=lambda coords, shape: coords,
        classic_n=ROWS,
    ),
    _unravel(
        "large_indices",
        lambda dtype: (virtual((N,), dtype, integers(0, ROWS * COLUMNS)), (ROWS, COLUMNS)),
    ).but(Trait.HEAVY),
)

"""Hands the core a tensor's tiling, and reads back what it has stored by one. See tilings.h."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator

import numpy as np

from largetensor.memory import core
from largetensor.model.dtypes import Array
from largetensor.model.tiling import Tiling


def offer(tiling: Tiling) -> int:
    """Until the next trim, regions with as many elements are tried against it. Gives its number."""
    number: int = core.library().lt_add_tiling(tiling.table.ctypes.data, tiling.table.nbytes)
    return number


def form_of(tiling: Tiling, slack: int) -> int | None:
    """The caller owns the form. `slack` is the byte after the tensor's end."""
    itemsize = tiling.tiles.itemsize
    tiles = np.append(tiling.tiles.view(np.uint8), np.full(itemsize, slack, np.uint8))
    form: int | None = core.library().lt_form_of_tiles(
        offer(tiling), itemsize, tiles.ctypes.data, tiles.nbytes
    )
    return form


@contextlib.contextmanager
def rendering(tiling: Tiling) -> Iterator[Callable[[int, int], Array | None]]:
    """Gives the tensor's values between two flat offsets, unless the core cannot just now."""
    library, form = core.library(), form_of(tiling, 0)

    def render(start: int, stop: int) -> Array | None:
        values = np.empty(stop - start, tiling.tiles.dtype)
        position = start * values.itemsize
        is_done = form and library.lt_render(form, position, values.ctypes.data, values.nbytes)
        return values if is_done else None

    try:
        yield render
    finally:
        library.lt_form_release(form)


def _tiles(form: int, count: int, array: Array) -> tuple[Array, Array]:
    """Their values, and which of those the form has learnt."""
    tiles, known = np.empty((2, count + 1, array.itemsize), np.uint8)
    core.library().lt_read_tiles(form, tiles.ctypes.data, known.ctypes.data)
    # Chunks hold whole elements, so an element is learnt all at once.
    return tiles[:count].reshape(-1).view(array.dtype), known[:count, 0] != 0


def stored_by(
    array: Array, tiling: Tiling, are_right: Callable[[Array, Array], bool]
) -> Iterator[tuple[int, int]]:
    """The ranges of a mocked array's elements that are made of this tiling's tiles, and of such
    tiles as `are_right(values, known)` accepts."""
    library, region, address = core.library(), core.RegionInfo(), array.ctypes.data
    is_mocked = library.lt_describe(address, region) and region.base == address
    if not (is_mocked and array.flags.c_contiguous and region.size // array.size == array.itemsize):
        return
    number, start = offer(tiling), 0
    verdicts: dict[int, bool] = {}  # by form, each of which is held until the end
    try:
        while start < array.nbytes:
            size = ctypes.c_int64(array.nbytes - start)
            form = library.lt_tiled_form(address + start, size, number)
            if form in verdicts:
                library.lt_form_release(form)
            elif form:
                verdicts[form] = False
                verdicts[form] = are_right(*_tiles(form, tiling.tiles.size, array))
            if verdicts.get(form):
                yield start // array.itemsize, (start + size.value) // array.itemsize
            start += size.value
    finally:
        for form in verdicts:
            library.lt_form_release(form)

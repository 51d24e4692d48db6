"""Spares comparing most of a tensor of many axes.

Where the pager has stored an array by the expectation's own tiling, the two repeat in the same
places. They then agree if their tiles do.
"""

from collections.abc import Callable, Iterator

from largetensor.engine.verify.layout import Layout
from largetensor.memory import mocked, tilings
from largetensor.model.dtypes import Array
from largetensor.model.tensor import BLOCK_CELLS
from largetensor.model.tiling import Tiling


def unproven(
    layout: Layout, tiling: Tiling, agree: Callable[[Array, Array], bool]
) -> Iterator[tuple[int, int]]:
    """The ranges that must still be compared element by element, in order."""

    def are_right(tiles: Array, known: Array) -> bool:
        got, wanted = tiles[known], tiling.tiles[known]
        parts = (slice(i, i + BLOCK_CELLS) for i in range(0, got.size, BLOCK_CELLS))
        return all(agree(got[part], wanted[part]) for part in parts)

    start = 0
    is_mocked = mocked.describe(layout.array.ctypes.data)
    for first, stop in tilings.stored_by(layout.array, tiling, are_right) if is_mocked else ():
        if start < first:
            yield start, first
        start = stop
    if start < layout.array.size:
        yield start, layout.array.size

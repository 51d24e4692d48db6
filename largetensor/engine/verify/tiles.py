"""Spares comparing most of a tensor of many axes.

Where the pager has stored an array by the expectation's own tiling, the two repeat in the same
places. They then agree if their tiles do.
"""

from collections.abc import Callable, Iterator

from largetensor.engine.verify.layout import Layout
from largetensor.memory import mocked, tilings
from largetensor.model.dtypes import Array
from largetensor.model.quantities import MIB
from largetensor.model.runs import Run, plain_runs
from largetensor.model.tensor import BLOCK_CELLS, Tensor
from largetensor.model.tiling import Tiling

_RENDERED_BYTES = MIB  # at once
_WORTH_RENDERING = 32 * MIB
_MOST_COPIED_TILES = 12 * MIB


def _unproven(
    layout: Layout, tiling: Tiling, agree: Callable[[Array, Array], bool]
) -> Iterator[tuple[int, int]]:
    def are_right(tiles: Array, known: Array) -> bool:
        got, wanted = tiles[known], tiling.tiles[known]
        parts = (slice(i, i + BLOCK_CELLS) for i in range(0, got.size, BLOCK_CELLS))
        return all(agree(got[part], wanted[part]) for part in parts)

    start = 0
    for first, stop in tilings.stored_by(layout.array, tiling, are_right):
        if start < first:
            yield start, first
        start = stop
    if start < layout.array.size:
        yield start, layout.array.size


def unproven_runs(
    layout: Layout, expected: Tensor, tiling: Tiling, agree: Callable[[Array, Array], bool]
) -> Iterator[Run]:
    """What must still be compared element by element, in order."""
    is_mocked, itemsize = mocked.describe(layout.array.ctypes.data), expected.dtype.itemsize
    ranges = list(_unproven(layout, tiling, agree)) if is_mocked else [(0, expected.size)]
    is_much = sum(stop - start for start, stop in ranges) * itemsize >= _WORTH_RENDERING
    if not (is_mocked and is_much and tiling.tiles.nbytes <= _MOST_COPIED_TILES):
        for start, stop in ranges:
            yield from plain_runs(expected, start, stop)
        return
    # The core copies tiles several times as fast as the tensor finds its values.
    step = _RENDERED_BYTES // itemsize
    with tilings.rendering(tiling) as render:
        for start, stop in ranges:
            for first in range(start, stop, step):
                end = min(stop, first + step)
                if (values := render(first, end)) is None:
                    yield from plain_runs(expected, first, end)
                else:
                    yield Run(first, end - first, values)

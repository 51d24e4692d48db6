"""Builds the closed form of a large output that no guess from the inputs describes.

A padded, resized or convolved image has other lengths than its input. But cut into short tiles, it
still has few that differ. So each is kept once, with a number for every place where one stands.
"""

import itertools
import math

import numpy as np

from largetensor.engine.oracle.assembly import DoesNotFold, OutputAxis
from largetensor.engine.oracle.geometry import RowWindow
from largetensor.model import tiling
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.laws import move
from largetensor.model.quantities import KIB, MIB
from largetensor.model.tensor import Tensor, blocks

TILE_BYTES = (KIB, 512)  # at least. Longer ones are quicker, and of shorter ones fewer differ.
_MOST_PLACES = 2**22
_BATCH_BYTES = 2 * MIB


def _block(length: int, least: int) -> int:
    """The first divisor of a length from `least` on."""
    small = np.arange(1, math.isqrt(length) + 1)
    divisors = np.union1d(small[length % small == 0], length // small[length % small == 0])
    return int(divisors[divisors >= least][0])


class DistinctTiles:
    """Like `Assembly`, but in the order of the output's memory. Raises DoesNotFold."""

    def __init__(self, along_n: OutputAxis, tile_bytes: int) -> None:
        form, order = along_n.form, along_n.order
        self._along, self._n = along_n, order.index(along_n.dimension)
        shape = [form.shape_with(along_n.axis.classes)[d] for d in order]
        sizes = [math.prod(shape[d:]) * form.dtype.itemsize for d in range(len(shape) + 1)]
        cut = max((d for d, size in enumerate(sizes) if size >= tile_bytes), default=0)
        if cut <= self._n or not sizes[0]:
            raise DoesNotFold
        block = _block(shape[cut], -(-tile_bytes // sizes[cut + 1]))
        self._tile_shape, self._tile_bytes = (block, *shape[cut + 1 :]), block * sizes[cut + 1]
        if sizes[0] // self._tile_bytes > _MOST_PLACES:
            raise DoesNotFold
        self._outer = [along_n.axis if d == self._n else Axis(shape[d]) for d in range(cut)]
        self._numbers = np.zeros((*shape[:cut], shape[cut] // block), np.int32)
        self._tiles: dict[bytes, int] = {}

    def _numbered(self, tiles: Array) -> Array:
        """Its last axis runs over each tile."""
        known = self._tiles
        found = np.ascontiguousarray(tiles).view(f"V{self._tile_bytes}").ravel().tolist()
        new = itertools.filterfalse(known.__contains__, found)
        known.update(zip(new, itertools.count(len(known))))
        if len(known) * self._tile_bytes > tiling.MOST_TILES:
            raise DoesNotFold
        return np.array(list(map(known.__getitem__, found))).reshape(tiles.shape[:-1])

    def add(self, window: RowWindow, values: Array, name: str) -> None:
        chosen, local = self._along.classes_in(window, values, name)
        values = values.transpose(self._along.order)
        if not values.flags.c_contiguous or values.dtype != self._along.form.dtype:
            raise DoesNotFold
        tiles = values.reshape(*values.shape[: len(self._outer)], self._numbers.shape[-1], -1)
        numbers = np.empty(tiles.shape[:-1], np.int32)
        for block in blocks(numbers.shape, max(1, _BATCH_BYTES // self._tile_bytes)):
            numbers[block] = self._numbered(tiles[block])
        self._numbers[move.along(self._n, chosen)] = numbers[move.along(self._n, local)]

    @property
    def tensor(self) -> Tensor:
        order = self._along.order
        tiles = np.frombuffer(b"".join(self._tiles), self._along.form.dtype)
        stored = tiling.from_tiles(self._outer, self._numbers, tiles.reshape(-1, *self._tile_shape))
        if order == sorted(order):
            return stored
        tensor = move.transpose(stored, np.argsort(order).tolist())
        tensor.in_memory = order, stored
        return tensor

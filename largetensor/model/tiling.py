"""A tensor of many axes as a tree of repeats, which stays small where its `runs` would not.

Subtensors of one group are one node. The leaves, or tiles, hold a few rows each. The tree without
their values says where the tensor equals itself, which mostly holds for what is computed from it.
"""

from __future__ import annotations

import math
import weakref
from typing import NamedTuple

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.quantities import KIB, MIB
from largetensor.model.tensor import Tensor

_CACHED_TILES, _MOST_TILES = 6 * MIB, 24 * MIB
_LONGEST_UNROLLED = 16 * KIB
_LEAST_NODE = 2 * KIB  # or finding each one takes longer than copying it
_PLAIN_NODE = 8 * MIB  # from here on, the pager sees by itself how a node repeats
_LEAST_TENSOR = 2 * MIB
_MOST_PIECES = 2**18
_SLACK = MIB  # elements after the end, for the rest of the last page


class Tiling(NamedTuple):
    table: Array  # as native/tilings.h describes it
    tiles: Array  # their values, one after another. The slack's single one would follow.


class _Pieces(NamedTuple):
    """An axis as stretches, each of which repeats the indices of one tile."""

    tiles: list[range]
    stretches: list[tuple[int, int]]  # where each starts, and its tile

    @staticmethod
    def of(axis: Axis, is_unrolled: bool) -> _Pieces:
        if is_unrolled or axis.dense:
            return _Pieces([range(axis.length)], [(0, 0)])
        found, by_segment = _Pieces([], []), dict[int | None, int]()
        for start, stop, segment in axis.stretches():
            tile = by_segment.get(segment, len(found.tiles))
            if tile == len(found.tiles):
                repeats = segment is not None and stop - start >= axis.period
                found.tiles.append(range(start, start + axis.period if repeats else stop))
                if repeats:
                    by_segment[segment] = tile
            found.stretches.append((start, tile))
        return found

    @property
    def indices(self) -> int:
        return sum(map(len, self.tiles))


class _Nodes:
    """Nodes are added for all the groups at once."""

    def __init__(self) -> None:
        self._periods: list[Array] = []
        self._counts: list[Array] = []
        self._pieces: list[Array] = []
        self._size = 0

    def add(self, period: int, children: Array, starts: Array, origins: Array) -> Array:
        """A node for each row of `children`. Each child's own first element lies at its origin."""
        count, pieces = children.shape
        self._periods.append(np.full(count, period))
        self._counts.append(np.full(count, pieces))
        self._pieces.append(np.stack(np.broadcast_arrays(starts, children, -origins), -1).ravel())
        self._size += count
        return np.arange(self._size - count, self._size)

    def add_tiles(self, count: int, period: int) -> Array:
        none = np.empty(0, np.int64)
        return self.add(period, np.empty((count, 0), np.int64), none, none)

    def add_axis(self, pieces: _Pieces, tiles: list[Array], length: int, row: int) -> Array:
        if len(pieces.stretches) == 1 and len(pieces.tiles[0]) == length:
            return tiles[0]
        starts, used = np.array(pieces.stretches).T
        origins = np.array([pieces.tiles[each].start for each in used])
        return self.add(length * row, np.stack(tiles, 1)[:, used], starts * row, origins * row)

    def finished(self, top: int, size: int) -> Array:
        periods = np.concatenate(self._periods)[np.concatenate(self._counts) == 0]
        offsets = np.cumsum(periods) - periods
        (tiles,) = self.add(periods.sum(), np.arange(len(periods))[None], offsets, offsets)
        starts = np.array([0, size, size + _SLACK])
        children = np.array([[top, len(periods) - 1, tiles]])
        self.add(size + _SLACK + periods.sum(), children, starts, starts)
        nodes = np.stack([np.concatenate(self._periods), np.concatenate(self._counts)], 1)
        return np.concatenate([[size, self._size], nodes.ravel(), *self._pieces], dtype=np.int64)


def _bytes_from(tensor: Tensor, d: int) -> int:
    return math.prod(tensor.shape[d:]) * tensor.dtype.itemsize


def _pieces_of_tiles(tensor: Tensor, d: int) -> _Pieces:
    return _Pieces.of(tensor.axes[d], _bytes_from(tensor, d) <= _LONGEST_UNROLLED)


def _axis_of_tiles(tensor: Tensor) -> int | None:
    """The one whose stretches the tiles hold. None if a tree is of no use."""
    assert tensor.groups
    costs = [
        len(step) * _pieces_of_tiles(tensor, d).indices * _bytes_from(tensor, d + 1)
        for d, step in enumerate(tensor.groups.steps)
    ]
    d = next((d for d, cost in enumerate(costs) if cost <= _CACHED_TILES), int(np.argmin(costs)))
    while d and _bytes_from(tensor, d) < _LEAST_NODE and costs[d - 1] <= _MOST_TILES:
        d -= 1
    return d if d and costs[d] <= _MOST_TILES and _bytes_from(tensor, d) < _PLAIN_NODE else None


def _tiling(tensor: Tensor) -> Tiling | None:
    is_worth_it = tensor.nbytes >= _LEAST_TENSOR and not tensor.same_stream
    if not (is_worth_it and (groups := tensor.groups)) or (last := _axis_of_tiles(tensor)) is None:
        return None
    outer = [_Pieces.of(axis, axis.length <= 3 * axis.period) for axis in tensor.axes[:last]]
    counts = (each.indices + len(each.stretches) for each in outer)
    if sum(len(step) * n for step, n in zip(groups.steps, counts, strict=False)) > _MOST_PIECES:
        return None

    table, pieces = _Nodes(), _pieces_of_tiles(tensor, last)
    everyone, inner = np.arange(len(groups.steps[last])), map(np.arange, tensor.shape[last + 1 :])
    rest, row = list(inner), math.prod(tensor.shape[last + 1 :])
    values = [
        groups.spread(tensor.group_values(), everyone, [np.array(tile), *rest]).reshape(-1)
        for tile in pieces.tiles
    ]
    tiles = [table.add_tiles(len(everyone), len(tile) * row) for tile in pieces.tiles]
    table.add_tiles(1, 1)  # the slack
    nodes = table.add_axis(pieces, tiles, tensor.shape[last], row)
    for d in reversed(range(last)):
        row, tiles = math.prod(tensor.shape[d + 1 :]), []
        for tile in outer[d].tiles:
            children = nodes[groups.steps[d][:, tensor.axes[d].class_of(np.array(tile))]]
            starts = np.arange(len(tile)) * row
            tiles.append(table.add(len(tile) * row, children, starts, starts))
        nodes = table.add_axis(outer[d], tiles, tensor.shape[d], row)
    return Tiling(table.finished(int(nodes[0]), tensor.size), np.concatenate(values))


_known: weakref.WeakKeyDictionary[Tensor, Tiling | None] = weakref.WeakKeyDictionary()


def tiling_of(tensor: Tensor) -> Tiling | None:
    """None for a tensor that its runs describe well, or that has no groups."""
    if tensor not in _known:
        _known[tensor] = _tiling(tensor)
    return _known[tensor]

"""A tensor of many axes as a tree of repeats, which stays small where its `runs` would not.

Subtensors of one group are one node. The leaves, or tiles, hold a few rows each. The tree without
their values says where the tensor equals itself, which mostly holds for what is computed from it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.quantities import KIB, MIB
from largetensor.model.tensor import Tensor

_CACHED_TILES, MOST_TILES = 6 * MIB, 24 * MIB
_LONGEST_UNROLLED = 16 * KIB
_LEAST_NODE = 2 * KIB  # or finding each one takes longer than copying it
_PLAIN_NODE = 8 * MIB  # from here on, the pager sees by itself how a node repeats
_MOST_FOUND = 16 * MIB  # but it stores what it finds for each node anew
_LEAST_TENSOR = 2 * MIB
_MOST_PIECES = 2**19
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


def _axis_of_tiles(tensor: Tensor, steps: Sequence[Array]) -> int | None:
    """The one whose stretches the tiles hold. None if a tree is of no use."""
    costs = [
        len(step) * _pieces_of_tiles(tensor, d).indices * _bytes_from(tensor, d + 1)
        for d, step in enumerate(steps)
    ]
    d = next((d for d, cost in enumerate(costs) if cost <= _CACHED_TILES), int(np.argmin(costs)))
    while d and _bytes_from(tensor, d) < _LEAST_NODE and costs[d - 1] <= MOST_TILES:
        d -= 1
    found = math.prod(tensor.shape[:d]) * costs[d] // len(steps[d])
    is_plain = _bytes_from(tensor, d) >= _PLAIN_NODE and found <= _MOST_FOUND
    return d if d and costs[d] <= MOST_TILES and not is_plain else None


def _tree(
    axes: Sequence[Axis], steps: Sequence[Array], pieces: _Pieces, values: Callable[[range], Array]
) -> Tiling | None:
    """`steps` lead over the outer axes, as in `Groups`. `pieces` are those of the next axis, and
    `values` gives one of their tiles for every group that the steps end in."""
    last, shape = len(steps), [axis.length for axis in axes]
    outer = [_Pieces.of(axis, axis.length <= 3 * axis.period) for axis in axes[:last]]
    counts = (each.indices + len(each.stretches) for each in outer)
    if sum(len(step) * n for step, n in zip(steps, counts, strict=True)) > _MOST_PIECES:
        return None

    table, count, row = _Nodes(), int(steps[-1].max()) + 1, math.prod(shape[last + 1 :])
    tiles = [table.add_tiles(count, len(tile) * row) for tile in pieces.tiles]
    table.add_tiles(1, 1)  # the slack
    nodes = table.add_axis(pieces, tiles, shape[last], row)
    for d in reversed(range(last)):
        row, tiles = math.prod(shape[d + 1 :]), []
        for tile in outer[d].tiles:
            children = nodes[steps[d][:, axes[d].class_of(np.array(tile))]]
            starts = np.arange(len(tile)) * row
            tiles.append(table.add(len(tile) * row, children, starts, starts))
        nodes = table.add_axis(outer[d], tiles, shape[d], row)
    every = np.concatenate([values(tile).reshape(-1) for tile in pieces.tiles])
    return Tiling(table.finished(int(nodes[0]), math.prod(shape)), every)


def _distinct(rows: Array) -> tuple[Array, Array]:
    """The first of each kind of row, and each row's kind."""
    rows = np.ascontiguousarray(rows)
    whole = rows.view(f"V{rows[0].nbytes}").ravel()  # far quicker than by `axis`
    return np.unique(whole, return_index=True, return_inverse=True)[1:]


def _merged(steps: Sequence[Array], values: Array) -> tuple[list[Array], list[Array]]:
    """Makes one group of those that hold the same. Gives its steps, and one old group for each."""
    merged: list[Array] = []
    members: list[Array] = []
    numbers = _distinct(values[:, None])[1]
    for step in reversed(steps):
        rows = numbers[step]
        firsts, numbers = _distinct(rows)
        merged.insert(0, rows[firsts])
        members.insert(0, firsts)
    return merged, members


def _tiling(tensor: Tensor) -> Tiling | None:
    is_worth_it = tensor.nbytes >= _LEAST_TENSOR and not tensor.same_stream
    if not (is_worth_it and (groups := tensor.groups)):
        return None
    steps, members = groups.steps, [np.arange(len(step)) for step in groups.steps]
    last = _axis_of_tiles(tensor, steps)
    # Short tiles are slow. Longer ones may be few after all, as where channels were joined.
    if last and _bytes_from(tensor, last) < _LEAST_NODE:
        steps, members = _merged(steps, tensor.group_values())
        last = _axis_of_tiles(tensor, steps)
    if last is None:
        return None
    rest = list(map(np.arange, tensor.shape[last + 1 :]))

    def values(tile: range) -> Array:
        return groups.spread(tensor.group_values(), members[last], [np.array(tile), *rest])

    return _tree(tensor.axes, steps[:last], _pieces_of_tiles(tensor, last), values)


_known: weakref.WeakKeyDictionary[Tensor, Tiling | None] = weakref.WeakKeyDictionary()


def tiling_of(tensor: Tensor) -> Tiling | None:
    """None for a tensor that its runs describe well, or that has no groups."""
    if tensor not in _known:
        _known[tensor] = _tiling(tensor)
    return _known[tensor]


def _steps_to(numbers: Array) -> list[Array]:
    """Subtensors that hold the same tiles in the same places are one group."""
    steps: list[Array] = []
    for classes in reversed(numbers.shape):
        rows = numbers.reshape(-1, classes)
        firsts, numbers = _distinct(rows)
        steps.insert(0, rows[firsts])
    return steps


def from_tiles(outer: Sequence[Axis], numbers: Array, tiles: Array) -> Tensor:
    """The axis after the `outer` ones is a row of tiles, which also hold all later axes. `numbers`
    has such a row for each mix of the outer classes."""
    last, count, (_, block, *rest) = len(outer), numbers.shape[-1], tiles.shape

    def function(*coords: Array) -> Array:
        classes = (axis.class_of(each) for axis, each in zip(outer, coords, strict=False))
        place, within = np.divmod(coords[last], block)
        values: Array = tiles[(numbers[(*classes, place)], within, *coords[last + 1 :])]
        return values

    def box(ranges: Sequence[range]) -> Array:
        classes = (axis.class_of(np.array(r)) for axis, r in zip(outer, ranges, strict=False))
        own, *inner = ranges[last:]
        places, first = np.arange(own.start // block, own[-1] // block + 1), own.start % block
        cuts = (slice(each.start, each.stop) for each in inner)
        key: Any = (numbers[np.ix_(*classes, places)], slice(None), *cuts)
        found: Array = tiles[key]
        key = (*[slice(None)] * last, slice(first, first + len(own)))
        return found.reshape(*found.shape[:last], -1, *found.shape[last + 2 :])[key]

    tensor = Tensor([*outer, *map(Axis, (count * block, *rest))], tiles.dtype, function)
    tensor.box, split = box, [*outer, *map(Axis, (count, block, *rest))]
    whole = _Pieces.of(Axis(block), is_unrolled=True)
    _known[tensor] = _tree(split, _steps_to(numbers), whole, lambda _: tiles[: numbers.max() + 1])
    return tensor

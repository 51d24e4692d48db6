"""A tensor in row-major order, as runs of a repeated tile. Filling and verifying both use it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from largetensor.model.dtypes import Array, is_integer
from largetensor.model.quantities import KIB, MIB
from largetensor.model.tensor import BLOCK_CELLS, Tensor, ravel
from largetensor.model.tiling import tiling_of

_LARGEST_FLAT_TILE = 8 * MIB
_LARGEST_NESTED_TILE = 64 * MIB
_BLOCK_BYTES = 256 * KIB  # stays in cache, and outweighs the Python around each block
_PLAIN_BYTES = 2 * MIB
_WORTH_REPEATING = 8  # periods


@dataclass(frozen=True, eq=False)
class Nested:
    """A tile too long to hold, given as runs of its own."""

    size: int
    runs: tuple[Run, ...]


@dataclass(frozen=True, eq=False)
class Run:
    """From `offset`, `length` elements of the tile repeated, starting `phase` elements in.

    With a `step`, each repeat adds it to the one before, wrapping as integers do.
    """

    offset: int
    length: int
    tile: Array | Nested
    phase: int = 0
    step: Array | None = None

    @property
    def period(self) -> int:
        return self.tile.size

    @property
    def end(self) -> int:
        return self.offset + self.length

    def clipped(self, start: int, stop: int) -> Run:
        start, stop = max(start, self.offset), min(stop, self.end)
        return Run(start, stop - start, self.tile, self.phase + start - self.offset, self.step)

    def parts(self) -> Iterator[Run]:
        """The runs that a nested tile unfolds to."""
        assert isinstance(self.tile, Nested)
        for origin in range(self.offset - self.phase % self.period, self.end, self.period):
            for part in self.tile.runs:
                if origin + part.end > self.offset and origin + part.offset < self.end:
                    moved = Run(origin + part.offset, part.length, part.tile, part.phase)
                    yield moved.clipped(self.offset, self.end)

    def values(self, start: int, count: int) -> Array:
        """`count` elements from `start` within the run, which must not be nested."""
        assert not isinstance(self.tile, Nested)
        turn, first = divmod(self.phase + start, self.period)
        if self.step is None and first + count <= self.period:
            return self.tile[first : first + count]
        turns = -(-(first + count) // self.period)
        if self.step is None:
            return np.tile(self.tile, turns)[first : first + count]
        factors = np.arange(turn, turn + turns).astype(self.tile.dtype)[:, None]
        ramp: Array = self.tile + factors * self.step
        return ramp.reshape(-1)[first : first + count]

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Offsets and values. Whole blocks are one object, which a step changes in place."""
        assert not isinstance(self.tile, Nested)
        turns = max(1, _BLOCK_BYTES // self.tile.nbytes)
        size = min(turns * self.period, self.length)
        block = self.values(0, size)
        gain = None if self.step is None else self.values(size, size) - block
        if gain is not None and (gain == gain[0]).all():
            gain = gain[:1]  # adding one number moves a third less memory
        for offset in range(self.offset, self.end, size):
            yield offset, block if offset + size <= self.end else block[: self.end - offset]
            if gain is not None:
                block += gain


def _rows(tensor: Tensor, prefix: tuple[int, ...], start: int, stop: int) -> Array:
    outer = (range(index, index + 1) for index in prefix)
    inner = map(range, tensor.shape[len(prefix) + 1 :])
    return np.ascontiguousarray(tensor.grid(*outer, range(start, stop), *inner)).reshape(-1)


def _period_run(tensor: Tensor, prefix: tuple[int, ...], start: int, stop: int) -> Run | None:
    """A run, at offset 0, of the rows from `start`; None if their tile is too large."""
    axis, inner_axes = tensor.axes[len(prefix)], tensor.axes[len(prefix) + 1 :]
    row, period = math.prod(each.length for each in inner_axes), axis.period
    if axis.ramps and not (is_integer(tensor.dtype) and stop - start >= 2 * period):
        return None
    if period * row * tensor.dtype.itemsize <= _LARGEST_FLAT_TILE:
        tile = _rows(tensor, prefix, start, start + period)
        if not axis.ramps:
            return Run(0, 0, tile)
        step = _rows(tensor, prefix, start + period, start + 2 * period) - tile
        return Run(0, 0, tile, step=step if step.any() else None)
    cells = period * math.prod(each.classes for each in inner_axes)
    if (
        tensor.ramps
        or cells * tensor.dtype.itemsize > _LARGEST_NESTED_TILE
        or row <= max(1, BLOCK_CELLS // 64)
    ):
        return None
    parts = (_runs(tensor, (*prefix, start + i), i * row) for i in range(period))
    return Run(0, 0, Nested(period * row, tuple(run for each in parts for run in each)))


def _runs(
    tensor: Tensor, prefix: tuple[int, ...], origin: int, rows: range | None = None
) -> Iterator[Run]:
    axis, row = tensor.axes[len(prefix)], math.prod(tensor.shape[len(prefix) + 1 :])
    # Stretches between the same cuts share a tile, at different phases.
    shared, shared_segment, shared_start = None, None, 0
    for start, stop, segment in axis.stretches():
        if rows is not None:
            start, stop = max(start, rows.start), min(stop, rows.stop)
        if start >= stop:
            continue
        is_new = segment not in (None, shared_segment) and stop - start > axis.period
        if is_new and (found := _period_run(tensor, prefix, start, stop)):
            shared, shared_segment, shared_start = found, segment, start
        if shared is not None and segment == shared_segment:
            offset, phase = origin + start * row, (start - shared_start) * row
            yield replace(shared, offset=offset, length=(stop - start) * row, phase=phase)
        elif row > BLOCK_CELLS:
            for index in range(start, stop):
                yield from _runs(tensor, (*prefix, index), origin + index * row)
        else:
            for first in range(start, stop, BLOCK_CELLS // row):
                values = _rows(tensor, prefix, first, min(stop, first + BLOCK_CELLS // row))
                yield Run(origin + first * row, values.size, values)


def runs(tensor: Tensor) -> Iterator[Run]:
    if tensor.size == 0:
        return
    source = tensor.same_stream or tensor
    for run in _runs(source, (), 0) if source.ndim else [Run(0, 1, source.at().reshape(1))]:
        yield run.clipped(0, tensor.size)
        if run.end >= tensor.size:
            return


def plain_runs(
    tensor: Tensor, start: int, stop: int, prefix: tuple[int, ...] = ()
) -> Iterator[Run]:
    """Of these flat offsets alone. None is nested, and none has a step."""
    d = len(prefix)
    row, origin = (
        math.prod(tensor.shape[d + 1 :]),
        ravel([*prefix, *[0] * (tensor.ndim - d)], tensor.shape),
    )
    first, end = max(0, (start - origin) // row), min(tensor.shape[d], -((origin - stop) // row))
    count = _PLAIN_BYTES // tensor.dtype.itemsize // row
    axis = tensor.axes[d]
    if not axis.ramps and axis.period <= count and end - first >= _WORTH_REPEATING * axis.period:
        for run in _runs(tensor, prefix, origin, range(first, end)):
            yield run.clipped(start, stop)
        return
    for index in range(first, end, max(1, count)):
        if count:
            values = _rows(tensor, prefix, index, min(end, index + count))
            yield Run(origin + index * row, values.size, values).clipped(start, stop)
        else:
            yield from plain_runs(tensor, start, stop, (*prefix, index))


def _unfolded(run: Run) -> Iterator[Run]:
    if isinstance(run.tile, Nested):
        for part in run.parts():
            yield from _unfolded(part)
    else:
        yield run


def flat_runs(tensor: Tensor) -> Iterator[Run]:
    for run in runs(tensor):
        yield from _unfolded(run)


def fill(target: Array, tensor: Tensor) -> None:
    """Writes the tensor into a contiguous array of its shape."""
    flat = target.reshape(-1)
    for run in plain_runs(tensor, 0, tensor.size) if tiling_of(tensor) else flat_runs(tensor):
        for offset, values in run.blocks():
            flat[offset : offset + values.size] = values

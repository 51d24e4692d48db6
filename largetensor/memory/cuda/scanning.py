"""Reads and judges an array on its GPU. Only counts and chosen elements reach the host."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from largetensor.memory.cuda import kernels
from largetensor.memory.cuda.arrays import Allocation, DeviceArray, download
from largetensor.memory.cuda.driver import Device
from largetensor.memory.cuda.filling import (
    MOST_ROWS,
    fill_bytes,
    fill_run,
    rows_and_turns,
    whole_periods,
)
from largetensor.memory.cuda.formulas import Formula
from largetensor.model.dtypes import Array, DType, is_float
from largetensor.model.quantities import MIB
from largetensor.model.runs import Nested, Run
from largetensor.model.tolerance import Tolerance

LARGEST_WINDOW = 256 * MIB
_UNROLLED_ROWS = 8  # there are many such windows, and the host looks at each damaged bucket
# As kernels.cu has them.
_KINDS = {"i": 0, "u": 1, "b": 2, "short float": 3, "f": 4, "c": 5}
_WORD, _PLACE_BITS, _FIELDS = 16, 40, 7


class BadElements(NamedTuple):
    elements: int  # that are damaged, from `start` to `stop`
    start: int
    stop: int


class Findings(NamedTuple):
    wrong: BadElements | None
    unwritten: BadElements | None
    worst: int  # the offset of one among the wrong


class _Window(NamedTuple):
    """Expected values on the GPU, as `compare` of kernels.cu takes them."""

    values: Allocation
    dtype: DType
    width: int
    lanes: int = 1
    ramps: bool = False
    is_unrolled: bool = False


@functools.cache
def _table(device: Device, dtype: DType) -> Allocation:
    patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(all="ignore"):
        return Allocation.holding(device, patterns.view(dtype).astype(np.float64))


def _type(device: Device, dtype: DType) -> tuple[int, int, int]:
    if is_float(dtype) and dtype.itemsize <= 2:
        return _KINDS["short float"], dtype.itemsize, _table(device, dtype).address
    return _KINDS[dtype.kind], dtype.itemsize, 0


def _zeros(device: Device, count: int) -> Allocation:
    made = Allocation(device, 8 * count)
    fill_bytes(device, made.address, 8 * count, 0)
    return made


class Scanner:
    """Offsets count the elements of an array of at least one axis, in row-major order."""

    def __init__(self, array: DeviceArray) -> None:
        self._array, self._device = array, array.device
        self._is_contiguous = array.strides == (array.itemsize,)
        axes = np.array([array.shape, array.strides], np.int64).T
        self._axes = Allocation.holding(self._device, axes)
        self._located = (array.address, self._axes.address, array.ndim)

    def at(self, offsets: Array) -> Array:
        device, size, count = self._device, self._array.itemsize, offsets.size
        if not count:
            return np.empty(offsets.shape, self._array.dtype)
        if not 0 <= offsets.min() <= offsets.max() < self._array.size:
            raise IndexError(f"an offset lies outside {self._array}")
        chosen = Allocation.holding(device, offsets.astype(np.int64))
        out = Allocation(device, count * size)
        arguments = (*self._located, size, chosen.address, count, out.address)
        kernels.launch(device, "gather", count, 1, *arguments)
        return download(device, out.address, count, self._array.dtype).reshape(offsets.shape)

    def read(self, start: int, stop: int) -> Array:
        if not self._is_contiguous:
            return self.at(np.arange(start, stop))
        address = self._array.address + start * self._array.itemsize
        return download(self._device, address, stop - start, self._array.dtype)

    def write(self, run: Run) -> None:
        """Of a run that is not nested, into a view with any strides."""
        device, size = self._device, self._array.itemsize
        step = run.length if run.step is None else LARGEST_WINDOW // size
        for part in (run.clipped(at, at + step) for at in range(run.offset, run.end, step)):
            width = part.length
            if run.step is None:
                width = min(width, whole_periods(run.period, size))
            window = Allocation(device, width * size)
            fill_run(device, window.address, part.clipped(0, part.offset + width), size)
            rows, turns = rows_and_turns(part.length, width)
            arguments = (size, window.address, width, part.offset, part.length, turns)
            kernels.launch(device, "scatter", width, rows, *self._located, *arguments)

    def findings(
        self, run: Run, dtype: DType, tolerance: Tolerance, blank: int | None
    ) -> Iterator[Findings]:
        """In order, for each bucket of the run that has damage. `dtype` is the run's."""
        array, size = self._array, self._array.itemsize
        if isinstance(run.tile, Nested) and run.period * dtype.itemsize > LARGEST_WINDOW:
            for part in run.parts():
                yield from self.findings(part, dtype, tolerance, blank)
            return
        lanes = _WORD // size
        by_words = (
            self._is_contiguous
            and array.dtype == dtype
            and run.step is None
            and run.length > 2 * max(lanes, run.period)
            and math.lcm(run.period, lanes) * size <= LARGEST_WINDOW
        )
        aligned = run.offset + -(array.address + run.offset * size) % _WORD // size
        split = aligned if by_words else run.end
        for part, width in ((run.clipped(0, split), 1), (run.clipped(split, run.end), lanes)):
            if part.length:
                yield from self._compared(part, dtype, width, tolerance, blank)

    def _compared(
        self, run: Run, dtype: DType, lanes: int, tolerance: Tolerance, blank: int | None
    ) -> Iterator[Findings]:
        device, ramps = self._device, run.step is not None
        width = whole_periods(math.lcm(run.period, lanes), dtype.itemsize)
        width = min(width, -(-run.length // lanes) * lanes)
        expected = Run(0, width * (1 + ramps), run.tile, run.phase, run.step)
        window = Allocation(device, expected.length * dtype.itemsize)
        fill_run(device, window.address, expected, dtype.itemsize)
        yield from self._launched(
            run.offset, run.length, _Window(window, dtype, width, lanes, ramps), tolerance, blank
        )

    def formula_findings(
        self, formula: Formula, tolerance: Tolerance, blank: int | None
    ) -> Iterator[Findings]:
        """As `findings`, for all of the array and a tensor that never repeats."""
        size, dtype = self._array.size, formula.dtype
        most = min(size, LARGEST_WINDOW // dtype.itemsize)
        values = Allocation(self._device, most * dtype.itemsize)
        window = _Window(values, dtype, whole_periods(1, dtype.itemsize), is_unrolled=True)
        for start in range(0, size, most):
            length = min(most, size - start)
            formula.write(values.address, start, length)
            yield from self._launched(start, length, window, tolerance, blank)

    def _launched(
        self, start: int, length: int, window: _Window, tolerance: Tolerance, blank: int | None
    ) -> Iterator[Findings]:
        device, (values, dtype, width, lanes, ramps, is_unrolled) = self._device, window
        rows, turns = rows_and_turns(length, width, _UNROLLED_ROWS if is_unrolled else MOST_ROWS)
        buckets = _zeros(device, rows * _FIELDS)
        kernels.launch(
            *(device, "compare", width // lanes, rows),
            *(*self._located, *_type(device, self._array.dtype)),
            *(values.address, *_type(device, dtype), self._array.dtype == dtype),
            *(start, length, width, ramps, lanes, is_unrolled, turns),
            *(float(tolerance.rtol), float(tolerance.atol), -1 if blank is None else blank),
            buckets.address,
        )
        found = download(device, buckets.address, rows * _FIELDS, np.int64).reshape(rows, _FIELDS)
        for row in np.flatnonzero(found.any(axis=1)).tolist():
            *extents, worst = found[row].tolist()
            wrong, unwritten = (
                BadElements(count, start + ~first, start + stop) if count else None
                for count, first, stop in (extents[:3], extents[3:])
            )
            place = row * turns * width + worst % 2**_PLACE_BITS
            yield Findings(wrong, unwritten, start + place)


def tally(vector: DeviceArray, block: int, low: float, high: float, point: float) -> Array:
    """For each block: how many values lie outside `low` to `high`, and how many up to `point`."""
    device, blocks = vector.device, -(-vector.size // block)
    counts = _zeros(device, 2 * blocks)
    kernels.launch(
        *(device, "tally", blocks * kernels.THREADS, 1),
        *(vector.address, vector.strides[0], *_type(device, vector.dtype), vector.size, block),
        *(float(low), float(high), float(point), counts.address),
    )
    return download(device, counts.address, 2 * blocks, np.int64).reshape(blocks, 2)

"""Reads an array of any strides in the order in which it lies in memory."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from largetensor.memory import mocked
from largetensor.memory.physical import order_in_memory
from largetensor.model.dtypes import Array, as_bits, is_integer
from largetensor.model.laws import move
from largetensor.model.tensor import Tensor, unravel


class Repetition(NamedTuple):
    """What is known of some elements. With no period, nothing is."""

    stop: int
    period: int | None
    ramps: bool = False


def _merged_axes(array: Array) -> Array:
    shape: list[int] = []
    strides: list[int] = []
    for length, stride in zip(array.shape, array.strides, strict=True):
        if length == 1:
            continue
        if shape and strides[-1] == length * stride:
            length, _ = length * shape.pop(), strides.pop()
        shape.append(length)
        strides.append(stride)
    merged = as_strided(as_bits(array), shape or [1], strides or [array.itemsize])
    return merged.view(array.dtype)


class Layout:
    """Of an array on the host."""

    def __init__(self, array: Array) -> None:
        self._flipped = [d for d, s in enumerate(array.strides) if s < 0 and array.shape[d] > 1]
        self._order = order_in_memory(array)
        self.array = (np.flip(array, tuple(self._flipped)) if self._flipped else array).transpose(
            self._order
        )
        self._rows = _merged_axes(self.array)
        self._address = self.array.__array_interface__["data"][0]
        self._contiguous = mocked.peek if mocked.describe(self._address) else np.ascontiguousarray

    @property
    def is_reordered(self) -> bool:
        return bool(self._flipped) or self._order != sorted(self._order)

    def aligned(self, tensor: Tensor) -> Tensor:
        """A tensor of the array's shape, rearranged so that its flat order is this one."""
        if tensor.in_memory and tensor.in_memory[0] == self._order and not self._flipped:
            return tensor.in_memory[1]
        for axis in self._flipped:
            tensor = move.flip(tensor, axis)
        return move.transpose(tensor, self._order) if self.is_reordered else tensor

    def coordinates(self, offset: Any) -> tuple[Any, ...]:
        """In the array as it was given, of one offset or of an array of them."""
        own = zip(self._order, unravel(offset, self.array.shape), self.array.shape, strict=True)
        return tuple(length - 1 - i if d in self._flipped else i for d, i, length in sorted(own))

    def read(self, start: int, stop: int) -> Array:
        return self._flat(self._rows, start, stop)

    def _flat(self, array: Array, start: int, stop: int) -> Array:
        if array.ndim == 1:
            return self._contiguous(array[start:stop])
        row = array[0].size
        first, last = start // row, (stop - 1) // row
        if first == last:
            return self._flat(array[first], start - first * row, stop - first * row)
        head = self._flat(array[first], start % row, row)
        tail = self._flat(array[last], 0, stop - last * row)
        return np.concatenate((head, array[first + 1 : last].reshape(-1), tail))

    def at(self, offsets: Array) -> Array:
        stored = mocked.gather(self.addresses_of(offsets), self._rows.dtype)
        return self._rows[tuple(unravel(offsets, self._rows.shape))] if stored is None else stored

    def addresses_of(self, offsets: Array) -> Array:
        coordinates = unravel(offsets, self._rows.shape)
        return self._address + sum(map(operator.mul, coordinates, self._rows.strides))

    def offsets_of(self, addresses: Array) -> Array:
        """In order, of the elements that start at any of these addresses."""
        rest, offsets = addresses - self._address, np.zeros(len(addresses), np.int64)
        for length, stride in zip(self._rows.shape, self._rows.strides, strict=True):
            index = np.clip(rest // stride, 0, length - 1) if stride else 0
            rest, offsets = rest - index * stride, offsets * length + index
        return offsets[rest == 0]

    def repetition(self, start: int, stop: int) -> Repetition:
        rows = self._rows
        row, stride = math.prod(rows.shape[1:]), rows.strides[0]
        if stride == 0:
            return Repetition(stop, row)
        span = rows.itemsize + sum(
            (n - 1) * s for n, s in zip(rows.shape[1:], rows.strides[1:], strict=True)
        )
        first, last = start // row, (stop - 1) // row
        found = mocked.stretch(self._address + first * stride, (last - first) * stride + span)
        if found is None:
            return Repetition(stop, None)
        stop = min(stop, (first + (found.size - span) // stride + 1) * row)
        # The core's ramps are of 64-bit words, which say nothing simple about other elements.
        in_words = is_integer(rows.dtype) and rows.itemsize == 8 and rows.dtype.isnative
        if found.ramps and not (in_words and math.gcd(8, self._address, *rows.strides) == 8):
            return Repetition(stop, None)
        return Repetition(
            stop, found.period // math.gcd(found.period, stride) * row, bool(found.ramps)
        )

"""A tensor's storage, with a version for each step that writes to it but has been put off.

Such a step works out only the bytes that are asked of it, and keeps them in a shadow of the
storage. So the real memory still holds what the earlier steps read, whatever runs later.
"""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from largetensor.model import ranges
from largetensor.model.dtypes import Array, DType

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python has the name from 3.13
_LOWEST, _HIGHEST = 4096, 2**56
_LONG_RANGE = 256


def array_at(address: int, shape: Any, strides: Any, dtype: DType) -> Array:
    """Over memory that something else keeps alive."""

    class Memory:
        __array_interface__: Any = {  # noqa: RUF012
            "version": 3,
            "data": (address, False),
            "shape": tuple(shape),
            "strides": tuple(strides),
            "typestr": f"|V{dtype.itemsize}",
        }

    return np.asarray(Memory()).view(dtype)


@functools.cache
def _all_memory(dtype: DType) -> Array:
    return array_at(_LOWEST, (_HIGHEST,), (1,), dtype)


def gather(addresses: Array, dtype: DType) -> Array:
    return _all_memory(dtype)[addresses - _LOWEST]


def scatter(addresses: Array, values: Array) -> None:
    _all_memory(values.dtype)[addresses - _LOWEST] = values


def copy_ranges(spans: Array, source_shift: int, target_shift: int) -> None:
    memory, is_long = _all_memory(np.dtype(np.uint8)), np.diff(spans)[:, 0] >= _LONG_RANGE
    source, target = source_shift - _LOWEST, target_shift - _LOWEST
    for start, stop in spans[is_long].tolist():
        memory[start + target : stop + target] = memory[start + source : stop + source]
    for addresses in ranges.spread(spans[~is_long], 1):
        memory[addresses + target] = memory[addresses + source]


def span_of(start: int, stop: int) -> Array:
    return np.array([[start, stop]], np.int64)


def ranges_of(addresses: Array, itemsize: int) -> Array:
    return ranges.union([ranges.of_elements(addresses, itemsize)] if addresses.size else [])


def bounds_of(tensor: Any) -> tuple[int, int]:
    """The addresses from a PyTorch tensor's first element to the end of its last."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + size


class Shadow:
    """As long as a buffer. Only the pages that are written take memory."""

    def __init__(self, buffer: Buffer) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        self._memory = mmap.mmap(-1, buffer.stop - buffer.start + mmap.PAGESIZE, flags)
        self._memory.madvise(mmap.MADV_DONTDUMP)
        # From an address in the buffer to its place here. It keeps their alignment.
        start = np.frombuffer(self._memory, np.uint8).ctypes.data + buffer.start % mmap.PAGESIZE
        self.shift = start - buffer.start
        with contextlib.suppress(OSError):  # a kernel may lack huge pages
            self._memory.madvise(mmap.MADV_NOHUGEPAGE)


class Step:
    """A launch, or an operator of PyTorch's."""

    number: int  # in the order of the call

    def compute(self, version: Version, wanted: Array) -> None:
        """Settles as many of these ranges as it can, and says in `version.why` what is amiss."""
        raise NotImplementedError

    def sample(self, version: Version) -> Array | None:
        """Runs a part, where there is no telling who writes what. It returns the ranges that this
        settles, or None if it can do no more."""
        return None


@dataclass(eq=False)
class Version:
    step: Step
    buffer: Buffer
    span: tuple[float, float]  # outside which the step writes nothing
    settled: Array = field(default_factory=ranges.NONE.copy)  # where it is known what it does
    written: Array = field(default_factory=ranges.NONE.copy)  # the part of that which it writes
    why: str = ""

    @functools.cached_property
    def shadow(self) -> Shadow:
        return Shadow(self.buffer)

    def may_write(self, start: int, stop: int, before: float) -> bool:
        return self.span[0] < stop and start < self.span[1] and self.step.number < before

    def settle(self, spans: Array, is_written: bool) -> None:
        self.settled = ranges.union([self.settled, spans])
        if is_written:
            self.written = ranges.union([self.written, spans])


class Located(NamedTuple):
    places: Array  # at which the values are to be read
    is_known: Array
    why: str  # some are not known


@dataclass(eq=False)
class Buffer:
    start: int
    stop: int
    storage: Any  # kept, so that no other comes to have its address
    versions: list[Version] = field(default_factory=list)
    is_frozen: bool = False  # a step that was put off may still read its real memory

    def versions_at(self, start: int, stop: int, before: float = math.inf) -> list[Version]:
        """Those that may differ from the real memory there, from the latest."""
        return [each for each in reversed(self.versions) if each.may_write(start, stop, before)]

    def is_real_at(self, start: int, stop: int, before: float = math.inf) -> bool:
        return not any(each.may_write(start, stop, before) for each in reversed(self.versions))

    def locate(self, addresses: Array, itemsize: int, before: float = math.inf) -> Located:
        """The elements as they are before the step with that number. It computes what it must."""
        places, why = addresses.copy(), ""
        is_known = np.ones(addresses.size, bool)
        rest = np.arange(addresses.size)
        start, stop = addresses.min(initial=self.stop), addresses.max(initial=0) + itemsize
        versions = self.versions_at(start, stop, before)
        if versions and ranges.covers(versions[0].written, start, stop):  # as when it is read again
            return Located(places + versions[0].shadow.shift, is_known, why)
        for version in versions:
            if not rest.size:
                break
            is_near = (addresses[rest] >= version.span[0]) & (addresses[rest] < version.span[1])
            asked = rest[is_near]
            first, last = addresses[asked], addresses[asked] + itemsize - 1
            is_settled = ranges.contains(version.settled, first)
            if not is_settled.all():
                version.step.compute(version, ranges_of(first[~is_settled], itemsize))
                is_settled = ranges.contains(version.settled, first)
            is_own = ranges.contains(version.written, first)
            is_settled &= is_own == ranges.contains(version.written, last)
            if not is_settled.all():
                why = why or version.why or "two steps write the parts of one element"
            places[asked[is_own]] += version.shadow.shift if is_own.any() else 0
            is_known[asked[~is_settled]] = False
            rest = np.concatenate([rest[~is_near], asked[is_settled & ~is_own]])
        return Located(places, is_known, why)

    def commit(self) -> None:
        """Puts all that has been computed into the real memory. Nothing can be computed after."""
        for version in self.versions:
            if len(version.written):
                copy_ranges(version.written, version.shadow.shift, 0)
        self.versions = []

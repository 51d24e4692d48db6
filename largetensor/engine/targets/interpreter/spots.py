"""Chooses the elements of a tensor to check, and has just enough of the call run to know them."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.backends.triton.buffers import gather
from largetensor.backends.triton.sampling import Sampling
from largetensor.engine.verify.layout import Layout
from largetensor.memory import mocked
from largetensor.memory.cuda.arrays import address_of
from largetensor.model.dtypes import Array
from largetensor.model.tensor import ravel, unravel

# In the interpreter's operations, of which some 25,000 take a second.
_GLANCE, _SPOT = 400, 2000
_FOR_THE_FAR_END = (_SPOT, 20_000, 160_000)
_RUN, _LONGEST_RUN = 64, 2**15
_SCANNED = 64
_MOST_SUSPECTS = 4
_FAR = 1 / 66  # of N, at its end. A size lies 1/64 past its boundary.


class Known(NamedTuple):
    offsets: Array  # flat, in order
    values: Array
    why: str = ""  # the rest is not known

    def joined(self, other: "Known") -> "Known":
        offsets, firsts = np.unique(np.append(self.offsets, other.offsets), return_index=True)
        values = np.concatenate([self.values, other.values])[firsts]
        return Known(offsets, values, self.why or other.why)


class Spots:
    """Of an array over a call's memory, as it is before the step with the number `before`."""

    def __init__(self, sampling: Sampling, array: Array, before: float = math.inf) -> None:
        self._sampling, self.array, self._before = sampling, array, before
        self._buffer = sampling.buffer_at(address_of(array)) if array.size else None
        self.known = Known(np.empty(0, np.int64), np.empty(0, array.dtype))

    @property
    def is_real(self) -> bool:
        return not (self._buffer and self._buffer.versions)

    @property
    def reach(self) -> int | None:
        """The number of elements after which nothing is written, if more follow."""
        if not (self._buffer and self._buffer.versions and self.array.flags.c_contiguous):
            return None
        end = max(each.span[1] for each in self._buffer.versions)
        count = int(end - address_of(self.array)) // self.array.itemsize
        return count if 0 < count < self.array.size else None

    def addresses(self, offsets: Array) -> Array:
        coordinates = unravel(offsets, self.array.shape) if self.array.ndim else ()
        steps = (c * stride for c, stride in zip(coordinates, self.array.strides, strict=True))
        return sum(steps, np.full(offsets.shape, address_of(self.array)))

    def pull(self, offsets: Array, allowance: float, keeps: int | None = None) -> bool:
        """Whether all of them are known now. With `keeps`, it is only a look at that many."""
        places, is_known, why = self.addresses(offsets), np.ones(offsets.size, bool), ""
        if self._buffer:
            with self._sampling.allowing(allowance), mocked.not_capturing():
                found = self._buffer.locate(places, self.array.itemsize, self._before)
            places, is_known, why = found
        chosen = np.flatnonzero(is_known)[::-1][:keeps]
        values = gather(places[chosen], self.array.dtype)
        self.known = self.known.joined(Known(offsets[chosen], values, "" if keeps else why))
        return not why

    def _around(self, offset: int, length: int) -> Array:
        start = offset // length * length
        return np.arange(start, min(start + length, self.array.size))

    def _spot(self, offset: int, axis: int | None, allowance: float) -> bool:
        """A few elements, and then as much of their row as is cheap."""
        shape = self.array.shape
        row = math.prod(shape[axis + 1 :]) if axis is not None else _LONGEST_RUN
        length = math.gcd(_RUN, shape[-1]) if shape and axis != len(shape) - 1 else 1
        if not self.pull(self._around(offset, length), allowance):
            return False
        why, longest = self.known.why, min(row if row > 1 else _RUN, _LONGEST_RUN)
        for longer in dict.fromkeys((longest, min(longest, 16 * length))):
            if longer <= length or self.pull(self._around(offset, longer), _GLANCE):
                break
        self.known = self.known._replace(why=why)
        return True

    def _offsets_at(self, addresses: Sequence[int] | Array) -> list[int]:
        layout = Layout(self.array)
        coordinates = layout.coordinates(layout.offsets_of(np.asarray(addresses, np.int64)))
        return np.atleast_1d(ravel(coordinates, self.array.shape)).tolist() if coordinates else []

    def reaches_far(self, axis: int) -> bool:
        length = self.array.shape[axis]
        along = unravel(self.known.offsets, self.array.shape)[axis]
        return bool((along >= length - max(1, int(length * _FAR))).any())

    def _far_end(self, axis: int, allowances: Sequence[float]) -> None:
        """Where each element depends on those before it, a row's first is the cheapest."""
        last, row = self.array.size - 1, math.prod(self.array.shape[axis + 1 :])
        for allowance in allowances:
            refusals = self._sampling.refusals
            for offset in dict.fromkeys((last, last + 1 - row)):
                self.known = self.known._replace(why="")
                if self._spot(offset, axis, allowance):
                    return
            if self._sampling.refusals == refusals:
                break
        self._where_programs_write(axis, allowances[:2][-1])

    def _where_programs_write(self, axis: int | None, allowance: float) -> None:
        """For a scatter, whose programs cannot be told from the elements."""
        if not (self._buffer and (versions := self._buffer.versions_at(0, 2**62, self._before))):
            return
        sampling, found = self._sampling, []
        with sampling.allowing(allowance), mocked.not_capturing():
            while (spans := versions[0].step.sample(versions[0])) is not None:
                if not (offsets := self._offsets_at(spans[-1:, 0])):
                    continue
                found.append(offsets[0])
                if axis is None or max(found) >= self.array.size * (1 - _FAR):
                    break
        for offset in sorted(found)[-1:]:
            if not self._spot(offset, axis, _GLANCE):
                self.pull(np.array([offset]), _GLANCE)

    def _others(self, limits: Sequence[int]) -> Iterator[int]:
        size, itemsize = self.array.size, self.array.itemsize
        yield 0
        yield from (n for each in limits for n in {each, each // itemsize} if n < size)
        yield random.Random(f"{self._sampling.seed} {size}").randrange(size)

    def choose(self, axis: int | None, is_thorough: bool) -> None:
        """`axis` lies along N."""
        size, sampling = self.array.size, self._sampling
        if not size:
            return
        # Those that nothing writes are known at once.
        scanned = np.linspace(0, size - 1, _SCANNED if is_thorough else _SCANNED // 8)
        self.pull(np.unique(scanned.astype(np.int64)), 0, keeps=2)
        if axis is not None:
            self._far_end(axis, _FOR_THE_FAR_END if is_thorough else _FOR_THE_FAR_END[:2])
        elif size <= _LONGEST_RUN and self.pull(np.arange(size), 4 * _SPOT):
            return
        elif not self._spot(size - 1, axis, _SPOT):
            self._where_programs_write(axis, _SPOT)
        suspects = [at for buffer, at in sampling.suspects if buffer is self._buffer]
        others = list(self._others(sampling.limits)) if is_thorough else []
        for offset in dict.fromkeys([*self._offsets_at(suspects)[-_MOST_SUSPECTS:], *others]):
            self._spot(offset, axis, _SPOT)

    def glance(self) -> bool:
        """Whether all of it is known for next to nothing."""
        return self.array.size <= _LONGEST_RUN and self.pull(np.arange(self.array.size), _GLANCE)

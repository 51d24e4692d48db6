"""One program of a launch as it runs: what it reads and writes, and whether that can be trusted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

import numpy as np

from largetensor.backends.triton.buffers import Buffer
from largetensor.backends.triton.sampling import Fault, IllegalAddress, Sampling
from largetensor.backends.triton.tags import PLAIN, Tag, source_line
from largetensor.model import ranges
from largetensor.model.dtypes import Array
from largetensor.model.quantities import MIB

# A GPU lets a kernel read this near a tensor, and some read a block too many and discard it.
_HARMLESS_OVERREAD = 2 * MIB
_NEAR = 2**36  # an address this close to its tensor is an offset into it, and no other pointer
_ELEMENTS_PER_OPERATION = 1000
_MOST_GUESSES = 256


class Stuck(Exception):
    """The program waits for a value that a skipped one would write."""


class Program:
    def __init__(
        self, sampling: Sampling, index: tuple[int, ...], arguments: Mapping[str, Buffer]
    ) -> None:
        self.sampling, self.index, self._arguments = sampling, index, arguments
        self.cost = 0.0  # in operations on small blocks
        self.reach: dict[Buffer, tuple[int, int]] = {}  # its lowest address and its highest
        self.stores: dict[Buffer, list[Array]] = defaultdict(list)  # masked ones leave a key
        self.unsure: dict[Buffer, list[Array]] = defaultdict(list)
        self.why_unsure = ""
        self.loaded: set[Buffer] = set()
        self.accumulated: dict[Buffer, str] = {}
        self.steering: dict[Buffer, Tag] = defaultdict(Tag)  # of the addresses and masks of stores
        self.control = PLAIN  # of the conditions that it has branched on
        self.has_company = True  # other programs or iterations are skipped
        self.is_probe = False  # of a long loop, only the ends are wanted
        self.has_made_pointers = False  # from numbers, so it may reach any tensor
        self.has_skipped = False  # iterations of a loop
        self.holes: set[Buffer] = set()  # what those would have written to
        self.earlier_iterations: dict[Buffer, Array] = {}  # their stores, in such a loop
        self._guesses = 0

    def written(self, buffer: Buffer) -> Array:
        return ranges.union(self.stores.get(buffer, ()))

    def branch(self, tag: Tag) -> None:
        self._note_overflow(tag, "a condition")
        self.control = self.control.merged(tag._replace(base=""))
        if tag.unsure:
            self.sampling.has_guessed, self._guesses = True, self._guesses + 1
            if self._guesses > _MOST_GUESSES:
                raise Stuck(tag.unsure)

    def _note_overflow(self, tag: Tag, use: str) -> None:
        if tag.overflow:
            self.sampling.overflows.setdefault(use, tag.overflow)

    def _stop(self, access: str, address: int, itemsize: int, tag: Tag) -> None:
        where = (tag.base, self._arguments.get(tag.base), itemsize, self.index, source_line())
        self.sampling.fault = Fault(access, address, *where, tag.overflow)
        raise IllegalAddress(f"{access} outside every tensor")

    def _by_buffer(
        self, access: str, addresses: Array, mask: Array, itemsize: int, tag: Tag
    ) -> Iterator[tuple[Buffer, Array]]:
        """Takes lanes that must not be touched out of `mask`."""
        self.cost += addresses.size / _ELEMENTS_PER_OPERATION
        rest, own = addresses[mask], self._arguments.get(tag.base)
        strays = rest[:0]
        while rest.size:
            low, high = int(rest.min()), int(rest.max())
            buffer = own if own and own.start <= low < own.stop else self.sampling.buffer_at(low)
            if buffer is None:
                above = min((s for s in self.sampling.buffers if s > low), default=high + 1)
                strays, rest = np.append(strays, rest[rest < above]), rest[rest >= above]
                continue
            chosen, rest = rest, rest[:0]
            if high >= buffer.stop:
                chosen, rest = chosen[chosen < buffer.stop], chosen[chosen >= buffer.stop]
                high = int(chosen.max())
            least, most = self.reach.get(buffer, (low, high))
            self.reach[buffer] = min(least, low), max(most, high)
            yield buffer, ranges.of_elements(chosen, itemsize)
        if strays.size and own:
            distances = np.maximum(own.start - strays, strays - own.stop)
            if access == "a read" and distances.max() < _HARMLESS_OVERREAD and not tag.overflow:
                mask &= ~np.isin(addresses, strays)
            elif tag.overflow or distances.max() < _NEAR:
                self._stop(access, int(strays[distances.argmax()]), itemsize, tag)
        elif strays.size and tag.overflow:
            self._stop(access, int(strays[0]), itemsize, tag)

    def load(self, addresses: Array, mask: Array, itemsize: int, tag: Tag) -> Tag:
        """`tag` is that of the addresses and the mask. Gives that of the values."""
        self._note_overflow(tag, "an address or a mask")
        unsure = tag.unsure or self.control.unsure
        if unsure:
            mask[...] = False
        for buffer, read in self._by_buffer("a read", addresses, mask, itemsize, tag):
            self.loaded.add(buffer)
            unsure = unsure or self._doubt_about(buffer, read)
        return Tag(unsure=unsure, is_loaded=True)

    def _doubt_about(self, buffer: Buffer, read: Array) -> str:
        if buffer.is_complete and buffer not in self.stores and buffer not in self.accumulated:
            return ""
        read = ranges.union([read])
        carried = [self.earlier_iterations.get(buffer, ranges.NONE), *self.unsure.get(buffer, ())]
        if ranges.overlap(read, ranges.union(carried)):
            return self.why_unsure or f"{source_line()} reads what skipped iterations would write"
        read = ranges.without(read, self.written(buffer))
        missing = read if buffer in self.holes else buffer.unknown(read)
        self.sampling.miss(buffer, missing)
        if reason := buffer.spoiled or (self.has_company and self.accumulated.get(buffer)):
            return reason
        return f"{source_line()} reads what skipped programs would write" if len(missing) else ""

    def store(self, addresses: Array, mask: Array, itemsize: int, tag: Tag, value: Tag) -> None:
        self._note_overflow(tag, "an address or a mask")
        self._note_overflow(value, "a stored value")
        tag, own = tag.merged(self.control), self._arguments.get(tag.base)
        if own:
            self.stores.setdefault(own, [])
            self.steering[own] = self.steering[own].merged(tag)
        if tag.unsure:  # there is no saying where it would write
            mask[...] = False
            for buffer in [own] if own else self.sampling.buffers.values():
                buffer.spoiled = buffer.spoiled or tag.unsure
        for buffer, written in self._by_buffer("a write", addresses, mask, itemsize, tag):
            self.stores[buffer].append(written)
            self.steering[buffer] = self.steering[buffer].merged(tag)
            if value.unsure:
                self.unsure[buffer].append(written)
                self.why_unsure = self.why_unsure or value.unsure

    def atomic(self, addresses: Array, mask: Array, itemsize: int, tag: Tag, value: Tag) -> Tag:
        old = self.load(addresses, mask, itemsize, tag)
        self.store(addresses, mask, itemsize, tag, value.merged(old))
        reason = f"{source_line()} is atomic, and skipped programs would take part in it"
        own = self._arguments.get(tag.base) or self.sampling.buffer_at(int(addresses.flat[0]))
        if own:
            self.accumulated.setdefault(own, reason)
        return old._replace(unsure=old.unsure or reason) if self.has_company else old


running: ContextVar[Program | None] = ContextVar("program", default=None)

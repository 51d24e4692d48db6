"""One program of a launch as it runs: what it reads and writes, and whether that can be trusted."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.addresses.search import Index, Iterations
from largetensor.backends.triton.buffers import Buffer, ranges_of
from largetensor.backends.triton.control_flow import ControlFlow
from largetensor.backends.triton.loops import SampledLoop
from largetensor.backends.triton.sampling import (
    ADDRESS,
    STORED_VALUE,
    Fault,
    IllegalAddress,
)
from largetensor.backends.triton.tags import PLAIN, Tag, source_line, tag_of, tagged
from largetensor.backends.triton.traced_launch import TracedLaunch
from largetensor.backends.triton.watching import Access
from largetensor.model import ranges
from largetensor.model.dtypes import Array
from largetensor.model.quantities import MIB

# A GPU lets a kernel read this near a tensor, and some read a block too many and discard it.
HARMLESS_OVERREAD = 2 * MIB
_NEAR = 2**36  # an address this close to its tensor is an offset into it, and no other pointer
_GARBAGE = 0x55  # each byte beside a tensor: a finite number in every type
_NAMES = {"read": "a read", "write": "a write", "atomic": "a write"}


class Writes:
    """Of one program to one buffer."""

    def __init__(self) -> None:
        self._spans: list[Array] = []
        self.unsure: dict[str, Array] = {}  # written from values that are not known, by the reason
        self.spoiled = ""  # why there is no saying where else it writes

    @property
    def spans(self) -> Array:
        if len(self._spans) != 1:
            self._spans = [ranges.union(self._spans)]
        return self._spans[0]

    @property
    def sure(self) -> Array:
        if self.spoiled:
            return ranges.NONE
        return ranges.without(self.spans, ranges.union(list(self.unsure.values())))

    def add(self, spans: Array, why_unsure: str, replaces: bool) -> None:
        self._spans.append(spans)
        if why_unsure:
            self.unsure[why_unsure] = ranges.union([self.unsure.get(why_unsure, spans), spans])
        elif replaces:
            self.unsure = {why: ranges.without(old, spans) for why, old in self.unsure.items()}

    def doubts_about(self, spans: Array) -> list[str]:
        found = [why for why, own in self.unsure.items() if ranges.overlap(own, spans)]
        return [self.spoiled, *found] if self.spoiled else found


class Program(ControlFlow):
    """Where `is_whole`, it works on the real memory. Otherwise it writes to the shadows."""

    def __init__(
        self,
        launch: TracedLaunch,
        index: Index,
        wanted: Iterations | None = None,
        needed: Collection[int] = (),
        is_whole: bool = False,
    ) -> None:
        super().__init__(launch, index, wanted, needed, is_whole)
        self.accumulates = ranges.NONE  # where its atomics take effect
        self.writes: dict[Buffer, Writes] = {}
        self.furthest: dict[Buffer, int] = {}
        self.wrapped: list[tuple[Array, Fault]] = []  # accesses whose addresses overflowed

    def loop(self, number: int, bounds: Sequence[Any] | None) -> SampledLoop:
        return SampledLoop(self, number, bounds)

    def _fault(self, access: Access, address: int) -> Fault:
        tag, own = access.tag, self._launch.buffers.get(access.tag.base)
        where = tag.base, own, access.dtype.itemsize, self.index, source_line()
        return Fault(_NAMES[access.kind], address, *where, tag.overflow)

    def _strayed(self, access: Access, own: Buffer | None, strays: Array) -> bool:
        """Whether a GPU would let it pass. It stops the call if it would not."""
        distances = np.maximum(own.start - strays, strays - own.stop) if own else np.abs(strays)
        is_near = own is not None and distances.max() < _NEAR
        is_plain_read = access.kind == "read" and not access.tag.overflow
        if is_near and is_plain_read and distances.max() < HARMLESS_OVERREAD:
            return True
        if self._sampling.guess and not access.tag.overflow:  # which may have led it here
            raise Unsupported(self._sampling.guess)
        if is_near or access.tag.overflow:
            self._sampling.fault = self._fault(access, int(strays[distances.argmax()]))
            raise IllegalAddress(f"{_NAMES[access.kind]} outside every tensor")
        return False

    def _by_buffer(
        self, access: Access, addresses: Array, mask: Array
    ) -> Iterator[tuple[Buffer, Array]]:
        """With the lanes in each. It takes those that must not be touched out of `mask`."""
        own, lanes = self._launch.buffers.get(access.tag.base), np.flatnonzero(mask)
        while lanes.size:
            chosen = addresses[lanes]
            low, high = int(chosen.min()), int(chosen.max())
            is_own = own is not None and own.start <= low < own.stop
            # An offset may be the distance to another tensor, but not by way of an overflow.
            is_bound = is_own or (own is not None and access.tag.overflow)
            buffer = (own if is_own else None) if is_bound else self._sampling.buffer_at(low)
            if buffer and high < buffer.stop:
                inside, lanes = lanes, lanes[:0]
            else:
                starts = (start for start in self._sampling.buffers if start > low)
                stop = buffer.stop if buffer else min(starts, default=high + 1)
                inside, lanes = lanes[chosen < stop], lanes[chosen >= stop]
            if buffer:
                self.furthest[buffer] = max(self.furthest.get(buffer, 0), min(high, buffer.stop))
                yield buffer, inside
            elif self._strayed(access, own, addresses[inside]):
                mask[inside] = False

    def access(self, access: Access) -> Any:
        shape, value = access.pointers.data.shape, tag_of(access.value)
        places = access.pointers.data.astype(np.int64).reshape(-1)
        mask = np.ones(shape, bool)
        if access.mask is not None:
            mask &= np.asarray(access.mask.data, bool)
        mask, unsure = mask.reshape(-1), access.tag.unsure or self.control.unsure
        self._note_overflow(access.tag, ADDRESS)
        if access.kind != "read":
            self._note_overflow(value, STORED_VALUE)
        if unsure:
            mask[:] = False
            self._spoil(access, unsure)
        asked = mask.copy()
        for buffer, lanes in list(self._by_buffer(access, places, mask)):
            addresses = places[lanes]
            if access.tag.overflow:
                self.wrapped.append((ranges_of(addresses, 1), self._fault(access, 0)))
            if self.is_whole:
                continue
            if access.kind == "read":
                places[lanes], doubt = self._read(access, buffer, addresses)
                unsure = unsure or doubt
            else:
                mask[lanes] = self._write(access, buffer, addresses, value.unsure)
                places[lanes] += self._launch.shadow(buffer).shift
        if access.kind == "read" and unsure:
            mask[:] = False
        handle = access.perform(places.reshape(shape), mask.reshape(shape))
        if access.kind == "atomic" and not self.is_whole:
            unsure = unsure or f"{source_line()} is atomic, and skipped programs take part in it"
        if access.kind == "read" and not unsure and (strays := asked & ~mask).any():
            garbage = np.full(access.dtype.itemsize, _GARBAGE, np.uint8).view(handle.data.dtype)
            handle.data[strays.reshape(shape)] = garbage
        return tagged(
            handle, Tag(unsure=unsure or value.unsure) if unsure or value.unsure else PLAIN
        )

    def _spoil(self, access: Access, reason: str) -> None:
        own = self._launch.buffers.get(access.tag.base)
        for buffer in ([own] if own else self._launch.versions) if access.kind != "read" else ():
            writes = self.writes.setdefault(buffer, Writes())
            writes.spoiled = writes.spoiled or reason

    def _read(self, access: Access, buffer: Buffer, addresses: Array) -> tuple[Array, str]:
        """Where the values are, and why they may not be the true ones."""
        launch, itemsize = self._launch, access.dtype.itemsize
        if buffer in launch.accumulated:
            return addresses, f"{source_line()} reads what skipped programs change atomically"
        is_earlier = np.ones(addresses.size, bool)
        if buffer in launch.versions and (self._holes or buffer in self.writes):
            spans = ranges_of(addresses, itemsize)
            if doubt := self._doubt_about_own_writes(buffer, spans):
                return addresses, doubt
            if writes := self.writes.get(buffer):
                is_earlier = ~ranges.contains(writes.spans, addresses)
                addresses = np.where(is_earlier, addresses, addresses + launch.shadow(buffer).shift)
        if not (buffer.versions and buffer.versions[0].step.number < launch.number):
            return addresses, ""
        if self.is_idle and access.pointers.get_element_ty().is_floating():
            return addresses, f"{source_line()} reads what skipped programs would write"
        self.pay()
        found = buffer.locate(addresses[is_earlier], itemsize, launch.number)
        addresses[is_earlier] = found.places
        return addresses, found.why

    def _doubt_about_own_writes(self, buffer: Buffer, spans: Array) -> str:
        if doubts := self.writes.get(buffer, Writes()).doubts_about(spans):
            return doubts[0]
        names = [name for name in self._holes if self._launch.buffers.get(name, buffer) is buffer]
        if not names:
            return ""
        writers = self._launch.writers(buffer, spans, self.index)
        for loop, iterations in writers.programs.get(self.index, {}).items() if writers else ():
            reason = next((why for why, each in self.skipped.items() if each == loop), "")
            if reason and not iterations <= {0, *(self.wanted or {}).get(loop, ())}:
                return reason
        return "" if writers else self._holes[names[0]]

    def _write(self, access: Access, buffer: Buffer, addresses: Array, why_unsure: str) -> Any:
        """Whether each lane is to be written."""
        is_atomic, is_made = access.kind == "atomic", np.ones(addresses.size, bool)
        if buffer in self._launch.accumulated:
            is_made = ranges.contains(self.accumulates, addresses)
        spans = ranges_of(addresses[is_made], access.dtype.itemsize)
        self.writes.setdefault(buffer, Writes()).add(spans, why_unsure, replaces=not is_atomic)
        return is_made

"""Mocked device memory: an input's repeats alias one tile, between unmapped guard ranges."""

import contextlib
import functools
import math
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from largetensor.memory.core import Unavailable
from largetensor.memory.cuda.driver import CudaError, Device, bindings
from largetensor.model.quantities import GIB
from largetensor.model.runs import Nested, Run

_LONGEST_PERIOD_SOUGHT = 1024


class Piece(NamedTuple):
    """Granules that one allocation backs. Pieces with the same key share it."""

    start: int
    granules: int
    key: Hashable | None = None


def _least_period(run: Run) -> int:
    """A tile of whole rows may repeat within itself."""
    if isinstance(run.tile, Nested):
        return run.period
    raw = np.ascontiguousarray(run.tile).view(np.uint8).reshape(run.period, -1)
    divisors = (p for p in range(1, min(run.period, _LONGEST_PERIOD_SOUGHT)) if not run.period % p)
    return next((p for p in divisors if np.array_equal(raw[p:], raw[:-p])), run.period)


def _aliases(runs: Iterable[Run], elements: int) -> Iterator[Piece]:
    """Of the granules, of this many elements, that lie wholly within a run that repeats."""
    periods: dict[int, tuple[object, int]] = {}  # the tile is kept, so that its id stays its
    for run in runs:
        granule, stop = -(-run.offset // elements), run.end // elements
        if run.step is not None or stop - granule < 2:
            continue
        if id(run.tile) not in periods:
            periods[id(run.tile)] = run.tile, _least_period(run)
        period = periods[id(run.tile)][1]
        tile = period // math.gcd(period, elements)
        # A mapping cannot start inside an allocation, so the odd granules have their own.
        while 2 * tile <= run.length // elements and granule < stop:
            count = tile if granule % tile == 0 and granule + tile <= stop else 1
            phase = (run.phase + granule * elements - run.offset) % period
            yield Piece(granule, count, (id(run.tile), phase, count))
            granule += count


def pieces_of(runs: Iterable[Run], elements: int, granules: int) -> Iterator[Piece]:
    """Every granule once, in order. Marks, and whatever does not repeat, are private."""
    done = 0
    for piece in _aliases(runs, elements):
        if piece.start > done:
            yield Piece(done, piece.start - done)
        yield piece
        done = piece.start + piece.granules
    if done < granules:
        yield Piece(done, granules - done)


def _location(device: Device, location: Any) -> None:
    location.type = bindings().CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    location.id = device.ordinal


def _properties(device: Device) -> Any:
    properties = bindings().CUmemAllocationProp()
    properties.type = bindings().CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    _location(device, properties.location)
    return properties


@functools.cache
def granularity(device: Device) -> int:
    if not device.attribute("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"):
        raise Unavailable("this GPU cannot map virtual memory, so it has only the physical tier")
    least = bindings().CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    return int(device.call("cuMemGetAllocationGranularity", _properties(device), least))


class AliasedMemory:
    """An address range, backed piece by piece, and given back with its last user."""

    def __init__(self, device: Device, pieces: Iterable[Piece], granules: int, itemsize: int):
        unit = granularity(device)
        self.size = granules * unit
        self.fresh: list[tuple[int, int]] = []  # where each allocation first appears, in bytes
        # An offset that wrapped in 32 bits, in elements or in bytes, must still fall inside.
        guard = -(-(2**31 * itemsize + GIB) // unit) * unit
        with contextlib.ExitStack() as undo:
            reserved = self.size + 2 * guard
            base = int(device.call("cuMemAddressReserve", reserved, unit, 0, 0))
            undo.callback(device.call, "cuMemAddressFree", base, reserved)
            self.address, shared = base + guard, dict[Hashable, Any]()
            for start, count, key in pieces:
                offset, size = start * unit, count * unit
                if (handle := shared.get(key)) is None:
                    handle = device.call("cuMemCreate", size, _properties(device), 0)
                    undo.callback(device.call, "cuMemRelease", handle)
                    self.fresh.append((offset, offset + size))
                    if key is not None:
                        shared[key] = handle
                device.call("cuMemMap", self.address + offset, size, 0, handle, 0)
                undo.callback(device.call, "cuMemUnmap", self.address + offset, size)
            access = bindings().CUmemAccessDesc()
            access.flags = bindings().CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            _location(device, access.location)
            device.call("cuMemSetAccess", self.address, self.size, [access], 1)
            real = sum(stop - start for start, stop in self.fresh)
            device.placed_bytes += real
            weakref.finalize(self, _release, device, undo.pop_all(), real).atexit = False


def _release(device: Device, undo: contextlib.ExitStack, real: int) -> None:
    device.placed_bytes -= real
    with contextlib.suppress(CudaError):  # after a fault, the process is about to end
        device.synchronize()  # unlike freeing, unmapping waits for nothing
        undo.close()

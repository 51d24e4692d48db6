"""Puts a tensor on a GPU, on either tier."""

import bisect
from collections.abc import Sequence

from largetensor.memory.cuda import mapping
from largetensor.memory.cuda.arrays import Allocation, DeviceArray
from largetensor.memory.cuda.driver import Device
from largetensor.memory.cuda.filling import fill_bytes, fill_run
from largetensor.memory.cuda.formulas import Formula, never_repeats
from largetensor.model.runs import runs
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor


def _filled(
    device: Device,
    owner: Allocation | mapping.AliasedMemory,
    tensor: Tensor,
    poison: int,
    parts: Sequence[tuple[int, int]],
) -> DeviceArray:
    """Writes these ranges of bytes, which are in order. Beyond the tensor they hold poison."""
    itemsize, stops = tensor.dtype.itemsize, [stop for _, stop in parts]
    for start, stop in parts:
        first = start if tensor.uninitialised else min(stop, max(start, tensor.nbytes))
        fill_bytes(device, owner.address + first, stop - first, poison)
    if formula := Formula.of(tensor, device, exactly=True):
        formula.write(owner.address, 0, tensor.size)
    for run in () if tensor.uninitialised or formula else runs(tensor):
        for start, stop in parts[bisect.bisect_right(stops, run.offset * itemsize) :]:
            if start >= run.end * itemsize:
                break
            part = run.clipped(start // itemsize, stop // itemsize)
            fill_run(device, owner.address + part.offset * itemsize, part, itemsize)
    device.synchronize()  # a library's streams need not wait for the default one
    return DeviceArray.at(device, owner.address, tensor.shape, None, tensor.dtype, owner)


def physical(device: Device, tensor: Tensor, poison: int = POISON) -> DeviceArray:
    return _filled(device, Allocation(device, tensor.nbytes), tensor, poison, [(0, tensor.nbytes)])


def mocked(device: Device, tensor: Tensor, poison: int, is_written: bool) -> DeviceArray:
    """Between guard ranges. Writing through an alias would change its twins, so what the kernel
    writes is all real."""
    unit, itemsize = mapping.granularity(device), tensor.dtype.itemsize
    granules = max(1, -(-tensor.nbytes // unit))
    is_private = is_written or tensor.uninitialised or never_repeats(tensor)
    repeating = () if is_private else runs(tensor)
    pieces = mapping.pieces_of(repeating, unit // itemsize, granules)
    owner = mapping.AliasedMemory(device, pieces, granules, itemsize)
    return _filled(device, owner, tensor, poison, owner.fresh)

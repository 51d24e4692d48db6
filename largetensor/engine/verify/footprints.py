"""What a call touched of each tensor on mocked memory. No tolerance can hide that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from largetensor.engine.arguments import Argument, Arguments
from largetensor.engine.reach import CHUNK_BYTES, LEAST_TELLING_BYTES, boundary_reached
from largetensor.memory import mocked
from largetensor.memory.cuda.arrays import address_of
from largetensor.model.virtual import Virtual


def _truncated_length(reach: int, size: int, itemsize: int, limits: Sequence[int]) -> bool:
    kept = (size % (limit * unit) for limit in limits for unit in (1, itemsize))
    return any(
        LEAST_TELLING_BYTES < each < size and abs(reach - each) <= 2 * CHUNK_BYTES for each in kept
    )


class ArgumentFootprint(NamedTuple):
    argument: Argument
    is_written: bool  # whether it is an output
    size: int  # in bytes
    reach: int  # up to which it was written, or else read
    has_gap: bool

    def shortfall(self, limits: Sequence[int], may_stop_early: bool) -> str:
        """How it stops, if only an overflow stops there. A search may stop at a boundary's mark."""
        name, itemsize = self.argument.name, self.argument.value.dtype.itemsize
        never = f"{name} never {'written' if self.is_written else 'read'}"
        if self.reach == 0:
            return never
        if self.reach + 2 * CHUNK_BYTES >= self.size:
            return ""
        if _truncated_length(self.reach, self.size, itemsize, limits):
            return f"length truncated: {never} past about {self.reach // itemsize:,} elements"
        where = boundary_reached(self.reach, itemsize, limits)
        return f"{never} past {where}" if where and (self.is_written or not may_stop_early) else ""


def footprints(arguments: Arguments) -> Iterator[ArgumentFootprint]:
    """Right after the call, since verifying visits the same memory."""
    if arguments.backend.may_copy:  # its own copy is what the kernel then touches
        return
    outputs = {id(each.value) for each in arguments.written}
    for argument in arguments.tensors:
        is_input = not (argument.is_buffer or argument.position in arguments.case.scratch)
        if not (is_input and isinstance(argument.value, Virtual)):
            continue
        root = arguments.root_array(argument.value.tensor.root)
        found = mocked.footprint(address_of(root))
        if found is None or argument.value.size != root.size:
            continue
        if id(argument.value) in outputs:
            reach = found.written_reach
            yield ArgumentFootprint(argument, True, root.nbytes, reach, reach < root.nbytes)
        else:
            reach = found.unvisited_start if found.unvisited_stop == root.nbytes else root.nbytes
            has_gap = found.unvisited_stop > found.unvisited_start
            yield ArgumentFootprint(argument, False, root.nbytes, reach, has_gap)

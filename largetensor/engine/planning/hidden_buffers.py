"""Finds a buffer inside the kernel that grows much faster than the tensors, and so passes each
boundary at an N of its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.planning.sizer import past
from largetensor.engine.size import Size
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import MIB, format_count
from largetensor.model.symbols import Under

_LARGE_ENOUGH = 32 * MIB
# A cast to the widest type is the most that a temporary of the tensors' own shape can take.
_CAST_BYTES = 8
_FASTER = 4
_FARTHEST = 2**40


class HiddenBuffer(NamedTuple):
    n: int
    size: int  # in bytes, at that N
    power: float
    itemsize: int  # taken to be the tensors'

    def size_at(self, n: int) -> float:
        return self.size * (n / self.n) ** self.power

    def is_out_of_reach(self, n: int) -> bool:
        return self.power > 1.25 and self.size_at(n) > _FARTHEST

    def sizes(self, case: Case) -> Iterator[tuple[str, int]]:
        for boundary in (each for each in case.boundaries if not isinstance(each, Under)):
            growth = past(boundary) * self.itemsize / self.size
            n = math.ceil(self.n * growth ** (1 / self.power))
            yield f"with a hidden buffer past {format_count(boundary)}", n


def find_hidden_buffer(
    ladder: Sequence[Size], run: Callable[[Size], SizeOutcome]
) -> HiddenBuffer | SizeOutcome | None:
    """Climbs a ladder of small sizes on mocked memory. One that fails is the answer."""
    seen: list[SizeOutcome] = []
    for size in ladder:
        outcome = run(size)
        if outcome.verdict is not Verdict.PASSED:
            return outcome if outcome.verdict.is_size_bug else None
        seen.append(outcome)
        most = max(_CAST_BYTES, _FASTER * size.itemsize) * size.elements
        if outcome.largest_allocation <= 1.1 * most:
            return None
        if len(seen) > 1 and outcome.largest_allocation > _LARGE_ENOUGH:
            break
    if len(seen) < 2:
        return None
    before, last = seen[-2:]
    power = math.log(last.largest_allocation / before.largest_allocation, last.n / before.n)
    if power < 0.75:
        return None
    whole_power = round(power) if abs(power - round(power)) < 0.1 else power
    return HiddenBuffer(last.n, last.largest_allocation, whole_power, size.itemsize)

"""Which of the chosen values each size runs on.

A maximum is one element, so it tests a main loop or a remainder loop but never both. A ragged size
and an aligned one share that work, and swap their parts at a lower boundary.
"""

from collections.abc import Sequence

from largetensor.engine.size import Size
from largetensor.engine.values import changes
from largetensor.engine.values.changes import MOVED_INWARD, Changes
from largetensor.engine.values.search import ChosenValues
from largetensor.model.outcome import SizeKind


def values_for(size: Size, choice: ChosenValues, planned: Sequence[Size]) -> list[Changes]:
    """One set for each run at this size. Mostly there is one."""
    first, inward = choice.sets[0], (MOVED_INWARD,) if choice.moves_extremes else ()
    even = changes.even(first)
    if size.kind is SizeKind.GIVEN:
        runs = [even, *choice.sets, *(each + inward for each in choice.sets)]
    elif size.kind is SizeKind.UNDER:
        runs = [even]
    elif size.kind is SizeKind.AT:
        runs = [even + inward]
    elif size.boundary < max(each.boundary for each in planned if each.kind is SizeKind.RAGGED):
        runs = [first + inward if size.kind is SizeKind.RAGGED else first]
    else:
        runs = [each if size.kind is SizeKind.RAGGED else each + inward for each in choice.sets]
    # Some size must have values that all count, or a float total would not stall.
    if size is planned[0] and all(
        each.kind in (SizeKind.RAGGED, SizeKind.ALIGNED) for each in planned
    ):
        runs.insert(0, even if even != first else runs[0])
    return list(dict.fromkeys(runs))

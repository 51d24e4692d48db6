"""What an oracle finds out about a kernel once, and keeps for the later sizes in its worker."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from largetensor.engine.case import Case

Fact = TypeVar("Fact")
# A guess must have fitted so many rows, and failed at none, before any is skipped.
LEAST_TRUSTED = 12


def learnt(case: Case, name: str, learn: Callable[[], Fact]) -> Fact:
    if name not in case.learnt:
        case.learnt[name] = learn()
    fact: Fact = case.learnt[name]
    return fact


def untried(case: Case, name: str, ways: Iterable[Fact]) -> Iterator[Fact]:
    """Each is for when the one before has failed, at this size or at an earlier one."""
    failed: set[Fact] = learnt(case, f"failed {name}", set)
    for way in itertools.filterfalse(failed.__contains__, ways):
        yield way
        failed.add(way)

"""Where the memory and the time went."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from largetensor.report.memory_use import MemoryUse, memory_use
from largetensor.report.result import Result

_LISTED = 10


class PlaceMemory(NamedTuple):
    tier: str
    device: str
    most: MemoryUse
    largest: list[tuple[Result, MemoryUse]]


class OperatorTime(NamedTuple):
    name: str
    cases: int
    kernel_seconds: float
    seconds: float


def memory_by_place(results: Sequence[Result]) -> list[PlaceMemory]:
    places: dict[tuple[str, str], list[tuple[Result, MemoryUse]]] = {}
    for result in results:
        if any(use := memory_use(result)):
            places.setdefault((result.tier, result.device), []).append((result, use))
    found = []
    for (tier, device), ran in places.items():
        most = MemoryUse(*map(max, zip(*(use for _, use in ran), strict=True)))
        ended = [(result, use) for result, use in ran if use.tested]
        largest = heapq.nlargest(_LISTED // len(places) or 1, ended, lambda each: each[1].tested)
        if largest:
            found.append(PlaceMemory(tier, device, most, largest))
    return found


def slowest_operators(results: Sequence[Result]) -> list[OperatorTime]:
    operators: dict[tuple[str, str], list[Result]] = {}
    for result in (each for each in results if each.seconds):
        operators.setdefault((result.op, result.backend), []).append(result)
    times = (
        OperatorTime(
            f"{op} on {backend}",
            len(ran),
            sum(each.kernel_seconds or 0.0 for each in ran),
            sum(each.seconds for each in ran),
        )
        for (op, backend), ran in operators.items()
    )
    return heapq.nlargest(_LISTED, times, lambda each: each.seconds)

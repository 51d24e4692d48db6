"""Where the memory and the time went."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from largetensor.report.result import Result

_LISTED = 10


class TierMemory(NamedTuple):
    tier: str
    tested: int  # the most that a case takes, or would take, on physical memory
    used: int
    largest: list[Result]


class OperatorTime(NamedTuple):
    name: str
    cases: int
    kernel_seconds: float
    seconds: float


def _predicted(result: Result) -> int:
    return result.predicted_bytes or 0


def memory_use(results: Sequence[Result]) -> list[TierMemory]:
    tiers: dict[str, list[Result]] = {}
    for result in results:
        if result.predicted_bytes and result.peak_bytes:
            tiers.setdefault(result.tier, []).append(result)
    uses = []
    for tier, ran in tiers.items():
        largest = heapq.nlargest(_LISTED // len(tiers) or 1, ran, _predicted)
        used = max(each.peak_bytes for each in ran)
        uses.append(TierMemory(tier, _predicted(largest[0]), used, largest))
    return uses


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

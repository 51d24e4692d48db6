"""Splits a run among machines, and orders it for the workers of one."""

import hashlib
import heapq
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from largetensor.model.errors import UsageError

_LEAST_SECONDS = 0.01  # so that cases that take no time are spread too


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Item = TypeVar("Item", bound=_HasId)
Anything = TypeVar("Anything")


def parse_shard(text: str | None) -> tuple[int, int]:
    if text is None:
        return 1, 1
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(
            f"cannot use {text!r} as a shard: write I/N, like 2/4, with I counting from 1 up to N"
        )
    return int(match[1]), int(match[2])


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def likely_seconds(ids: Sequence[str], recorded: Mapping[str, float]) -> dict[str, float]:
    """A case with no record is taken for an average one."""
    known = {i: max(recorded[i], _LEAST_SECONDS) for i in ids if i in recorded}
    usual = statistics.fmean(known.values()) if known else 1.0
    return {i: known.get(i, usual) for i in ids}


class Division:
    """The longest case goes first, each to the shard with the least so far.

    Equal ones are shuffled by their ids: in the catalog's order, every slow variant could go to
    one shard. So without durations, shards differ in length by at most one.
    """

    def __init__(
        self, cases: Sequence[_HasId], shard: str | None, recorded: Mapping[str, float] | None
    ) -> None:
        index, count = parse_shard(shard)
        seconds = likely_seconds([each.id for each in cases], recorded or {})
        loads = [(0.0, i + 1) for i in range(min(count, len(cases)))]
        self._index, self._places = index, dict[str, int]()
        for case_id in sorted(seconds, key=lambda i: (-seconds[i], _hash(i))):
            load, place = loads[0]
            heapq.heapreplace(loads, (load + seconds[case_id], place))
            self._places[case_id] = place

    def own(self, cases: Sequence[Item]) -> list[Item]:
        return [each for each in cases if self._places[each.id] == self._index]

    @property
    def digest(self) -> str:
        """Shards with different ones may overlap, and leave cases out."""
        return _hash(repr(sorted(self._places.items())))[:16]


def spread_over_workers(items: Sequence[Anything], workers: int) -> list[Anything]:
    """So that the first items start first: xdist gives each worker one stretch of the list."""
    # It makes the shorter stretches first.
    return [item for hand in reversed(range(workers)) for item in items[hand::workers]]

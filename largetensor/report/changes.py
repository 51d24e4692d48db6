"""What changed since a baseline."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import MIB, format_bytes
from largetensor.report.history import last_judged, not_run
from largetensor.report.result import (
    Result,
    ResultKey,
    SizeResult,
)

# Growth must pass both a factor and an amount. Times on one machine vary by about a quarter.
_TIME_FACTOR, _TIME_AMOUNT = 1.5, 1.0
_MEMORY_FACTOR, _MEMORY_AMOUNT = 1.25, 32 * MIB
# With this many times that are long enough to compare, their median tells the machine's pace.
_PACE_CASES, _PACE_SECONDS = 10, 0.1
_CORRUPTS = (Verdict.WRONG, Verdict.CRASHED)


class Change(NamedTuple):
    result: Result
    detail: str


@dataclass
class Changes:
    new_failures: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    stopped: list[Change] = field(default_factory=list)
    slower: list[Change] = field(default_factory=list)
    larger: list[Change] = field(default_factory=list)
    pace: float = 1.0  # how many times as long the median operator took, if longer

    @property
    def kinds(self) -> dict[str, list[Change]]:
        return {
            "New failures": self.new_failures,
            "Fixed": self.fixed,
            "Stopped running": self.stopped,
            "Slower": self.slower,
            "More memory": self.larger,
        }

    @property
    def pace_note(self) -> str:
        if self.pace < _TIME_FACTOR:
            return ""
        return (
            f"The median operator took {self.pace:.1f} times as long as before: the machine or "
            "the whole library is slower. Only cases that slowed beyond that are listed"
        )


class _Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def _passed_sizes(result: Result) -> dict[tuple[str, int], SizeResult]:
    passed = [size for size in result.large_sizes if size.verdict is Verdict.PASSED]
    return {(size.label, size.elements): size for size in passed}


def _cost(result: Result, sizes: Sequence[SizeResult]) -> _Cost:
    """That of the whole result, unless each of these sizes has its own."""
    seconds = [size.kernel_seconds for size in sizes if size.kernel_seconds is not None]
    peaks = [size.peak_bytes for size in sizes if size.peak_bytes is not None]
    if sizes and len(seconds) == len(peaks) == len(sizes):
        return _Cost(sum(seconds), max(peaks))
    return _Cost(result.seconds, result.peak_bytes)


def _costs(before: Result, now: Result) -> tuple[_Cost, _Cost] | None:
    """The operator's own, over the large sizes that both passed. Other sizes are other work."""
    old, new = _passed_sizes(before), _passed_sizes(now)
    shared = [key for key in old if key in new]
    both_passed = before.verdict is Verdict.PASSED and now.verdict is Verdict.PASSED
    if not shared and (before.sizes or not both_passed):
        return None
    return _cost(before, [old[key] for key in shared]), _cost(now, [new[key] for key in shared])


def _note_growth(changes: Changes, costs: list[tuple[Result, _Cost, _Cost]]) -> None:
    ratios = [now.seconds / was.seconds for _, was, now in costs if was.seconds >= _PACE_SECONDS]
    if len(ratios) >= _PACE_CASES:
        changes.pace = max(1.0, statistics.median(ratios))
    for result, was, now in sorted(costs, key=lambda each: each[1].seconds - each[2].seconds):
        due = was.seconds * changes.pace
        if now.seconds > max(due * _TIME_FACTOR, due + _TIME_AMOUNT):
            changes.slower.append(Change(result, f"{was.seconds:.1f} s, now {now.seconds:.1f} s"))
        if now.peak_bytes > max(was.peak_bytes * _MEMORY_FACTOR, was.peak_bytes + _MEMORY_AMOUNT):
            detail = f"{format_bytes(was.peak_bytes)}, now {format_bytes(now.peak_bytes)}"
            changes.larger.append(Change(result, detail))


def _is_new_failure(result: Result, before: Result | None) -> bool:
    last = last_judged(before) if result.is_judged else before
    if last is None or not last.fails():
        return True
    # A refusal that turns into silent damage is another bug.
    return result.verdict in _CORRUPTS and last.verdict not in _CORRUPTS


def _note_absent(changes: Changes, absent: list[Result], results: Sequence[Result]) -> None:
    by_test: dict[str, list[Result]] = {}
    for result in results:
        for name in filter(None, {result.test, result.test_file}):
            by_test.setdefault(name, []).append(result)
    for before in absent:
        # A test or a file has a result of its own only while its checks do not speak for it.
        if checks := by_test.get(before.id):
            last = last_judged(before)
            if last and last.has_failed and all(each.is_judged for each in checks):
                changes.fixed.append(Change(before, f"was {last.verdict}"))
        elif before.is_judged:
            gone = not_run(before, "it is no longer in the run")
            changes.stopped.append(Change(gone, f"was {before.verdict}, now absent"))


def compare(baseline: Sequence[Result], results: Sequence[Result]) -> Changes:
    changes, costs = Changes(), []
    earlier: dict[ResultKey, Result] = {each.key: each for each in baseline}
    for result in results:
        before = earlier.pop(result.key, None)
        last, verdict = last_judged(before), result.verdict
        if result.fails() and _is_new_failure(result, before):
            was = f"was {last.label}" if last else "no earlier verdict"
            changes.new_failures.append(Change(result, f"{was}, now {verdict}"))
        if last and verdict is Verdict.PASSED and last.has_failed and not last.flaky:
            changes.fixed.append(Change(result, f"was {last.label}"))
        if before and before.is_judged and not result.is_judged:
            changes.stopped.append(Change(result, f"was {before.verdict}, now {verdict}"))
        if before and (pair := _costs(last or before, result)):
            costs.append((result, *pair))
    _note_absent(changes, list(earlier.values()), results)
    _note_growth(changes, costs)
    return changes

"""What a night runs, in which order, and with which seeds."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from largetensor.catalog.shards import Division, likely_seconds
from largetensor.model.outcome import Verdict
from largetensor.report import history
from largetensor.report.result import (
    UNREACHED,
    Result,
    ResultKey,
)


class Stage(NamedTuple):
    """What one pytest can run: a backend's catalog on a tier, or the user's own tests."""

    backend: str = ""
    tier: str = ""

    def __str__(self) -> str:
        return f"{self.backend} on the {self.tier} tier" if self.backend else "your own tests"


OWN_TESTS = Stage()
BEHIND_ITS_TEST = "its test ended before this check"


@dataclass
class Task:
    """One pytest test. A catalog case has one result, and a user's test may have several."""

    stage: Stage
    name: str
    unreached: Result
    before: list[Result] = field(default_factory=list)  # in the baseline
    results: list[Result] | None = None

    @property
    def id(self) -> str:
        return f"{self.stage.tier} {self.name}"

    @property
    def urgency(self) -> tuple[int, bool]:
        """One that was cut off goes before its equals, to have a whole night."""
        waits = [history.waited(each) for each in self.before] or [0]
        nights = min(waits) if min(waits) < 0 else max(waits)
        return nights, nights > 0 and any(map(history.was_cut_off, self.before))

    @property
    def failed_seed(self) -> int | None:
        """Of its last failure, however many nights ago. A known one needs no replay."""
        lasts = filter(None, map(history.last_judged, self.before))
        failures = (each for each in lasts if each.has_failed and not each.known)
        seeds = (each.seed if each.test_seed is None else each.test_seed for each in failures)
        return next((int(seed) for seed in seeds if seed is not None), None)

    @property
    def seconds(self) -> float | None:
        recorded = [each for each in map(history.recorded_seconds, self.before) if each is not None]
        return sum(recorded) if recorded else None

    def tonight(self, reason: str = UNREACHED, date: str = "") -> list[Result]:
        """Its results, after a baseline of that date. Checks that an own test did not get to keep
        their history."""
        found = list(self.results or ())
        keys = {each.key for each in found}
        if self.stage == OWN_TESTS and not (found and found[-1].verdict is Verdict.PASSED):
            reason = BEHIND_ITS_TEST if found else reason
            lost = [r for r in self.before if r.key not in keys]
            checks = [r for r in lost if r.id != self.name]
            found += [history.not_run(each, reason) for each in (checks if found else lost)]
        found = found or [replace(self.unreached, diagnosis=reason)]
        before = {each.key: each for each in self.before}
        return [history.with_history(each, before.get(each.key), date) for each in found]


def attach_baseline(tasks: Sequence[Task], baseline: Iterable[Result]) -> None:
    cases: dict[ResultKey, Task] = {t.unreached.key: t for t in tasks if t.stage != OWN_TESTS}
    tests = {task.name: task for task in tasks if task.stage == OWN_TESTS}
    for result in baseline:
        if result.test is None:
            task = cases.get(result.key)
        else:  # a file that is skipped or cannot be collected stands for its tests
            task = tests.get(result.test) or tests.get(result.test_file or "")
        if task:
            task.before.append(result)


def _recorded(tasks: Sequence[Task]) -> Mapping[str, float]:
    return {task.id: seconds for task in tasks if (seconds := task.seconds) is not None}


def divided(tasks: Sequence[Task], shard: str | None, is_balanced: bool) -> Division:
    """All stages at once, so that one stage's longest case does not always meet another's."""
    return Division(tasks, shard, _recorded(tasks) if is_balanced else None)


def batches(tasks: Sequence[Task], is_limited: bool) -> list[tuple[Stage, list[Task]]]:
    """The calls of pytest. Under a time budget, what has waited longest goes before any stage.

    Then come the failures, and then the longest cases, so that workers end together. A user's
    tests keep their order, which their fixtures may count on.
    """
    stages = list(dict.fromkeys(task.stage for task in tasks))
    seconds = likely_seconds([task.id for task in tasks], _recorded(tasks))

    def place(task: Task) -> tuple[float, ...]:
        stage, length = stages.index(task.stage), 0 if task.stage == OWN_TESTS else seconds[task.id]
        turn = [-each for each in task.urgency]
        first = (*turn, stage) if is_limited else (stage, *turn)
        return *first, task.failed_seed is None, -length

    ordered = sorted(tasks, key=place)
    return [
        (stage, list(run)) for stage, run in itertools.groupby(ordered, lambda task: task.stage)
    ]

"""What a night runs, in which order, and with which seeds."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from largetensor.catalog.shards import Division, likely_seconds
from largetensor.report import history
from largetensor.report.results import UNREACHED, Key, Result, has_failed, key_of


class Step(NamedTuple):
    """What one pytest can run: a backend's catalog on a tier, or the user's own tests."""

    backend: str = ""
    tier: str = ""

    def __str__(self) -> str:
        return f"{self.backend} on the {self.tier} tier" if self.backend else "your own tests"


OWN_TESTS = Step()
BEHIND_ITS_TEST = "its test ended before this check"


@dataclass
class Task:
    """One pytest test. A catalog case has one result, and a user's test may have several."""

    step: Step
    name: str
    unreached: Result
    before: list[Result] = field(default_factory=list)  # in the baseline
    results: list[Result] | None = None

    @property
    def id(self) -> str:
        return f"{self.step.tier} {self.name}"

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
        failures = (each for each in lasts if has_failed(each) and not each["known"])
        seeds = (each.get("test_seed", each.get("seed")) for each in failures)
        return next((int(seed) for seed in seeds if seed is not None), None)

    @property
    def seconds(self) -> float | None:
        recorded = [each for each in map(history.recorded_seconds, self.before) if each is not None]
        return sum(recorded) if recorded else None

    def tonight(self, reason: str = UNREACHED) -> list[Result]:
        """Its results. Checks that an own test did not get to keep their history."""
        found = list(self.results or ())
        keys = set(map(key_of, found))
        if self.step == OWN_TESTS and not (found and found[-1]["verdict"] == "passed"):
            reason = BEHIND_ITS_TEST if found else reason
            lost = [r for r in self.before if key_of(r) not in keys]
            checks = [r for r in lost if r["id"] != self.name]
            found += [history.not_run(each, reason) for each in (checks if found else lost)]
        found = found or [{**self.unreached, "diagnosis": reason}]
        before = {key_of(each): each for each in self.before}
        return [history.carried(each, before.get(key_of(each))) for each in found]


def recall(tasks: Sequence[Task], baseline: Iterable[Result]) -> None:
    cases: dict[Key, Task] = {key_of(t.unreached): t for t in tasks if t.step != OWN_TESTS}
    tests = {task.name: task for task in tasks if task.step == OWN_TESTS}
    for result in baseline:
        if "test" in result:  # a file that is skipped or cannot be collected stands for its tests
            task = tests.get(result["test"]) or tests.get(result["test"].partition("::")[0])
        else:
            task = cases.get(key_of(result))
        if task:
            task.before.append(result)


def _recorded(tasks: Sequence[Task]) -> Mapping[str, float]:
    return {task.id: seconds for task in tasks if (seconds := task.seconds) is not None}


def divided(tasks: Sequence[Task], shard: str | None, is_balanced: bool) -> Division:
    """All steps at once, so that one step's longest case does not always meet another's."""
    return Division(tasks, shard, _recorded(tasks) if is_balanced else None)


def stints(tasks: Sequence[Task], is_limited: bool) -> list[tuple[Step, list[Task]]]:
    """The calls of pytest. Under a time budget, what has waited longest goes before any step.

    Then come the failures, and then the longest cases, so that workers end together. A user's
    tests keep their order, which their fixtures may count on.
    """
    steps = list(dict.fromkeys(task.step for task in tasks))
    seconds = likely_seconds([task.id for task in tasks], _recorded(tasks))

    def place(task: Task) -> tuple[float, ...]:
        step, length = steps.index(task.step), 0 if task.step == OWN_TESTS else seconds[task.id]
        turn = [-each for each in task.urgency]
        first = (*turn, step) if is_limited else (step, *turn)
        return *first, task.failed_seed is None, -length

    ordered = sorted(tasks, key=place)
    return [(step, list(run)) for step, run in itertools.groupby(ordered, lambda task: task.step)]

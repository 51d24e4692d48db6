"""Runs one size of a case in the worker, under a watchdog. Each target adds how it finds room."""

import abc
import dataclasses
import math
import threading
import time
from typing import NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.listeners import listeners
from largetensor.engine.planning.plan import Plan
from largetensor.engine.settings import Settings
from largetensor.engine.size import Size
from largetensor.engine.target import Target
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker.idle_cores import IdleCores
from largetensor.engine.worker.job import Job, JobTarget
from largetensor.engine.worker.watchdog import PATIENCE, Watchdog
from largetensor.model.outcome import Failure, SizeKind, SizeOutcome, Verdict

LONGEST_SECONDS = 3600


class SharedLimits(NamedTuple):
    """The limits of a run beside others."""

    budget: int
    timeout: float
    cancelled: threading.Event


def _run_trial(case: Case, settings: Settings, size: Size) -> SizeOutcome:
    """In the worker. A rehearsal has other settings than its case."""
    case.settings = settings
    assert isinstance(settings.target, RunnableTarget)
    return settings.target.trial(case, size).run()


class Runner(abc.ABC):
    def __init__(self, job: Job[Case], plan: Plan) -> None:
        self.job, self._plan = job, plan
        self._case, self._settings = job.subject, job.settings
        self._seconds_per_element = math.inf  # at the last large size that passed
        self._pace = 0.0  # seconds an element, at the slowest; it only lengthens the timeout
        self._without_room: list[SizeOutcome] = []  # on mocked memory, and on any machine
        self.idle_cores = 0  # during the last run

    @abc.abstractmethod
    def run(self, size: Size) -> SizeOutcome:
        """Once there is room for it, or `no_room`."""

    def shareable_budget(self) -> int:
        """The memory that runs side by side may divide. Zero where they must run one by one."""
        return 0

    def for_job(self, job: Job[Case]) -> "Runner":
        """For the same case in another worker."""
        return type(self)(job, self._plan)

    def run_shared(self, size: Size, share: SharedLimits) -> SizeOutcome:
        return self._run_once(size, self._settings.target, share.budget, share=share)

    def _hopeless(self, size: Size) -> SizeOutcome | None:
        """Its outcome on mocked memory, if a smaller size has shown that. One size past a boundary
        is always tried, since a refusal or a crash there needs no room."""
        for smaller in self._without_room:
            if smaller.kind is not SizeKind.UNDER and smaller.elements <= size.elements:
                reason = f"not tried, since there was no room {smaller.label}"
                outcome = size.outcome(Verdict.NO_ROOM, reason)
                outcome.on_any_machine = True
                return outcome
        return None

    def rehearse(self, size: Size, may_overrun: bool = True) -> SizeOutcome:
        """A small size on mocked memory, which shows what the kernel allocates."""
        target = self._settings.target.on_mocked_memory()
        return self._run_once(size, target, self._settings.budget, may_overrun)

    def learn_pace(self, size: Size) -> None:
        # Waiting this run out teaches nothing: its time limit already earns the longest one.
        self._take_pace(size, self.rehearse(size, may_overrun=False))

    def _take_pace(self, size: Size, small: SizeOutcome) -> None:
        """So that a kernel that is merely slow is not taken for one that hangs."""
        if self._case.is_paced:
            seconds = small.seconds if small.verdict is Verdict.TIMEOUT else small.kernel_seconds
            self._pace = seconds / size.elements

    def _tell_of_waiting(self, need_bytes: int) -> None:
        for listener in listeners():
            listener.on_wait(self._case, need_bytes)

    def _watchdog(self, size: Size, target: Target, allowed: int, may_overrun: bool) -> Watchdog:
        likely = self._seconds_per_element * size.elements if target.is_paged else math.inf
        paced = min(PATIENCE * self._pace * size.elements, LONGEST_SECONDS)
        timeout = max(self._settings.timeout, round(paced))
        advance = LONGEST_SECONDS if self._case.is_paced and may_overrun else 0
        return Watchdog(timeout, allowed, target.is_paged, self.job.limits, likely, advance)

    def _run_once(
        self,
        size: Size,
        target: Target,
        allowed: int,
        may_overrun: bool = True,
        share: SharedLimits | None = None,
    ) -> SizeOutcome:
        """`allowed` is the real memory beyond the imported library at which it is stopped."""
        started, worker = time.perf_counter(), self.job.worker
        settings = dataclasses.replace(self._settings, target=target, budget=allowed)
        watchdog = self._watchdog(size, target, allowed, may_overrun)
        if share:
            watchdog = Watchdog(
                min(share.timeout, settings.timeout), allowed, True, self.job.limits
            )
            watchdog.cancelled = share.cancelled
        cores = IdleCores()
        answer = worker.call(
            _run_trial, self.job.packed, settings, size, target=target, watchdog=watchdog
        )
        outcome = _of_failure(answer, size, watchdog) if isinstance(answer, Failure) else answer
        if not size.is_control:  # which may import a library, and that is no leak
            worker.count_leak(watchdog.left_behind, target.most_leaked_bytes)
        self.idle_cores = cores.count()
        lacks_room = outcome.verdict is Verdict.NO_ROOM and outcome.on_any_machine
        if lacks_room and target.is_paged and size.kind.is_large and not share:
            self._without_room.append(outcome)
        if self._may_have_harmed_the_worker(outcome):
            worker.retire()
            # Failures come in runs, and a library takes seconds to import.
            if self.idle_cores and not (share or target.device or settings.max_memory):
                worker.start_ahead(target, self.job.packed)
        elif target.is_paged and target.learns_from_small_runs:
            self._learn_speed(size, outcome)
        outcome.seconds, outcome.peak_bytes = time.perf_counter() - started, watchdog.peak
        if target.is_paged:
            outcome.need_bytes = watchdog.physical_need
        return outcome

    def _may_have_harmed_the_worker(self, outcome: SizeOutcome) -> bool:
        """A faulty kernel may have damaged the heap too."""
        if outcome.programs:  # an interpreter stops a stray access before it happens
            return False
        # A kernel that raises has checked its sizes. A GPU may be left with an error pending.
        has_raised = outcome.verdict is Verdict.REFUSED and outcome.kernel_seconds > 0
        if has_raised and not (outcome.cause or self._settings.device):
            return False
        return outcome.verdict not in (Verdict.PASSED, Verdict.UNSUPPORTED)

    def _learn_speed(self, size: Size, outcome: SizeOutcome) -> None:
        if size.elements >= self._case.limits[0] // 2 and not outcome.diagnosis:
            self._seconds_per_element = outcome.kernel_seconds / size.elements
            if self._case.is_paced:
                self._pace = max(self._pace, self._seconds_per_element)


class RunnableTarget(JobTarget, abc.ABC):
    """What each target in this package derives from."""

    @abc.abstractmethod
    def runner(self, job: Job[Case], plan: Plan) -> Runner:
        """Finds room for each size, and runs it."""

    @abc.abstractmethod
    def trial(self, case: Case, size: Size) -> Trial:
        """Calls the kernel in the worker, and judges the result."""

    def hidden_sizes(self, job: Job[Case], plan: Plan) -> list[tuple[str, int]]:
        """Labels and values of N for the buffers inside a kernel, if it can see them."""
        return []


def runner_for(job: Job[Case], plan: Plan) -> Runner:
    assert isinstance(job.settings.target, RunnableTarget)
    return job.settings.target.runner(job, plan)


def _of_failure(failure: Failure, size: Size, watchdog: Watchdog) -> SizeOutcome:
    if watchdog.damaged and failure.verdict is not Verdict.CRASHED:
        outcome = watchdog.damaged
        outcome.diagnosis += f"\nthe diagnosis was cut short: {failure.diagnosis}"
        return outcome
    outcome = size.outcome(failure.verdict, failure.diagnosis)
    outcome.call, outcome.cause = watchdog.call, failure.cause
    outcome.on_any_machine = failure.on_any_machine
    return outcome

"""Runs one size of a case in the worker, under a watchdog. Each target adds how it finds room."""

import abc
import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator

from largetensor.engine.case import Case
from largetensor.engine.listeners import listeners
from largetensor.engine.planning.plan import Plan
from largetensor.engine.settings import Settings
from largetensor.engine.size import Size
from largetensor.engine.target import Target
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker import idle_cores
from largetensor.engine.worker.job import Job, JobTarget
from largetensor.engine.worker.watchdog import PATIENCE, SharedMemory, Watchdog
from largetensor.model.outcome import Failure, SizeKind, SizeOutcome, Verdict

LONGEST_SECONDS = 3600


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
        self._failed_elements = math.inf  # the fewest, of the sizes that were tried despite those
        self._shared: SharedMemory | None = None
        self._is_guest = False

    @abc.abstractmethod
    def run(self, size: Size) -> SizeOutcome:
        """Once there is room for it, or `no_room`."""

    def shareable_budget(self) -> int:
        """The memory that runs side by side may divide. Zero where they must run one by one."""
        return 0

    def for_job(self, job: Job[Case]) -> "Runner":
        """For the same case in another worker."""
        return type(self)(job, self._plan)

    @contextlib.contextmanager
    def sharing(self, memory: SharedMemory, is_guest: bool) -> Iterator[None]:
        """While open, its runs count toward that memory's limit."""
        self._shared, self._is_guest = memory, is_guest
        try:
            yield
        finally:
            self._shared, self._is_guest = None, False

    def run_ahead(self, size: Size, budget: int, timeout: float | None = None) -> SizeOutcome:
        """Before its turn, so that only a pass counts."""
        target, most = self._settings.target, self._settings.timeout
        watchdog = Watchdog(min(timeout or most, most), budget, target.is_paged, self.job.limits)
        return self._run_watched(size._replace(is_explained=False), target, budget, watchdog)

    def _hopeless(self, size: Size) -> SizeOutcome | None:
        """Its outcome on mocked memory, if a smaller size has shown that. One size past a boundary
        is always tried, since a refusal or a crash there needs no room."""
        for smaller in self._without_room:
            is_owed = smaller.kind is SizeKind.UNDER and size.elements <= self._failed_elements
            if smaller.elements <= size.elements and not is_owed:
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
        return Watchdog(
            timeout,
            allowed,
            target.is_paged,
            self.job.limits,
            likely,
            advance,
            self._settings.deadline,
        )

    def _run_once(
        self, size: Size, target: Target, allowed: int, may_overrun: bool = True
    ) -> SizeOutcome:
        """`allowed` is the real memory beyond the imported library at which it is stopped."""
        watchdog = self._watchdog(size, target, allowed, may_overrun)
        watchdog.expects_no_room = any(
            smaller.elements <= size.elements for smaller in self._without_room
        )
        outcome = self._run_watched(size, target, allowed, watchdog)
        lacks_room = outcome.verdict is Verdict.NO_ROOM and outcome.on_any_machine
        if lacks_room and target.is_paged and size.kind.is_large:
            self._without_room.append(outcome)
        elif self._without_room and outcome.verdict.fails() and size.kind.is_large:
            self._failed_elements = min(self._failed_elements, size.elements)
        return outcome

    def _run_watched(
        self, size: Size, target: Target, allowed: int, watchdog: Watchdog
    ) -> SizeOutcome:
        started, worker = time.perf_counter(), self.job.worker
        settings = dataclasses.replace(self._settings, target=target, budget=allowed)
        watchdog.shared, watchdog.is_guest = self._shared, self._is_guest
        answer = worker.call(
            _run_trial, self.job.packed, settings, size, target=target, watchdog=watchdog
        )
        outcome = _of_failure(answer, size, watchdog) if isinstance(answer, Failure) else answer
        if not size.is_control:  # which may import a library, and that is no leak
            worker.count_leak(watchdog.left_behind, target.most_leaked_bytes)
        if self._may_have_harmed_the_worker(outcome):
            self._replace_the_worker(outcome, target)
        elif target.is_paged and target.learns_from_small_runs:
            self._learn_speed(size, outcome)
        outcome.seconds, outcome.peak_bytes = time.perf_counter() - started, watchdog.peak
        if target.is_paged:
            outcome.need_bytes = watchdog.physical_need
        return outcome

    def _replace_the_worker(self, outcome: SizeOutcome, target: Target) -> None:
        worker = self.job.worker
        # Between guards, a stray access would have crashed. Only another kernel deserves better.
        if outcome.verdict is Verdict.WRONG and target.is_paged and not target.device:
            worker.retires_after_job = True
        else:
            worker.retire()
        # Failures come in runs, and a library takes seconds to import.
        is_confined = self._is_guest or target.device or self._settings.max_memory
        if idle_cores.may_be_used() and not is_confined:
            worker.start_ahead(target, self.job.packed)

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
    outcome.stalls_on_reads = failure.stalls_on_reads
    return outcome

"""Lets other workers run a case's later sizes on idle cores, within its one budget.

Only passes are kept. Those workers have less memory, and a kernel may use one file in all of them,
so any other verdict is left for that size to give when it runs alone.
"""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from largetensor.engine.size import Size
from largetensor.engine.targets.runner import Runner
from largetensor.engine.worker import idle_cores
from largetensor.engine.worker.watchdog import PATIENCE, SharedMemory
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import MIB

_LEAST_SHARE = 128 * MIB
_LEAST_PATIENCE = 5  # seconds
_POLL_SECONDS = 0.01
_ALIKE = 0.75  # the shorter of two sizes at one boundary, as a share of the longer


class SideBySide:
    """Runs one size in the case's own worker. If cores stay idle meanwhile, all share the rest."""

    def __init__(self, runner: Runner, control: Size, later: Sequence[Size]) -> None:
        self._runner, self._control = runner, control
        self._pending = sorted(later, key=lambda size: size.elements)
        self._memory = SharedMemory(runner.shareable_budget())
        self._has_ended = threading.Event()  # the first size
        self._guests: list[Future[None]] = []
        self._has_overlapped = self._has_failed = False
        self._a_guest_has_ended = threading.Event()  # a size
        self._longest_passed = self._longest_begun = 0  # elements; the latter by a guest
        self.passed: dict[Size, SizeOutcome] = {}

    @property
    def has_shared(self) -> bool:
        return bool(self._guests)

    def _take(self, place: int) -> Size | None:
        with contextlib.suppress(IndexError):
            return self._pending.pop(place)
        return None

    def _take_own(self, patience: float) -> Size | None:
        """A size that fails here is run again. So the longest, which are the likeliest to, are
        left until one of them has passed."""
        lengths = [size.elements for size in self._pending] or [0]
        if self._longest_passed < _ALIKE * self._longest_begun <= lengths[0]:
            self._a_guest_has_ended.wait(patience)
        return self._take(-1 if self._longest_passed >= _ALIKE * lengths[-1] else 0)

    def _run_ahead(self, runner: Runner, size: Size, budget: int, timeout: float | None) -> None:
        outcome = runner.run_ahead(size, budget, timeout)
        if outcome.verdict is Verdict.PASSED:
            self.passed[size] = outcome
            self._longest_passed = max(self._longest_passed, size.elements)
        else:
            self._pending.clear()
            self._has_failed = True

    def _work_as_guest(self, budget: int) -> None:
        with self._runner.job.in_another_worker() as job:
            # Nobody waits for an import. If it ends too late, the worker serves the next check.
            job.warm_up()
            while job.worker.is_loading(_POLL_SECONDS):
                if not self._pending:
                    return
            runner, self._has_overlapped = self._runner.for_job(job), True
            with runner.sharing(self._memory, is_guest=True):
                if runner.run_ahead(self._control, budget).verdict is not Verdict.PASSED:
                    return
                while size := self._take(-1):  # the longest, so that all end together
                    self._longest_begun = max(self._longest_begun, size.elements)
                    self._run_ahead(runner, size, budget, None)
                    self._a_guest_has_ended.set()

    def _invite_guests(self, threads: ThreadPoolExecutor, most: int) -> None:
        count = 0
        while not count:
            cores = idle_cores.IdleCores()
            if self._has_ended.wait(idle_cores.SECONDS_TO_TELL):
                return
            count = min(cores.count(), most)
        budget = self._memory.limit // (count + 1)
        self._guests = [threads.submit(self._work_as_guest, budget) for _ in range(count)]

    def _finish_together(self, first: SizeOutcome) -> None:
        longest = max((size.elements for size in self._pending), default=first.elements)
        pace = first.seconds / first.elements
        self._longest_passed = max(self._longest_passed, first.elements)
        patience = max(_LEAST_PATIENCE, 2 * pace * longest)  # a later guest is not coming
        while size := self._take_own(patience):
            timeout = max(_LEAST_PATIENCE, PATIENCE * pace * size.elements)
            self._run_ahead(self._runner, size, self._memory.limit, timeout)
        if not self._has_failed:
            wait(self._guests, patience)

    def run(self, size: Size) -> SizeOutcome:
        most = min(len(self._pending), self._memory.limit // _LEAST_SHARE - 1)
        if most < 1:
            return self._runner.run(size)
        with contextlib.ExitStack() as stack:
            threads = stack.enter_context(ThreadPoolExecutor(most + 1))
            stack.enter_context(self._runner.sharing(self._memory, is_guest=False))
            for end in (self._memory.guests_leave.set, self._pending.clear, self._has_ended.set):
                stack.callback(end)
            inviting = threads.submit(self._invite_guests, threads, most)
            outcome = self._runner.run(size)
            self._has_ended.set()
            inviting.result()
            if self.has_shared and outcome.verdict is Verdict.PASSED:
                self._finish_together(outcome)
        for guest in self._guests:
            guest.result()
        is_in_doubt = self._has_overlapped and outcome.verdict.fails()
        return self._runner.run(size) if is_in_doubt else outcome

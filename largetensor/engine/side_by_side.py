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


class SideBySide:
    """Runs one size in the case's own worker. If cores stay idle meanwhile, all share the rest."""

    def __init__(self, runner: Runner, control: Size, later: Sequence[Size]) -> None:
        self._runner, self._control = runner, control
        self._pending = sorted(later, key=lambda size: size.elements)
        self._memory = SharedMemory(runner.shareable_budget())
        self._stopped = threading.Event()  # no more sizes are begun
        self._has_ended = threading.Event()  # the first size
        self._guests: list[Future[None]] = []
        self._has_overlapped = False
        self.passed: dict[Size, SizeOutcome] = {}

    @property
    def has_shared(self) -> bool:
        return bool(self._guests)

    def _work(self, runner: Runner, budget: int, seconds_per_element: float | None = None) -> None:
        """Takes the longest first, so that all end together."""
        while not self._stopped.is_set():
            try:
                size = self._pending.pop()
            except IndexError:
                return
            timeout = seconds_per_element and PATIENCE * seconds_per_element * size.elements
            outcome = runner.run_ahead(size, budget, timeout and max(timeout, _LEAST_PATIENCE))
            if outcome.verdict is Verdict.PASSED:
                self.passed[size] = outcome
            else:
                self._stopped.set()

    def _work_as_guest(self, budget: int) -> None:
        with self._runner.job.in_another_worker() as job:
            # Nobody waits for an import. If it ends too late, the worker serves the next check.
            job.warm_up()
            while job.worker.is_loading(_POLL_SECONDS):
                if self._stopped.is_set() or not self._pending:
                    return
            runner, self._has_overlapped = self._runner.for_job(job), True
            with runner.sharing(self._memory, is_guest=True):
                if runner.run_ahead(self._control, budget).verdict is Verdict.PASSED:
                    self._work(runner, budget)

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
        self._work(self._runner, self._memory.limit, pace)
        if not self._stopped.is_set():  # a guest that is late by this much is not coming
            wait(self._guests, max(_LEAST_PATIENCE, 2 * pace * longest))

    def run(self, size: Size) -> SizeOutcome:
        most = min(len(self._pending), self._memory.limit // _LEAST_SHARE - 1)
        if most < 1:
            return self._runner.run(size)
        with contextlib.ExitStack() as stack:
            threads = stack.enter_context(ThreadPoolExecutor(most + 1))
            stack.enter_context(self._runner.sharing(self._memory, is_guest=False))
            for event in (self._memory.guests_leave, self._stopped, self._has_ended):
                stack.callback(event.set)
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

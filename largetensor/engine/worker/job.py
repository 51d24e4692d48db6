"""A case in a worker: each request goes out under a watchdog, and comes back measured."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.planning.sizer import Plan
from largetensor.engine.targets.cuda.sharing import SharedGpu
from largetensor.engine.worker import pickling
from largetensor.engine.worker.client import Worker
from largetensor.engine.worker.protocol import Failure, Request, Size
from largetensor.engine.worker.watchdog import PATIENCE, Watchdog
from largetensor.model.outcome import SizeOutcome, Verdict

Answer = TypeVar("Answer")
LONGEST_SECONDS = 3600


class Job:
    def __init__(self, case: Case, worker: Worker) -> None:
        self.case, self._worker = case, worker
        self._packed = pickling.pack(case)
        self._seconds_per_element = math.inf
        self._pace = 0.0  # seconds an element, at the slowest; it only lengthens the timeout
        self.gpu = SharedGpu(worker, case.settings) if case.settings.is_on_gpu else None
        self._ran_in = 0  # the process that last ran a size

    def _ask_small(self, **details: Any) -> Any:
        settings = self.case.settings
        request = Request(
            self._packed, None, settings.tier, settings.budget, device=settings.device, **details
        )

        def ask() -> Any:
            watchdog = Watchdog(settings.timeout, settings.allowance, not settings.is_on_gpu)
            return self._worker.ask(request, watchdog, self.case.limits)

        return self.gpu.with_room(ask, need=0) if self.gpu else ask()

    @property
    def is_warm(self) -> bool:
        """Whether the worker has run the kernel, and so has loaded and compiled what that takes."""
        return 0 != self._ran_in == self._worker.pid_for(self.case.settings.device)

    def plan(self, more_sizes: Iterable[tuple[str, int]] = ()) -> Plan | Failure:
        return self._ask_small(more_sizes=tuple(more_sizes))

    def ask(self, question: Callable[[Case, Expectation], Answer]) -> Answer | Failure:
        """In the worker, since the outputs' shapes may take calls of the kernel to learn."""
        return self._ask_small(question=question)

    def run_errand(self) -> Any:
        return self._ask_small(is_errand=True)

    def learn_pace(self, size: Size) -> None:
        # Waiting this run out teaches nothing: its time limit already earns the longest one.
        self.take_pace(size, self.run(size, "mocked", self.case.settings.budget, may_overrun=False))

    def take_pace(self, size: Size, small: SizeOutcome) -> None:
        """So that a kernel that is merely slow is not taken for one that hangs."""
        if self.case.is_paced:
            seconds = small.seconds if small.verdict is Verdict.TIMEOUT else small.kernel_seconds
            self._pace = seconds / size.elements

    def run(self, size: Size, tier: str, allowed: int, may_overrun: bool = True) -> SizeOutcome:
        """`allowed` is the real memory beyond the imported library at which it is stopped."""
        started, device = time.perf_counter(), self.case.settings.device
        is_mocked = tier == "mocked" and not self.case.settings.is_on_gpu
        likely = self._seconds_per_element * size.elements if is_mocked else math.inf
        paced = min(PATIENCE * self._pace * size.elements, LONGEST_SECONDS)
        timeout = max(self.case.settings.timeout, round(paced))
        advance = LONGEST_SECONDS if self.case.is_paced and may_overrun else 0
        watchdog = Watchdog(timeout, allowed, is_mocked, likely, advance)
        request = Request(self._packed, size, tier, allowed, device=device)
        answer = self._worker.ask(request, watchdog, self.case.limits)
        self._ran_in = self._worker.pid_for(device) if self.gpu else 0
        if not isinstance(answer, Failure):
            outcome = answer
        elif watchdog.damaged and answer.verdict is not Verdict.CRASHED:
            outcome = watchdog.damaged
            outcome.diagnosis += f"\nthe diagnosis was cut short: {answer.diagnosis}"
        else:
            outcome = SizeOutcome(size.label, size.n, size.elements, call=watchdog.call)
            outcome.verdict, outcome.diagnosis, outcome.cause, outcome.on_any_machine = answer
        # The interpreter stops a stray access before it happens, and PyTorch is slow to import.
        is_contained = outcome.programs_run > 0
        # Nor does a full GPU harm a process. One that had to be stopped is gone already.
        is_contained |= bool(self.gpu) and outcome.verdict is Verdict.NO_ROOM
        if outcome.verdict not in (Verdict.PASSED, Verdict.UNSUPPORTED) and not is_contained:
            self._worker.retire()  # a faulty kernel may have damaged the heap too
        elif (
            is_mocked
            and not device
            and size.elements >= self.case.limits[0] // 2
            and not outcome.diagnosis
        ):
            self._seconds_per_element = outcome.kernel_seconds / size.elements
            if self.case.is_paced:
                self._pace = max(self._pace, self._seconds_per_element)
        outcome.seconds, outcome.peak_bytes = time.perf_counter() - started, watchdog.peak
        if is_mocked:
            outcome.need_bytes = watchdog.physical_need
        return outcome

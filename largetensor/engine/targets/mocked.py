"""Mocked memory on the host: tensors of any size, within a small budget of real memory."""

import contextlib
import math
from typing import Any

from largetensor.engine.arguments import Arguments, Resolved, virtuals_of
from largetensor.engine.case import Case
from largetensor.engine.oracle.slices import LARGEST_PLAIN_SLICE
from largetensor.engine.planning.plan import Plan
from largetensor.engine.size import Size
from largetensor.engine.target import Placed
from largetensor.engine.targets.runner import RunnableTarget, Runner
from largetensor.engine.targets.trial import Trial
from largetensor.engine.verify.footprints import ArgumentFootprint, footprints
from largetensor.engine.worker import idle_cores
from largetensor.engine.worker.job import Job
from largetensor.memory import core, mocked, numpy_handler
from largetensor.memory.budget import LEAST_BUDGET
from largetensor.model.dtypes import Array
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import KIB, MIB, format_bytes
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

_LEAST_CAPTURED = 16 * KIB
_LARGEST_PLAIN_EXPECTATION = 32 * MIB


def _row_period(resolved: Resolved, n: int) -> int:
    """After how many of N's rows all the inputs repeat, and so most buffers inside a kernel."""
    axes = (axis for _, each in virtuals_of(resolved) for axis in each.tensor.axes)
    periods = (
        axis.period // math.gcd(axis.period, axis.length // n)
        for axis in axes
        if n and axis.length % n == 0 and not axis.dense
    )
    return min(n, math.lcm(*periods))


class MockedTrial(Trial):
    def run(self) -> SizeOutcome:
        mocked.set_budget(self._case.settings.budget)
        return super().run()

    def _footprints(self, arguments: Arguments) -> list[ArgumentFootprint]:
        return list(footprints(arguments))

    def _call(self, arguments: Arguments, given: Resolved) -> list[Any] | None:
        for each in self._expected or ():
            if isinstance(each.value, Virtual):
                mocked.foresee(each.value.tensor)
        status = core.status()
        status.largest_allocation, status.gives_up_reads = 0, self._case.gives_up_reads
        status.rows, status.row_period = self._size.n, _row_period(self._resolved, self._size.n)
        returned = super()._call(arguments, given)
        self._outcome.largest_allocation, status.gives_up_reads = status.largest_allocation, False
        return returned

    def _explain_refusal(self, error: BaseException, is_out_of_memory: bool) -> None:
        outcome, refused = self._outcome, core.status().refused_bytes
        if numpy_handler.may_have_caused(error):
            outcome.verdict = Verdict.NO_ROOM
            outcome.diagnosis += (
                "\nin portable mode, mocked memory cannot be given to a system call, as for "
                "reading or writing a file. Use the physical tier"
            )
        elif refused > max(mocked.LARGEST_TENSOR, 64 * self._size.tensor_bytes):
            outcome.cause = f"absurd allocation of {format_bytes(refused)}: a size overflowed"
        else:  # a library that says it is out of memory, with nothing refused, has overflowed
            super()._explain_refusal(error, is_out_of_memory and refused > 0)


class MockedRunner(Runner):
    @property
    def _budget(self) -> int:
        settings = self._settings
        return max(LEAST_BUDGET, min(settings.budget, settings.max_memory or settings.budget))

    def run(self, size: Size) -> SizeOutcome:
        return self._hopeless(size) or self._run_once(size, self._settings.target, self._budget)

    def shareable_budget(self) -> int:
        is_plain = self._settings.device is None and self.job.worker.has_own_process
        return self._budget if is_plain and idle_cores.may_be_used() else 0


class MockedTarget(RunnableTarget):
    tier = "mocked"
    is_paged = True
    poisons_allocations = True

    def runner(self, job: Job[Case], plan: Plan) -> Runner:
        return MockedRunner(job, plan)

    def trial(self, case: Case, size: Size) -> Trial:
        return MockedTrial(case, size)

    def why_unavailable(self) -> str:
        return core.why_unavailable()

    def place(self, root: Tensor, poison: int, is_written: bool) -> Placed:
        return mocked.place(root, poison)

    def place_small(self, root: Tensor, poison: int) -> Placed:
        if root.nbytes > LARGEST_PLAIN_SLICE:
            return mocked.place(root, poison)
        return super().place_small(root, poison)

    def place_expectation(self, blank: Tensor, poison: int) -> Array:
        if blank.nbytes > _LARGEST_PLAIN_EXPECTATION:
            return mocked.place(blank, poison)
        return super().place_expectation(blank, poison)

    def capturing(
        self, budget: int, first_limit: int, poison: int
    ) -> contextlib.AbstractContextManager[None]:
        # With small boundaries, the tensors that pass them must still be mocked.
        threshold = min(mocked.LARGE_ALLOCATION, max(_LEAST_CAPTURED, first_limit // 2))
        return mocked.capturing(budget, threshold, poison)

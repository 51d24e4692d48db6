"""Real memory on the host, which is reserved before each size runs."""

import functools
import math

from largetensor.engine.case import Case
from largetensor.engine.planning.plan import Plan
from largetensor.engine.planning.sizer import Sizer, ask_sizer
from largetensor.engine.size import Size
from largetensor.engine.target import Target
from largetensor.engine.targets.mocked import MockedTarget
from largetensor.engine.targets.runner import RunnableTarget, Runner
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker.job import Job
from largetensor.memory.budget import LEAST_BUDGET
from largetensor.memory.reservations import Gate, no_room
from largetensor.model.errors import NoRoom
from largetensor.model.outcome import Failure, SizeOutcome, Verdict
from largetensor.model.quantities import MIB

# For page tables, huge pages that overhang an allocation, and verifying.
_FIXED_SLACK = 64 * MIB
_MEASURED_SLACK = 1.01
_EXTRAPOLATED_SLACK = 1.15
# An estimate this far over the room is not worth a mocked run to refine.
_HOPELESS = 1.3
_SUPERLINEAR = 1.25
_BUDGETS_OF_A_HUNGRY_PROBE = 8


def extrapolated(small: tuple[int, int], larger: tuple[int, int], wanted: int) -> int:
    """The need at a footprint, from two runs' (footprint, peak). It may grow as a power."""
    (x0, y0), (x1, y1) = small, larger
    if x1 <= x0 or y1 <= y0:
        return max(y0, y1)
    power = math.log(y1 / max(y0, 1)) / math.log(x1 / x0)
    if power > _SUPERLINEAR and y0 > 4 * MIB:
        return int(y1 * (wanted / x1) ** power)
    return y1 + (y1 - y0) * (wanted - x1) // (x1 - x0)


class PhysicalRunner(Runner):
    """Finds a size's need, reserves it, and runs under a watchdog that holds it to that."""

    def __init__(self, job: Job[Case], plan: Plan, target: Target | None = None) -> None:
        super().__init__(job, plan)
        self._target = target or self._settings.target
        self._gate = Gate(self._settings.max_memory)

    def _reserved_run(self, size: Size, target: Target, need: int) -> SizeOutcome:
        try:
            with self._gate.reserved(need, lambda: self._tell_of_waiting(need)):
                return self._run_once(size, target, need)
        except NoRoom as error:
            return size.outcome(Verdict.NO_ROOM, str(error))

    def _allowance(self, size: Size, target: Target, budgets: int = 1) -> int:
        wanted = budgets * self._settings.budget
        if not target.is_paged:
            wanted = max(wanted, 2 * size.tensor_bytes)
        return max(LEAST_BUDGET, min(wanted, self._gate.room().room * 9 // 10))

    def _small_run(self, size: Size, target: Target) -> SizeOutcome:
        """One whose need is unknown, but within the budget."""
        return self._reserved_run(size, target, self._allowance(size, target))

    def _probe(self, size: Size) -> SizeOutcome:
        """Without it, a need that mocked memory cannot see would be taken for nothing."""
        run = self._small_run(size, self._target)
        more = self._allowance(size, self._target, _BUDGETS_OF_A_HUNGRY_PROBE)
        if run.verdict is Verdict.NO_ROOM and more > self._allowance(size, self._target):
            return self._reserved_run(size, self._target, more)
        return run

    @functools.cached_property
    def _probed(self) -> list[tuple[int, int]]:
        """The footprints and the peaks of small runs."""
        if not self._target.learns_from_small_runs:
            return []
        probes = self.job.call(ask_sizer, Sizer.probes, self._plan.control.n, self._plan.top.n)
        if isinstance(probes, Failure):
            return []
        found = []
        for size in probes:
            run = self._probe(size)
            if run.verdict is not Verdict.NO_ROOM:
                found.append((size.footprint, run.peak_bytes))
        return found

    def _estimate(self, size: Size) -> int:
        if len(self._probed) < 2:
            return size.tensor_bytes
        estimate = extrapolated(self._probed[0], self._probed[1], size.footprint)
        # Within the noise of the tensors' own size, that size is the better figure.
        if 0.8 < estimate / max(1, size.tensor_bytes) < 1.1:
            return size.tensor_bytes
        return max(estimate, size.input_bytes)

    def run(self, size: Size, rehearsal: SizeOutcome | None = None) -> SizeOutcome:
        """`rehearsal` is its run on mocked memory, if it has had one."""
        if size.is_control:
            return self._small_run(size, self._target)
        estimate, limit = self._estimate(size), self._gate.room()
        if size.input_bytes > limit.room or estimate > _HOPELESS * limit.room:
            need = _with_slack(estimate, _MEASURED_SLACK)
            outcome = size.outcome(Verdict.NO_ROOM, str(no_room(need, limit)))
            outcome.need_bytes = need
            return outcome

        rehearsal = rehearsal or self._hopeless(size)
        rehearsal = rehearsal or self._small_run(size, self._target.on_mocked_memory())
        need = _with_slack(rehearsal.need_bytes or 0, _MEASURED_SLACK)
        if rehearsal.verdict not in (Verdict.PASSED, Verdict.WRONG):  # it did not run to its end
            need = max(need, _with_slack(estimate, _EXTRAPOLATED_SLACK))
        outcome = self._reserved_run(size, self._target, need)
        outcome.need_bytes = need
        # Only mocked memory sees the size of a request that the allocator turns down.
        ran_out = outcome.verdict is Verdict.NO_ROOM and outcome.kernel_seconds > 0
        if ran_out and rehearsal.verdict is Verdict.REFUSED:
            outcome.verdict, outcome.cause = rehearsal.verdict, rehearsal.cause
        return outcome


def _with_slack(need: int, factor: float) -> int:
    return int(need * factor) + _FIXED_SLACK


class PhysicalTarget(RunnableTarget):
    tier = "physical"

    def runner(self, job: Job[Case], plan: Plan) -> Runner:
        return PhysicalRunner(job, plan)

    def trial(self, case: Case, size: Size) -> Trial:
        return Trial(case, size)

    def on_mocked_memory(self) -> Target:
        return MockedTarget(self.device)

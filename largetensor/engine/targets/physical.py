"""How each tier runs one size of a case."""

import functools
import math
from collections.abc import Callable

from largetensor.engine.planning.sizer import CONTROL, Plan
from largetensor.engine.worker.job import Job
from largetensor.engine.worker.protocol import Size
from largetensor.memory.budget import LEAST_BUDGET
from largetensor.memory.reservations import Gate, no_room
from largetensor.model.errors import NoRoom
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import MIB, format_bytes

Progress = Callable[[str], None]

# For page tables, huge pages that overhang an allocation, and verifying.
_FIXED_SLACK = 64 * MIB
_MEASURED_SLACK = 1.01
_EXTRAPOLATED_SLACK = 1.15
# An estimate this far over the room is not worth a mocked run to refine.
_HOPELESS = 1.3
_SUPERLINEAR = 1.25
_BUDGETS_OF_A_HUNGRY_PROBE = 8


class MockedTier:
    def __init__(self, job: Job, plan: Plan, progress: Progress) -> None:
        self._job = job

    def run(self, size: Size) -> SizeOutcome:
        settings = self._job.case.settings
        budget = max(LEAST_BUDGET, min(settings.budget, settings.max_memory or settings.budget))
        return self._job.run(size, "mocked", budget)


def footprint(size: Size) -> int:
    return size.tensor_bytes or size.elements


def extrapolated(small: tuple[int, int], larger: tuple[int, int], wanted: int) -> int:
    """The need at a footprint, from two runs' (footprint, peak). It may grow as a power."""
    (x0, y0), (x1, y1) = small, larger
    if x1 <= x0 or y1 <= y0:
        return max(y0, y1)
    power = math.log(y1 / max(y0, 1)) / math.log(x1 / x0)
    if power > _SUPERLINEAR and y0 > 4 * MIB:
        return int(y1 * (wanted / x1) ** power)
    return y1 + (y1 - y0) * (wanted - x1) // (x1 - x0)


class PhysicalTier:
    """Finds a size's need, reserves it, and runs under a watchdog that holds it to that."""

    def __init__(self, job: Job, plan: Plan, progress: Progress) -> None:
        self._job, self._plan, self._progress = job, plan, progress
        self._gate = Gate(job.case.settings.max_memory)

    def _reserved_run(self, size: Size, tier: str, need: int) -> SizeOutcome:
        try:
            with self._gate.reserved(
                need, lambda: self._progress(f"waiting for {format_bytes(need)}")
            ):
                return self._job.run(size, tier, need)
        except NoRoom as error:
            return skipped(size, error)

    def _allowance(self, size: Size, tier: str, budgets: int = 1) -> int:
        wanted = budgets * self._job.case.settings.budget
        if tier == "physical":
            wanted = max(wanted, 2 * size.tensor_bytes)
        return max(LEAST_BUDGET, min(wanted, self._gate.room().room * 9 // 10))

    def _small_run(self, size: Size, tier: str) -> SizeOutcome:
        """One whose need is unknown, but within the budget."""
        return self._reserved_run(size, tier, self._allowance(size, tier))

    def _probe(self, size: Size) -> SizeOutcome:
        """Without it, a need that mocked memory cannot see would be taken for nothing."""
        run = self._small_run(size, "physical")
        more = self._allowance(size, "physical", _BUDGETS_OF_A_HUNGRY_PROBE)
        if run.verdict is Verdict.NO_ROOM and more > self._allowance(size, "physical"):
            return self._reserved_run(size, "physical", more)
        return run

    @functools.cached_property
    def _probed(self) -> list[tuple[int, int]]:
        runs = ((size, self._probe(size)) for size in self._plan.probes)
        return [
            (footprint(size), run.peak_bytes)
            for size, run in runs
            if run.verdict is not Verdict.NO_ROOM
        ]

    def _estimate(self, size: Size) -> int:
        if len(self._probed) < 2:
            return size.tensor_bytes
        estimate = extrapolated(self._probed[0], self._probed[1], footprint(size))
        # Within the noise of the tensors' own size, that size is the better figure.
        if 0.8 < estimate / max(1, size.tensor_bytes) < 1.1:
            return size.tensor_bytes
        return max(estimate, size.input_bytes)

    def run(self, size: Size) -> SizeOutcome:
        if size.label == CONTROL:
            return self._small_run(size, "physical")
        estimate, limit = self._estimate(size), self._gate.room()
        if size.input_bytes > limit.room or estimate > _HOPELESS * limit.room:
            need = _with_slack(estimate, _MEASURED_SLACK)
            outcome = skipped(size, no_room(need, limit))
            outcome.need_bytes = need
            return outcome

        rehearsal = self._small_run(size, "mocked")
        need = _with_slack(rehearsal.need_bytes or 0, _MEASURED_SLACK)
        if rehearsal.verdict not in (Verdict.PASSED, Verdict.WRONG):  # it did not run to its end
            need = max(need, _with_slack(estimate, _EXTRAPOLATED_SLACK))
        outcome = self._reserved_run(size, "physical", need)
        outcome.need_bytes = need
        # Only mocked memory sees the size of a request that the allocator turns down.
        ran_out = outcome.verdict is Verdict.NO_ROOM and outcome.kernel_seconds > 0
        if ran_out and rehearsal.verdict is Verdict.REFUSED:
            outcome.verdict, outcome.cause = rehearsal.verdict, rehearsal.cause
        return outcome


def _with_slack(need: int, factor: float) -> int:
    return int(need * factor) + _FIXED_SLACK


def skipped(size: Size, error: NoRoom) -> SizeOutcome:
    return SizeOutcome(size.label, size.n, size.elements, Verdict.NO_ROOM, diagnosis=str(error))


RUNNERS: dict[str, Callable[[Job, Plan, Progress], MockedTier | PhysicalTier]] = {
    "mocked": MockedTier,
    "physical": PhysicalTier,
}

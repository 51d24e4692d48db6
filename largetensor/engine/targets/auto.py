"""Mocked memory on the host, and physical memory for a size that does not fit there."""

import functools

from largetensor.engine.case import Case
from largetensor.engine.planning.plan import Plan
from largetensor.engine.size import Size
from largetensor.engine.targets.mocked import MockedRunner, MockedTarget
from largetensor.engine.targets.physical import PhysicalRunner, PhysicalTarget
from largetensor.engine.targets.runner import Runner
from largetensor.engine.worker.job import Job
from largetensor.model.outcome import SizeOutcome, Verdict


class AutoRunner(MockedRunner):
    @functools.cached_property
    def _physical(self) -> PhysicalRunner:
        return PhysicalRunner(self.job, self._plan, PhysicalTarget(self._settings.device))

    def run(self, size: Size) -> SizeOutcome:
        mocked = super().run(size)
        if mocked.verdict is not Verdict.NO_ROOM:
            return mocked
        outcome = self._physical.run(size, rehearsal=mocked)
        outcome.label += ", on physical memory"
        outcome.seconds += mocked.seconds
        if outcome.verdict is Verdict.NO_ROOM:
            outcome.diagnosis += "\nmocked memory cannot hold it either"
            outcome.stalls_on_reads = mocked.stalls_on_reads
        return outcome


class AutoTarget(MockedTarget):
    falls_back = True

    def runner(self, job: Job[Case], plan: Plan) -> Runner:
        return AutoRunner(job, plan)

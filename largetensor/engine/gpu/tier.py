"""Runs one size of a case on a GPU, once both the host and the GPU have room."""

import functools

from largetensor.engine.job import Job
from largetensor.engine.protocol import Failure, Size
from largetensor.engine.sizing import Plan
from largetensor.engine.tiers import Progress, skipped
from largetensor.memory.cuda.driver import Description
from largetensor.memory.reservations import Gate, GpuGate
from largetensor.memory.room import Limit
from largetensor.model.errors import NoRoom
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import MIB, format_bytes

# For the tiles of mocked inputs, the windows that verifying compares with, and small workspaces.
_SLACK = 512 * MIB


class _Unanswered(Exception):
    """The worker could not say how much room the GPU has."""


class GpuTier:
    def __init__(self, job: Job, plan: Plan, progress: Progress) -> None:
        self._job, self._settings, self._progress = job, job.case.settings, progress
        self._host = Gate(self._settings.max_memory)

    def _describe(self) -> Description:
        if isinstance(found := self._job.describe_gpu(), Failure):
            raise _Unanswered(found)
        return found

    def _limit(self) -> Limit:
        found = self._describe()
        return Limit(f"the free memory of the {found.name}", found.total, found.free)

    def _reserved_run(self, size: Size, gate: GpuGate, need: int) -> SizeOutcome:
        settings = self._settings
        on_host = max(settings.budget, min(settings.allowance, self._host.room().room * 9 // 10))
        waiting = functools.partial(self._progress, f"waiting for {format_bytes(need)}")
        # Always in this order, so that no two cases can wait for each other.
        with self._host.reserved(on_host, waiting), gate.reserved(need, waiting):
            outcome = self._job.run(size, settings.tier, on_host)
            if outcome.verdict is Verdict.NO_ROOM:
                gate.room()  # others may have come since it was granted
            return outcome

    def run(self, size: Size) -> SizeOutcome:
        need = size.tensor_bytes - size.aliased_bytes + min(_SLACK, 4 * size.tensor_bytes)
        try:
            gpu = self._describe()  # a fresh worker starts here, not with the ledger locked
            gate = GpuGate(gpu.uuid, self._limit)
            outcome = self._reserved_run(size, gate, need)
            # A kernel's temporaries are in no reservation. With the GPU to itself, it may fit.
            if outcome.verdict is Verdict.NO_ROOM and gate.has_met_others:
                whole = max(need, gate.room().room * 9 // 10)
                outcome = self._reserved_run(size, gate, whole)
            outcome.gpu = gpu.name
        except NoRoom as error:
            outcome = skipped(size, error)
        except _Unanswered as error:
            verdict, diagnosis, _ = error.args[0]
            outcome = SizeOutcome(size.label, size.n, size.elements, verdict, diagnosis=diagnosis)
        outcome.need_bytes = size.tensor_bytes
        return outcome

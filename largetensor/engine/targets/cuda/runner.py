"""Runs one size of a case on a GPU, once both the host and the GPU have room."""

import functools

from largetensor.engine.planning.sizer import CONTROL, Plan
from largetensor.engine.targets.physical import Progress, footprint, skipped
from largetensor.engine.worker.job import LONGEST_SECONDS, Job
from largetensor.engine.worker.protocol import Failure, Size
from largetensor.memory.reservations import Gate
from largetensor.model.errors import NoRoom
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import GIB, MIB, format_bytes

# For the tiles of mocked inputs, the windows that verifying compares with, and small workspaces.
_SLACK = 512 * MIB
# One allocation is absurd if it is more than any GPU has, and this many times the tensors too.
_BEYOND_ANY_GPU, _ABSURD_SHARE = 1024 * GIB, 64


def _seconds_at(size: Size, probed: SizeOutcome) -> float:
    return probed.kernel_seconds * size.elements / probed.elements


class GpuTier:
    def __init__(self, job: Job, plan: Plan, progress: Progress) -> None:
        assert job.gpu
        self._job, self._gpu, self._plan, self._progress = job, job.gpu, plan, progress
        self._settings = job.case.settings
        self._host = Gate(self._settings.max_memory)

    @functools.cached_property
    def _probed(self) -> SizeOutcome | None:
        """A small run, which shows the kernel's temporaries and its pace."""
        if not self._plan.probes:
            return None
        (size,) = self._plan.probes
        outcome = self._reserved_run(size, 0)
        if _seconds_at(self._plan.largest, outcome) > LONGEST_SECONDS:  # it may have compiled
            outcome = self._reserved_run(size, 0)
        self._job.take_pace(size, outcome)
        return outcome

    def _forecast(self, size: Size) -> int:
        """Of what the call allocates, if that grows as its tensors do."""
        if size.label == CONTROL or self._probed is None:
            return 0
        return self._probed.allocated_bytes * footprint(size) // footprint(self._plan.probes[0])

    def _outgrows_its_tensors(self, request: int, forecast: int) -> bool:
        """As a buffer of N by N does, which is the kernel's nature and no refusal."""
        if (probed := self._probed) is None:
            return False
        was_large = probed.allocated_bytes > 8 * footprint(self._plan.probes[0])
        return probed.verdict is Verdict.NO_ROOM or (was_large and request > 4 * forecast)

    def _attempt(self, size: Size, on_host: int, forecast: int) -> SizeOutcome:
        outcome = self._job.run(size, self._settings.tier, on_host)
        request = outcome.largest_allocation
        is_absurd = request > max(_BEYOND_ANY_GPU, _ABSURD_SHARE * size.tensor_bytes)
        if not is_absurd or size.is_probe or size.label == CONTROL:
            return outcome
        if self._outgrows_its_tensors(request, forecast):
            outcome.diagnosis += (
                "\na buffer inside the kernel grows faster than its tensors. Pass n=[...] with "
                "the sizes that it is meant for"
            )
            outcome.on_any_machine = True
        else:
            outcome.verdict = Verdict.REFUSED
            outcome.cause = f"absurd allocation of {format_bytes(request)}: no GPU has that much"
        return outcome

    def _reserved_run(self, size: Size, forecast: int) -> SizeOutcome:
        settings = self._settings
        inputs, outputs = (
            size.input_bytes - size.aliased_bytes,
            size.tensor_bytes - size.input_bytes,
        )
        need = inputs + max(outputs, forecast) + min(_SLACK, 4 * size.tensor_bytes)
        waiting = functools.partial(self._progress, f"waiting for {format_bytes(need)}")
        try:
            room = self._host.room(2 * settings.allowance).room * 9 // 10
            on_host = max(settings.budget, min(settings.allowance, room))
            attempt = functools.partial(self._attempt, size, on_host, forecast)
            # Always in this order, so that no two cases can wait for each other.
            with self._host.reserved(on_host, waiting):
                found = self._gpu.with_room(attempt, need, inputs, waiting)
        except NoRoom as error:
            found = skipped(size, error)
        if isinstance(found, Failure):
            found = SizeOutcome(*size[:3], found.verdict, diagnosis=found.diagnosis)
        found.gpu = self._gpu.name
        if found.verdict is Verdict.NO_ROOM or not found.device_bytes:
            found.need_bytes = max(found.need_bytes or 0, need)
        else:  # with every input real
            found.need_bytes = size.input_bytes + found.allocated_bytes
        return found

    def run(self, size: Size) -> SizeOutcome:
        forecast = self._forecast(size)
        if self._job.case.is_paced and size.label != CONTROL and self._probed:
            seconds = _seconds_at(size, self._probed)
            if seconds > LONGEST_SECONDS:  # it would hold the card, and be blamed for a hang
                reason = f"the call would take about {seconds / 3600:.1f} hours on this GPU"
                return skipped(size, NoRoom(f"{reason}. Give it a --timeout to run it"))
        if size.label != CONTROL and not self._job.is_warm:
            self._reserved_run(self._plan.control, 0)  # a fresh worker warms up without the card
        return self._reserved_run(size, forecast)

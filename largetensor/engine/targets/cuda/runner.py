"""Runs one size of a case on a GPU, once both the host and the GPU have room."""

import functools

from largetensor.engine.case import Case
from largetensor.engine.planning.plan import Plan
from largetensor.engine.planning.sizer import Sizer, ask_sizer
from largetensor.engine.size import Size
from largetensor.engine.targets.cuda.sharing import CudaJob
from largetensor.engine.targets.runner import LONGEST_SECONDS, Runner
from largetensor.memory.reservations import Gate
from largetensor.model.errors import NoRoom
from largetensor.model.outcome import Failure, SizeOutcome, Verdict
from largetensor.model.quantities import GIB, MIB, format_bytes

# For the tiles of mocked inputs, the windows that verifying compares with, and small workspaces.
_SLACK = 512 * MIB
# One allocation is absurd if it is more than any GPU has, and this many times the tensors too.
_BEYOND_ANY_GPU, _ABSURD_SHARE = 1024 * GIB, 64


def _seconds_at(size: Size, probed: SizeOutcome) -> float:
    return probed.kernel_seconds * size.elements / probed.elements


class CudaRunner(Runner):
    def __init__(self, job: CudaJob[Case], plan: Plan) -> None:
        super().__init__(job, plan)
        self._gpu, self._host = job.gpu, Gate(self._settings.max_memory)
        self._warm_pid = 0  # of the process that last ran a size

    @functools.cached_property
    def _probe(self) -> Size | None:
        found = self.job.call(ask_sizer, Sizer.gpu_probe, self._plan.control, self._plan.top)
        return None if isinstance(found, Failure) else found

    @property
    def _is_warm(self) -> bool:
        """Whether the worker has run the kernel, and so has loaded and compiled what that takes."""
        return self._warm_pid != 0 and self._warm_pid == self._gpu.pid

    def _may_have_harmed_the_worker(self, outcome: SizeOutcome) -> bool:
        """A full GPU harms no process. One that had to be stopped is gone already."""
        if outcome.verdict is Verdict.NO_ROOM:
            return False
        return super()._may_have_harmed_the_worker(outcome)

    @functools.cached_property
    def _probed(self) -> SizeOutcome | None:
        """A small run, which shows the kernel's temporaries and its pace."""
        if (size := self._probe) is None:
            return None
        outcome = self._reserved_run(size, 0)
        if _seconds_at(self._plan.largest, outcome) > LONGEST_SECONDS:  # it may have compiled
            outcome = self._reserved_run(size, 0)
        self._take_pace(size, outcome)
        return outcome

    def _forecast(self, size: Size) -> int:
        """Of what the call allocates, if that grows as its tensors do."""
        if size.is_control or self._probe is None or self._probed is None:
            return 0
        return self._probed.allocated_bytes * size.footprint // self._probe.footprint

    def _outgrows_its_tensors(self, request: int, forecast: int) -> bool:
        """As a buffer of N by N does, which is the kernel's nature and no refusal."""
        if self._probe is None or (probed := self._probed) is None:
            return False
        was_large = probed.allocated_bytes > 8 * self._probe.footprint
        return probed.verdict is Verdict.NO_ROOM or (was_large and request > 4 * forecast)

    def _attempt(self, size: Size, on_host: int, forecast: int) -> SizeOutcome:
        outcome = self._run_once(size, self._settings.target, on_host)
        self._warm_pid = self._gpu.pid
        request = outcome.largest_allocation
        is_absurd = request > max(_BEYOND_ANY_GPU, _ABSURD_SHARE * size.tensor_bytes)
        if not is_absurd or not size.is_verified or size.is_control:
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
        inputs = size.input_bytes - size.aliased_bytes
        outputs = size.tensor_bytes - size.input_bytes
        need = inputs + max(outputs, forecast) + min(_SLACK, 4 * size.tensor_bytes)
        waiting = functools.partial(self._tell_of_waiting, need)
        try:
            room = self._host.room(2 * settings.allowance).room * 9 // 10
            on_host = max(settings.budget, min(settings.allowance, room))
            attempt = functools.partial(self._attempt, size, on_host, forecast)
            # Always in this order, so that no two cases can wait for each other.
            with self._host.reserved(on_host, waiting):
                found = self._gpu.with_room(attempt, need, inputs, waiting)
        except NoRoom as error:
            found = size.outcome(Verdict.NO_ROOM, str(error))
        if isinstance(found, Failure):
            found = size.outcome(found.verdict, found.diagnosis)
        found.gpu = self._gpu.name
        if found.verdict is Verdict.NO_ROOM or not found.device_bytes:
            found.need_bytes = max(found.need_bytes or 0, need)
        else:  # with every input real
            found.need_bytes = size.input_bytes + found.allocated_bytes
        return found

    def run(self, size: Size) -> SizeOutcome:
        forecast = self._forecast(size)
        if self._case.is_paced and not size.is_control and self._probed:
            seconds = _seconds_at(size, self._probed)
            if seconds > LONGEST_SECONDS:  # it would hold the card, and be blamed for a hang
                reason = f"the call would take about {seconds / 3600:.1f} hours on this GPU"
                return size.outcome(Verdict.NO_ROOM, f"{reason}. Give it a --timeout to run it")
        if not size.is_control and not self._is_warm:
            self._reserved_run(self._plan.control, 0)  # a fresh worker warms up without the card
        return self._reserved_run(size, forecast)

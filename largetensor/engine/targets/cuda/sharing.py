"""Gives a request its turn on a GPU, and more of the card each time that it runs out of memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.engine.settings import Settings
from largetensor.engine.worker.client import Answer, Worker
from largetensor.engine.worker.inside import WORKER
from largetensor.engine.worker.job import Job, Subject
from largetensor.engine.worker.watchdog import Watchdog
from largetensor.memory.cuda import driver
from largetensor.memory.cuda.contexts import ContextRecord
from largetensor.memory.cuda.driver import Description, Device
from largetensor.memory.cuda.gate import GpuGate, limit_of
from largetensor.model.outcome import Failure, SizeOutcome, Verdict
from largetensor.model.quantities import format_bytes

_SMALL_SHARE = 128  # of the card. The margin, of a twentieth, has room for several of these.


class _Unanswered(Exception):
    """The worker could not describe the GPU."""


def _lacks_room(answer: Any) -> bool:
    return isinstance(answer, Failure | SizeOutcome) and answer.verdict is Verdict.NO_ROOM


def _too_large(least: int, gpu: Description) -> Failure:
    return Failure(
        Verdict.NO_ROOM,
        f"needs at least {format_bytes(least)} of GPU memory, and the room is "
        f"{format_bytes(gpu.free)}, set by {limit_of(gpu).source}",
    )


def _with_need_and_room(answer: Answer, gpu: Description | None) -> Answer:
    """A library's own message does not say how much the card had to give."""
    if gpu and isinstance(answer, SizeOutcome) and _lacks_room(answer) and answer.need_bytes:
        answer.diagnosis = f"{_too_large(answer.need_bytes, gpu).diagnosis}\n{answer.diagnosis}"
    return answer


def _query(device: str, query: Callable[[Device], Description]) -> Description:
    """In the worker. From its first context on, others may ask it to give that memory back."""
    gpu = driver.device_named(device)
    found = query(gpu)
    if gpu.has_context and WORKER.should_exit is None:
        WORKER.should_exit = ContextRecord(found.uuid).is_asked_to_leave
    return found


class SharedGpu:
    """A worker's GPU. The worker does the asking, since that takes a context and so memory."""

    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker, self._settings = worker, settings
        self._gpu: Description | None = None

    @property
    def name(self) -> str:
        return self._gpu.name if self._gpu else ""

    @property
    def pid(self) -> int:
        return self._worker.pid_for(self._settings.device)

    def describe(self) -> Description:
        return self._ask(Device.describe)

    def _ask(self, query: Callable[[Device], Description]) -> Description:
        settings, target = self._settings, self._settings.target
        watchdog = Watchdog(settings.timeout, settings.allowance, is_mocked=False)
        found = self._worker.call(
            _query, str(target.device), query, target=target, watchdog=watchdog
        )
        if isinstance(found, Failure):
            raise _Unanswered(found)
        return found

    def with_room(
        self,
        work: Callable[[], Answer],
        need: int,
        least: int = 0,
        waiting: Callable[[], None] = lambda: None,
    ) -> Answer | Failure:
        """`need` is a forecast, which only decides who runs beside it. `least` is certain."""
        try:
            return self._with_room(work, need, least, waiting)
        except _Unanswered as error:
            return error.args[0]

    def _with_room(
        self, work: Callable[[], Answer], need: int, least: int, waiting: Callable[[], None]
    ) -> Answer | Failure:
        gpu = self._gpu = self._gpu or self._ask(Device.identify)
        if least > gpu.total:
            return _too_large(least, gpu)
        gate = GpuGate(gpu, self)
        if need <= gpu.total // _SMALL_SHARE:
            gate.admit_unreserved()
            if not _lacks_room(small := work()):
                return small
            need = gpu.total
        while True:  # beside others, then alone, then without even their contexts
            with gate.reserved(need, waiting):
                alone = gate.alone
                if alone and least > alone.free:
                    answer: Answer | Failure = _too_large(least, gpu._replace(free=alone.free))
                else:
                    answer = _with_need_and_room(work(), alone and gpu._replace(free=alone.free))
                if not _lacks_room(answer) or gate.evicts:
                    return answer
                if alone:
                    wanted = max(least, alone.free + 1, getattr(answer, "need_bytes", 0) or 0)
                    if wanted > min(gpu.total, gate.free_when_evicting()):
                        return answer
            need, gate.evicts = gpu.total, bool(alone)


class CudaJob(Job[Subject]):
    """Even a small call waits for its turn."""

    @functools.cached_property
    def gpu(self) -> SharedGpu:
        return SharedGpu(self.worker, self.settings)

    def _call(self, fn: Callable[..., Answer], args: Sequence[Any]) -> Answer | Failure:
        return self.gpu.with_room(functools.partial(super()._call, fn, args), need=0)

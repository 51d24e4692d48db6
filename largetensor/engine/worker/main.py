"""The worker process: a fresh interpreter that runs one request after another."""

import contextlib
import dataclasses
import faulthandler
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from largetensor.backends import imported_backends
from largetensor.backends.base import INTERPRETER, Refused, Unsupported, UnsupportedAnywhere
from largetensor.engine.case import Case
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.planning import sizer
from largetensor.engine.targets.cuda.trial import GpuTrial
from largetensor.engine.targets.interpreter.trial import InterpretedTrial
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker import pickling
from largetensor.engine.worker.process import process_class
from largetensor.engine.worker.protocol import Failure, Preparing, Request, Stale
from largetensor.memory import core, mocked
from largetensor.memory.cuda.driver import DeviceFault, device_named, is_gpu
from largetensor.memory.cuda.residents import Residence
from largetensor.memory.system import host
from largetensor.model.errors import NoRoom, NoRoomAnywhere, UsageError, is_shortage
from largetensor.model.outcome import Verdict
from largetensor.model.quantities import MIB

_IDLE_SECONDS = 0.25
_learnt: dict[bytes, dict[str, Any]] = {}  # of the case in hand


class _LoadedCode:
    """A warm worker must not judge a kernel that has been rebuilt since it was loaded."""

    def __init__(self) -> None:
        self._versions: dict[str, tuple[int, ...] | None] = {}

    @staticmethod
    def _version(path: str) -> tuple[int, ...] | None:
        with contextlib.suppress(OSError):
            found = os.stat(path)
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return None

    def record(self) -> None:
        modules = (
            getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())
        )
        for path in {*modules, *host().loaded_libraries()} - self._versions.keys():
            if isinstance(path, str):
                self._versions[path] = self._version(path)

    def has_changed(self) -> bool:
        return any(self._version(path) != version for path, version in self._versions.items())


def _load(request: Request) -> Case:
    try:
        case = pickling.unpack(request.case)
    except (core.Unavailable, Unsupported, MemoryError):  # of its device
        raise
    except Exception as error:
        raise UsageError(
            f"the worker could not load the case: {type(error).__name__}: {error}"
        ) from error
    case.settings = dataclasses.replace(case.settings, tier=request.tier, budget=request.budget)
    if request.is_plan or request.case not in _learnt:  # each check starts afresh, with its plan
        _learnt.clear()
    case.learnt = _learnt.setdefault(request.case, {})
    return case


@contextlib.contextmanager
def _process_state_kept() -> Iterator[None]:
    """What one kernel sets must not become the next one's fault."""
    folder, variables = os.getcwd(), dict(os.environ)
    try:
        with warnings.catch_warnings(), np.errstate(**np.geterr()):
            yield
    finally:
        os.chdir(folder)
        if os.environ != variables:
            os.environ.clear()
            os.environ.update(variables)


def _trial_for(case: Case) -> type[Trial]:
    if case.settings.device == INTERPRETER:
        return InterpretedTrial
    return GpuTrial if case.settings.is_on_gpu else Trial


def _answer(request: Request, announce: Callable[[Any], None]) -> Any:
    try:
        if request.gauge:
            return request.gauge(device_named(str(request.device)))
        case = _load(request)
        announce(Preparing.now())
        with _process_state_kept():
            if request.is_errand:
                return case.fn(announce)
            if request.size is not None:
                return _trial_for(case)(case, request.size, announce).run()
            if request.question:
                return request.question(case, expectation_of(case, announce))
            return sizer.plan(case, expectation_of(case, announce), request.more_sizes)
    except Exception as error:
        if is_gpu(request.device) and _is_out_of_memory(error):
            return Failure(Verdict.NO_ROOM, str(error) or "the system refused an allocation")
        return _failure_of(error, request.device)


def _is_out_of_memory(error: BaseException) -> bool:
    """A library may find a GPU full anywhere, as in starting up or in a call of the oracle."""
    cause = error.__cause__ or error
    return any(backend.is_out_of_memory(cause) for backend in imported_backends())


def _empty_pools(device: str) -> None:
    # There may be no device, a full one or a faulted one.
    with contextlib.suppress(core.Unavailable, NoRoom, RuntimeError):
        for backend in imported_backends():
            backend.empty_pools()
        device_named(device).empty_pool()


def _failure_of(error: Exception, device: str | None) -> Failure:
    if isinstance(error, core.NoMockedMemory | MemoryError) or is_shortage(error):
        reason = str(error) or "the system refused an allocation"
        return Failure(Verdict.NO_ROOM, reason, on_any_machine=isinstance(error, NoRoomAnywhere))
    if isinstance(error, core.Unavailable):
        return Failure(Verdict.UNSUPPORTED, str(error))
    if isinstance(error, Unsupported):
        on_any_machine = device == INTERPRETER or isinstance(error, UnsupportedAnywhere)
        return Failure(Verdict.UNSUPPORTED, str(error), on_any_machine=on_any_machine)
    if isinstance(error, Refused):
        return Failure(Verdict.REFUSED, str(error))
    if isinstance(error, DeviceFault):  # the large call's own is the trial's to report
        return Failure(Verdict.ERROR, f"the GPU faulted outside the large call: {error}")
    if isinstance(error, UsageError):
        verdict = Verdict.NO_ROOM if is_shortage(error.__cause__) else Verdict.ERROR
        return Failure(verdict, str(error))
    return Failure(Verdict.ERROR, f"the case could not be evaluated:\n{traceback.format_exc(-3)}")


def _save_coverage() -> None:
    """A worker ends by being killed, so coverage.py would lose what it has seen of a kernel."""
    measurement = getattr(sys.modules.get("coverage"), "Coverage", None)
    if measurement and (running := measurement.current()):
        running.save()


def _keep_temporaries_warm() -> None:
    """glibc keeps twice the largest block that it has seen freed, and unmaps the rest. With less
    than this, every block of an expectation's arithmetic is faulted in afresh."""
    np.empty(8 * MIB, np.uint8)


def main(*handles: int) -> None:
    faulthandler.enable()
    _keep_temporaries_warm()
    connection, code, own_pid = process_class().join(*handles), _LoadedCode(), os.getpid()

    def send(message: Any) -> None:
        if os.getpid() != own_pid:  # a kernel forked, and its child returned here
            os._exit(0)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        connection.send(message)

    modules, residence = 0, None
    with contextlib.suppress(EOFError):
        while True:
            while residence and not connection.poll(_IDLE_SECONDS):
                if residence.is_asked_to_leave():
                    os._exit(0)  # its supervisor starts another when it next needs one
            request = connection.recv()
            if request.gauge:  # every process that shares the GPU is waiting for this answer
                answer = _answer(request, send)
                if not isinstance(answer, Failure) and device_named(request.device).has_context:
                    residence = residence or Residence(answer.uuid)
                send(answer)
                continue
            # A case starts with its plan, and a large library has thousands of files to look at.
            is_stale = request.size is None and code.has_changed()
            answer = Stale() if is_stale else _answer(request, send)
            gc.collect()
            if len(sys.modules) != modules:  # later collections need not walk a library's heap
                modules = len(sys.modules)
                gc.freeze()
            if is_gpu(request.device):
                _empty_pools(request.device)
            mocked.trim()
            host().return_free_memory()
            code.record()
            _save_coverage()
            send(answer)

"""The worker process: an interpreter of its own, which runs one request after another."""

import contextlib
import faulthandler
import gc
import os
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.engine.case import Case
from largetensor.engine.target import Target
from largetensor.engine.worker import pickling
from largetensor.engine.worker.failures import failure_of
from largetensor.engine.worker.inside import WORKER, announce
from largetensor.engine.worker.loaded_code import LoadedCode
from largetensor.engine.worker.protocol import Packed, Preload, Preloaded, Preparing, Request, Stale
from largetensor.engine.worker.system import process_class
from largetensor.memory import core, mocked
from largetensor.memory.system import host
from largetensor.model.errors import UsageError
from largetensor.model.quantities import MIB

_IDLE_SECONDS = 0.25
_LATE_COLLECTIONS, _LATE_SECONDS = 10, 0.005


def _load(packed: Packed, learnt: dict[str, Any]) -> Any:
    try:
        subject = pickling.unpack(packed.data)
    except (core.Unavailable, Unsupported, MemoryError):  # of its device
        raise
    except Exception as error:
        raise UsageError(
            f"the worker could not load the case: {type(error).__name__}: {error}"
        ) from error
    if isinstance(subject, Case):
        subject.learnt = learnt
        subject.settings.target.limit_time(subject.settings.deadline)
    return subject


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


def _save_coverage() -> None:
    """A worker ends by being killed, so coverage.py would lose what it has seen of a kernel."""
    measurement = getattr(sys.modules.get("coverage"), "Coverage", None)
    if measurement and (running := measurement.current()):
        running.save()


def _keep_temporaries_warm() -> None:
    """glibc keeps twice the largest block that it has seen freed, and unmaps the rest. With less
    than this, every block of an expectation's arithmetic is faulted in afresh."""
    np.empty(8 * MIB, np.uint8)


def _collect_garbage(target: Target) -> None:
    """JAX's threads let go of an input late, and only a collection after that frees it."""
    gc.collect()
    for _ in range(_LATE_COLLECTIONS):
        if mocked.live_bytes() <= target.most_leaked_bytes:
            return
        time.sleep(_LATE_SECONDS)
        gc.collect(0)


class _Server:
    def __init__(self) -> None:
        self._code = LoadedCode()
        self._job_id: str | None = None
        self._learnt: dict[str, Any] = {}  # of that job's kernel

    def preload(self, packed: Packed) -> None:
        with contextlib.suppress(Exception):  # the first request meets it again, and says so
            _load(packed, {})
        gc.collect()
        self._note_imports()

    def answer(self, request: Request) -> Any:
        if request.packed is None:  # nothing to tidy, and others may be waiting for this answer
            return self._call(request)
        if request.packed.job_id != self._job_id:
            # Only once for a job, since a large library has thousands of files to look at.
            if self._code.has_changed():
                return Stale()
            self._job_id, self._learnt = request.packed.job_id, {}
        answer = self._call(request)
        self._tidy(request.target)
        return answer

    def _call(self, request: Request) -> Any:
        try:
            if request.packed is None:
                return request.function(*request.arguments)
            arguments = [
                _load(each, self._learnt) if isinstance(each, Packed) else each
                for each in request.arguments
            ]
            announce(Preparing.now())
            with _process_state_kept():
                return request.function(*arguments)
        except Exception as error:
            return failure_of(error, request.target)

    def _tidy(self, target: Target) -> None:
        _collect_garbage(target)
        target.clean_up()
        mocked.trim()
        host().return_free_memory()
        self._note_imports()
        _save_coverage()

    def _note_imports(self) -> None:
        if self._code.record():
            gc.freeze()  # later collections need not walk a library's heap


def main(*handles: int) -> None:
    faulthandler.enable()
    _keep_temporaries_warm()
    connection = process_class().join(*handles)
    server, own_pid = _Server(), os.getpid()

    def send(message: Any) -> None:
        if os.getpid() != own_pid:  # a kernel forked, and its child returned here
            os._exit(0)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        connection.send(message)

    WORKER.send = send
    with contextlib.suppress(EOFError):
        while True:
            while WORKER.should_exit and not connection.poll(_IDLE_SECONDS):
                if WORKER.should_exit():
                    os._exit(0)  # its supervisor starts another when it next needs one
            if isinstance(message := connection.recv(), Preload):
                server.preload(message.packed)
                send(Preloaded())
            else:
                send(server.answer(message))

"""Keeps a worker warm, and watches its time and its memory while it answers."""

from __future__ import annotations

import atexit
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from largetensor.engine.worker import crashes
from largetensor.engine.worker.process import Process, process_class, surroundings
from largetensor.engine.worker.protocol import (
    Calling,
    Damaged,
    Failure,
    Preparing,
    Request,
    Resumed,
    Stale,
)
from largetensor.engine.worker.watchdog import Watchdog
from largetensor.memory import core
from largetensor.memory.cuda.driver import is_gpu
from largetensor.model.errors import is_shortage
from largetensor.model.outcome import Verdict
from largetensor.model.quantities import KIB, MIB

_POLL_SECONDS = 0.005
_KEPT_OUTPUT = 64 * KIB
_MOST_LEAKED = 64 * MIB
_MOST_LEAKED_ON_GPU = 512 * MIB  # its libraries and compilers load kernels at any size


class Worker:
    """Starts its process on demand, and again after any trouble."""

    def __init__(self) -> None:
        self._process: Process | None = None

    def retire(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def pid_for(self, device: str | None) -> int:
        """Zero unless it has a process that can serve this device now."""
        process = self._process
        if process is None or (process.surroundings, process.device) != (surroundings(), device):
            return 0
        return process.popen.pid if process.popen.poll() is None else 0

    def _ready_process(self, device: str | None) -> Process:
        if not self.pid_for(device):
            self.retire()
        if self._process is None:
            self._process = process_class()(device)
        return self._process

    def ask(self, request: Request, watchdog: Watchdog, limits: list[int]) -> Any:
        """The worker's answer, or the Failure that kept it from giving one."""
        needs_core = request.tier == "mocked" and not is_gpu(request.device)
        if needs_core and (obstacle := core.obstacle()):
            return Failure(Verdict.NO_ROOM, obstacle)
        try:
            answer = self._converse(self._ready_process(request.device), request, watchdog, limits)
        except BaseException as error:
            self.retire()
            if is_shortage(error):
                return Failure(Verdict.NO_ROOM, f"no worker could be run: {error}")
            raise
        if isinstance(answer, Stale):
            self.retire()
            return self.ask(request, watchdog, limits)
        assert self._process
        # A control run may import a library, which is no leak.
        if request.size and request.size.label != "control":
            self._process.leaked += watchdog.left_behind
        is_troubled = isinstance(answer, Failure) and answer.verdict is not Verdict.UNSUPPORTED
        most = _MOST_LEAKED_ON_GPU if is_gpu(request.device) else _MOST_LEAKED
        if is_troubled or self._process.leaked > most:
            self.retire()
        return answer

    def _converse(
        self, process: Process, request: Request, watchdog: Watchdog, limits: list[int]
    ) -> Any:
        watchdog.attach(process.popen.pid, process.status, limits)
        output, calling, answer, message = b"", None, None, None
        with contextlib.suppress(EOFError, ConnectionError):
            process.connection.send(request)
            while answer is None:
                ready = process.wait(max(_POLL_SECONDS, watchdog.idle_seconds))
                output = (output + process.read_output(_KEPT_OUTPUT))[-_KEPT_OUTPUT:]
                if process.connection in ready:
                    message = process.connection.recv()
                    if isinstance(message, Damaged):
                        watchdog.damaged = message.outcome
                        continue
                    if not isinstance(message, Preparing | Calling | Resumed):
                        watchdog.finish()
                        answer = message
                        break
                    # A crash after the large call, or in a slice while diagnosing it, is its doing.
                    if isinstance(message, Calling) and (calling is None or calling.is_slice):
                        calling = message
                    watchdog.enter(message)
                elif process.popen.poll() is not None:
                    break
                elif ready:
                    time.sleep(_POLL_SECONDS / 10)  # a closed pipe is always ready
                answer = watchdog.objection()

        was_warm, process.is_warm = process.is_warm, True
        if answer is None and message is None and was_warm:
            return Stale()
        if answer is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.popen.wait(5)
        text = (output + process.read_output(_KEPT_OUTPUT)).decode(errors="replace")
        if answer is None:
            death = crashes.Death(
                process.popen.returncode, process.status, text, watchdog.saw_oom_kill
            )
            was_paging = process.status.stop_reason == core.StopReason.THRASHING
            endless = watchdog.endless_loop() if was_paging else None
            return endless or crashes.explain(death, calling, limits)
        sys.stdout.write(text)
        return answer


_idle: list[Worker] = []


@contextlib.contextmanager
def borrowed_worker() -> Iterator[Worker]:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker()
    try:
        yield worker
    finally:
        _idle.append(worker)


@atexit.register
def retire_idle_workers() -> None:
    while _idle:
        _idle.pop().retire()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=retire_idle_workers)

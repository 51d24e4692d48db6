"""Calls functions in a worker, and watches its time and its memory while it answers."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from largetensor.engine.listeners import listeners
from largetensor.engine.settings import Settings
from largetensor.engine.target import Target
from largetensor.engine.worker import crashes, pickling
from largetensor.engine.worker.process import Process, surroundings
from largetensor.engine.worker.protocol import (
    Calling,
    Damaged,
    Packed,
    Preloaded,
    Preparing,
    Request,
    Resumed,
    Stale,
)
from largetensor.engine.worker.system import process_class
from largetensor.engine.worker.watchdog import Watchdog
from largetensor.memory import core
from largetensor.model.errors import is_shortage
from largetensor.model.outcome import Failure, Verdict
from largetensor.model.quantities import KIB

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.005
_KEPT_OUTPUT = 64 * KIB
_NO_ANSWER: Any = object()  # a function may answer None


class Worker:
    """Starts its process on demand, and again after any trouble."""

    has_own_process = True

    def __init__(self) -> None:
        self._process: Process | None = None
        self._spare: Process | None = None  # to take its place
        self.retires_after_job = False

    def close(self) -> None:
        self.retire()
        self._process, self._spare = self._spare, None
        self.retire()

    def start_ahead(self, target: Target, packed: Any) -> None:
        """Starts the process for after the next retirement, and has it load this case."""
        if not self.has_own_process:
            return
        with contextlib.suppress(OSError):  # without room for a spare, there is none
            self._ready_process(target, packed)
            if self._spare is None:
                self._spare = process_class()(target, packed.backend)
                self._spare.preload(packed)

    def warm_up(self, target: Target, packed: Any) -> None:
        """Has its process load this case, and does not wait for that."""
        with contextlib.suppress(OSError):  # the first call meets it again, and says so
            if not (process := self._ready_process(target, packed)).is_loading:
                process.preload(packed)

    def is_loading(self, patience: float) -> bool:
        """After up to that many seconds."""
        process = self._process
        if process and process.is_loading and process.connection.poll(patience):
            process.is_loading = False
            with contextlib.suppress(EOFError, ConnectionError):
                process.connection.recv()
        return bool(process and process.is_loading)

    def retire(self) -> None:
        process, self._process, self.retires_after_job = self._process, None, False
        if process:
            process.close()

    def pid_for(self, device: str | None) -> int:
        """Zero unless it has a process that can serve this device now."""
        process = self._process
        if process is None or (process.surroundings, process.device) != (surroundings(), device):
            return 0
        return process.popen.pid if process.popen.poll() is None else 0

    def _ready_process(self, target: Target, packed: Packed | None) -> Process:
        if not self.pid_for(target.device):
            self.retire()
            self._process, self._spare = self._spare, None
        if not self.pid_for(target.device):
            self.retire()
        if self._process is None:
            self._process = process_class()(target, packed.backend if packed else "")
        return self._process

    def count_leak(self, leaked_bytes: int, most: int) -> None:
        if self._process:
            self._process.leaked += leaked_bytes
            if self._process.leaked > most:
                self.retire()

    def pack(self, subject: Any, settings: Settings) -> Any:
        """An argument for `call` that may hold a user's code. The function gets `subject`."""
        return Packed(pickling.pack(subject, settings), uuid.uuid4().hex, settings.backend)

    def call(
        self, fn: Callable[..., Answer], *args: Any, target: Target, watchdog: Watchdog
    ) -> Answer | Failure:
        """`fn(*args)` in the worker, or the Failure that kept it from answering."""
        if reason := target.why_unavailable():
            return Failure(Verdict.NO_ROOM, reason)
        request = Request(target, fn, args)
        try:
            answer = self._converse(self._ready_process(target, request.packed), request, watchdog)
        except BaseException as error:
            self.retire()
            if is_shortage(error):
                return Failure(Verdict.NO_ROOM, f"no worker could be run: {error}")
            raise
        if isinstance(answer, Stale):
            self.retire()
            return self.call(fn, *args, target=target, watchdog=watchdog)
        is_busy = self._process and self._process.is_busy  # its answer would pass for the next
        if is_busy or (isinstance(answer, Failure) and answer.verdict is not Verdict.UNSUPPORTED):
            self.retire()
        return answer

    def _converse(self, process: Process, request: Request, watchdog: Watchdog) -> Any:
        watchdog.attach(process.popen.pid, process.status)
        output, calling, answer, message = b"", None, _NO_ANSWER, None
        process.is_busy = True
        with contextlib.suppress(EOFError, ConnectionError):
            process.connection.send(request)
            while answer is _NO_ANSWER:
                ready = process.wait(max(_POLL_SECONDS, watchdog.idle_seconds))
                output = (output + process.read_output(_KEPT_OUTPUT))[-_KEPT_OUTPUT:]
                if process.connection in ready:
                    message = process.connection.recv()
                    if isinstance(message, Preloaded):
                        process.is_loading, message = False, None
                        continue
                    if isinstance(message, Damaged):
                        watchdog.damaged = message.outcome
                        continue
                    if not isinstance(message, Preparing | Calling | Resumed):
                        watchdog.finish()
                        answer, process.is_busy = message, False
                        break
                    # A crash after the large call, or in a slice while diagnosing it, is its doing.
                    if isinstance(message, Calling) and (calling is None or calling.is_slice):
                        calling = message
                    watchdog.enter(message)
                elif process.popen.poll() is not None:
                    break
                elif ready:
                    time.sleep(_POLL_SECONDS / 10)  # a closed pipe is always ready
                answer = watchdog.objection() or _NO_ANSWER

        was_warm, process.is_warm = process.is_warm, True
        if answer is _NO_ANSWER and message is None and was_warm:
            return Stale()
        if answer is _NO_ANSWER:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.popen.wait(5)
        text = (output + process.read_output(_KEPT_OUTPUT)).decode(errors="replace")
        if answer is _NO_ANSWER:
            death = crashes.Death(
                process.popen.returncode, process.status, text, watchdog.saw_oom_kill
            )
            was_paging = process.status.stop_reason == core.StopReason.THRASHING
            endless = watchdog.endless_loop() if was_paging else None
            return endless or crashes.explain(death, calling, watchdog.limits)
        if text:
            for listener in listeners():
                listener.before_output()
            sys.stdout.write(text)
        return answer

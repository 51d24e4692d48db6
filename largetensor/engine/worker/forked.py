"""Gets workers from a fork server, so that replacing one does not cost a library's import.

Such a worker is adopted as this process's own child, and does not depend on the server after that.
Wherever forking fails, the worker starts afresh, and shows the trouble if it has it too.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from multiprocessing import reduction
from multiprocessing.connection import Pipe
from typing import IO, Any

import psutil

from largetensor.backends.registry import LIBRARIES
from largetensor.engine.worker.process import Process, ProcessHandle, spawn, surroundings

# Importing these starts no thread, and touches no device.
_FORKABLE = ("numpy", "torch", "jax")
_LONGEST_IMPORT = 120  # seconds


def _modules_for(backend: str) -> list[str]:
    libraries = (each for each in _FORKABLE if backend.lower() in LIBRARIES[each])
    backends = [f"largetensor.backends.{each}.backend" for each in libraries]
    return ["largetensor.engine.pipeline", *backends]


class _Adopted:
    def __init__(self, pid: int, output: IO[bytes]) -> None:
        self.pid, self._process = pid, psutil.Process(pid)
        self.stdout: IO[bytes] | None = output
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        try:
            # As with Popen, it is zero where this process ignores SIGCHLD.
            self.returncode = int(self._process.wait(timeout) or 0)
        except psutil.TimeoutExpired as error:
            raise subprocess.TimeoutExpired("the worker", error.seconds) from None
        return self.returncode


class _ForkServer:
    def __init__(self, environment: dict[str, str]) -> None:
        self.surroundings = surroundings()
        self._connection, theirs = Pipe()
        with theirs:
            handles = [theirs.fileno()]
            options: dict[str, Any] = {"pass_fds": handles, "start_new_session": True}
            self._popen = spawn(
                handles, environment, sys.executable, "fork_server", subprocess.DEVNULL, **options
            )

    def close(self) -> None:
        self._connection.close()
        if self.surroundings[0] == os.getpid():
            self._popen.kill()
            self._popen.wait()

    def _answer(self) -> Any:
        if not self._connection.poll(_LONGEST_IMPORT):
            raise EOFError
        return self._connection.recv()

    def _fork(self, handles: list[int]) -> int:
        from largetensor.memory import linux

        did_adopt = bool(linux.adopts_orphans())
        linux.adopt_orphans()
        try:
            own = self._connection.fileno()
            with socket.fromfd(own, socket.AF_UNIX, socket.SOCK_STREAM) as channel:
                reduction.sendfds(channel, handles)  # which Windows lacks
            if (pid := self._answer()) is None:
                raise EOFError
            with contextlib.suppress(EOFError, ConnectionError):  # the handles are taken anyway
                self._answer()  # its parent has ended
            return int(pid)
        finally:
            linux.adopt_orphans(did_adopt)

    def worker(self, handles: list[int], modules: list[str]) -> ProcessHandle:
        self._connection.send(modules)
        self._answer()
        reading, writing = os.pipe()
        with contextlib.ExitStack() as on_error, open(writing, "wb"):
            output = on_error.enter_context(open(reading, "rb"))
            child = _Adopted(self._fork([writing, *handles]), output)
            on_error.pop_all()
        return child


class _Forks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: _ForkServer | None = None
        self._unforkable: list[Any] = []  # modules and surroundings that a new server failed with

    def close(self) -> None:
        server, self._server, self._unforkable = self._server, None, []
        self._lock = threading.Lock()  # a fork of this process may have found it held
        if server:
            server.close()

    def _from(
        self, server: _ForkServer, handles: list[int], modules: list[str]
    ) -> ProcessHandle | None:
        with contextlib.ExitStack() as on_error, contextlib.suppress(EOFError, ConnectionError):
            on_error.callback(server.close)
            child = server.worker(handles, modules)
            self._server = server
            on_error.pop_all()
            return child
        return None

    def worker(
        self, handles: list[int], environment: dict[str, str], modules: list[str]
    ) -> ProcessHandle | None:
        with self._lock:
            if (modules, surroundings()) in self._unforkable:
                return None
            server, self._server = self._server, None
            if server and server.surroundings != surroundings():
                server.close()
            elif server and (child := self._from(server, handles, modules)):
                return child
            if not (child := self._from(_ForkServer(environment), handles, modules)):
                self._unforkable.append((modules, surroundings()))
            return child


_forks = _Forks()
close_fork_server = _forks.close


class ForkedProcess(Process):
    def _spawn(self, handles: list[int], environment: dict[str, str]) -> ProcessHandle:
        from largetensor.memory import linux

        child = None
        if self.device is None and linux.adopts_orphans() is not None:
            child = _forks.worker(handles, environment, _modules_for(self._backend))
        return child or super()._spawn(handles, environment)

"""Starts a worker's process so that it cannot outlive this one. `windows` does the same there."""

import contextlib
import json
import mmap
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import IO, Any, Protocol

from largetensor.engine.target import Target
from largetensor.engine.worker.protocol import Packed, Preload
from largetensor.memory import core
from largetensor.memory.system import host
from largetensor.model.outcome import Failure, Verdict

# The package is imported from where this process found it; the case then sees the same sys.path.
_BOOTSTRAP = """\
import importlib.machinery, importlib.util, json, sys
parent, sys.path[:], program, handles = json.loads(sys.argv.pop())
spec = importlib.machinery.PathFinder.find_spec("largetensor", [parent])
spec.loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
importlib.import_module(program).main(*handles)
"""


def surroundings() -> tuple[Any, ...]:
    """What a worker inherits, and so must not have changed since it started."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    return os.getpid(), os.getcwd(), list(sys.path), environment


def _environment(target: Target) -> dict[str, str]:
    """What a library reads when it is loaded."""
    # JAX would take most of a GPU at once, and never give any back. The driver's pool can be
    # emptied, and knows its peak.
    variables = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
    }
    # A huge memcpy would write past the cache, from where the pager then has to fetch it.
    tunables = ["glibc.cpu.x86_non_temporal_threshold=0xfffffffffff", os.getenv("GLIBC_TUNABLES")]
    variables["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    # On a busy machine, a thread that spins at a barrier holds the core that its partner needs,
    # and a correct kernel with many short parallel regions would time out.
    # OpenBLAS's threads would spin while idle, and pass for a kernel's own.
    calm = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
    return {**calm, **os.environ, **variables, **target.environment()}


def spawn(
    handles: list[int],
    environment: dict[str, str],
    python: str,
    program: str = "main",
    stdout: int = subprocess.PIPE,
    **options: Any,
) -> subprocess.Popen[bytes]:
    """`program` is a module of this package, whose `main` gets the handles."""
    parent, path = str(Path(__file__).parents[3]), list(map(str, sys.path))
    return subprocess.Popen(
        [python, "-c", _BOOTSTRAP, json.dumps([parent, path, f"{__package__}.{program}", handles])],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.STDOUT,
        env=environment,
        **options,
    )


class ProcessHandle(Protocol):
    """What is needed of `subprocess.Popen`."""

    pid: int
    stdout: IO[bytes] | None
    returncode: int | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...


def _submit_to_supervision(lifeline: int, status_file: int) -> None:
    import resource

    host().die_when_closed(lifeline)
    host().prefer_as_oom_victim()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(core.Unavailable):  # only the mocked tier cannot do without it
        # Unshared, a stop of the pager would look like the kernel's own abort.
        if error := core.library().lt_share_status(status_file):
            raise OSError(error, os.strerror(error))
        core.library().lt_watch_crashes()


class Process:
    def __init__(self, target: Target, backend: str = "") -> None:
        """`backend` is that of its first case, if that is known."""
        self.surroundings, self.device, self._backend = surroundings(), target.device, backend
        self.leaked = 0
        self.is_warm = self.is_busy = self.is_loading = False
        self.connection, theirs = Pipe()
        with theirs:
            self.popen = self._start(theirs.fileno(), _environment(target))
        assert self.popen.stdout
        self.output = self.popen.stdout

    def _start(self, channel: int, environment: dict[str, str]) -> ProcessHandle:
        their_lifeline, self._lifeline = Pipe(duplex=False)
        with their_lifeline, tempfile.TemporaryFile(buffering=0) as status_file:
            status_file.write(core.Status())  # on a full disk, a store to a hole would be SIGBUS
            self.status = core.Status.from_buffer(mmap.mmap(status_file.fileno(), 0))
            handles = [channel, their_lifeline.fileno(), status_file.fileno()]
            popen = self._spawn(handles, environment)
        assert popen.stdout
        os.set_blocking(popen.stdout.fileno(), False)
        return popen

    def _spawn(self, handles: list[int], environment: dict[str, str]) -> ProcessHandle:
        return spawn(handles, environment, sys.executable, pass_fds=handles, start_new_session=True)

    @staticmethod
    def join(*handles: int) -> Connection:
        """The worker's side of the start."""
        channel, lifeline, status_file = handles
        os.set_inheritable(channel, False)
        connection = Connection(channel)
        try:
            _submit_to_supervision(lifeline, status_file)
        except OSError as error:
            connection.recv_bytes()
            connection.send(Failure(Verdict.NO_ROOM, f"the worker could not start: {error}"))
            sys.exit(1)
        return connection

    def preload(self, packed: Packed) -> None:
        self.is_warm = self.is_loading = True  # if it dies idle, no kernel is blamed
        self.connection.send(Preload(packed))

    def wait(self, seconds: float) -> list[Any]:
        """Those of `connection` and `output` that can be read."""
        return wait([self.connection, self.output], seconds)  # type: ignore[list-item]

    def read_output(self, most: int) -> bytes:
        with contextlib.suppress(BlockingIOError):
            return os.read(self.output.fileno(), most)
        return b""

    def _end(self) -> None:
        if self.surroundings[0] == os.getpid():
            # macOS refuses to signal a group that has only zombies left.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()
        self._lifeline.close()

    def close(self) -> None:
        self._end()
        self.connection.close()
        self.output.close()

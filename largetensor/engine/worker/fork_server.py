"""The process that imports libraries once, and forks workers. No kernel ever runs in it.

For each worker it is sent the names of modules, and answers when it has them. It is then sent the
worker's handles, and answers with its pid. It ends whenever a fork would not be as good as new.
"""

import contextlib
import gc
import importlib
import os
import socket
import warnings
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds

from largetensor.engine.worker import main as worker
from largetensor.engine.worker.loaded_code import LoadedCode
from largetensor.memory.system import host

_HANDLES = 4  # the worker's output, and those that its `main` takes


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of threads, which are looked for here
        return os.fork()


def _has_threads() -> bool:
    """Apart from those that make way for a fork, as OpenBLAS's do."""
    if not (child := _fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(os.listdir("/proc/self/task")) > 1


def _is_ready(modules: list[str], code: LoadedCode) -> bool:
    if code.has_changed():
        return False
    for name in modules:
        importlib.import_module(name)
    if not code.record():
        return True
    gc.freeze()  # a collection in a worker would copy each page of the libraries' heap
    return not _has_threads()


def _is_forked(connection: Connection) -> bool:
    """True in the worker. Its parent tells its pid and ends, so that the supervisor adopts it."""
    if parent := _fork():
        os.waitpid(parent, 0)
        return False
    with contextlib.suppress(OSError):
        pid = _fork()
        os.setpgid(pid, pid)  # in both, since either may be first to rely on it
        if not pid:
            return True
        connection.send(pid)
    os._exit(0)


def _serve(connection: Connection) -> list[int] | None:
    """Returns in each worker, with its handles."""
    code = LoadedCode()
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as channel:
        while _is_ready(connection.recv(), code):
            connection.send(None)
            handles = recvfds(channel, _HANDLES)
            if _is_forked(connection):
                return handles
            for each in handles:
                os.close(each)
            connection.send(None)
    return None


def main(channel: int) -> None:
    host().prefer_as_oom_victim()
    handles = None
    with Connection(channel) as connection, contextlib.suppress(EOFError):
        handles = _serve(connection)
    if handles:
        output, *others = handles
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        worker.main(*others)

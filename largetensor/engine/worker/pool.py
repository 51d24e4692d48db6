"""Keeps workers warm from one check to the next."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator

from largetensor.engine.worker.client import Worker
from largetensor.engine.worker.forked import close_fork_server

_idle: list[Worker] = []
_substitutes: list[Worker] = []


@contextlib.contextmanager
def borrowed_worker() -> Iterator[Worker]:
    if _substitutes:
        yield _substitutes[-1]
        return
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker()
    try:
        yield worker
    finally:
        if worker.retires_after_job:
            worker.retire()
        _idle.append(worker)


@contextlib.contextmanager
def substituted(worker: Worker) -> Iterator[None]:
    """While open, every check borrows this worker."""
    _substitutes.append(worker)
    try:
        yield
    finally:
        _substitutes.remove(worker)


@atexit.register
def retire_idle_workers() -> None:
    while _idle:
        _idle.pop().close()
    close_fork_server()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=retire_idle_workers)

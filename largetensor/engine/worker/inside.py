"""What a function that runs in the worker can tell its supervisor. Elsewhere nobody listens."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from largetensor.backends.errors import users_frame
from largetensor.engine.worker.protocol import Calling, Damaged, Preparing, Resumed
from largetensor.model.errors import UsageError
from largetensor.model.tensor import TooCostly


@dataclass
class WorkerState:
    send: Callable[[Any], None] | None = None
    # Asked while the worker is idle. It ends when this says so.
    should_exit: Callable[[], bool] | None = None


WORKER = WorkerState()


def announce(message: Preparing | Calling | Resumed | Damaged) -> None:
    if WORKER.send:
        WORKER.send(message)


_OWN_FILES = ("largetensor/engine/", "largetensor/backends/triton/", contextlib.__file__)


def with_traceback(error: BaseException) -> str:
    """The exception, its last frames, and the last one outside the array libraries."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(each in frame.filename for each in _OWN_FILES)
    ]
    own = users_frame(error)
    shown = [own, *frames[-3:]] if own and own not in frames[-3:] else frames[-3:]
    return f"{summary}\n{''.join(traceback.format_list(shown))}".strip()


@contextlib.contextmanager
def blamed_on(subject: str) -> Iterator[None]:
    """Words what the user's code raises. The engine's own signals pass through that code."""
    try:
        yield
    except (UsageError, MemoryError, TooCostly):
        raise
    except BaseException as error:  # a Rust panic is no Exception
        raise UsageError(f"{subject} raised {with_traceback(error)}") from error


@contextlib.contextmanager
def small_call(subject: str = "the call") -> Iterator[None]:
    """Puts a small call of the user's code under the time limit, and words what it raises."""
    announce(Calling([], is_slice=True))
    try:
        with blamed_on(subject):
            yield
    finally:
        announce(Resumed())

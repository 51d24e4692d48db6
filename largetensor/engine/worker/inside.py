"""Small work that calls a kernel, and so belongs in a worker, but is not one size of a case."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from largetensor.engine.case import Case, Settings
from largetensor.engine.oracle.expectation import blamed_on
from largetensor.engine.worker.client import borrowed_worker
from largetensor.engine.worker.job import Job
from largetensor.engine.worker.protocol import Calling, Resumed
from largetensor.model.symbols import N

Announce = Callable[[Any], None]


def in_worker(errand: Callable[[Announce], Any], settings: Settings) -> Any:
    """What the errand returns, within the budget and the time limit, or else a `Failure`."""
    carrier = Case(errand, (N,), settings=settings)
    with borrowed_worker() as worker:
        return Job(carrier, worker).run_errand()


@contextlib.contextmanager
def calling(announce: Announce, subject: str = "the call") -> Iterator[None]:
    """Puts a small call of the user's code under the time limit, and words what it raises."""
    announce(Calling([], is_slice=True))
    try:
        with blamed_on(subject):
            yield
    finally:
        announce(Resumed())

"""What a supervisor and its worker say to each other."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from largetensor.engine.arguments import NamedBuffer
from largetensor.engine.target import Target
from largetensor.memory.system import host
from largetensor.model.outcome import SizeOutcome


class Packed(NamedTuple):
    """An argument that holds a user's code. The worker loads it afresh for each call."""

    data: bytes
    job_id: str  # tells two jobs apart, even if they have the same data
    backend: str


class Request(NamedTuple):
    """Asks for `function(*arguments)`."""

    target: Target
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def packed(self) -> Packed | None:
        """None if it carries none of a user's code."""
        return next((each for each in self.arguments if isinstance(each, Packed)), None)


class Preload(NamedTuple):
    """Asks a spare worker to import what a case needs. Nobody waits for its answer."""

    packed: Packed


class Preloaded(NamedTuple):
    """That answer."""


class Preparing(NamedTuple):
    """The case and its libraries are loaded; the budget counts from here."""

    memory: int
    resident: int

    @staticmethod
    def now() -> "Preparing":
        """Measured by the worker, which may have allocated more by the time this is read."""
        usage = host().usage(os.getpid())
        return Preparing(usage.private, usage.resident)


class Calling(NamedTuple):
    buffers: list[NamedBuffer]
    call: str = ""
    is_slice: bool = False  # a small call for the oracle


class Resumed(NamedTuple):
    """The call has ended, and the time is largetensor's own again."""


class Damaged(NamedTuple):
    """The result is wrong, whether or not the worker gets to say more about it."""

    outcome: SizeOutcome | None  # None takes that back


class Stale(NamedTuple):
    """The worker has to be replaced: code that it has loaded has changed, or it died idle."""

"""What a supervisor and its worker say to each other."""

import os
from typing import NamedTuple

from largetensor.engine.sizing import Size
from largetensor.memory import linux
from largetensor.model.outcome import Verdict


class Request(NamedTuple):
    case: bytes
    size: Size | None  # None asks for the plan
    tier: str
    budget: int
    more_sizes: tuple[tuple[str, int], ...] = ()  # labels and values of N, for the plan
    is_errand: bool = False  # asks for what the case's function returns, given `announce`


class Buffer(NamedTuple):
    name: str
    address: int | None  # None for one that the kernel allocates
    size: int
    itemsize: int


class Preparing(NamedTuple):
    """The case and its libraries are loaded; the budget counts from here."""

    memory: int
    resident: int

    @staticmethod
    def now() -> "Preparing":
        """Measured by the worker, which may have allocated more by the time this is read."""
        usage = linux.usage(os.getpid())
        return Preparing(usage.private, usage.resident)


class Calling(NamedTuple):
    buffers: list[Buffer]
    call: str = ""
    is_slice: bool = False  # a small call for the oracle


class Resumed(NamedTuple):
    """The call has ended, and the time is largetensor's own again."""


class Stale(NamedTuple):
    """Code that the worker has loaded has changed on disk."""


class Failure(NamedTuple):
    verdict: Verdict
    diagnosis: str
    cause: str = ""

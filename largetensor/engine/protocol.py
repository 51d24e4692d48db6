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


class Buffer(NamedTuple):
    name: str
    address: int | None  # None for one that the kernel allocates
    size: int
    itemsize: int


class Preparing(NamedTuple):
    """The case and its libraries are loaded; the budget counts from here."""

    call: str
    memory: int
    resident: int

    @staticmethod
    def now(call: str) -> "Preparing":
        """Measured by the worker, which may have allocated more by the time this is read."""
        usage = linux.usage(os.getpid())
        return Preparing(call, usage.private, usage.resident)


class Calling(NamedTuple):
    buffers: list[Buffer]


class Verifying(NamedTuple):
    pass


class Stale(NamedTuple):
    """Code that the worker has loaded has changed on disk."""


class Failure(NamedTuple):
    verdict: Verdict
    diagnosis: str
    cause: str = ""

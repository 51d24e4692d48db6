"""What a supervisor and its worker say to each other."""

import enum
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from largetensor.memory.system import host
from largetensor.model.outcome import SizeOutcome, ValueChange, Verdict


class SizeKind(enum.Enum):
    """Why a size is run. Those of one boundary run in this order."""

    UNDER = enum.auto()
    RAGGED = enum.auto()  # past the boundary, with a partial last block
    ALIGNED = enum.auto()  # past it, in whole blocks
    AT = enum.auto()
    GIVEN = enum.auto()  # any other


class Size(NamedTuple):
    label: str
    n: int
    elements: int  # of the largest tensor or index space
    input_bytes: int
    tensor_bytes: int  # outputs included
    itemsize: int  # of the largest tensor
    aliased_bytes: int = 0  # of the inputs that are only read, which a GPU can mock
    kind: SizeKind = SizeKind.GIVEN
    boundary: int = 0  # that it is near
    is_largest: bool = False
    dtypes: tuple[str, ...] = ()  # that the outputs had at the control size
    covered: tuple[str, ...] = ()  # the tensors that the call read or wrote throughout there
    changes: tuple[ValueChange, ...] = ()  # to the inputs' values
    spared: tuple[int, ...] = ()  # the outputs that are not judged under those
    may_hide_faults: bool = False  # whether its values alone might pass a faulty kernel
    follows_a_pass: bool = False  # of a smaller large size
    is_probe: bool = False  # it is run only to be measured, and nothing is verified


class Request(NamedTuple):
    case: bytes
    size: Size | None  # None asks for the plan
    tier: str
    budget: int
    more_sizes: tuple[tuple[str, int], ...] = ()  # labels and values of N, for the plan
    question: Callable[..., Any] | None = None  # of the case and its expectation; replaces a plan
    is_errand: bool = False  # asks for what the case's function returns, given `announce`
    device: str | None = None  # a worker keeps to one
    gauge: Callable[..., Any] | None = None  # a question about its GPU alone, which loads no case

    @property
    def is_plan(self) -> bool:
        return self.size is None and self.question is None


class NamedBuffer(NamedTuple):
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

    outcome: SizeOutcome


class Stale(NamedTuple):
    """The worker has to be replaced: code that it has loaded has changed, or it died idle."""


class Failure(NamedTuple):
    verdict: Verdict
    diagnosis: str
    cause: str = ""
    on_any_machine: bool = False  # see SizeOutcome

"""One call of a launcher in which work may be put off, and what is learnt from it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from largetensor.backends.triton.buffers import Buffer
from largetensor.model.dtypes import Array

LARGEST_GRID = (2**31 - 1, 65535, 65535)
ADDRESS, CONDITION, STORED_VALUE = USES = ("an address or a mask", "a condition", "a stored value")


class Fault(NamedTuple):
    """An access outside its tensor, which was stopped before it happened."""

    access: str
    address: int
    argument: str
    buffer: Buffer | None
    itemsize: int
    program: tuple[int, ...]
    line: str
    overflow: str
    meant: int | None = None  # the address without the overflow, if both lie in the tensor


class IllegalAddress(RuntimeError):
    pass


class GridRefused(RuntimeError):
    def __init__(self, grid: tuple[int, ...]) -> None:
        super().__init__(f"a GPU refuses the grid {grid} as invalid: the largest is {LARGEST_GRID}")
        self.grid = grid


class Terms(NamedTuple):
    """What the launcher reduces, such as the losses of the rows."""

    array: Array  # over its real memory
    step: int  # the number of the reduction
    line: str


class Sampling:
    def __init__(
        self,
        limits: Sequence[int] = (),
        seed: int = 0,
        config: int = 0,
        at_once: float = 0,
        checks_addresses: bool = False,
        refuses_grids: bool = True,
    ) -> None:
        """`config` is the autotuner's. Launches run at once and whole until they have cost
        `at_once` operations, and all others only as their results are asked for."""
        self.limits, self.seed, self.config = limits, seed, config
        self.at_once, self.checks_addresses = at_once, checks_addresses
        self.refuses_grids = refuses_grids
        self.read_only: Collection[int] = ()  # the addresses of storages
        self.buffers: dict[int, Buffer] = {}
        self.step_numbers = itertools.count()

        self.allowance = 0.0  # the operations that may still be spent on what was put off
        self.spent = 0.0
        self.refusals = 0  # for want of allowance
        self.request = 0  # counts the allowances

        self.repeats: dict[Any, int] = {}  # how many launches of each form were put off
        self.effects: dict[Any, Any] = {}  # of those forms
        self.operator_results: dict[Any, Any] = {}  # without data, by the form of the call
        self.whole_cost = 0.0  # in operations, if every program ran

        self.programs = self.programs_run = 0
        self.configs = 1  # the most that any autotuner had
        self.longest_grid = [0, 0, 0]
        self.largest_argument = 0  # of any launch, in elements
        self.fault: Fault | None = None
        self.overflows: dict[str, str] = {}  # the first line, by what its result went into
        self.suspects: list[tuple[Buffer, int]] = []  # written by programs with an overflow
        self.notes: list[str] = []  # of addresses that were only sampled
        self.items_seen: dict[str, Any] = {}  # the latest number that `.item()` gave, by its line
        self.guess = ""  # why one of them had to stand in, after which no value can be trusted
        self.terms: dict[str, Terms] = {}  # of the last reduction on each line
        self.unknown_terms: dict[str, Terms] = {}  # of those that were asked for in vain

    @property
    def is_complete(self) -> bool:
        return not any(each.versions for each in self.buffers.values())

    def buffer_of(self, storage: Any) -> Buffer:
        start = storage.data_ptr()
        if start not in self.buffers:
            self.buffers[start] = Buffer(start, start + storage.nbytes(), storage)
        return self.buffers[start]

    def buffer_at(self, address: int) -> Buffer | None:
        return next((b for b in self.buffers.values() if b.start <= address < b.stop), None)

    @contextlib.contextmanager
    def allowing(self, operations: float = math.inf) -> Iterator[None]:
        before, self.allowance = self.allowance, operations
        self.request += 1
        try:
            yield
        finally:
            self.allowance = before

    def spend(self, operations: float) -> None:
        self.allowance -= operations
        self.spent += operations

    def affords(self, operations: float) -> bool:
        self.refusals += operations > self.allowance
        return operations <= self.allowance


# None in a small call, where every program runs.
current_sampling: ContextVar[Sampling | None] = ContextVar("sampling", default=None)

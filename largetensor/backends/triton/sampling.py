"""One call of a launcher in which programs may be skipped, and what is learnt from it."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.buffers import Buffer
from largetensor.model import ranges
from largetensor.model.dtypes import Array

# Ranges of bytes from the start of a storage, by a launch's number and its argument's name.
Wanted = Mapping[tuple[int, str], Array]


class Fault(NamedTuple):
    """An access outside every tensor, which was stopped before it happened."""

    access: str
    address: int
    argument: str
    buffer: Buffer | None
    itemsize: int
    program: tuple[int, ...]
    line: str
    overflow: str


class IllegalAddress(RuntimeError):
    pass


class Sampling:
    def __init__(
        self,
        limits: Sequence[int] = (),
        seed: int = 0,
        effort: float = 0,
        config: int = 0,
        wanted: Wanted | None = None,
        seconds: float = math.inf,
    ) -> None:
        """With no `effort`, only a launch's first program runs. `config` is the autotuner's."""
        self.limits, self.seed, self.effort, self.config = limits, seed, effort, config
        self.wanted, self._seconds, self._started = wanted or {}, seconds, time.monotonic()
        self.read_only: Collection[int] = ()  # the addresses of storages
        self.mutated: Collection[int] = ()
        self.buffers: dict[int, Buffer] = {}
        self.launches = self.programs = self.programs_run = 0
        self.configs = 1  # the most that any autotuner had
        self.missed: dict[tuple[int, str], list[Array]] = defaultdict(list)
        self.has_guessed = False  # a program branched on a value that is not known
        self.fault: Fault | None = None
        self.overflows: dict[str, str] = {}  # the first line, by what its result went into
        self.furthest: dict[Buffer, int] = defaultdict(int)  # the highest address touched
        self.unreached: list[tuple[Buffer, int, str]] = []  # by one launch: boundaries, in words

    def require_time(self) -> None:
        """The interpreter's own slowness must not pass for a kernel that hangs."""
        if time.monotonic() - self._started > self._seconds:
            raise Unsupported(
                f"it had run {self.programs_run:,} programs after {self._seconds:g} s. "
                "Give it a longer timeout, or a GPU"
            )

    def untouched(self) -> list[str]:
        """The boundaries that no launch got past."""
        return [told for buffer, address, told in self.unreached if self.furthest[buffer] < address]

    def buffer_of(self, storage: Any) -> Buffer:
        start = storage.data_ptr()
        if start not in self.buffers:
            self.buffers[start] = Buffer(start, start + storage.nbytes(), storage)
        return self.buffers[start]

    def buffer_at(self, address: int) -> Buffer | None:
        return next((b for b in self.buffers.values() if b.start <= address < b.stop), None)

    def miss(self, buffer: Buffer, addresses: Array) -> None:
        """Another call could run the programs that write these."""
        for writer in buffer.writers if len(addresses) and not buffer.spoiled else ():
            self.missed[writer].append(addresses - buffer.start)

    def wanted_next(self) -> Wanted | None:
        """None if another call would run no more programs than this one."""
        wanted = {
            key: ranges.union([self.wanted.get(key, ranges.NONE), *self.missed.get(key, ())])
            for key in (*self.wanted, *self.missed)
        }
        added = (ranges.without(now, self.wanted.get(k, ranges.NONE)) for k, now in wanted.items())
        return wanted if any(map(len, added)) else None


# None in a small call, where every program runs.
current_sampling: ContextVar[Sampling | None] = ContextVar("sampling", default=None)

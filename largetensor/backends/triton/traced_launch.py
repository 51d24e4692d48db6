"""What is known of a launch before any program has run: where it writes, and which of them do."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from triton.runtime import interpreter

from largetensor.backends.triton import clock
from largetensor.backends.triton.addresses.intervals import Table
from largetensor.backends.triton.addresses.search import (
    Index,
    Iterations,
    KernelEvent,
    Space,
    Writers,
)
from largetensor.backends.triton.addresses.trace import KernelTrace
from largetensor.backends.triton.buffers import (
    Buffer,
    Shadow,
    Step,
    Version,
    array_at,
)
from largetensor.backends.triton.sampling import Sampling
from largetensor.model import ranges
from largetensor.model.dtypes import Array, DType

_LARGEST_TABLE = 2**22
_SEARCH = 60  # what looking for writers costs, in operations


class Pointer(NamedTuple):
    """A tensor among a launch's arguments, which may be a view of part of its buffer."""

    buffer: Buffer
    start: int
    stop: int
    itemsize: int


def run_program(kernel: Callable[[], None], grid: Index, index: Index) -> None:
    """It may be asked for from within a program of a later launch."""
    clock.require_time()
    builder = interpreter.interpreter_builder
    before = getattr(builder, "grid_dim", None), getattr(builder, "grid_idx", None)
    builder.grid_dim, builder.grid_idx = grid, index
    try:
        with np.errstate(all="ignore"):
            kernel()
    finally:
        builder.grid_dim, builder.grid_idx = before


def merged_iterations(first: Iterations, second: Iterations) -> Iterations:
    return {loop: first.get(loop, set()) | second.get(loop, set()) for loop in {*first, *second}}


class Effect(NamedTuple):
    """Of a launch on one of its arguments, whatever the tensors hold."""

    stays_in_view: bool
    is_atomic: bool


class TracedLaunch(Step):
    def __init__(
        self,
        sampling: Sampling,
        name: str,
        grid: Index,
        pointers: Mapping[str, Pointer],
        kernel: Callable[[], None],
    ) -> None:
        self.sampling, self.name, self.grid, self.pointers = sampling, name, grid, pointers
        self.number, self._kernel = next(sampling.step_numbers), kernel
        self.buffers = {argument: each.buffer for argument, each in pointers.items()}
        self.rng = random.Random(f"{sampling.seed} {sampling.config} {self.number} {grid}")
        self.shadow = functools.cache(Shadow)  # that its programs write to, for each buffer
        self.versions: dict[Buffer, Version] = {}
        self.accumulated: set[Buffer] = set()  # by atomics
        self._space = functools.cache(lambda event: Space(event, grid))
        self._first_program = functools.partial(run_program, kernel, grid, (0, 0, 0))
        sampling.programs += math.prod(grid)

    @functools.cached_property
    def trace(self) -> KernelTrace:
        return KernelTrace(self.grid, self._first_program, functools.cache(self._table))

    def _table(self, argument: str, dtype: DType) -> Table | None:
        buffer = self.buffers.get(argument)
        count = (buffer.stop - buffer.start) // dtype.itemsize if buffer else 0
        if not buffer or buffer.versions or not 0 < count <= _LARGEST_TABLE:
            return None
        return Table(array_at(buffer.start, (count,), (dtype.itemsize,), dtype))

    @functools.cached_property
    def _writes(self) -> dict[Buffer, list[KernelEvent]]:
        """A pointer that is made from a number may lead to any tensor."""
        sampling = self.sampling
        found: dict[Buffer, list[KernelEvent]] = {each: [] for each in self.versions}
        writable = [
            each for start, each in sampling.buffers.items() if start not in sampling.read_only
        ]
        for event in self.trace.events:
            if event.is_write and (hull := self._space(event).hull()):
                own = self.buffers.get(event.argument)
                reached = [
                    each for each in writable if each.start <= hull[1] and hull[0] < each.stop
                ]
                is_elsewhere = own and (hull[1] < own.start or hull[0] >= own.stop)
                for buffer in [own] if own and not is_elsewhere else reached:
                    found.setdefault(buffer, []).append(event)
        if not self.trace.is_whole:
            read = {self.buffers.get(e.argument) for e in self.trace.events if e.kind == "read"}
            for buffer in self.buffers.values():
                if buffer in writable and buffer not in read:
                    found.setdefault(buffer, [])
        return found

    def begin(self) -> bool:
        """Whether it has run whole. If not, it has been put off."""
        sampling = self.sampling
        price = math.prod(self.grid) * max(self.trace.costs)
        sampling.whole_cost += price
        has_pointers = any(e.kind != "use" and not e.argument for e in self.trace.events)
        used = list((sampling.buffers if has_pointers else self.buffers).values())
        must_wait = any(each.versions for each in used) or any(b.is_frozen for b in self._writes)
        if price <= sampling.at_once and not must_wait:
            sampling.at_once -= price
            return True
        for buffer in used:
            buffer.is_frozen = True
        for buffer, events in self._writes.items():
            span: tuple[float, float] = buffer.start, buffer.stop
            if self.trace.is_whole:
                hulls = [self._space(each).hull() or (0, 0) for each in events]
                widest = max(each.itemsize for each in events)
                span = min(low for low, _ in hulls), max(high for _, high in hulls) + widest
            self._add_version(buffer, span, any(each.kind == "atomic" for each in events))
        return False

    def _add_version(self, buffer: Buffer, span: tuple[float, float], is_atomic: bool) -> None:
        if version := self.versions.get(buffer):
            version.span = min(version.span[0], span[0]), max(version.span[1], span[1])
        else:
            self.versions[buffer] = Version(self, buffer, span)
            buffer.versions.append(self.versions[buffer])
        if is_atomic:
            self.accumulated.add(buffer)

    def effects(self) -> dict[str, Effect] | None:
        """By argument, for any launch like this one. None if that takes more than its arguments."""
        trace = KernelTrace(self.grid, self._first_program, lambda *_: None)
        found: dict[str, Effect] = {}
        if not trace.is_whole or any(e.kind != "use" and not e.argument for e in trace.events):
            return None
        for event in trace.events:
            if event.is_write and (hull := Space(event, self.grid).hull()):
                view, before = self.pointers[event.argument], found.get(event.argument)
                stays = view.start <= hull[0] and hull[1] < view.stop
                found[event.argument] = Effect(
                    stays and (not before or before.stays_in_view),
                    event.kind == "atomic" or bool(before and before.is_atomic),
                )
        return found

    def put_off_untraced(self, effects: Mapping[str, Effect]) -> None:
        for buffer in self.buffers.values():
            buffer.is_frozen = True
        for argument, effect in effects.items():
            view = self.pointers[argument]
            reach = view if effect.stays_in_view else view.buffer
            self._add_version(view.buffer, (reach.start, reach.stop), effect.is_atomic)

    def writers(self, buffer: Buffer, wanted: Array, only: Index | None = None) -> Writers | None:
        """None if they cannot all be listed."""
        found, is_listed = self._listed_writers(buffer, wanted, only)
        return found if is_listed else None

    def _listed_writers(
        self, buffer: Buffer, wanted: Array, only: Index | None = None
    ) -> tuple[Writers, bool]:
        programs, touched, is_listed = dict[Index, Iterations](), [], self.trace.is_whole
        for event in self._writes[buffer]:
            self.sampling.spend(_SEARCH)
            space = Space(event, self.grid, only) if only else self._space(event)
            if (found := space.writers(wanted)) is None:
                is_listed = False
                continue
            touched.append(found.touched)
            for index, iterations in found.programs.items():
                programs[index] = merged_iterations(programs.get(index, {}), iterations)
        return Writers(programs, ranges.union(touched)), is_listed

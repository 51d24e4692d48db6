"""A launch. A small one runs at once. Of a large one, a program runs when its result is needed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.addresses.search import (
    Index,
    Iterations,
    Writers,
)
from largetensor.backends.triton.buffers import (
    Buffer,
    Version,
    copy_ranges,
    gather,
    scatter,
)
from largetensor.backends.triton.program import Program
from largetensor.backends.triton.sampling import Sampling
from largetensor.backends.triton.traced_launch import (
    Pointer,
    TracedLaunch,
    merged_iterations,
    run_program,
)
from largetensor.backends.triton.watching import watched_by
from largetensor.model import ranges
from largetensor.model.dtypes import Array

_CHEAP = 400  # operations of a program that is not worth sampling


class Launch(TracedLaunch):
    def __init__(
        self,
        sampling: Sampling,
        name: str,
        grid: Index,
        pointers: Mapping[str, Pointer],
        kernel: Callable[[], None],
    ) -> None:
        super().__init__(sampling, name, grid, pointers, kernel)
        self._ran: dict[Index, Program] = {}  # the latest run of each, for its values
        self._indices: set[Index] = set()

    @functools.cached_property
    def _needed(self) -> set[int]:
        """The loops whose iterations cannot be skipped. More are found as values are asked for."""
        is_cheap = max(self.trace.costs) <= _CHEAP
        return {n for n, loop in self.trace.loops.items() if is_cheap or not loop.written}

    def run(self, program: Program) -> Program:
        if program.index not in self._indices:
            self._indices.add(program.index)
            self.sampling.programs_run += 1
        self._ran.pop(program.index, None)  # whose part of the shadows is about to change
        with watched_by(program):
            run_program(self._kernel, self.grid, program.index)
        program.pay()
        written = {buffer for buffer, writes in program.writes.items() if len(writes.spans)}
        if self.versions and written - self.versions.keys():
            raise Unsupported(f"{self.name} has too many branches to see where it writes")
        return program

    def run_whole(self) -> None:
        for index in itertools.product(*map(range, self.grid)):
            self.run(Program(self, index, is_whole=True))

    def _doubts(self, program: Program, buffer: Buffer, wanted: Array) -> list[str]:
        writes = program.writes.get(buffer)
        doubts = writes.doubts_about(wanted) if writes else []
        # It may have gone the wrong way at a branch, and so left a write out.
        is_conditional = any(
            c.has("unknown", "load") for e in self._writes[buffer] for c in e.conditions
        )
        return (
            [*doubts, program.control.unsure]
            if program.control.unsure and is_conditional
            else doubts
        )

    def _needs_more(self, program: Program, doubts: Collection[str]) -> bool:
        """Whether another run might do better, now that more loops are known to be needed."""
        skipped = {program.skipped[each] for each in doubts if each in program.skipped}
        if doubts and not skipped and not program.was_refused:  # an idle iteration may be to blame
            skipped = set(program.skipped.values())
        self._needed.update(skipped)
        is_new_request = program.was_refused and program.request != self.sampling.request
        return bool(skipped - set(program.needed)) or (bool(doubts) and is_new_request)

    def _result_of(
        self, index: Index, iterations: Iterations, version: Version, wanted: Array
    ) -> Program:
        program = self._ran.get(index)
        if program and program.skipped:
            had = program.wanted or {}
            if any(not each <= had.get(loop, set()) for loop, each in iterations.items()):
                program, iterations = None, merged_iterations(had, iterations)
        while not program or self._needs_more(
            program, self._doubts(program, version.buffer, wanted)
        ):
            iterations = merged_iterations(iterations, (program and program.wanted) or {})
            program = self.run(Program(self, index, iterations, set(self._needed)))
            self._ran[index] = program
            self._keep(program)
        return program

    def _settle(self, version: Version, spans: Array) -> None:
        if len(spans := ranges.without(spans, version.settled)):
            copy_ranges(spans, self.shadow(version.buffer).shift, version.shadow.shift)
            version.settle(spans, is_written=True)

    def _keep(self, program: Program) -> None:
        """All that it wrote is final, unless an iteration that was skipped might write it again."""
        skipped = (self.trace.loops.get(each) for each in program.skipped.values())
        holes = {name for loop in skipped for name in (loop.written if loop else ("",))}
        for buffer, writes in program.writes.items():
            has_holes = any(self.buffers.get(name, buffer) is buffer for name in holes)
            if buffer not in self.versions or buffer in self.accumulated or has_holes:
                continue
            if not (program.control.unsure and self._doubts(program, buffer, ranges.NONE)):
                self._settle(self.versions[buffer], writes.sure)

    def compute(self, version: Version, wanted: Array) -> None:
        buffer, sampling = version.buffer, self.sampling
        version.why = f"it would take too many programs of {self.name}"
        writers, is_listed = self._listed_writers(buffer, wanted)
        if is_listed:
            version.settle(ranges.without(wanted, writers.touched), is_written=False)
        elif any(each.formula.has("unknown", "load") for each in self._writes[buffer]):
            version.why = f"only running {self.name} shows where it writes"
        new = [index for index in writers.programs if index not in self._ran]
        if new and not sampling.affords(len(new) * self.trace.least_cost):
            return
        if buffer in self.accumulated:
            if is_listed:
                self._accumulate(version, ranges.common(wanted, writers.touched), writers)
            return
        is_sure = is_listed
        for index, iterations in writers.programs.items():
            if index in new and not sampling.affords(self.trace.least_cost):
                return
            program = self._result_of(index, iterations, version, wanted)
            if doubts := self._doubts(program, buffer, wanted):
                version.why, is_sure = doubts[0], False
            is_final = (is_listed or not program.skipped) and not (
                doubts and program.control.unsure
            )
            if is_final and buffer in program.writes:
                self._settle(version, ranges.common(wanted, program.writes[buffer].sure))
        if is_sure:
            version.settle(wanted, is_written=False)

    def _accumulate(self, version: Version, wanted: Array, writers: Writers) -> None:
        """Every program that takes part runs afresh, on what the bytes held before."""
        buffer, shift = version.buffer, self.shadow(version.buffer).shift
        if not len(wanted):
            return
        addresses = np.concatenate(list(ranges.spread(wanted, 1)))
        before = buffer.locate(addresses, 1, self.number)
        version.why = before.why or version.why
        while not before.why:
            scatter(addresses + shift, gather(before.places, np.dtype(np.uint8)))
            for index, iterations in writers.programs.items():
                if not self.sampling.affords(self.trace.least_cost):
                    return
                program = Program(self, index, iterations, set(self._needed))
                program.accumulates = wanted
                if doubts := self._doubts(self.run(program), buffer, wanted):
                    version.why = doubts[0]
                    break
            else:
                self._settle(version, wanted)
                return
            if not self._needs_more(program, doubts):
                return

    def sample(self, version: Version) -> Array | None:
        is_evident = not any(e.formula.has("unknown", "load") for e in self._writes[version.buffer])
        if (is_evident and self.trace.is_whole) or not self.sampling.affords(self.trace.least_cost):
            return None
        before, index = version.written, tuple(map(self.rng.randrange, self.grid))
        self._ran[index] = self.run(Program(self, index, {}, set(self.trace.loops)))
        self._keep(self._ran[index])
        return ranges.without(version.written, before)

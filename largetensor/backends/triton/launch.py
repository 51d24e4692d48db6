"""Chooses which programs of a grid run, and enters what they did in the buffers."""

import bisect
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from largetensor.backends.triton.buffers import Buffer, span_of
from largetensor.backends.triton.program import Program, Stuck, running
from largetensor.backends.triton.sampling import Sampling
from largetensor.model import ranges
from largetensor.model.dtypes import Array
from largetensor.model.quantities import format_count

Index = tuple[int, ...]

_OPERATIONS = 6000  # that a launch may spend, at an effort of 1, on programs that it could skip
_LEAST_SAMPLE, _MOST_SAMPLE = 4, 32
_STEPS_TO_A_BOUNDARY, _STEPS_TO_A_WRITER = 8, 48
_NEIGHBOURS = 64  # among which a writer is sought, as the tiles of a row share their first line
_FOR_WRITERS = 10  # times the operations
_COMPACT = 8  # a program that spans more than this share of a tensor strides through it
_THOROUGH_LAUNCHES = 4  # in one call; with more, each gets less


class Pointer(NamedTuple):
    """A tensor among a launch's arguments, which may be a view of part of its buffer."""

    buffer: Buffer
    start: int
    stop: int
    itemsize: int


class Launch:
    def __init__(
        self,
        sampling: Sampling,
        grid: Index,
        pointers: Mapping[str, Pointer],
        execute: Callable[[Index], None],
    ) -> None:
        self._sampling, self._grid, self._execute = sampling, grid, execute
        self._pointers = pointers
        self._arguments = {name: each.buffer for name, each in pointers.items()}
        self._number, self._total = sampling.launches, math.prod(grid)
        self._rng = random.Random(f"{sampling.seed} {sampling.config} {self._number} {grid}")
        self._ran: dict[Index, Program] = {}
        self._spent, self._budget = 0.0, _OPERATIONS * sampling.effort
        self._share = 1 / (1 + self._number // _THOROUGH_LAUNCHES)
        self._is_whole = self._falls_short = False

    def run(self) -> None:
        sampling = self._sampling
        sampling.launches += 1
        sampling.programs += self._total
        if not self._total:
            return
        # What the first program does with an atomic's result depends on whether all will run.
        self._is_whole = self._total <= self._budget / 25
        first = self._program((0, 0, 0))
        if self._is_whole and (first.accumulated or self._total * first.cost <= 2 * self._budget):
            for index in itertools.product(*map(range, self._grid)):
                self._program(index)
        elif self._budget:
            self._is_whole, self._budget = False, self._budget * self._share
            self._choose()
        self._record()

    def _program(self, index: Index, is_probe: bool = False) -> Program:
        if index not in self._ran:
            self._sampling.require_time()
            program = self._ran[index] = Program(self._sampling, index, self._arguments)
            program.has_company = not self._is_whole and self._total > 1
            program.is_probe = is_probe
            self._sampling.programs_run += 1
            token = running.set(program)
            try:
                self._execute(index)
            except Stuck as reason:
                for buffer in self._writable():
                    buffer.spoiled = buffer.spoiled or str(reason)
            finally:
                running.reset(token)
            self._spent += program.cost
            for buffer, (_, highest) in program.reach.items():
                self._sampling.furthest[buffer] = max(self._sampling.furthest[buffer], highest)
        return self._ran[index]

    def _writable(self) -> set[Buffer]:
        reaches_any = any(program.has_made_pointers for program in self._ran.values())
        buffers = self._sampling.buffers.values() if reaches_any else self._arguments.values()
        return {buffer for buffer in buffers if buffer.start not in self._sampling.read_only}

    def _span(self, buffer: Buffer) -> tuple[int, int]:
        """What the launch was given of a buffer, or all of it if programs go beyond that."""
        given = [each for each in self._pointers.values() if each.buffer is buffer]
        start, stop = min((p.start for p in given), default=0), max([0, *(p.stop for p in given)])
        reaches = (p.reach[buffer] for p in self._ran.values() if buffer in p.reach)
        if start < stop and all(start <= low and high < stop for low, high in reaches):
            return start, stop
        return buffer.start, buffer.stop

    def _around(self, index: Index) -> None:
        for axis, step in itertools.product(range(3), (-1, 1)):
            if 0 <= index[axis] + step < self._grid[axis] and self._spent < 2 * self._budget:
                self._program(_moved(index, axis, index[axis] + step))

    def _sample(self) -> None:
        self._program(tuple(self._rng.randrange(length) for length in self._grid))

    def _boundaries(self) -> Iterator[tuple[str, Buffer, int, int]]:
        """In elements and in bytes, of each tensor that is used: the limit, and its address."""
        used = {buffer for program in self._ran.values() for buffer in program.reach}
        for name, (buffer, start, _, itemsize) in self._pointers.items():
            for limit, unit in itertools.product(self._sampling.limits, {1, itemsize}):
                if buffer in used and (address := start + limit * unit) < self._span(buffer)[1]:
                    yield name, buffer, limit, address

    def _choose(self) -> None:
        last = tuple(length - 1 for length in self._grid)
        for corner in itertools.product(*({0, each} for each in last)):
            self._program(corner)
        for _, buffer, _, address in list(self._boundaries()):
            self._around(self._locate(buffer, address, _STEPS_TO_A_BOUNDARY))
        self._around((0, 0, 0))
        self._around(last)
        for count in range(round(_MOST_SAMPLE * self._sampling.effort * self._share)):
            if count < _LEAST_SAMPLE or self._spent < self._budget:
                self._sample()
        for buffer in filter(self._is_direct, self._stored()):
            self._reach_the_end(buffer, last)
        self._reach_past_boundaries()
        for (number, name), wanted in self._sampling.wanted.items():
            if number == self._number and (target := self._arguments.get(name)):
                self._run_writers(target, wanted + target.start)

    def _is_direct(self, buffer: Buffer) -> bool:
        """Whether a program's number alone says where it writes."""
        return not any(p.steering[buffer].is_loaded for p in self._ran.values())

    def _has_skipped(self) -> bool:
        return any(program.has_skipped for program in self._ran.values())

    def _strides_through(self, buffer: Buffer) -> bool:
        start, stop = self._span(buffer)
        written = (program.written(buffer) for program in self._ran.values())
        return any(len(each) and _COMPACT * np.ptp(each) > stop - start for each in written)

    def _reach_the_end(self, buffer: Buffer, last: Index) -> None:
        """A grid may be longer than its work, or take its last tiles in another order."""
        stop = self._span(buffer)[1]
        end = span_of(stop - 1, stop)
        if any(ranges.overlap(p.written(buffer), end) for p in self._ran.values()):
            return
        if self._strides_through(buffer):
            self._run_last_turn(buffer, last)
        if self._has_skipped() or self._run_writers(buffer, end, self._share):
            return
        limit = self._spent + _FOR_WRITERS * _OPERATIONS * self._share
        for index in self._before(last):
            if self._spent > limit or ranges.overlap(self._program(index).written(buffer), end):
                return

    def _run_last_turn(self, buffer: Buffer, last: Index) -> None:
        """Where programs take turns, those up to the last turn's end further on than the first."""
        axis = last.index(max(last))

        def end(place: int) -> int:
            program = self._program(_moved(last, axis, place), is_probe=True)
            return int(program.written(buffer).max(initial=0))

        first = end(0)
        bisect.bisect_left(range(self._grid[axis]), True, key=lambda place: end(place) < first)

    def _reach_past_boundaries(self) -> None:
        """Where indices come from memory, only chance leads there."""
        for name, buffer, limit, address in list(self._boundaries()):
            if any(p.steering[buffer].overflow for p in self._ran.values()):
                continue
            tries = itertools.count()
            while all(p.reach.get(buffer, (0, 0))[1] < address for p in self._ran.values()):
                if self._spent > 2 * self._budget or next(tries) > self._total:
                    told = f"none of the programs that ran touched `{name}` past "
                    self._sampling.unreached.append((buffer, address, told + format_count(limit)))
                    self._falls_short = True
                    return
                self._sample()

    def _locate(self, buffer: Buffer, address: int, steps: int) -> Index:
        """The last program that starts at or below the address, if addresses grow with programs."""

        def lowest(index: Index) -> float:
            return self._program(index).reach.get(buffer, (math.inf,))[0]

        origin = lowest((0, 0, 0))
        strides = {
            axis: lowest(_moved((0, 0, 0), axis, 1)) - origin
            for axis in range(3)
            if self._grid[axis] > 1 and origin < math.inf
        }
        index: Index = (0, 0, 0)
        for axis in sorted(strides, key=strides.__getitem__, reverse=True):
            low, high, stride = 0, self._grid[axis], strides[axis]
            for step in range(steps):
                if high - low <= 1:
                    break
                here = lowest(_moved(index, axis, low))
                stride = (here - lowest(index)) / low if low else stride
                guess = (low + high) // 2
                # Addresses are usually affine, so two steps do. Halving bounds the other cases.
                if 0 < stride < math.inf and (step < 3 or step % 2):
                    guess = min(max(low + int((address - here) // stride), low + 1), high - 1)
                is_below = lowest(_moved(index, axis, guess)) <= address
                low, high = (guess, high) if is_below else (low, guess)
            index = _moved(index, axis, low)
        return index

    def _price(self, buffer: Buffer, wanted: Array) -> float:
        """Of writing these, at the best rate so far."""
        sizes = ((p.cost, np.diff(p.written(buffer)).sum()) for p in self._ran.values())
        rate = min((cost / size for cost, size in sizes if size), default=0)
        return float(rate * np.diff(wanted).sum())

    def _run_writers(self, buffer: Buffer, wanted: Array, share: float = 1) -> bool:
        """Stops at the first byte whose writer is not found, since the rest would not help."""
        limit, entered = self._spent + _FOR_WRITERS * _OPERATIONS * share, 0
        nearby: Iterator[Index] = iter(())
        sought = None
        if self._price(buffer, wanted) > limit:
            return False
        while self._spent < limit:
            programs = list(self._ran.values())[entered:]
            entered += len(programs)
            wanted = ranges.without(wanted, ranges.union([p.written(buffer) for p in programs]))
            if not len(wanted):
                return True
            if sought != wanted[0, 0]:
                sought = int(wanted[0, 0])
                nearby = self._before(self._locate(buffer, sought, _STEPS_TO_A_WRITER))
            elif (index := next(nearby, None)) is None:
                break
            else:
                self._program(index)
        return False

    def _before(self, index: Index) -> Iterator[Index]:
        for back, axis in itertools.product(range(1, _NEIGHBOURS), range(3)):
            if index[axis] >= back:
                yield _moved(index, axis, index[axis] - back)

    def _stored(self) -> list[Buffer]:
        return list(dict.fromkeys(b for program in self._ran.values() for b in program.stores))

    def _top(self, buffer: Buffer) -> int | None:
        """Where all writing ends, if each program writes further on than those before it."""
        programs = list(self._ran.values())
        if self._has_skipped() or not self._is_direct(buffer):
            return None
        spans = {p.index: (w[0, 0], w[-1, 1]) for p in programs if len(w := p.written(buffer))}
        if not spans:
            return buffer.start if all(buffer in p.stores for p in programs) else None
        if self._strides_through(buffer) and not self._falls_short:
            return None
        for order in itertools.permutations(range(3)):
            ranked = sorted(spans, key=lambda index: [index[axis] for axis in order])
            ends = np.array([spans[index][1] for index in ranked])
            if (np.diff(ends) >= 0).all():
                return int(ends[-1])
        return None

    def _record(self) -> None:
        programs, sampling = list(self._ran.values()), self._sampling
        is_partial = len(programs) < self._total or self._has_skipped()
        loaded = {buffer for program in programs for buffer in program.loaded}
        # One that the chosen programs leave alone may be what the others write to.
        idle = [b for b in self._writable() if b not in loaded or b.start in sampling.mutated]
        names = {buffer: name for name, buffer in self._arguments.items()}
        for buffer in dict.fromkeys([*self._stored(), *idle]):
            if is_partial:
                writer = self._number, names.get(buffer, "")
                buffer.begin_partial(writer, span_of(*self._span(buffer)), buffer in loaded)
                top = self._top(buffer)
                buffer.top = None if top is None or buffer.top is None else max(top, buffer.top)
            for program in programs:
                tag = program.steering[buffer].merged(program.control)
                buffer.has_wrapped_writes |= bool(tag.overflow) and not tag.is_loaded
                if is_partial and buffer in program.accumulated:
                    buffer.spoiled = buffer.spoiled or program.accumulated[buffer]
            buffer.record(
                ranges.union([each for p in programs for each in p.stores.get(buffer, ())]),
                ranges.union([each for p in programs for each in p.unsure.get(buffer, ())]),
                next((p.why_unsure for p in programs if buffer in p.unsure), ""),
            )


def _moved(index: Index, axis: int, to: int) -> Index:
    return (*index[:axis], to, *index[axis + 1 :])

"""A kernel's loops as they run: counters that wrap as on a GPU, and only the iterations needed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton import clock
from largetensor.backends.triton.addresses.paths import LoopFacts
from largetensor.backends.triton.addresses.search import value_at
from largetensor.backends.triton.addresses.symbols import variable
from largetensor.backends.triton.carried import Place, copy_of, handles_in, with_handles
from largetensor.backends.triton.control_flow import ControlFlow
from largetensor.backends.triton.tags import Tag, source_line, tag_of, tag_of_all, tagged
from largetensor.backends.triton.watching import Loop, counter_for

_SHORT = 3  # iterations, of which none is worth skipping
_LONGEST_UNCOUNTED = 4096


class WholeLoop(Loop):
    def __init__(self, bounds: Sequence[Any] | None) -> None:
        self._bounds = bounds
        self._values = None if bounds is None else range(*(int(x.data[0]) for x in bounds))

    def _counter(self, iteration: int) -> Any:
        clock.require_time()
        if self._bounds is None or self._values is None:
            return None
        return counter_for(self._bounds, self._values.start + iteration * self._values.step)

    def __iter__(self) -> Iterator[Any]:
        iterations = itertools.count() if self._values is None else range(len(self._values))
        return map(self._counter, iterations)

    def goes_on(self, test: Any) -> bool:
        return bool(test.data.flat[0])

    def enter(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def leave(self, variables: Mapping[str, Any], under_if: Sequence[str]) -> dict[str, Any]:
        return {}


class SampledLoop(WholeLoop):
    """Over skipped iterations, a variable that gains a fixed step is moved on, as a pointer is.
    Any other that the loop carries is unsure from then on."""

    def __init__(self, program: ControlFlow, number: int, bounds: Sequence[Any] | None) -> None:
        super().__init__(bounds)
        self._program, self._number, self._variable = program, number, variable("iteration", number)
        self._facts = program.trace.loops.get(number)
        self._doubt = tag_of_all(bounds or ()).unsure
        self._count = self._count_of_while() if self._values is None else len(self._values)
        self._previous, self._current = -1, -1
        self._first: dict[Place, Any] = {}
        self._second: dict[Place, Any] = {}
        self._was_idle = program.is_idle

    def _count_of_while(self) -> int | None:
        counts = list(self._facts.counts if self._facts else ())
        return value_at(counts[0], self._program.point) if len(counts) == 1 else None

    def _chosen(self, count: int) -> Iterator[int]:
        """The first always runs, since it shows the steps and the cost."""
        program = self._program
        wanted = sorted(each for each in program.iterations(self._number, count) if each < count)
        is_needed = program.is_whole or count <= _SHORT or self._number in program.needed
        spent = program.cost
        program.is_idle |= not is_needed and 0 not in wanted
        yield 0
        program.is_idle = self._was_idle
        stop = wanted[-1] + 1 if wanted and count > _SHORT and not program.is_whole else count
        price = (stop - 1) * (program.cost - spent)
        if is_needed and (program.is_whole or count <= _SHORT or program.affords(price)):
            wanted = list(range(stop))
        yield from (each for each in wanted if each)

    def _iterations(self) -> Iterator[int]:
        if self._doubt:
            self._program.doubt(Tag(unsure=self._doubt))
            yield 0
            return
        if self._count:
            yield from self._chosen(self._count)
        if self._values is None:  # it ends when its own test says so
            yield from range(self._count or 0, (self._count or 0) + _LONGEST_UNCOUNTED)
            raise Unsupported(
                f"{source_line()} makes over {_LONGEST_UNCOUNTED:,} iterations that depend on "
                "each other, with no end in sight. It needs a GPU"
            )

    def __iter__(self) -> Iterator[Any]:
        for iteration in self._iterations():
            self._previous, self._current = self._current, iteration
            self._program.point[self._variable] = iteration
            yield self._counter(iteration)
        # Compiled code adds the step before it compares, so a counter that wraps there goes on.
        if self._values and not self._doubt:
            beyond = self._counter(len(self._values))
            if int(beyond.data[0]) != self._values[-1] + self._values.step:
                overflow = f"{beyond.data.dtype} overflow at {source_line()}"
                self._previous, self._current = self._current, len(self._values)
                yield tagged(beyond, Tag(overflow))
                raise Unsupported(f"after an {overflow}, that loop goes on, and may never end")

    def goes_on(self, test: Any) -> bool:
        if self._program.branch(test) and not tag_of(test).unsure:
            return True
        self._count, self._doubt = self._current, tag_of(test).unsure
        return False

    def _moved_on(self, place: Place, handle: Any, iteration: int) -> Any:
        first, second = self._first[place].data, self._second[place].data
        if self._second[place] is self._first[place]:
            return handle
        exact = first.astype(np.int64) + iteration * (second - first).astype(
            f"i{first.itemsize}"
        ).astype(np.int64)
        moved = copy_of(handle, exact.astype(handle.data.dtype))
        if moved.data.itemsize < exact.itemsize and (moved.data != exact).any():
            tagged(moved, Tag(f"{moved.data.dtype} overflow of `{place[0]}` in {source_line()}"))
        return moved

    def _skipped_to(self, iteration: int, variables: Mapping[str, Any]) -> dict[str, Any]:
        facts = self._facts or LoopFacts(set(self._first), written={""})
        reason = self._doubt or f"{source_line()} carries a value over iterations that are skipped"
        self._program.skip(self._number, reason, facts.written)
        handles = {
            place: tagged(copy_of(handle), Tag(unsure=reason))
            if self._doubt or place in facts.irregular or place not in self._first
            else self._moved_on(place, handle, iteration)
            for place, handle in handles_in(variables).items()
        }
        return with_handles(variables, handles)

    def _arrive(
        self, iteration: int, previous: int, variables: Mapping[str, Any]
    ) -> dict[str, Any]:
        if previous < 1 and not self._program.is_whole:
            (self._first if previous < 0 else self._second).update(handles_in(variables))
        return self._skipped_to(iteration, variables) if iteration > previous + 1 else {}

    def enter(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        return self._arrive(self._current, self._previous, variables)

    def leave(self, variables: Mapping[str, Any], under_if: Sequence[str]) -> dict[str, Any]:
        if self._doubt:
            return self._skipped_to(0, variables)
        if self._values is None or not self._count:
            return {}
        return self._arrive(self._count, self._current, variables)

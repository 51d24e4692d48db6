"""Checks the addresses of every program of a launch.

The formulas only say which program to run. A fault is reported when that program makes it.
"""

from typing import Any

from largetensor.backends.triton.addresses.intervals import Interval
from largetensor.backends.triton.addresses.search import (
    KernelEvent,
    Point,
    Space,
    place_of,
    value_at,
)
from largetensor.backends.triton.buffers import Buffer, span_of
from largetensor.backends.triton.launch import Launch
from largetensor.backends.triton.program import HARMLESS_OVERREAD, Program
from largetensor.backends.triton.sampling import IllegalAddress
from largetensor.model import ranges
from largetensor.model.quantities import format_count

_FOR_BRANCHES = 50_000  # operations, for the values that a suspect branches on
_FOR_SAMPLE = 6000
_LEAST_SAMPLE = 8
_WRAP = 2**32


class _Sweep:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._sampling = launch, launch.sampling
        self._ran: dict[Any, Program] = {}

    def _run(self, point: Point) -> Program:
        index, iterations = place_of(point)
        key = index, *((loop, *each) for loop, each in iterations.items())
        # At first without the values that were put off, which few addresses depend on.
        for allowance in (0, _FOR_BRANCHES) if key not in self._ran else ():
            with self._sampling.allowing(allowance):
                loops = set(self._launch.trace.loops) if allowance else set()
                self._ran[key] = self._launch.run(Program(self._launch, index, iterations, loops))
            if not self._ran[key].control.unsure:
                break
        return self._ran[key]

    def _homes(self, event: KernelEvent) -> list[Buffer]:
        own = self._launch.buffers.get(event.argument)
        return [own] if own else list(self._sampling.buffers.values())

    def _holds(self, event: KernelEvent, space: Space) -> bool:
        """Whether it is certain that every access lies within its tensor."""
        slack = HARMLESS_OVERREAD - 1 if event.kind == "read" else 0

        def may_stray(addresses: Interval, may_overflow: Any) -> Any:
            is_inside = False
            for home in self._homes(event):
                is_inside |= (addresses[0] >= home.start - slack) & (
                    addresses[1] < home.stop + slack
                )
            return ~is_inside

        found = space.find(may_stray)
        if found.point:
            self._run(found.point)
        return found.is_decided and not found.point

    def _blame_wrap(self, event: KernelEvent, point: Point, program: Program) -> None:
        """An address that lost its high bits is wrong, even if it lands in the right tensor."""
        made, meant = (value_at(event.formula, point, wraps) for wraps in (True, False))
        if made is None or meant is None or made == meant or (made - meant) % _WRAP:
            return
        for addresses, fault in program.wrapped:
            home = fault.buffer
            is_meant_there = home and home.start <= meant < home.stop
            if is_meant_there and ranges.overlap(addresses, span_of(made, made + 1)):
                self._sampling.fault = fault._replace(address=made, meant=meant)
                raise IllegalAddress(f"{fault.access} at an address that has wrapped")

    def _follow_overflow(self, event: KernelEvent, space: Space) -> None:
        if point := space.find(lambda _, may_overflow: may_overflow).point:
            program = self._run(point)
            if event.kind != "use":
                self._blame_wrap(event, point, program)
            for buffer, writes in program.writes.items():
                self._sampling.suspects += [(buffer, int(at)) for at in writes.spans[-1:, 0]]

    def _sample(self, arguments: set[str]) -> None:
        """Where indices come from memory, only chance leads past a boundary."""
        launch, sampling = self._launch, self._sampling
        unreached = {
            (argument, limit): pointer.start + limit * pointer.itemsize
            for argument, pointer in launch.pointers.items()
            for limit in sampling.limits
            if argument in arguments and pointer.start + limit * pointer.itemsize < pointer.stop
        }
        indices = [tuple(length - 1 for length in launch.grid), (0, 0, 0)]
        with sampling.allowing(_FOR_SAMPLE):
            for count in range(_FOR_SAMPLE):
                if count >= _LEAST_SAMPLE and not (unreached and sampling.allowance > 0):
                    break
                index = indices.pop() if indices else tuple(map(launch.rng.randrange, launch.grid))
                program = launch.run(Program(launch, index))
                unreached = {
                    (argument, limit): address
                    for (argument, limit), address in unreached.items()
                    if program.furthest.get(launch.buffers[argument], 0) < address
                }
        for argument, limit in list(unreached)[:1]:
            sampling.notes.append(
                f"none of the programs of {launch.name} that ran touched `{argument}` past "
                f"{format_count(limit)}, so this check says nothing of its far end"
            )

    def run(self) -> None:
        launch, trace = self._launch, self._launch.trace
        undecided = set() if trace.is_whole else set(launch.pointers)
        spaces = {event: Space(event, launch.grid) for event in trace.events}
        for event, space in spaces.items():
            if event.kind != "use" and not self._holds(event, space):
                undecided.add(event.argument)
        for event, space in spaces.items():
            if not event.formula.has("unknown"):
                self._follow_overflow(event, space)
        if undecided:
            self._sample(undecided)


def check_addresses(launch: Launch) -> None:
    """It raises `IllegalAddress`, with the fault in the launch's sampling."""
    _Sweep(launch).run()

"""A loop in a trace: one iteration stands for all, with its number as a variable."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from largetensor.backends.triton.addresses.formulas import formula_of, is_integral, with_formula
from largetensor.backends.triton.addresses.paths import KernelPath, LoopFacts
from largetensor.backends.triton.addresses.symbols import (
    WIDEST,
    Symbol,
    constant,
    less,
    range_of,
    steps_within,
    substituted,
    symbol,
    unknown,
    variable,
    with_axes,
    wrapping,
)
from largetensor.backends.triton.carried import Place, copy_of, handles_in, with_handles
from largetensor.backends.triton.tags import VARYING, tagged
from largetensor.backends.triton.watching import Loop, counter_for

_UNKNOWN_COUNT = 8  # iterations, for the cost of a loop whose length is read from memory


class TracedLoop(Loop):
    def __init__(self, path: KernelPath, number: int, bounds: Sequence[Any] | None) -> None:
        self._path, self._number, self._bounds = path, number, bounds
        self._iteration, self._count = variable("iteration", number), unknown((0, WIDEST[1]))
        self._facts = path.facts.setdefault(number, LoopFacts())
        self._first_event, self._depth = len(path.events), len(path.conditions)
        self._decisions, self._spent = len(path.taken), path.cost + path.repeated_cost
        self._before: dict[Place, Any] = {}
        self._inside: dict[Place, Any] = {}
        self._test: Symbol | None = None

    def __iter__(self) -> Iterator[Any]:
        path = self._path
        if self._bounds is None:
            path.loops.append((self._iteration, self._count))
            yield None
            return
        start, stop, step = map(formula_of, self._bounds)
        counter = symbol("add", start, symbol("mul", self._iteration, step))
        if path.bounds(step)[1] < 0:
            self._count = steps_within(stop, start, symbol("sub", constant(0), step))
            goes_on = less(stop, counter)
        else:
            self._count, goes_on = steps_within(start, stop, step), less(counter, stop)
        handle = counter_for(self._bounds, int(self._bounds[0].data[0]))
        # Compiled code adds the step before it compares.
        beyond = symbol("add", start, symbol("mul", self._count, step))
        path.use(symbol("cast", beyond, fits=wrapping(handle.data.dtype)))
        path.loops.append((self._iteration, self._count))
        path.conditions.append(goes_on)
        yield with_formula(handle, counter)

    def goes_on(self, test: Any) -> bool:
        self._test = formula_of(test) if is_integral(test) else unknown((0, 1))
        self._path.use(self._test)
        self._path.conditions.append(self._test)
        return True

    def enter(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        self._before = handles_in(variables)
        for place, handle in self._before.items():
            own = self._inside[place] = tagged(copy_of(handle), VARYING)
            if is_integral(handle):
                with_formula(own, symbol("carried", value=(self._number, place)))
        return with_handles(variables, self._inside)

    def _is_fixed(self, formula: Symbol) -> bool:
        return not any(
            leaf is self._iteration or leaf.operation == "unknown" or self._is_own(leaf)
            for leaf in formula.leaves
        )

    def _is_own(self, leaf: Symbol) -> bool:
        return leaf.operation == "carried" and leaf.value[0] == self._number

    def _gain(self, before: Symbol, after: Symbol) -> Symbol | None:
        """If that is the same in every iteration."""
        if after is before:
            return constant(0)
        if after.operation not in ("add", "sub"):
            return None
        rest, step = after.operands
        if after.operation == "add" and before in step.leaves:
            rest, step = step, rest
        gain = self._gain(before, rest) if self._is_fixed(step) else None
        return gain and symbol(after.operation, gain, step)

    def _gains(self, after: Mapping[Place, Any], under_if: Sequence[str]) -> dict[Place, Symbol]:
        has_branched, gains = len(self._path.taken) > self._decisions, {}
        for place, handle in self._inside.items():
            if place not in after or (has_branched and place[0] in under_if):
                continue
            if after[place] is handle:
                gains[place] = constant(0)
                continue
            are_integers = is_integral(handle) and is_integral(after[place])
            if are_integers and (gain := self._gain(formula_of(handle), formula_of(after[place]))):
                gains[place] = gain
        return gains

    def _after(self, place: Place, gain: Symbol | None, count: Symbol) -> Symbol:
        before = self._before[place]
        if gain is None:
            return unknown(range_of(before.data.dtype))
        if gain is constant(0):
            return formula_of(before)
        gained = symbol("mul", count, gain)
        return symbol("add", formula_of(before), gained, fits=wrapping(before.data.dtype))

    def _count_of_while(self, gains: Mapping[Place, Symbol]) -> Symbol:
        """For `while counter < end`, and its mirror image."""
        if self._test and self._test.operation == "less":
            for side, other, sign in ((0, 1, 1), (1, 0, -1)):
                counter, end = self._test.operands[side], self._test.operands[other]
                if not (self._is_own(counter) and self._is_fixed(end)):
                    continue
                place = counter.value[1]
                step = symbol("mul", gains.get(place, constant(0)), constant(sign))
                if self._path.bounds(step)[0] > 0:
                    ends = formula_of(self._before[place]), end
                    return steps_within(ends[side], ends[other], step)
        return self._count

    def leave(self, variables: Mapping[str, Any], under_if: Sequence[str]) -> dict[str, Any]:
        path, after = self._path, handles_in(variables)
        path.loops.pop()
        del path.conditions[self._depth :]
        gains, assumed = self._gains(after, under_if), self._count
        count = self._count_of_while(gains)

        def resolved(leaf: Symbol) -> Symbol:
            if not self._is_own(leaf):
                return leaf
            _, place, *moves = leaf.value
            formula = self._after(place, gains.get(place), self._iteration)
            return functools.reduce(with_axes, moves, formula)

        resolve = functools.cache(lambda formula: substituted(formula, resolved))
        own = self._iteration, assumed
        for i, event in enumerate(path.events[self._first_event :], self._first_event):
            path.events[i] = dataclasses.replace(
                event,
                formula=resolve(event.formula),
                conditions=tuple(map(resolve, event.conditions)),
                loops=tuple((v, count if (v, n) == own else resolve(n)) for v, n in event.loops),
            )
            if event.is_write:
                self._facts.written.add(event.argument)
        self._facts.irregular |= self._inside.keys() - gains.keys()
        self._facts.counts.add(count)
        most = _UNKNOWN_COUNT if count.has("unknown", "carried") else path.bounds(count)[1]
        path.repeated_cost += max(0, most - 1) * (path.cost + path.repeated_cost - self._spent)

        results = {}
        for place, handle in after.items():
            results[place] = tagged(copy_of(handle), VARYING)
            if place in self._before and is_integral(self._before[place]):
                last = self._after(place, gains.get(place), count)
                with_formula(results[place], last)
        return with_handles(variables, results)

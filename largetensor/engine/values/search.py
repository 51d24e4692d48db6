"""Searches for the mildest changes under which every fault shows. Runs in the worker."""

import contextlib
import functools
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.values import changes as how
from largetensor.engine.values.changes import MOVED_INWARD, Changes
from largetensor.engine.values.constants import constants_of
from largetensor.engine.values.sources import patterned_along_n
from largetensor.engine.values.totals import Totals
from largetensor.engine.values.visibility import FaultVisibility, SimulatedFault
from largetensor.engine.values.weakness import weakness
from largetensor.model import faults
from largetensor.model.outcome import ValueChange
from largetensor.model.tensor import TooCostly, cell_limit

_MOST_CELLS = 2**22
_MOST_SECONDS = 20
_UP, _FAR_UP, _DOWN = ("4", "8", "12"), ("24",), ("-12", "-24")  # octaves


class ChosenValues(NamedTuple):
    """By default, the values stay as they are."""

    sets: tuple[Changes, ...] = ((),)  # mostly one; more where no one set shows every fault
    moves_extremes: bool = False  # each set must also run with them moved inward
    may_hide_faults: bool = True
    note: str = ""  # why a pass says little
    needs_twice_the_size: bool = False  # for a total to pass the last boundary
    spared: tuple[tuple[int, ...], ...] = ((),)  # for each set, the outputs that it does not judge

    def spared_by(self, changes: Changes) -> tuple[int, ...]:
        own = tuple(change for change in changes if change != MOVED_INWARD)
        return self.spared[self.sets.index(own)] if own in self.sets else ()


class _ValueSearch:
    def __init__(self, visibility: FaultVisibility, barred: Collection[ValueChange]) -> None:
        self._visibility, self._barred = visibility, barred
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._sources = list(patterned_along_n(visibility.case).values())
        self._reads_late = functools.cache(visibility.plain.reads_late)
        count = len(self._sources)
        self._targets = [None, *(range(count) if count > 1 else ())]

    def _is_barred(self, change: ValueChange) -> bool:
        """A value that the kernel fails on in one place, it would fail on in any."""
        return any(each.value == change.value for each in self._barred)

    def _shown(
        self, changes: Changes, among: Iterable[SimulatedFault], inward: bool = True
    ) -> set[SimulatedFault]:
        """With the extremes at the ends, or else moved inward."""
        ways = [changes]
        if inward and not self._is_barred(MOVED_INWARD):
            ways.append((*changes, MOVED_INWARD))
        return {fault for fault in among if any(self._visibility.shows(w, fault) for w in ways)}

    def _matters(self, value: str, hidden: Iterable[SimulatedFault]) -> bool:
        changes, visibility = (ValueChange(how.EVERYWHERE, value),), self._visibility
        if (forecast := visibility.under(changes)) is None:
            return False
        return any(
            forecast.differs_from(visibility.plain, fault.output)
            if fault.misreading
            else visibility.shows(changes, fault)
            for fault in hidden
        )

    def _selecting(self) -> Iterator[ValueChange]:
        """For an output that may take an input only where another one has some value."""
        for value in ("0", *constants_of(self._visibility.case), "inf", "-inf"):
            yield ValueChange(how.HALVES[0], value)
        yield from (ValueChange(how.HALVES[0], "nan", target) for target in self._targets)

    def _scalings(self, is_blind: bool) -> Iterator[ValueChange]:
        if any(each.is_free for each in self._sources):
            for octaves in (*_UP, *_FAR_UP, *_DOWN) if is_blind else _UP:
                yield from (ValueChange(how.SCALED, octaves, target) for target in self._targets)

    def _uneven_changes(self, hidden: set[SimulatedFault], is_blind: bool) -> Iterator[ValueChange]:
        """From the mildest. `hidden` shrinks meanwhile."""
        has_summary = any(fault.output in self._visibility.plain.summaries for fault in hidden)
        has_long = any(fault.output not in self._visibility.plain.summaries for fault in hidden)
        yield from self._scalings(is_blind)
        if has_summary and any(each.is_free for each in self._sources):
            yield from (ValueChange(how.LATE_SCALED, octaves) for octaves in _UP)

        values = ["0", *constants_of(self._visibility.case), *how.ENDS, "nan", "inf", "-inf"]
        values += [how.MOST, how.LEAST] if is_blind else []
        ways = [how.HALVES[0]] if has_long else []
        ways += [how.LONE] if is_blind else []
        ways += [how.HEAD, how.HALVES[0]] if has_summary else []
        for way in dict.fromkeys(ways):
            for value in values:
                # Beside a lone value at one end of the domain, the rest is at the other.
                tried = how.ENDS if way == how.LONE and value in how.ENDS else [value]
                if any(self._matters(each, hidden) for each in tried):
                    yield from (ValueChange(way, value, target) for target in self._targets)

    def _candidates(
        self, hidden: set[SimulatedFault], shown: set[SimulatedFault]
    ) -> Iterator[tuple[ValueChange, bool]]:
        """Each with whether moving the extremes might help it."""
        visibility = self._visibility
        is_blind = any(not f.misreading or visibility.is_blind(f.output, shown) for f in hidden)
        if is_blind and any(fault.root is None for fault in hidden):
            yield from ((ValueChange(how.APART, how.HIGH, i), True) for i in self._targets[1:])
        if is_blind or any(map(visibility.is_faint, hidden)):
            # Scaling that needs the extremes too shows a fault in their few rows alone.
            yield from ((change, False) for change in self._scalings(is_blind))
            yield from ((change, True) for change in self._uneven_changes(hidden, is_blind))
        if any(fault.output not in visibility.plain.summaries for fault in hidden):
            yield from ((change, False) for change in self._selecting())

    def _best_half(
        self, before: Changes, change: ValueChange, gained: set[SimulatedFault]
    ) -> ValueChange:
        """A remainder loop reads so few elements that the choice of half decides what it shows."""
        ends = [f._replace(misreading=faults.remainder_wraps) for f in gained if f.misreading]
        for other in (change._replace(how=half) for half in how.HALVES):
            if all(self._visibility.shows((*before, other), fault) for fault in (*ends, *gained)):
                return other
        return change

    def _sets(self, everything: set[SimulatedFault]) -> tuple[list[Changes], set[SimulatedFault]]:
        """And the faults that they show."""
        first: Changes = ()
        others: list[Changes] = []
        by_first = self._shown(first, everything)
        hidden = everything - by_first
        # No values can show a fault in elements that the result is not made of.
        unread = {
            fault
            for fault in hidden
            if fault.misreading and fault.root is not None and not self._reads_late(fault.root)
        }
        hidden -= unread
        for change, inward in self._candidates(hidden, set(by_first)) if hidden else ():
            if not hidden or time.monotonic() > self._deadline:
                break
            if self._is_barred(change):
                continue
            # Uneven values leave nothing for a further change to work on.
            base = how.even(first)
            if not (gained := self._shown((*base, change), hidden, inward)):
                continue
            if change.how in how.HALVES:
                change = self._best_half(base, change, gained)
            hidden -= gained
            changes = (*base, change)
            if not self._visibility.spared(changes) and self._shown(changes, by_first) == by_first:
                first, by_first = changes, by_first | gained
            else:
                others.append(changes)
        return [first, *others], everything - hidden - unread

    def _with_large_totals(
        self, sets: list[Changes], shown: set[SimulatedFault], totals: Totals
    ) -> list[Changes]:
        """A new set takes the place of one that it leaves nothing to."""
        for new in totals.larger(list(sets)):
            for i, old in enumerate(sets):
                kept = self._shown(old, shown)
                is_whole = not self._visibility.spared(new) and totals.is_outdone(old, new)
                if is_whole and self._shown(new, kept) == kept:
                    sets[i] = new
                    break
            else:
                sets.append(new)
        return sets

    def choose(self) -> ChosenValues:
        visibility, everything = self._visibility, self._visibility.faults()
        sets, shown = self._sets(everything)
        note = weakness(visibility, visibility.under(sets[0]) or visibility.plain, shown)
        totals = Totals(visibility, self._is_barred)
        sets = self._with_large_totals(sets, shown, totals)
        at_the_ends = {f for f in shown if any(visibility.shows(each, f) for each in sets)}
        return ChosenValues(
            tuple(sets),
            moves_extremes=at_the_ends != shown,
            may_hide_faults=shown != everything or any(sets),
            note=note,
            needs_twice_the_size=totals.needs_twice_the_size(sets),
            spared=tuple(map(visibility.spared, sets)),
        )


def search_values(
    case: Case, sizes: tuple[int, int], dtypes: Sequence[str], barred: Collection[ValueChange]
) -> ChosenValues:
    """`sizes` are the control's N and the largest. The kernel fails on what is `barred`."""
    if case.oracle:  # it has inputs of its own, in which a few marked rows carry everything
        return ChosenValues(may_hide_faults=False)
    with contextlib.suppress(TooCostly), cell_limit(_MOST_CELLS), np.errstate(all="ignore"):
        visibility = FaultVisibility(case, expectation_of(case), sizes, dtypes)
        if not visibility.plain.roots:
            return ChosenValues(may_hide_faults=False)
        if visibility.plain.outputs:
            return _ValueSearch(visibility, barred).choose()
    return ChosenValues()

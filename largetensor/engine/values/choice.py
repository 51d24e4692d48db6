"""Searches for the mildest changes under which every fault shows. Runs in the worker."""

import contextlib
import functools
import itertools
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.expectation import Expectation
from largetensor.engine.oracle.margins import last_limit
from largetensor.engine.values import changes as how
from largetensor.engine.values.constants import constants_of
from largetensor.engine.values.forecast import Forecast, Misreading
from largetensor.engine.values.sources import patterned_along_n
from largetensor.engine.values.totals import LENGTH, VALUE, Total, magnitude, totals
from largetensor.model import faults
from largetensor.model.dtypes import Array, is_inexact
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Change
from largetensor.model.patterns import Mask
from largetensor.model.quantities import format_count
from largetensor.model.tensor import Tensor, TooCostly, cell_limit
from largetensor.model.tolerance import Tolerance

Changes = tuple[Change, ...]

INWARD = Change(how.INWARD)
_ENDS = (how.HIGH, how.LOW)
_MOST_CELLS = 2**22
_MOST_SECONDS = 20
_OCTAVES = ("4", "8", "12", "24", "-12", "-24")


class Choice(NamedTuple):
    """By default, the values stay as they are."""

    sets: tuple[Changes, ...] = ((),)  # mostly one; more where no one set shows every fault
    moves_extremes: bool = False  # each set must also run with INWARD
    may_hide_faults: bool = True
    note: str = ""  # why a pass says little


class _Fault(NamedTuple):
    output: int
    misreading: Misreading | None  # None stands for writes in place that never happen
    root: int = 0


def _main_loop_reads_low(tensor: Tensor, modulus: int) -> Tensor:
    return faults.main_loop_reads(tensor, how.extremes(tensor)[0])


def _main_loop_reads_high(tensor: Tensor, modulus: int) -> Tensor:
    return faults.main_loop_reads(tensor, how.extremes(tensor)[1])


def _is_constant(tensor: Tensor) -> bool:
    values = tensor.sample(2**12)
    return bool(Tolerance().accepts(values, values[:1]).all())


def _last_values(tensor: Tensor) -> Array:
    return tensor.at_flat(np.arange(max(0, tensor.size - 256), tensor.size))


class _Search:
    def __init__(
        self,
        case: Case,
        expectation: Expectation,
        sizes: tuple[int, int],
        dtypes: Sequence[str],
        barred: Collection[Change],
    ) -> None:
        self._case, self._expectation, self._dtypes = case, expectation, dtypes
        (self._control, self._n), self._barred = sizes, barred
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._under = functools.cache(self._forecast)
        self._plain = Forecast(case, expectation, self._n, dtypes)
        self._plain.find_summaries(self._control)
        self._sources = list(patterned_along_n(case).values())

    def _forecast(self, changes: Changes, n: int = 0) -> Forecast | None:
        """None if the expectation does not take these values."""
        if not (changes or n):
            return self._plain
        with contextlib.suppress(UsageError, TooCostly):
            case = how.with_changes(self._case, changes)
            found = Forecast(case, self._expectation, n or self._n, self._dtypes)
            found.summaries = self._plain.summaries
            # A NaN that only passes through, as through `0 * x`, says nothing of the kernel.
            is_alike = found.outputs.keys() == self._plain.outputs.keys()
            return found if is_alike and found.with_nans <= self._plain.with_nans else None
        return None

    def _is_barred(self, change: Change) -> bool:
        """A value that the kernel fails on in one place, it would fail on in any."""
        return any(each.value == change.value for each in self._barred)

    def _is_separated(self, output: int) -> bool:
        """Whether the inputs were chosen for it already."""
        is_rounded = is_inexact(self._plain.outputs[output].dtype)
        return self._case.is_separated and is_rounded and self._plain.adds_rows(output)

    def _faults(self) -> set[_Fault]:
        plain = self._plain
        found = {_Fault(output, None) for output in plain.befores}
        for output in itertools.filterfalse(self._is_separated, plain.outputs):
            for root in range(len(plain.roots)):
                found.add(_Fault(output, faults.main_loop_wraps, root))
                if output in plain.summaries:
                    found.add(_Fault(output, faults.main_loop_stops, root))
        return found

    def _shows(self, changes: Changes, fault: _Fault) -> bool:
        if (forecast := self._under(changes)) is None:
            return False
        if fault.misreading is None:
            return forecast.shows_lost_writes(fault.output)
        return forecast.shows(fault.output, fault.misreading, fault.root)

    def _shown(self, changes: Changes, among: Iterable[_Fault]) -> set[_Fault]:
        """With the extremes at the ends, or else moved inward."""
        ways = [changes] if INWARD in self._barred else [changes, (*changes, INWARD)]
        return {fault for fault in among if any(self._shows(way, fault) for way in ways)}

    def _is_blind(self, output: int, changes: Changes, shown: Collection[_Fault]) -> bool:
        """Whether no wrap shows in it. A few gathered elements may lie anywhere past a boundary."""
        if any(f.output == output and f.misreading is faults.main_loop_wraps for f in shown):
            return False
        forecast = self._under(changes)
        assert forecast
        is_summary = output in forecast.summaries
        return not (is_summary and self._shows_if(forecast, output, faults.all_but_ends_wrap, None))

    def _is_faint(self, fault: _Fault) -> bool:
        """Whether the output depends on what would be misread, though it hardly changes."""
        if fault.misreading is None:
            return True
        ways = (_main_loop_reads_low, _main_loop_reads_high)
        return any(self._plain.shows(fault.output, way, fault.root, exactly=True) for way in ways)

    def _matters(self, value: str, hidden: Iterable[_Fault]) -> bool:
        changes = (Change(how.EVERYWHERE, value),)
        if (forecast := self._under(changes)) is None:
            return False
        return any(
            forecast.differs_from(self._plain, fault.output)
            if fault.misreading
            else self._shows(changes, fault)
            for fault in hidden
        )

    def _candidates(self, hidden: set[_Fault], shown: set[_Fault]) -> Iterator[Change]:
        """From the mildest. `hidden` shrinks meanwhile."""
        is_blind = any(not f.misreading or self._is_blind(f.output, (), shown) for f in hidden)
        is_faint = is_blind or any(map(self._is_faint, hidden))
        is_summary = any(fault.output in self._plain.summaries for fault in hidden)
        if not is_faint and is_summary:
            return
        targets = [None, *(range(len(self._sources)) if len(self._sources) > 1 else ())]
        values = ["0", *constants_of(self._case)]
        values += _ENDS if is_faint else []
        values += ["nan", "inf", "-inf", how.MOST, how.LEAST] if is_blind else ["nan"]

        if is_faint and any(each.is_free for each in self._sources):
            for octaves in _OCTAVES if is_blind else _OCTAVES[:3]:
                yield from (Change(how.SCALED, octaves, target) for target in targets)
            for octaves in _OCTAVES[:3] if is_summary else ():
                yield Change(how.LATE_SCALED, octaves)
        ways = [] if is_summary else [how.HALVES[0]]
        ways += [how.LONE] if is_blind else []
        ways += [how.HEAD, how.HALVES[0]] if is_summary else []
        for way in ways:
            for value in values:
                # Beside a lone value at one end of the domain, the rest is at the other.
                tried = _ENDS if way == how.LONE and value in _ENDS else [value]
                if not any(self._matters(each, hidden) for each in tried):
                    continue
                for target in targets if is_faint else [None]:
                    yield Change(way, value, target)

    def _best_half(self, before: Changes, change: Change, gained: set[_Fault]) -> Change:
        """A remainder loop reads so few elements that the choice of half decides what it shows."""
        ends = [f._replace(misreading=faults.remainder_wraps) for f in gained if f.misreading]
        for other in (change._replace(how=half) for half in how.HALVES):
            changes = (*before, other)
            if all(self._shows(changes, fault) for fault in (*ends, *gained)):
                return other
        return change

    def _sets(self, everything: set[_Fault]) -> tuple[list[Changes], set[_Fault]]:
        """And the faults that they show."""
        first: Changes = ()
        others: list[Changes] = []
        by_first = self._shown(first, everything)
        hidden = everything - by_first
        for change in self._candidates(hidden, set(by_first)) if hidden else ():
            if not hidden or time.monotonic() > self._deadline:
                break
            if self._is_barred(change) or not (gained := self._shown((*first, change), hidden)):
                continue
            if change.how in how.HALVES:
                change = self._best_half(first, change, gained)
            hidden -= gained
            if self._shown((*first, change), by_first) == by_first:
                first, by_first = (*first, change), by_first | gained
            else:
                others.append((*first, change))
        return [first, *others], everything - hidden

    def _passed(self, amount: float) -> int:
        return sum(amount > limit for limit in self._case.limits)

    def _grows_with_n(self, total: Total, amount: float, changes: Changes) -> bool:
        """A result may also be large because one value is."""
        if total.kind != VALUE:
            return True
        small = self._under(changes, self._control)
        growth = self._n / self._control
        return small is not None and amount > magnitude(small, total.output) * max(2, growth / 4)

    def _with_large_totals(self, changes: Changes) -> Changes | None:
        """The same, but with a count or total past a boundary that it is short of now."""
        forecast = self._under(changes)
        assert forecast
        limit = last_limit(max(forecast.roots, key=lambda each: each.size), self._case.limits)
        short = {key: now for key, now in totals(forecast, limit).items() if now <= limit}
        # With a mask's share, the user has chosen how long the output is.
        if any(isinstance(each.pattern, Mask) for each in self._sources):
            short = {key: now for key, now in short.items() if key.kind != LENGTH}
        best, most = None, 0.0
        for value in (*_ENDS, "0", "nan", *constants_of(self._case)) if short else ():
            longer = (*changes, Change(how.HEAD, value))
            if most > limit or self._is_barred(longer[-1]) or not (large := self._under(longer)):
                continue
            for key, then in totals(large, limit).items():
                is_better = self._passed(then) > self._passed(max(most, short.get(key, then)))
                if is_better and self._grows_with_n(key, then, longer):
                    best, most = longer, then
        return best

    def _shows_any_wrap(self, forecast: Forecast, root: int, shown: set[_Fault]) -> bool:
        if any(f.root == root and f.misreading is faults.main_loop_wraps for f in shown):
            return True
        # Of a long output, even a slight difference is enough: it is looked for after the run.
        return any(
            self._shows_if(forecast, output, faults.wrapped, root)
            if output in forecast.summaries
            else forecast.shows(output, faults.main_loop_wraps, root, exactly=True)
            for output in forecast.outputs
        )

    def _shows_if(
        self, forecast: Forecast, output: int, fault: Misreading, root: int | None
    ) -> bool:
        """What is too costly to know is not held against the values."""
        with contextlib.suppress(TooCostly):
            return forecast.shows(output, fault, root)
        return True

    def _hidden_fault(self, forecast: Forecast, shown: set[_Fault]) -> str:
        """One that no output would show, in words."""
        past = [i for i, root in enumerate(forecast.roots) if root.size > self._case.limits[0]]
        if not past or any(map(self._is_separated, forecast.outputs)):
            return ""
        limit = format_count(last_limit(forecast.roots[past[0]], self._case.limits))
        unseen = [root for root in past if not self._shows_any_wrap(forecast, root, shown)]
        # An output that is varied by other means, as by a scatter, still tests the writes.
        long = (forecast.outputs[i] for i in forecast.outputs.keys() - forecast.summaries)
        if unseen == past and all(map(_is_constant, long)):
            return f"reads wrapped at {limit} elements"
        for root, output in itertools.product(unseen, forecast.outputs):
            is_constant = _is_constant(forecast.roots[root])
            if is_constant and forecast.shows(output, faults.main_loop_stops, root):
                return f"reads of its constant input wrapped at {limit} elements"
            if self._is_faint(_Fault(output, faults.main_loop_wraps, root)):
                return f"reads of one of its inputs wrapped at {limit} elements"
        ends_in_zeros = not any(_last_values(forecast.roots[root]).any() for root in past)
        if ends_in_zeros and not any(
            i not in forecast.summaries or self._shows_if(forecast, i, faults.without_tail, None)
            for i in forecast.outputs
        ):
            return f"everything past {limit} elements read as zero"
        return ""

    def _note(self, changes: Changes, shown: set[_Fault]) -> str:
        forecast = self._under(changes)
        assert forecast
        if not (fault := self._hidden_fault(forecast, shown)):
            return ""
        return (
            f"this check would also pass if {fault}: its result hardly depends on the values past "
            "there. Use the default pattern on a whole tensor, a wider range of values, a wider "
            "dtype or a tighter tolerance"
        )

    def choose(self) -> Choice:
        if not (self._plain.roots and self._plain.outputs):
            return Choice(may_hide_faults=bool(self._plain.roots))
        everything = self._faults()
        sets, shown = self._sets(everything)
        note = self._note(sets[0], shown)
        if longer := self._with_large_totals(sets[0]):
            kept = self._shown(sets[0], shown)
            sets = [longer, *sets[1:]] if self._shown(longer, kept) == kept else [*sets, longer]
        at_the_ends = {f for f in shown if any(self._shows(each, f) for each in sets)}
        return Choice(tuple(sets), at_the_ends != shown, shown != everything, note)


def choose(
    sizes: tuple[int, int],
    dtypes: Sequence[str],
    barred: Collection[Change],
    case: Case,
    expectation: Expectation,
) -> Choice:
    """`sizes` are the control's N and the largest. The kernel fails on what is `barred`."""
    if case.oracle:  # it has inputs of its own, in which a few marked rows carry everything
        return Choice(may_hide_faults=False)
    with contextlib.suppress(TooCostly), cell_limit(_MOST_CELLS), np.errstate(all="ignore"):
        return _Search(case, expectation, sizes, dtypes, barred).choose()
    return Choice()

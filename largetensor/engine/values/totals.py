"""Finds values under which the counts and totals in a case's outputs pass the boundary too."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.values import changes as how
from largetensor.engine.values.changes import Changes
from largetensor.engine.values.constants import constants_of
from largetensor.engine.values.forecast import Forecast
from largetensor.engine.values.sources import last_limit, patterned_along_n
from largetensor.engine.values.visibility import FaultVisibility
from largetensor.model.dtypes import is_float, is_inexact, is_integer
from largetensor.model.outcome import ValueChange
from largetensor.model.patterns import Mask

LENGTH, VALUE, DIVIDEND = "length", "value", "dividend"  # the last is the total behind a mean
_MOST_SOURCES = 3  # that are set against each other


class _Total(NamedTuple):
    output: int
    kind: str


def _wraps_by_design(forecast: Forecast, output: int, total: float) -> bool:
    """A sum in the inputs' own type is modular arithmetic. A count never is."""
    dtype, inputs = forecast.dtype_of(output), forecast.roots
    is_count = total <= max(each.size for each in inputs) and dtype.itemsize > 1
    is_narrow = is_integer(dtype) and total > np.iinfo(dtype).max
    return is_narrow and not is_count and dtype.itemsize <= max(x.dtype.itemsize for x in inputs)


class Totals:
    def __init__(
        self, visibility: FaultVisibility, is_barred: Callable[[ValueChange], bool]
    ) -> None:
        self._visibility, self._is_barred = visibility, is_barred
        self._sources = list(patterned_along_n(visibility.case).values())
        largest = max(visibility.plain.roots, key=lambda each: each.size)
        self._terms, self._limit = largest.size, last_limit(largest, visibility.case.limits)
        self._reached: dict[_Total, float] = {}

    def _amounts(self, changes: Changes) -> dict[_Total, float]:
        found: dict[_Total, float] = {}
        if (forecast := self._visibility.under(changes)) is None:
            return found
        adds_integers = not any(is_inexact(each.dtype) for each in forecast.roots)
        # With a mask's share, the user has chosen how long the output is.
        is_length_free = not any(isinstance(each.pattern, Mask) for each in self._sources)
        for i, tensor in forecast.outputs.items():
            if not forecast.is_whole(i):
                continue
            is_summary = i in forecast.summaries
            if tensor.ndim and not is_summary and is_length_free:
                found[_Total(i, LENGTH)] = tensor.size
            holds_totals = is_integer(tensor.dtype) and np.iinfo(tensor.dtype).max > self._limit / 4
            # Float64 holds counts, while a float total of floats is no integer that could wrap.
            if holds_totals or (tensor.dtype == np.float64 and is_summary):
                total = forecast.magnitude(i)
                is_left = _wraps_by_design(forecast, i, total) or i in self._visibility.spared(
                    changes
                )
                found[_Total(i, VALUE)] = 0 if is_left else total
            if is_float(tensor.dtype) and is_summary and adds_integers:
                found[_Total(i, DIVIDEND)] = forecast.magnitude(i) * self._terms / tensor.size
        return found

    def _grade(self, amount: float) -> int:
        """The boundaries that it passes, and whether twice the elements would pass the last."""
        steps = {*self._visibility.case.limits, self._limit // 2}
        return sum(amount > step for step in steps if step <= self._limit)

    def _grows_with_n(self, total: _Total, amount: float, changes: Changes) -> bool:
        """A result may also be large because one value is."""
        if total.kind != VALUE:
            return True
        visibility = self._visibility
        small, growth = (
            visibility.under(changes, visibility.control_n),
            visibility.n / visibility.control_n,
        )
        return small is not None and amount > small.magnitude(total.output) * max(2, growth / 4)

    def _lifted(self, changes: Changes) -> dict[_Total, float]:
        return {
            total: amount
            for total, amount in self._amounts(changes).items()
            if self._grade(amount) > self._grade(self._reached.get(total, amount))
            and self._grows_with_n(total, amount, changes)
        }

    def _fillings(self) -> Iterator[Changes]:
        """One value in all the inputs; then one above the others, as for counting `x > y`."""
        for value in (*how.ENDS, "0", "nan", "inf", *constants_of(self._visibility.case)):
            yield (ValueChange(how.HEAD, value),)
        count = len(self._sources) if 1 < len(self._sources) <= _MOST_SOURCES else 0
        for values in itertools.product(how.ENDS, repeat=count):
            if len(set(values)) > 1:
                yield tuple(ValueChange(how.HEAD, value, i) for i, value in enumerate(values))

    def larger(self, sets: Sequence[Changes]) -> Iterator[Changes]:
        """More sets, each of which takes some total further than those before it."""
        for total, amount in itertools.chain.from_iterable(self._amounts(s).items() for s in sets):
            self._reached[total] = max(amount, self._reached.get(total, 0))
        even = how.even(sets[0])
        for filling in ((), *self._fillings()):
            if all(amount > self._limit for amount in self._reached.values()):
                return
            # A constant is much quicker to put through the expectation.
            constant = (*even, *(change._replace(how=how.EVERYWHERE) for change in filling))
            if any(map(self._is_barred, filling)) or not self._lifted(constant):
                continue
            if lifted := self._lifted((*even, *filling)):
                self._reached |= lifted
                yield (*even, *filling)

    def needs_twice_the_size(self, sets: Sequence[Changes]) -> bool:
        """As for the count of each of two columns."""
        return any(
            total.kind == VALUE
            and self._limit < 2 * amount
            and self._reached[total] <= self._limit
            and self._grows_with_n(total, amount, changes)
            for changes in sets
            for total, amount in self._amounts(changes).items()
        )

    def is_outdone(self, earlier: Changes, later: Changes) -> bool:
        amounts = self._amounts(later)
        return all(
            self._grade(amounts.get(total, 0)) >= self._grade(amount)
            for total, amount in self._amounts(earlier).items()
        )

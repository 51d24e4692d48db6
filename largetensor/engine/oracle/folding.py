"""Builds the closed form of an output whose rows are too large to keep.

Such a row mostly repeats as the inputs do. That is only a guess, so every element of every window
is compared with it, and there are looser guesses for when one fails.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.oracle.assembly import OutputAxis
from largetensor.engine.oracle.geometry import Growth, RowWindow, Shape
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.model import traits
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.laws import move
from largetensor.model.tensor import Tensor, unravel
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual

Input = tuple[Growth | None, Tensor]

_SAMPLES = 2**11
# Of the tolerance, for a library that rounds a row's last elements otherwise than the rest.
_ROUNDING_SHARE = 1 / 8


class Guess(NamedTuple):
    """Besides what the inputs hold at its place, an element may depend on its whole lane along
    the `mixed` axes, as in a softmax, and on its position along the `dense` ones, as in a scan."""

    mixed: tuple[int, ...] = ()
    dense: tuple[int, ...] = ()


def guesses(ndim: int, along_n: int) -> Iterator[Guess]:
    """From the most compact."""
    others = [d for d in reversed(range(ndim)) if d != along_n]
    lanes = [(d,) for d in others] + [tuple(others[:count]) for count in range(2, len(others) + 1)]
    by_row: list[tuple[int, ...]] = [(), (along_n,)]
    for rows in by_row:
        yield Guess(rows)
        for lane in lanes:
            yield Guess((*rows, *lane))
    for rows, lane in itertools.product(by_row, lanes):
        yield Guess((*rows, *lane), lane)


class DoesNotFold(Exception):
    pass


def _matched_axes(given: Input, shape: Shape, along_n: int) -> dict[int, int]:
    """For each axis of an input that has one, the output's axis of the same length."""
    growth, tensor = given
    places = {}
    if growth and tensor.shape[growth.axis] == shape[along_n]:
        places[growth.axis] = along_n
    free = [d for d in reversed(range(len(shape))) if d != along_n]
    for d in reversed(range(tensor.ndim)):
        place = next((each for each in free if shape[each] == tensor.shape[d]), None)
        if place is not None and not (growth and d == growth.axis):
            places[d] = place
            free.remove(place)
    return places


class Folding:
    """Like `Assembly`, but keeps one value for each group. Raises DoesNotFold."""

    def __init__(self, along: OutputAxis, inputs: Sequence[Input], guess: Guess) -> None:
        self._along, d = along, along.dimension
        shape = along.form.shape_with(along.axis.length)
        found: list[list[Axis]] = [[] for _ in shape]
        several = []
        for given in inputs:
            tensor, places = given[1], _matched_axes(given, shape, d)
            for own, place in places.items():
                found[place].append(tensor.axes[own].without_ramp())
            kept = {own: place for own, place in places.items() if place not in guess.mixed}
            several.append(traits.moved(tensor.all_traits, kept))
        self._axes = [
            Axis.common(axes) if axes and e not in guess.dense else Axis(shape[e])
            for e, axes in enumerate(found)
        ]
        self._axes[d] = along.axis
        apart = {e: e for e, axes in enumerate(found) if e in guess.mixed or not axes}
        self._traits = traits.joined([*several, traits.moved(traits.of_classes(self._axes), apart)])
        self._groups = _groups(self._axes, self._traits)
        self._values = np.zeros(len(self._groups), along.form.dtype)
        self._known = np.zeros(len(self._groups), bool)

    def _tensor(self) -> Tensor:
        groups, values = self._groups, self._values

        def function(*coords: Array) -> Array:
            return values[groups.of(coords)]

        tensor = Tensor(self._axes, values.dtype, function, self._traits)
        tensor.groups = groups
        return tensor

    @property
    def tensor(self) -> Tensor:
        if not self._known.all():
            raise DoesNotFold
        return self._tensor()

    def add(self, window: RowWindow, values: Array, name: str) -> None:
        d, (true, local) = self._along.dimension, self._along.true_part(window, values, name)
        values = values[move.along(d, local)]

        blank = move.index(self._tensor(), move.along(d, true))
        groups = _groups(blank.axes, blank.all_traits)
        firsts = groups.firsts
        numbers = self._groups.of([*firsts[:d], firsts[d] + true.start, *firsts[d + 1 :]])
        new = np.flatnonzero(~self._known[numbers])
        self._values[numbers[new]] = values[tuple(each[new] for each in firsts)]
        is_untried, self._known[numbers] = not self._known.any(), True

        part = move.index(self._tensor(), move.along(d, true))  # `blank` keeps what it has read
        part.groups = groups
        if not _agree(values, part, is_untried):
            raise DoesNotFold


def _groups(axes: Sequence[Axis], own: traits.Traits) -> traits.Groups:
    if not all(axis.length for axis in axes):
        raise DoesNotFold
    try:
        return traits.Groups(dict(enumerate(axes)), own)
    except traits.TooManyGroups:
        raise DoesNotFold from None


def _agree(values: Array, tensor: Tensor, is_untried: bool) -> bool:
    whole = slice_tolerance(tensor) or Tolerance()
    tolerance = Tolerance(whole.rtol * _ROUNDING_SHARE, whole.atol * _ROUNDING_SHARE)
    if is_untried:  # a wrong guess mostly shows in a sample, at far less cost
        offsets = np.sort(np.random.default_rng(0).integers(0, tensor.size, _SAMPLES))
        places = unravel(offsets, tensor.shape)
        if not tolerance.accepts(values[tuple(places)], tensor.at(*places)).all():
            return False
    rules = Rules(tolerance.rtol, tolerance.atol)
    return not Comparison(values, Virtual(tensor), rules).damage.count

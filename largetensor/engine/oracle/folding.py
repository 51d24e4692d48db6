"""Builds the closed form of an output whose rows are too large to keep.

Such a row mostly repeats as the inputs do. That is only a guess, so every element of every window
is compared with it, and there are looser guesses for when one fails.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.oracle.assembly import DoesNotFold, OutputAxis
from largetensor.engine.oracle.forms import OutputForm
from largetensor.engine.oracle.geometry import Growth, RowWindow, Shape
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.model import traits
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.laws import move
from largetensor.model.tensor import Tensor, unravel
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual

Input = tuple[Growth | None, Tensor]
Effects = dict[bytes, np.generic | None]  # an output's values, by their causes

_SAMPLES = 2**11
_MOST_CAUSES, _LEAST_CAUSE = 2**21, 32  # values, for all groups and for one
# Of the tolerance, for a library that rounds a row's last elements otherwise than the rest.
_ROUNDING_SHARE = 1 / 8


class Guess(NamedTuple):
    """Besides what the inputs hold at its place, an element may depend on its whole lane along
    the `mixed` axes, as in a softmax, and on its position along the `dense` ones, as in a scan."""

    mixed: tuple[int, ...] = ()
    dense: tuple[int, ...] = ()

    def is_finer_than(self, other: "Guess") -> bool:
        """Whether it tells apart all the places that the other does."""
        return {*self.mixed} >= {*other.mixed} and {*self.dense} >= {*other.dense}


def guesses(form: OutputForm, along_n: int | None) -> Iterator[Guess]:
    """From the most compact."""
    if not is_numeric(form.dtype):
        return
    others = [d for d in reversed(range(len(form.shape))) if d != along_n]
    lanes = [(d,) for d in others] + [tuple(others[:count]) for count in range(2, len(others) + 1)]
    by_row: list[tuple[int, ...]] = [()] if along_n is None else [(), (along_n,)]
    for rows in by_row:
        yield Guess(rows)
        for lane in lanes:
            yield Guess((*rows, *lane))
    for rows, lane in itertools.product(by_row, lanes):
        yield Guess((*rows, *lane), lane)


def matched_axes(given: Input, shape: Shape, along_n: int | None) -> dict[int, int]:
    """For each axis of an input that has one, the output's axis of the same length."""
    growth, tensor = given
    places = {}
    if growth and along_n is not None and tensor.shape[growth.axis] == shape[along_n]:
        places[growth.axis] = along_n
    free = [d for d in reversed(range(len(shape))) if d != along_n]
    own = [d for d in reversed(range(tensor.ndim)) if not (growth and d == growth.axis)]
    # A pooled image may be as wide as it has channels, and yet its axes have not moved.
    if tensor.ndim == len(shape) and sorted(shape) != sorted(tensor.shape):
        places |= {d: d for d in own if d in free and shape[d] == tensor.shape[d]}
    for d in (each for each in own if each not in places):
        fitting = [e for e in free if shape[e] == tensor.shape[d] and e not in places.values()]
        if fitting:
            places[d] = fitting[0]
    return places


class Grouping:
    """The groups of an output's places that a guess takes to be alike. Raises DoesNotFold."""

    def __init__(
        self, shape: Shape, inputs: Sequence[Input], guess: Guess, along: OutputAxis | None = None
    ) -> None:
        self.guess = guess
        found: list[list[Axis]] = [[] for _ in shape]
        several, along_n = [], along.dimension if along else None
        self._inputs: list[tuple[Tensor, dict[int, int]]] = []
        for given in inputs:
            tensor, places = given[1], matched_axes(given, shape, along_n)
            for own, place in places.items():
                found[place].append(tensor.axes[own].without_ramp())
            kept = {own: place for own, place in places.items() if place not in guess.mixed}
            several.append(traits.moved(tensor.all_traits, kept))
            self._inputs.append((tensor, kept))
        self._axes = [
            Axis.common(axes) if axes and e not in guess.dense else Axis(shape[e])
            for e, axes in enumerate(found)
        ]
        if along:
            self._axes[along.dimension] = along.axis
        apart = {e: e for e, axes in enumerate(found) if e in guess.mixed or not axes}
        self._traits = traits.joined([*several, traits.moved(traits.of_classes(self._axes), apart)])
        self.groups, self._apart = _groups(self._axes, self._traits), list(apart)

    def causes(self) -> list[bytes]:
        """For each group, all that the guess lets it depend on. Empty if that is too much."""
        count, firsts = len(self.groups), self.groups.firsts
        columns = [np.zeros((count, 1), np.uint8), *(firsts[e][:, None] for e in self._apart)]
        for tensor, kept in self._inputs:
            lane = {d: axis for d, axis in enumerate(tensor.axes) if d not in kept}
            cells = math.prod(axis.classes for axis in lane.values())
            if tensor.ramps or count * max(cells, _LEAST_CAUSE) > _MOST_CAUSES:
                return []
            group, *others = np.ix_(np.arange(count), *(axis.firsts for axis in lane.values()))
            coords = {d: firsts[e][group] for d, e in kept.items()} | dict(
                zip(lane, others, strict=True)
            )
            values = tensor.at(*(coords[d] for d in range(tensor.ndim)))
            columns.append(np.broadcast_to(values, np.broadcast(group, *others).shape))
        parts = [np.ascontiguousarray(each.reshape(count, -1)).view(np.uint8) for each in columns]
        return [row.tobytes() for row in np.hstack(parts)]

    def unfolded(self, values: Array) -> Tensor:
        """From one value for each group."""
        groups = self.groups

        def function(*coords: Array) -> Array:
            return values[groups.of(coords)]

        tensor = Tensor(self._axes, values.dtype, function, self._traits)
        tensor.groups = groups
        return tensor

    def folded(self, values: Array) -> Array:
        """Only if all the members of each group are equal, since errors would add up."""
        kept: Array = values[tuple(self.groups.firsts)]
        if not _agree(values, self.unfolded(kept), is_untried=False, is_exact=True):
            raise DoesNotFold
        return kept


class Folding:
    """Like `Assembly`, but keeps one value for each group. Raises DoesNotFold."""

    def __init__(self, along: OutputAxis, inputs: Sequence[Input], guess: Guess) -> None:
        self._along, self.guess = along, guess
        self._grouping = Grouping(along.form.shape_with(along.axis.length), inputs, guess, along)
        self._values = np.zeros(len(self._grouping.groups), along.form.dtype)
        self._known = np.zeros(len(self._values), bool)
        self._has_recalled = False
        self.is_compact = len(self._values) * _LEAST_CAUSE <= _MOST_CAUSES  # and so can recall

    @functools.cached_property
    def _causes(self) -> list[bytes]:
        return self._grouping.causes()

    def recall(self, effects: Effects) -> bool:
        """Takes the values that the same causes had at earlier sizes, if there are any."""
        for group, cause in enumerate(self._causes if effects else ()):
            if (effect := effects.get(cause)) is not None:
                self._values[group], self._known[group], self._has_recalled = effect, True, True
        return self._has_recalled

    def record(self, effects: Effects) -> None:
        """A cause that has had two effects tells nothing."""
        for cause, value in zip(self._causes, self._values, strict=False):
            before = effects.setdefault(cause, value)
            if before is not None and before.tobytes() != value.tobytes():
                effects[cause] = None

    def _tensor(self) -> Tensor:
        return self._grouping.unfolded(self._values)

    def _groups_in(self, rows: slice) -> tuple[traits.Groups, Array]:
        """Those of these rows alone, and the number that each has among all."""
        d = self._along.dimension
        part = move.index(self._tensor(), move.along(d, rows))
        groups = _groups(part.axes, part.all_traits)
        firsts = [each + rows.start if e == d else each for e, each in enumerate(groups.firsts)]
        return groups, self._grouping.groups.of(firsts)

    def has_seen_the_like_of(self, window: RowWindow) -> bool:
        width = self._along.width
        rows = slice(window.first * width, (window.last + 1) * width)
        with contextlib.suppress(DoesNotFold):
            return self._has_recalled and bool(
                self._known.all() or self._known[self._groups_in(rows)[1]].all()
            )
        return False

    @property
    def tensor(self) -> Tensor:
        if not self._known.all():
            raise DoesNotFold
        return self._tensor()

    def add(self, window: RowWindow, values: Array, name: str) -> None:
        d, (true, local) = self._along.dimension, self._along.true_part(window, values, name)
        values = values[move.along(d, local)]

        groups, numbers = self._groups_in(true)
        new = np.flatnonzero(~self._known[numbers])
        self._values[numbers[new]] = values[tuple(each[new] for each in groups.firsts)]
        is_untried, self._known[numbers] = not self._known.any(), True

        part = move.index(self._tensor(), move.along(d, true))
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


def _agree(values: Array, tensor: Tensor, is_untried: bool, is_exact: bool = False) -> bool:
    whole = Tolerance() if is_exact else slice_tolerance(tensor) or Tolerance()
    tolerance = Tolerance(whole.rtol * _ROUNDING_SHARE, whole.atol * _ROUNDING_SHARE)
    if is_untried:  # a wrong guess mostly shows in a sample, at far less cost
        offsets = np.sort(np.random.default_rng(0).integers(0, tensor.size, _SAMPLES))
        places = unravel(offsets, tensor.shape)
        if not tolerance.accepts(values[tuple(places)], tensor.at(*places)).all():
            return False
    rules = Rules(tolerance.rtol, tolerance.atol)
    return not Comparison(values, Virtual(tensor), rules).damage.count

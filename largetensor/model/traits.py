"""Which places of a tensor are alike across its axes, so that its cost does not multiply with them.

An `Axis` tells about 31 classes apart, so six axes have 31^6 mixes. But a pattern's value depends
only on a few totals over the axes, such as the flat offset modulo the period. Each is a trait,
and places whose traits all agree form a group. There are a few hundred, however many axes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array

IndexFunction = Callable[[Array], Array]

_MOST_STEPS = 2**20  # from the groups of some axes to those of one more
_LARGEST_KEY = 2**62


@dataclass(frozen=True, eq=False)
class PlaceTrait:
    """The total of one term for each axis. No term is negative."""

    terms: Mapping[int, IndexFunction]
    modulus: int = 0  # of the total, if it has one
    cap: int = 0  # or else totals from this one up are alike

    def reduced(self, totals: Array) -> Array:
        if self.modulus:
            return totals % self.modulus
        return np.minimum(totals, self.cap) if self.cap else totals


Traits = tuple[PlaceTrait, ...]


def any_of(tests: Mapping[int, IndexFunction]) -> PlaceTrait:
    return PlaceTrait(tests, cap=1)


def of_classes(axes: Sequence[Axis]) -> Traits:
    """Those of a tensor of which only the axes are known."""
    return tuple(
        PlaceTrait({d: np.asarray if axis.ramps else axis.class_of})
        for d, axis in enumerate(axes)
        if axis.classes > 1 or axis.ramps
    )


def joined(several: Iterable[Traits]) -> Traits:
    return tuple(dict.fromkeys(trait for traits in several for trait in traits))


def _after(term: IndexFunction, source: IndexFunction | None) -> IndexFunction:
    return term if source is None else lambda index: term(source(index))


def moved(
    traits: Traits, places: Mapping[int, int], sources: Mapping[int, IndexFunction] | None = None
) -> Traits:
    """For a tensor whose axis `places[d]` runs over axis `d`, and that fixes or reduces the rest.

    `sources[d]` gives the index on axis `d` for one on the new axis, where the two differ."""
    found = []
    for trait in traits:
        terms = {
            places[d]: _after(term, (sources or {}).get(d))
            for d, term in trait.terms.items()
            if d in places
        }
        if terms:
            found.append(replace(trait, terms=terms))
    return tuple(found)


class TooManyGroups(Exception):
    pass


def _numbered(columns: Iterable[Array], count: int) -> tuple[Array, Array]:
    """Numbers the distinct rows in order of appearance. Gives each one's first row, and each
    row's number."""
    keys, bound = np.zeros(count, np.int64), 1
    for column in columns:
        radix = int(column.max()) + 1
        if radix > count:
            column, radix = np.unique(column, return_inverse=True)[1], count
        if bound * radix > _LARGEST_KEY:
            keys, bound = np.unique(keys, return_inverse=True)[1], count
        keys, bound = keys * radix + column, bound * radix
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[numbers]


class Groups:
    """Of the indices on some axes: those in one group select the same values from the others.

    They are found one axis after another, and numbered in the order of their first members."""

    def __init__(self, axes: Mapping[int, Axis], traits: Traits) -> None:
        """No axis may ramp or be empty. Raises TooManyGroups."""
        self.axes = list(axes.values())
        # For each axis: by the group of the axes before it and by its class, the group with it.
        self.steps: list[Array] = []
        self.firsts: list[Array] = []  # for each axis, the index of each group's first member
        self.counts = np.ones(1, np.int64)  # of each group's members
        totals = {trait: np.zeros(1, np.int64) for trait in traits}
        for d, axis in axes.items():
            totals = self._add(d, axis, totals)

    def __len__(self) -> int:
        return len(self.counts)

    def _add(self, d: int, axis: Axis, totals: dict[PlaceTrait, Array]) -> dict[PlaceTrait, Array]:
        """Takes and gives each group's totals."""
        if len(self) * axis.classes > _MOST_STEPS:
            raise TooManyGroups
        firsts, counts = axis.members(np.arange(axis.classes))
        order = np.argsort(firsts, kind="stable")
        firsts, counts = firsts[order], counts[order]
        terms = {t: t.terms[d](firsts) if d in t.terms else np.zeros_like(firsts) for t in totals}
        columns = (t.reduced(np.add.outer(totals[t], terms[t])).ravel() for t in totals)
        chosen, numbers = _numbered(columns, len(self) * axis.classes)

        parents, classes = np.divmod(chosen, axis.classes)
        self.steps.append(numbers.reshape(len(self), -1)[:, np.argsort(order)])
        self.firsts = [*(each[parents] for each in self.firsts), firsts[classes]]
        weights = np.multiply.outer(self.counts, counts).ravel()
        self.counts = np.zeros(len(chosen), np.int64)
        np.add.at(self.counts, numbers, weights)
        return {t: t.reduced(totals[t][parents] + terms[t][classes]) for t in totals}

    def of(self, coords: Sequence[Array]) -> Array:
        """The groups at indices, which broadcast, on the first axes or on all of them."""
        group = np.zeros((), np.int64)
        for step, axis, index in zip(self.steps, self.axes, coords, strict=False):
            group = step[group, axis.class_of(index)]
        return group

    def spread(self, values: Array, groups: Array, indices: Sequence[Array | range]) -> Array:
        """`values` has one for each group. Gives those at every combination of these groups, of
        the first axes, with `indices` on each of the others."""
        first = len(self.axes) - len(indices)
        picks = []
        # Until an axis is spread over its indices, `groups` has a column for each of its classes.
        spread: Callable[[Array], Array] = np.asarray
        for step, axis, index in zip(self.steps[first:], self.axes[first:], indices, strict=True):
            present, pick = _renumbered(groups, len(step))
            picks.append(spread(pick))
            groups, spread = step[present], functools.partial(axis.spread, d=1, indices=index)
            if len(index) <= axis.classes:
                groups, spread = spread(groups), np.asarray
        # From the innermost axis outwards, so that most is copied in whole rows.
        result = spread(values[groups])
        for pick in reversed(picks):
            result = result.take(pick, axis=0)
        return result


def _renumbered(groups: Array, count: int) -> tuple[Array, Array]:
    """Those of `count` groups that occur, and each one's place among them."""
    occurs = np.zeros(count, bool)
    occurs[groups] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[groups]

"""Guesses what must grow with an axis, from lengths and numbers that are related to its length."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from largetensor.growth.example import AxisOf, Example
from largetensor.model.dtypes import Array, is_integer

_NO_COINCIDENCE = 32  # a length from which an equal number is likely to be that length
NEAR = 4  # how far a length that follows another may lie from it
_LONGEST_SHAPE = 8
_MOST_INDICES, _MOST_PICKED_BYTES = 2**13, 2**25
_MOST_SEGMENTS = 2**10
_MOST_DOUBT = 6.0


class Relation(NamedTuple):
    """A length that is `scale * length + extra`, where `length` is that of the axis."""

    scale: Fraction = Fraction(1)
    extra: int = 0


SAME = Relation()


@dataclass(frozen=True)
class Ties:
    """By the index of an array or a number in the example. What is not listed stays as it is."""

    axes: Mapping[int, tuple[int, Relation]] = field(default_factory=dict)
    numbers: Mapping[int, Relation] = field(default_factory=dict)
    shapes: Mapping[int, tuple[int, Relation]] = field(default_factory=dict)  # held in an array
    pointers: Mapping[int, int] = field(default_factory=dict)  # with the indices for each row
    offsets: Mapping[int, str] = field(default_factory=dict)  # "bounds", "starts" or "lengths"
    step: int = 1  # the axis has `step * N` elements
    stretch: int = 1  # how many times as long the segments between offsets become

    @property
    def least_step(self) -> int:
        """At which every tied length is a whole number."""
        tied = [each for _, each in (*self.axes.values(), *self.shapes.values())]
        return math.lcm(*(each.scale.denominator for each in (*tied, *self.numbers.values())))


class _Choice(NamedTuple):
    doubt: float
    kind: str = ""  # a field of Ties; empty to stay as it is
    value: object = None


def _relations(other: int, length: int, products: set[int]) -> Iterator[tuple[float, Relation]]:
    """How another length may follow, each with its doubt. `products` are strides and sizes."""
    if other == length:
        yield 0, SAME
    elif other > 1 and other in products:
        yield 0.5, Relation(Fraction(other, length))
    elif length > 1 and other > 1 and (other % length == 0 or length % other == 0):
        yield 1.5, Relation(Fraction(other, length))
    if other != length and other > 0 and abs(other - length) <= NEAR and length > 2:
        yield 1.2 + abs(other - length) / 4, Relation(extra=other - length)
    if other == 1 < length:  # one block, or an axis that is broadcast
        yield 3, Relation(Fraction(1, length))


def _segments(values: Array, length: int) -> str:
    """How a vector splits an axis of this length into segments, if it does."""
    if not (is_integer(values.dtype) and values.ndim == 1 and 1 < values.size <= _MOST_SEGMENTS):
        return ""
    whole = values.astype(np.int64)
    if whole[0] == 0 and whole[-1] <= length and (np.diff(whole) >= 0).all() and whole[-1]:
        return "bounds" if whole[-1] == length else "starts"
    return "lengths" if whole.min() >= 0 and whole.sum() == length else ""


def is_bounds_of_another(example: Example, axis: AxisOf) -> bool:
    index = example.index_of(axis)
    lengths = {n for i, each in enumerate(example.arrays) if i != index for n in each.shape}
    return any(_segments(example.arrays[index].values, n) == "bounds" for n in lengths)


class _Guesses:
    def __init__(
        self, example: Example, axis: AxisOf, least_elements: int, other_lengths: Collection[int]
    ) -> None:
        self._other_lengths = other_lengths
        self._example, self._axis, self._index = example, axis.axis, example.index_of(axis)
        self._array, self._least_elements = example.arrays[self._index], least_elements
        shape = self._array.shape
        self._length = shape[self._axis]
        others = [n for d, n in enumerate(shape) if d != self._axis and n > 1][:6]
        mixes = (itertools.combinations(others, k + 1) for k in range(len(others)))
        self._products = {self._length * math.prod(each) for each in itertools.chain(*mixes)}
        self._is_telling = self._length >= _NO_COINCIDENCE

    def _pointers(self, values: Array) -> Iterator[_Choice]:
        if not is_integer(values.dtype) or values.itemsize < 4 or not values.size:
            return
        row_bytes = self._array.values.nbytes // self._length
        if values.size > _MOST_INDICES or values.size * row_bytes > _MOST_PICKED_BYTES:
            return
        usual = values[values != -100]
        reach = max(int(usual.max(initial=0)) + 1, -int(usual.min(initial=0)))
        if reach <= self._length:
            yield _Choice(0.9, "pointers", 1)
        if self._axis == 0 and self._length < self._array.values.size >= reach:
            yield _Choice(1.9, "pointers", self._array.values.size // self._length)

    def _of_array(self, index: int) -> list[_Choice]:
        array, own = self._example.arrays[index], self._array
        found = []
        for d, length in enumerate(array.shape):
            is_aligned = len(array.shape) - d == len(own.shape) - self._axis
            place = 0 if array.shape == own.shape and d == self._axis else 0.1
            place += 0 if d == self._axis else 0.1 if is_aligned else 0.2
            for doubt, relation in _relations(length, self._length, self._products):
                found.append(_Choice(doubt + place, "axes", (d, relation)))
        # A compiled kernel may run over the end of an array that should have grown.
        is_likely = any(each.doubt < (2 if self._is_telling else 0.4) for each in found)
        found.append(_Choice((2 if self._is_telling else 1) if is_likely else 0))
        found += self._pointers(array.values)
        if is_integer(array.values.dtype) and array.values.ndim == 1:
            for place, entry in enumerate(array.values[: _LONGEST_SHAPE + 1].tolist()):
                for doubt, relation in _relations(entry, self._length, self._products):
                    if array.values.size <= _LONGEST_SHAPE and entry > 1:
                        found.append(_Choice(2 + doubt, "shapes", (place, relation)))
        return found

    def _is_another_axis(self, index: int) -> bool:
        """Given `rows` and `columns`, a C kernel would take wider rows for more of them."""
        numbers, number = self._example.numbers, self._example.numbers[index]
        if number in self._products or number == self._array.values.size:
            return False
        is_in_a_shape = number != self._length and self._length in numbers
        return index in self._other_lengths or (is_in_a_shape and number in self._array.shape)

    def _of_number(self, index: int) -> list[_Choice]:
        """An untied number does no harm, and one that is tied by coincidence may."""
        if self._is_another_axis(index):
            return [_Choice(0)]
        number = int(self._example.numbers[index])
        related = list(_relations(number, self._length, self._products))
        if number == 1:
            related = [(doubt + 1, each) for doubt, each in related if each == SAME]
        if number > 1 < self._length and all(each.extra for _, each in related):
            related.append((1.4, Relation(Fraction(number, self._length))))  # the size of a resize
        is_likely = self._is_telling and any(doubt < 1 for doubt, _ in related)
        more = 0 if self._is_telling else 0.7
        found = [_Choice(more + doubt, "numbers", each) for doubt, each in related]
        return [*found, _Choice(1.5 if is_likely else 0)]

    def _ties(self, indices: Sequence[int], choices: Sequence[_Choice]) -> Ties:
        ties = Ties({self._index: (self._axis, SAME)})
        for index, choice in zip(indices, choices, strict=True):
            if choice.kind:
                getattr(ties, choice.kind)[index] = choice.value
        return ties

    def _segmented(self, ways: Sequence[str]) -> Iterator[Ties]:
        """N counts repeats of all the example's segments, so that no slice cuts one."""
        arrays, length = self._example.arrays, self._length
        found = {i: _segments(each.values, length) for i, each in enumerate(arrays)}
        offsets = {i: way for i, way in found.items() if way in ways and i != self._index}
        if not offsets:
            return
        first, way = next(iter(offsets.items()))
        count = arrays[first].values.size - (way == "bounds")
        stretch = max(1, -(-self._least_elements // self._array.values.size))
        per_segment = Relation(Fraction(count, length * stretch))
        for is_row_first in (True, False) if count == length else (True,):
            lengths = {count: per_segment, count + 1: per_segment._replace(extra=1)}
            lengths = {**lengths, length: SAME} if is_row_first else {length: SAME, **lengths}
            axes = {self._index: (self._axis, SAME)}
            for i, each in enumerate(arrays):
                tied = [(d, lengths[n]) for d, n in enumerate(each.shape[:1]) if n in lengths]
                if tied and i not in offsets and i != self._index:
                    axes[i] = tied[0]
            numbers = {i: lengths[n] for i, n in enumerate(self._example.numbers) if n in lengths}
            for tied_numbers in ({}, numbers) if numbers else ({},):
                yield Ties(axes, tied_numbers, offsets=offsets, stretch=stretch)

    def __iter__(self) -> Iterator[Ties]:
        yield from self._segmented(["bounds"])
        arrays = [i for i in range(len(self._example.arrays)) if i != self._index]
        numbers = list(range(len(self._example.numbers)))
        sites = [*map(self._of_array, arrays), *map(self._of_number, numbers)]
        for choices in sites:
            choices.sort(key=lambda each: each.doubt)
        indices = [*arrays, *numbers]
        likeliest = (self._ties(indices, each) for each in _by_doubt(sites))
        yield next(likeliest)
        yield from self._segmented(["starts", "lengths"])
        yield from itertools.islice(likeliest, 3)
        # Many coincidences, or many true ties, would otherwise come too late.
        stay = [_Choice(0)] * len(sites)
        for most_doubt in (0, 0.8, 1.3, 2.3):
            tied = [next((c for c in s if c.kind and c.doubt < most_doubt), stay[0]) for s in sites]
            yield self._ties(indices, [*tied[: len(arrays)], *stay[len(arrays) :]])
            yield self._ties(indices, tied)
        yield from likeliest


def _by_doubt(sites: Sequence[Sequence[_Choice]]) -> Iterator[list[_Choice]]:
    """One choice for each site, from the least doubt in all."""
    start = (0,) * len(sites)
    waiting, seen = [(0.0, start)], {start}
    while waiting and waiting[0][0] <= _MOST_DOUBT:
        doubt, places = heapq.heappop(waiting)
        yield [choices[place] for choices, place in zip(sites, places, strict=True)]
        for i, (choices, place) in enumerate(zip(sites, places, strict=True)):
            following = (*places[:i], place + 1, *places[i + 1 :])
            if place + 1 < len(choices) and following not in seen:
                seen.add(following)
                more = choices[place + 1].doubt - choices[place].doubt
                heapq.heappush(waiting, (doubt + more, following))


def guess_ties(
    example: Example, axis: AxisOf, least_elements: int, most: int, other_lengths: Collection[int]
) -> list[Ties]:
    """The likeliest first. A repeat of the example's segments is given `least_elements`.
    `other_lengths` are the numbers that are known to be the lengths of the array's other axes."""
    found: list[Ties] = []
    for ties in _Guesses(example, axis, least_elements, other_lengths):
        if ties not in found:
            found.append(ties)
        if len(found) == most:
            break
    return found

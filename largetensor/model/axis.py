"""One dimension of a virtual tensor: which of its indices hold the same values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from largetensor.model.dtypes import Array

# A dense axis up to this long joins a periodic one as marks, instead of making it dense.
_MOST_MARKS = 2**20
_COPIED_TURNS = 32


class AxisStretch(NamedTuple):
    start: int
    stop: int
    segment: int | None  # which cuts it lies between; None for a stretch of marks


def _inside(indices: Iterable[int] | Array, low: int, high: int) -> Array:
    values = np.asarray(indices if isinstance(indices, np.ndarray) else list(indices), np.int64)
    return np.unique(values[(values >= low) & (values < high)]) if values.size else values.ravel()


def as_array(indices: Array | range) -> Array:
    return np.arange(indices.start, indices.stop) if isinstance(indices, range) else indices


class Axis:
    """Indices share a class when they lie between the same cuts and are equal modulo the period.

    Each mark is a class of its own. On an axis that `ramps`, the members of a class do not hold
    one value: each period adds a constant, which may differ between classes.
    """

    def __init__(
        self,
        length: int,
        period: int | None = None,
        marks: Iterable[int] | Array = (),
        cuts: Iterable[int] | Array = (),
        ramps: bool = False,
    ) -> None:
        self.length = length
        self.period = max(1, length if period is None else min(period, length))
        self.dense = self.period >= length
        self.marks = _inside(() if self.dense else marks, 0, length)
        self.cuts = _inside(() if self.dense else cuts, 1, length)
        self.ramps = ramps and not self.dense
        self._bounds = np.concatenate(([0], self.cuts, [length]))
        self._first_class = np.cumsum([0, *np.minimum(np.diff(self._bounds), self.period)])
        self._unmarked_classes = int(self._first_class[-1])
        self.classes = self._unmarked_classes + len(self.marks)

    def __repr__(self) -> str:
        ramps = ", ramps=True" if self.ramps else ""
        return f"Axis({self.length}, {self.period}, {self.marks}, {self.cuts}{ramps})"

    def _unmarked_class_of(self, indices: Array) -> Array:
        segment = np.searchsorted(self.cuts, indices, side="right") if len(self.cuts) else 0
        classes: Array = (
            self._first_class[segment] + (indices - self._bounds[segment]) % self.period
        )
        return classes

    def class_of(self, indices: Array) -> Array:
        if self.dense or indices.size == 0:
            return indices
        classes = self._unmarked_class_of(indices)
        low, high = np.searchsorted(self.marks, (indices.min(), indices.max() + 1))
        if low == high:
            return classes
        nearest = np.minimum(np.searchsorted(self.marks, indices), len(self.marks) - 1)
        return np.where(self.marks[nearest] == indices, self._unmarked_classes + nearest, classes)

    def spread(self, values: Array, d: int, indices: Array | range) -> Array:
        """Axis `d` of `values` has one entry for each class. Gives those at these indices."""
        is_long = len(indices) > 2 * _COPIED_TURNS * self.period * (len(self.cuts) + 1)
        if not (isinstance(indices, range) and is_long):
            return values.take(self.class_of(as_array(indices)), axis=d)
        # Copying whole periods is much quicker than looking up each index.
        result = np.empty((*values.shape[:d], len(indices), *values.shape[d + 1 :]), values.dtype)
        source, target = np.moveaxis(values, d, 0), np.moveaxis(result, d, 0)
        start, stop, size = indices.start, indices.stop, _COPIED_TURNS * self.period
        cuts = self.cuts[(self.cuts > start) & (self.cuts < stop)]
        for first, end in itertools.pairwise([start, *cuts.tolist(), stop]):
            block = values.take(
                self._unmarked_class_of(np.arange(first, first + size)[: end - first]), d
            )
            block, part = np.moveaxis(block, d, 0), target[first - start : end - start]
            turns = len(part) // len(block)
            whole = turns * len(block)
            part[:whole].reshape(turns, *block.shape)[...] = block
            part[whole:] = block[: len(part) - whole]
        low, high = np.searchsorted(self.marks, (start, stop))
        target[self.marks[low:high] - start] = source[self._unmarked_classes :][low:high]
        return result

    @cached_property
    def _classes_under_marks(self) -> Array:
        return np.sort(self._unmarked_class_of(self.marks))

    def members(self, classes: Array) -> tuple[Array, Array]:
        """Each class's first index and count. One that marks have emptied gives a mark and 0."""
        unmarked = np.minimum(classes, self._unmarked_classes - 1)
        segment = np.searchsorted(self._first_class, unmarked, side="right") - 1
        first = self._bounds[segment] + unmarked - self._first_class[segment]
        count = (self._bounds[segment + 1] - first - 1) // self.period + 1
        if len(self.marks) == 0:
            return first, count
        covered = self._classes_under_marks
        count -= np.searchsorted(covered, unmarked, "right") - np.searchsorted(covered, unmarked)
        while (hidden := np.isin(first, self.marks) & (count > 0)).any():
            first += hidden * self.period
        is_mark = classes >= self._unmarked_classes
        marks = self.marks[np.maximum(classes - self._unmarked_classes, 0)]
        return np.where(is_mark, marks, first), np.where(is_mark, 1, count)

    def first_of(self, classes: Array) -> Array:
        if self.dense:
            return classes
        return self.firsts[classes] if self.classes <= classes.size else self.members(classes)[0]

    @cached_property
    def firsts(self) -> Array:
        classes = np.arange(self.classes)
        return classes if self.dense else self.members(classes)[0]

    def stretches(self) -> Iterator[AxisStretch]:
        """The axis in order, broken at each cut and around each group of adjacent marks."""
        group_edges = np.setxor1d(self.marks, self.marks + 1)
        edges = np.union1d(self._bounds, group_edges)
        marked = np.isin(edges[:-1], self.marks)
        segments = np.searchsorted(self.cuts, edges[:-1], side="right")
        for start, stop, is_mark, segment in zip(edges, edges[1:], marked, segments, strict=False):
            yield AxisStretch(int(start), int(stop), None if is_mark else int(segment))

    def without_ramp(self) -> Axis:
        """For a function that does not keep a constant step constant."""
        return Axis(self.length) if self.ramps else self

    def marks_as_cuts(self, ramps: bool) -> Axis:
        cuts = np.concatenate((self.cuts, self.marks, self.marks + 1))
        return Axis(self.length, self.period, (), cuts, ramps)

    def sliced(self, indices: range) -> Axis:
        start, step = indices.start, indices.step
        if self.dense or len(indices) <= 1:
            return Axis(len(indices))
        marks = (self.marks[(self.marks - start) % step == 0] - start) // step
        cuts = -((start - self.cuts) // step) if step > 0 else (start - self.cuts) // -step + 1
        period = self.period // math.gcd(self.period, step)
        return Axis(len(indices), period, marks, cuts, self.ramps)

    def scattered(self, indices: range, length: int) -> Axis:
        """The inverse of `sliced`: these classes at `indices`, one or more, and others around."""
        start, step = indices.start, indices.step
        cuts = start + self.cuts * step
        if step < 0:  # a cut lies before its index, and reversing puts it after
            cuts = cuts + 1
        ends = (min(start, indices[-1]), max(start, indices[-1]) + 1)
        marks, period = self._as_marks_and_period()
        return Axis(length, period * abs(step), start + marks * step, [*cuts, *ends], self.ramps)

    def _as_marks_and_period(self) -> tuple[Array, int]:
        if self.dense and self.length <= _MOST_MARKS:
            return np.arange(self.length), 1
        return self.marks, self.period

    @staticmethod
    def common(axes: Sequence[Axis]) -> Axis:
        """An axis that tells apart whatever any of these, all of one length, tells apart."""
        if len(axes) == 1:
            return axes[0]
        return Axis(
            axes[0].length,
            math.lcm(*(axis.period for axis in axes)),
            np.concatenate([axis.marks for axis in axes]),
            np.concatenate([axis.cuts for axis in axes]),
            any(axis.ramps for axis in axes),
        )

    @staticmethod
    def joined(axes: Sequence[Axis]) -> Axis:
        marks, cuts, period, length = [], [], 1, 0
        for axis in axes:
            own_marks, own_period = axis._as_marks_and_period()
            marks.append(own_marks + length)
            cuts.append(np.append(axis.cuts, 0) + length)
            period = math.lcm(period, own_period)
            length += axis.length
        if all(axis.dense for axis in axes):
            return Axis(length)
        ramps = any(axis.ramps for axis in axes)
        return Axis(length, period, np.concatenate(marks), np.concatenate(cuts), ramps)

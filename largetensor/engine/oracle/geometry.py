"""Which axes follow N, and how rows of N map onto them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.errors import UsageError

Shape = tuple[int, ...]
MEASURED_AT = 2**12 * 15  # divisible by the usual block sizes, so that slopes come out exact
NOT_ROW_WISE = "so rows cannot be checked one slice at a time. Pass expect= or verify="


class Growth(NamedTuple):
    """Axis `axis` of a tensor has `slope * N + extra` elements, where that is a whole number."""

    axis: int
    slope: Fraction
    extra: int

    @staticmethod
    def between(name: str, n: int, shape: Shape, doubled: Shape) -> Growth | None:
        """From a tensor's shapes at N = n and at twice that. None if they are the same."""
        if shape == doubled:
            return None
        changed = [d for d, (a, b) in enumerate(zip(shape, doubled, strict=False)) if a != b]
        if len(shape) != len(doubled) or len(changed) > 1 or doubled < shape:
            raise UsageError(
                f"{name} does not grow along one axis: it is {shape} at N = {n} and {doubled} "
                f"at N = {2 * n}, {NOT_ROW_WISE}"
            )
        gain = doubled[changed[0]] - shape[changed[0]]
        return Growth(changed[0], Fraction(gain, n), shape[changed[0]] - gain)


def cut_at(axis: Axis, *cuts: int) -> Axis:
    return Axis(axis.length, axis.period, axis.marks, [*axis.cuts, *cuts], axis.ramps)


class RowWindow(NamedTuple):
    """Units `start` to `stop` go through the kernel; those from `first` to `last` come out true."""

    start: int
    stop: int
    first: int
    last: int


class Units:
    """N's rows, in the smallest groups that every growing axis has a whole number of elements for.

    The last unit also holds the rows that are left over.
    """

    def __init__(self, n: int, growths: Sequence[Growth], halo: int) -> None:
        self.n = n
        self.rows = math.lcm(*(growth.slope.denominator for growth in growths))
        self.count = max(1, n // self.rows)
        # An axis with extra elements, such as a padded one, reaches into its neighbours too.
        overlap = max((math.ceil(abs(g.extra) / self.width(g)) for g in growths), default=0)
        self.halo = max(overlap, math.ceil(halo / self.rows))

    def width(self, growth: Growth) -> int:
        return int(growth.slope * self.rows)

    def rows_in(self, start: int, stop: int) -> int:
        return (self.n if stop == self.count else stop * self.rows) - start * self.rows

    def classes(self, inputs: Sequence[tuple[Growth, Axis]]) -> Axis:
        """Units of one class see the same inputs, halo included."""
        special, cuts, period = [np.array([0, self.count - 1])], [np.empty(0, np.int64)], 1
        for growth, axis in inputs:
            width, plain = self.width(growth), axis.without_ramp()
            special.append(np.concatenate((plain.marks, plain.cuts)) // width)
            cuts.append(plain.cuts // width)
            own = self.count if plain.dense else plain.period // math.gcd(plain.period, width)
            period = math.lcm(period, own)
        marks = np.unique(np.concatenate(special))[:, None] + np.arange(-self.halo, self.halo + 1)
        return Axis(self.count, period, marks.reshape(-1), np.concatenate(cuts))

    def spread(self, classes: Axis, growth: Growth, length: int) -> Axis:
        """The axis of an output whose units have these classes."""
        width = self.width(growth)
        marks = (classes.marks[:, None] * width + np.arange(width)).reshape(-1)
        tail = np.arange(min(length, (self.count - 1) * width), length)
        period = length if classes.dense else classes.period * width
        return Axis(length, period, np.concatenate((marks, tail)), classes.cuts * width)

    def windows(self, units: Sequence[int], size: int) -> Iterator[RowWindow]:
        """Windows that cover the sorted units. They have one size, which spares compilers."""
        size, covered = min(self.count, size + 2 * self.halo), -1
        for unit in units:
            if unit > covered:
                start = max(0, min(unit - self.halo, self.count - size))
                stop = start + size
                covered = stop - 1 - (self.halo if stop < self.count else 0)
                yield RowWindow(start, stop, unit, covered)

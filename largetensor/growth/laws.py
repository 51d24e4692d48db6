"""Finds how each output follows N, by comparing a call with calls on its parts. Runs in the worker.

The rows are drawn at random and unevenly. On a pattern's own rows, which repeat, a median or a
normalisation would look like a kernel whose rows are independent.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.case import (
    COMBINATIONS,
    CUMSUM,
    FLAT_POSITION,
    PICKED,
    POSITION,
    REVERSED,
    UNCHECKED,
    Case,
)
from largetensor.engine.oracle.combining import Share, combined
from largetensor.engine.oracle.geometry import Growth, Units
from largetensor.engine.oracle.ordered import steps_of
from largetensor.engine.oracle.picking import KEPT_AT_EACH_END, PICKING, RowPicker
from largetensor.engine.oracle.slices import SliceOutput
from largetensor.engine.oracle.tolerances import alike, slice_tolerance
from largetensor.model.dtypes import Array, is_float, is_integer, widest
from largetensor.model.errors import UsageError
from largetensor.model.sources import FIRST_PERIOD, POISON
from largetensor.model.tensor import Tensor
from largetensor.model.tolerance import Tolerance

_CONSTANT = "constant"
_LEAST_SOURCE = 4 * FIRST_PERIOD
_FASTER = 1.2  # than N, over a doubling


class SuperLinear(UsageError):
    """Its cost grows faster than the axis."""


class Laws(NamedTuple):
    ways: tuple[str | None, ...]  # for each output, as in `combine`
    halo: int  # in rows
    is_reached: bool  # whether the late rows are used at all
    is_random: bool
    growing: tuple[bool, ...]  # for each output, whether it grows
    has_floats: bool  # among the outputs that a gradient can be checked through
    is_constant: bool = False  # whether these values leave a reduced output the same for any rows
    is_uniform: bool = False  # whether outputs grow, and each holds one value all over


class _Split(NamedTuple):
    whole: list[SliceOutput]
    left: list[SliceOutput]
    right: list[SliceOutput]


def _wrong_rows(whole: Array, part: Array, axis: int) -> Array:
    tolerance = slice_tolerance(Tensor.from_array(part)) or Tolerance()
    others = tuple(d for d in range(part.ndim) if d != axis)
    return np.flatnonzero(~tolerance.accepts(whole, part).all(axis=others))


def _overlap(whole: Array, left: Array, right: Array, axis: int) -> float:
    """How many elements at the cut differ from those of the whole."""
    shapes = {each.shape[:axis] + each.shape[axis + 1 :] for each in (whole, left, right)}
    if len(shapes) > 1 or min(each.ndim for each in (whole, left, right)) <= axis:
        return math.inf
    length, before, after = (each.shape[axis] for each in (whole, left, right))
    if max(before, after) > length:
        return math.inf
    head = _wrong_rows(whole.take(range(before), axis), left, axis)
    tail = _wrong_rows(whole.take(range(length - after, length), axis), right, axis)
    return max(before - int(head.min(initial=before)), int(tail.max(initial=-1)) + 1)


def varies(values: Array) -> bool:
    return bool(values.size and (values != values.flat[0]).any())


def _error(got: Array, wanted: Array) -> float:
    wide = np.complex128
    return float(np.nan_to_num(np.abs(got.astype(wide) - wanted.astype(wide))).sum())


class LawSearch:
    """Each part has `rows` rows."""

    def __init__(self, case: Case, rows: int, keeps_order: bool, is_brief: bool) -> None:
        self._picker, self._rows = RowPicker(case), rows
        self._keeps_order, self._is_brief = keeps_order, is_brief
        self._random = np.random.default_rng(case.settings.seed)
        self._growths, self._irregular = self._output_growths()
        growths = [each for each in (*self._picker.slices.growths, *self._growths) if each]
        unit = Units(1, growths, 0).rows
        self._n = unit * max(_LEAST_SOURCE, 4 * self._picker.least_rows(), 2 * rows // unit)
        self._units, self._count = Units(self._n, growths, 0), rows // unit
        self._source = case.resolved(self._n).arguments
        self._pointed = self._picker.pointed_to(self._source, self._units)

    def _output_growths(self) -> tuple[list[Growth | None], set[int]]:
        rows = self._rows * -(-self._picker.least_rows() // self._rows)
        runs = [self._picker.slices.run(k * rows, POISON) for k in (1, 2, 3)]
        if len({len(each) for each in runs}) > 1:
            raise UsageError("the number of its outputs grows with it")
        growths, irregular = list[Growth | None](), set[int]()
        for i, (a, b, c) in enumerate(zip(*([o.values for o in run] for run in runs), strict=True)):
            gains = b.size - a.size, c.size - b.size
            is_square = sum(m > n for m, n in zip(b.shape, a.shape, strict=False)) > 1
            if is_square or (gains[0] > 2 * rows and gains[1] > _FASTER * gains[0] > 2 * a.size):
                shapes = f"{a.shape} becomes {b.shape} when it doubles"
                raise SuperLinear(f"output {i} grows faster than the axis: {shapes}")
            try:
                growth = Growth.between("", rows, a.shape, b.shape)
            except UsageError:
                growth = None
            is_regular = gains[0] == gains[1] and (growth or a.shape == b.shape == c.shape)
            if not is_regular or (growth and self._rows % growth.slope.denominator):
                irregular.add(i)
            growths.append(None if i in irregular else growth)
        return growths, irregular

    def _run(self, *chosen: Array) -> list[SliceOutput]:
        results = self._picker.run(self._source, self._units, np.concatenate(chosen))
        if len(results) != len(self._growths):
            raise UsageError("the number of its outputs changes")
        return results

    def _plain(self, count: int) -> Array:
        return self._random.integers(0, self._units.count - 2, count)

    def _extreme(self, *from_the_end: int) -> Array:
        """The last two rows hold a pattern's extremes."""
        rows = [self._units.count - each for each in from_the_end]
        return np.resize([*rows, int(self._plain(1)[0])], self._count)

    def _split(self, left: Array, right: Array) -> _Split:
        if self._keeps_order:
            left, right = np.split(np.sort(np.concatenate([left, right])), 2)
        self._last = left, right
        return _Split(self._run(left, right), self._run(left), self._run(right))

    @functools.cached_property
    def _splits(self) -> list[_Split]:
        plain = functools.partial(self._plain, self._count)
        draws = [(self._extreme(1, 2, 1, 1), plain()), (self._extreme(2), self._extreme(1))]
        draws += [] if self._is_brief else [(plain(), plain())]
        return [self._split(left, right) for left, right in draws]

    def _reach(self, i: int, axis: int, turned: Callable[[Array], Array] = np.asarray) -> float:
        arrays = ([turned(run[i].values) for run in split] for split in self._splits)
        return max(_overlap(whole, left, right, axis) for whole, left, right in arrays)

    def _along(self, i: int, growth: Growth) -> tuple[str | None, int]:
        """With the halo that it needs."""
        axis, slope = growth.axis, growth.slope
        reach = self._reach(i, axis)
        if 3 * reach <= slope * self._rows:
            # How far a row reaches may depend on the values, as in a median filter.
            return None, math.ceil(max(2 * reach + bool(reach), abs(growth.extra)) / slope)
        if not growth.extra and self._units.rows == 1:
            if self._reach(i, axis, lambda values: np.flip(values, axis)) == 0:
                return REVERSED, 0
            is_number = self._splits[0].whole[i].values.dtype.kind != "b"
            if is_number and self._reach(i, axis, lambda values: steps_of(values, axis)) <= 1:
                return CUMSUM, 0
        return UNCHECKED, 0

    def _merge_error(self, i: int, how: str) -> float:
        error = 0.0
        for whole, *parts in self._splits:
            got = whole[i].values
            if any(part[i].values.shape != got.shape for part in parts):
                return math.inf
            shares = [Share(part, 0, 1, self._rows) for part in parts]
            with np.errstate(all="ignore"):
                wanted, terms = combined(how, i, shares, 2 * self._rows)
            wanted = wanted.astype(widest(wanted.dtype)) if got.dtype.kind == "b" else wanted
            tolerance = slice_tolerance(Tensor.from_array(wanted), terms) or Tolerance()
            if not tolerance.accepts(np.atleast_1d(got), np.atleast_1d(wanted)).all():
                return math.inf
            error += _error(got, wanted)
        return error

    def _merged(self, i: int) -> str:
        first, *others = (run[i].values for split in self._splits for run in split)
        if all(np.array_equal(first, each, equal_nan=True) for each in others):  # -0 is 0 too
            return UNCHECKED if self._counts_rows(i) else _CONSTANT
        ways = ("min", "max") if first.dtype.kind == "b" else COMBINATIONS
        errors = {how: self._merge_error(i, how) for how in ways}
        best = min(errors, key=errors.__getitem__)
        if errors[best] == math.inf or (best in ("min", "max") and self._counts_rows(i)):
            return UNCHECKED
        return best

    def _counts_rows(self, i: int) -> bool:
        """Whether it matters how often a row occurs. On rows that are much alike, a median or a
        threshold passes for a maximum, or for a constant."""
        with contextlib.suppress(UsageError):  # as when it takes only whole blocks
            found = [] if self._is_brief else [results[i].values for _, results in self._repeats]
            return not all(alike(found[0], each) for each in found[1:])
        return False

    @functools.cached_property
    def _repeats(self) -> list[tuple[Array, list[SliceOutput]]]:
        """A choice of rows, and then the same with one of them many times more."""
        last, end = self._units.count, KEPT_AT_EACH_END
        head, tail = np.arange(end), np.arange(last - end, last)
        drawn = self._random.choice(np.arange(end, last - end), end, replace=False)
        middle = np.setdiff1d(np.union1d(drawn, self._pointed), np.concatenate([head, tail]))
        free = np.setdiff1d(middle, self._pointed)
        choices = [np.concatenate([head, middle, tail])]
        times = 3 if self._count >= len(choices[0]) else 1  # where rows are small, it outweighs all
        for row in self._random.permutation(free)[: 2 if self._is_brief else None]:
            many = np.full(times * len(choices[0]) + len(choices), row)
            # A running maximum changes what follows the extremes.
            extremes = np.setdiff1d(tail[-2:], self._pointed) if len(choices) > 1 else many[:0]
            chosen = np.concatenate([head, middle, extremes, many, free, tail])
            choices.append(np.sort(chosen) if self._keeps_order else chosen)
        return [(chosen, self._run(chosen)) for chosen in choices]

    def _is_picked(self, i: int, how: str) -> bool:
        growth, found = self._growths[i], []
        base = self._repeats[0][0]
        for chosen, results in self._repeats:
            values = results[i].values
            if how != PICKED:
                values = self._picker.position(how, values, self._n, self._units, chosen)
            found.append(values)
            if growth:
                width = self._units.width(growth)
                if growth.extra or values.shape[growth.axis] != width * len(chosen):
                    return False
                places = np.searchsorted(base, chosen)[:, None] * width + np.arange(width)
                if not alike(found[0].take(places.ravel(), growth.axis), values):
                    return False
            elif not alike(found[0], values):
                return False
        return len(found) > 1

    def _picked(self, i: int) -> str:
        try:
            dtype = self._repeats[0][1][i].values.dtype
        except UsageError:  # as when it takes only whole blocks
            return UNCHECKED
        ways = (PICKED, POSITION, FLAT_POSITION) if is_integer(dtype) else (PICKED,)
        fitting = [how for how in ways if self._is_picked(i, how)]
        return fitting[0] if fitting else UNCHECKED

    def _is_reached(self, runs: Sequence[list[SliceOutput]]) -> bool:
        """`runs` have the same first half. A length that should have grown leaves the rest idle."""
        for i, growth in enumerate(self._growths):
            (first, before), (second, _) = (run[i] for run in runs)
            if i in self._irregular or (not growth and not alike(first, second)):
                return True
            if growth:
                late = range(first.shape[growth.axis] * 3 // 4, first.shape[growth.axis])
                values = first.take(late, growth.axis)
                if before is not None:
                    is_used = values.tobytes() != before.take(late, growth.axis).tobytes()
                else:
                    is_poison = (np.ascontiguousarray(values).view(np.uint8) == POISON).all()
                    is_used = not is_poison and bool(values.any() or not first.any())
                if is_used:
                    return True
        return False

    def _by_indices(self) -> Laws:
        chosen, results = self._repeats[0]
        again = self._run(chosen)
        is_random = not all(alike(a.values, b.values) for a, b in zip(results, again, strict=True))
        ways = [self._picked(i) for i in range(len(self._growths))]
        return self._laws(ways, 0, True, is_random, results)

    def _laws(
        self,
        ways: Sequence[str | None],
        halo: int,
        is_reached: bool,
        is_random: bool,
        results: list[SliceOutput],
    ) -> Laws:
        is_whole = set(ways) in ({PICKED}, {UNCHECKED})
        has_floats = any(
            is_float(each.values.dtype) and (is_whole or how in (None, "sum", "mean"))
            for i, (how, each) in enumerate(zip(ways, results, strict=True))
            if i not in self._irregular
        )
        growing = tuple(bool(g) or i in self._irregular for i, g in enumerate(self._growths))
        return Laws(tuple(ways), halo, is_reached, is_random, growing, has_floats)

    def find(self) -> Laws:
        if len(self._pointed):
            return self._by_indices()
        results = self._splits[-1].whole
        left, right = self._last
        again = self._run(left, right)
        ways: list[str | None] = []
        halo, is_random = 0, False
        for i, growth in enumerate(self._growths):
            how: str | None = UNCHECKED
            if not alike(results[i].values, again[i].values):
                is_random = True
            elif i not in self._irregular:
                how, own = self._along(i, growth) if growth else (self._merged(i), 0)
                how, halo = self._picked(i) if how == UNCHECKED else how, max(halo, own)
            ways.append(how)
        is_constant = _CONSTANT in ways
        if is_constant:
            # Beside rows it is a parameter. Alone, it may be an `any`.
            is_beside = any(how not in (_CONSTANT, UNCHECKED, *PICKING) for how in ways)
            ways = [(None if is_beside else PICKED) if how == _CONSTANT else how for how in ways]
        if halo or CUMSUM in ways:
            ways = [UNCHECKED if how in COMBINATIONS else how for how in ways]
        last = self._units.count - 1
        lates = (np.full(len(right), row) for row in (last, right[0], last - 1))
        is_reached = any(how in COMBINATIONS for how in ways) or any(
            self._is_reached([results, self._run(left, late)]) for late in lates
        )
        laws = self._laws(ways, halo, is_reached, is_random, results)
        is_uniform = any(laws.growing) and not any(varies(each.values) for each in results)
        return laws._replace(is_constant=is_constant, is_uniform=is_uniform)

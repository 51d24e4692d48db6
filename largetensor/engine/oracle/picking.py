"""The oracle of a kernel that picks rows: by indices, by their values or by their place.

Such a kernel gives the same answer when rows that only repeat others are left out. So it runs once,
on one row of each class and on those that indices point to, and the places are mapped back.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from largetensor.engine.arguments import Resolved, virtuals_of
from largetensor.engine.case import FLAT_POSITION, PICKED, POSITION, Case
from largetensor.engine.oracle.expectation import Expectation, Expected
from largetensor.engine.oracle.forms import OutputForm, output_forms
from largetensor.engine.oracle.geometry import MEASURED_AT, NOT_ROW_WISE, Growth, Units
from largetensor.engine.oracle.slices import SliceOutput, Slices
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.engine.poison import unused_poison
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_integer, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.laws import move
from largetensor.model.nesting import replaced
from largetensor.model.sources import POISON, poisoned
from largetensor.model.tensor import Tensor, afford
from largetensor.model.virtual import Virtual

PICKING = (PICKED, POSITION, FLAT_POSITION)
KEPT_AT_EACH_END = 8  # units, so that `x[3]` and `x[-2]` keep their meaning
_MOST_UNITS = 20_000
_LEAST_PROBE = 12


class RowPicker:
    """Calls a kernel on any choice of its inputs' rows."""

    def __init__(self, case: Case) -> None:
        self._case, self.slices = case, Slices(dataclasses.replace(case, follows=None))

    @functools.cached_property
    def _pointers(self) -> dict[int, int]:
        """By place among the virtual tensors: how far its last index moves with each row."""
        small, large = (self._case.resolved(n) for n in (MEASURED_AT, 2 * MEASURED_AT))
        if small.index_spaces == large.index_spaces:
            return {}
        found = {}
        pairs = zip(virtuals_of(small.arguments), virtuals_of(large.arguments), strict=True)
        for i, ((_, a), (_, b)) in enumerate(pairs):
            if a.shape == b.shape and a.size and is_integer(a.dtype):
                gain = int(b.dense().max()) - int(a.dense().max())
                if gain >= MEASURED_AT:
                    found[i] = gain // MEASURED_AT
        return found

    def pointed_to(self, resolved: Resolved, units: Units) -> Array:
        tensors = [each for _, each in virtuals_of(resolved)]
        places = (tensors[i].dense().ravel() // (w * units.rows) for i, w in self._pointers.items())
        found = np.concatenate([np.empty(0, np.int64), *(each.astype(np.int64) for each in places)])
        return np.unique(np.minimum(found, units.count - 1))

    def least_rows(self) -> int:
        """For the indices to be distinct."""
        tensors = virtuals_of(self._case.resolved(MEASURED_AT).arguments)
        return max((-(-tensors[i][1].size // w) for i, w in self._pointers.items()), default=1)

    def run(
        self, resolved: Resolved, units: Units, chosen: Array, poison: int = POISON
    ) -> list[SliceOutput]:
        """`chosen` are units, and hold those that indices point to."""
        rows = (len(chosen) - 1) * units.rows + units.rows_in(chosen[-1], chosen[-1] + 1)
        picked = {}
        for i, (_, each) in enumerate(virtuals_of(resolved)):
            if growth := self.slices.growths[i]:
                places = _elements(chosen, units.width(growth), _length(growth, rows))
                picked[id(each)] = move.take(each.tensor, places, growth.axis, "clip")
            elif i in self._pointers:
                width = self._pointers[i] * units.rows
                moved = _moved(each.dense().astype(np.int64), chosen, width, units.count)
                picked[id(each)] = Tensor.from_array(moved.astype(each.dtype))
        source = replaced(resolved, lambda v: Virtual(picked[id(v)]) if id(v) in picked else v)
        return self.slices.run(rows, poison, source)

    def position(self, how: str, values: Array, n: int, units: Units, chosen: Array) -> Array:
        """From places among the chosen units to places in the whole of the first input along N.
        What stands for "nowhere" is negative, or else the length."""
        tensors = virtuals_of(self._case.resolved(n).arguments)
        first, growth = next((i, g) for i, g in enumerate(self.slices.growths) if g)
        shape, width = tensors[first][1].shape, units.width(growth)
        rows = (len(chosen) - 1) * units.rows + units.rows_in(chosen[-1], chosen[-1] + 1)
        length, whole = _length(growth, rows), shape[growth.axis]
        places = _elements(chosen, width, length)
        values = values.astype(np.int64)
        if how == POSITION:
            found = np.append(places, whole)[np.clip(values, 0, length)]
            found = np.where(values > length, values, found)  # which is no position
        else:
            inner = math.prod(shape[growth.axis + 1 :])
            outer, rest = np.divmod(np.maximum(values, 0), length * inner)
            found = (outer * whole + places[rest // inner]) * inner + rest % inner
            found = np.where(outer < math.prod(shape[: growth.axis]), found, math.prod(shape))
        return np.where(values < 0, values, found)


def _length(growth: Growth, rows: int) -> int:
    return int(growth.slope * rows) + growth.extra


def _elements(chosen: Array, width: int, length: int) -> Array:
    """The first `length` elements of these units. The last unit has what is left over."""
    unit = np.minimum(np.arange(length) // width, len(chosen) - 1)
    found: Array = chosen[unit] * width + np.arange(length) - unit * width
    return found


def _moved(elements: Array, chosen: Array, width: int, count: int) -> Array:
    """The inverse of `_elements`."""
    unit = np.minimum(elements // width, count - 1)
    order = np.argsort(chosen, kind="stable")
    place = order[np.searchsorted(chosen[order], unit)]
    return np.asarray(elements + (place - unit) * width)


class PickOracle(Expectation):
    """It judges the outputs that `combine` gives it, and leaves the others unchecked."""

    advice = (
        "the call gives another result when repeated rows are left out, so it does not just pick "
        "rows. Pass expect= or verify="
    )

    def __init__(self, case: Case) -> None:
        self._case, self._picker, self._poison = case, RowPicker(case), POISON

    @property
    def _forms(self) -> list[OutputForm]:
        if "picked forms" not in self._case.learnt:
            whole = Units(1, [each for each in self._picker.slices.growths if each], 0).rows
            blocks = -(-self._picker.least_rows() // (_LEAST_PROBE * whole))
            found = output_forms(self._picker.slices, blocks * _LEAST_PROBE * whole)
            self._case.learnt["picked forms"] = found
        forms: list[OutputForm] = self._case.learnt["picked forms"]
        return forms

    def shapes(self, resolved: Resolved, n: int) -> list[Any]:
        return [
            poisoned(form.shape_with(max(0, form.shape[form.growth.axis].at(n))), form.dtype)
            if form.growth
            else None
            for form in self._forms
        ]

    def with_poison(self, resolved: Resolved, n: int) -> tuple[list[Expected], int]:
        expected = self.values(resolved, n)
        if (poison := unused_poison(each.value for each in expected)) != self._poison:
            self._poison = poison
            expected = self.values(resolved, n)
        return expected, self._poison

    def _classes(self, resolved: Resolved, units: Units) -> Axis:
        pairs = zip(self._picker.slices.growths, virtuals_of(resolved), strict=True)
        plain = units.classes(
            [(g, v.tensor.axes[g.axis]) for g, (_, v) in pairs if g and not v.tensor.uninitialised]
        )
        # Of equal rows, the last may be the one that counts.
        last = KEPT_AT_EACH_END + (0 if plain.dense else plain.period)
        marks = [plain.marks, np.arange(KEPT_AT_EACH_END), self._picker.pointed_to(resolved, units)]
        marks += [np.arange(end - last, end) for end in (*plain.cuts, units.count)]
        classes = Axis(units.count, plain.period, np.concatenate(marks), plain.cuts)
        if classes.classes > _MOST_UNITS:
            raise UsageError(
                f"the inputs do not repeat along N, or have too many indices into it: the oracle "
                f"would take {classes.classes:,} rows. Pass expect="
            )
        afford(classes.classes)
        return classes

    def values(self, resolved: Resolved, n: int) -> list[Expected]:
        forms, ways = self._forms, self._case.ways(len(self._forms))
        growths = [*self._picker.slices.growths, *(each.growth for each in forms)]
        units = Units(n, [each for each in growths if each], 0)
        classes = self._classes(resolved, units)
        chosen = np.union1d(classes.firsts, [units.count - 1])
        results = self._picker.run(resolved, units, chosen, self._poison)

        def expected(i: int) -> Expected:
            values, growth = results[i].values, forms[i].growth
            if ways[i] not in PICKING or not is_numeric(values.dtype):
                return Expected(None)
            if ways[i] != PICKED:
                values = self._picker.position(str(ways[i]), values, n, units, chosen)
            axes = [Axis(length) for length in values.shape]
            if growth:
                length = forms[i].shape[growth.axis].at(n)
                axis = axes[growth.axis] = units.spread(classes, growth, length)
                places = _moved(axis.firsts, chosen, units.width(growth), units.count)
                if places.max() >= values.shape[growth.axis]:
                    raise UsageError(f"the shape of output {i} is irregular, {NOT_ROW_WISE}")
                values = values.take(places, growth.axis)
            tensor = Tensor.from_core(axes, values)
            return Expected(Virtual(tensor), slice_tolerance(tensor))

        return [expected(i) for i in range(len(forms))]

"""The lanes law: without a closed form, a function on small slices says what each row should be.

Rows of one class have the same inputs, so one period and the marked rows give the whole output.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from largetensor.engine.arguments import Resolved, virtuals_of
from largetensor.engine.case import Case
from largetensor.engine.oracle.assembly import OutputAxis
from largetensor.engine.oracle.builders import OutputBuilder
from largetensor.engine.oracle.combining import Share, merged
from largetensor.engine.oracle.expectation import Expectation, Expected, OutputPreview, Sample
from largetensor.engine.oracle.folding import (
    Input,
)
from largetensor.engine.oracle.forms import OutputForm, output_forms
from largetensor.engine.oracle.geometry import RowWindow, Units
from largetensor.engine.oracle.learning import LEAST_TRUSTED, learnt
from largetensor.engine.oracle.shares import RowShares
from largetensor.engine.oracle.slices import SliceOutput, Slices
from largetensor.engine.oracle.thinning import changed, kept, previewed
from largetensor.engine.oracle.tolerances import alike, slice_tolerance
from largetensor.engine.poison import holds_only, unused_poison
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.parts import Parts
from largetensor.model.quantities import MIB
from largetensor.model.sources import FIRST_PERIOD, POISON, Shape, poisoned
from largetensor.model.tensor import Tensor, afford
from largetensor.model.virtual import Virtual

_SLICE_BYTES = 8 * MIB
_LEAST_SAMPLES = 8
_SAMPLED_WINDOW = 4  # units; a kernel may squeeze a single row away, or need two
_MOST_UNITS = 20_000
_PROBE_UNITS = (3840, 768, 96, 12, 4, 2)


class RowOracle(Expectation):
    def __init__(self, case: Case) -> None:
        self._case, self._slices, self._poison = case, Slices(case), POISON
        self._is_repeatable = self._may_skip = False
        suspects = "either it disagrees with `reference`, or " if case.reference else ""
        self.advice = (
            f"the whole call does not match its slices: {suspects}rows along N are not "
            "independent. Pass halo= if a row depends on its neighbours, combine= if the kernel "
            "reduces over N, and expect= or verify= if a row depends on its position"
        )

    def _units(self, n: int, outputs: list[OutputForm]) -> Units:
        growths = [*self._slices.growths, *(each.growth for each in outputs)]
        return Units(n, [growth for growth in growths if growth], self._case.halo)

    def _most_units(self, units: Units) -> int:
        """A slice stays far below any boundary, where the kernel is right."""
        size = min(_SLICE_BYTES, self._case.limits[0] // 8)
        return int(size / self._bytes_per_row / units.rows)

    @property
    def _bytes_per_row(self) -> float:
        return learnt(self._case, "bytes per row", self._measure_bytes_per_row)

    @property
    def forms(self) -> list[OutputForm]:
        return learnt(self._case, "forms", self._find_forms)

    def _measure_bytes_per_row(self) -> float:
        """Of the inputs, or of the outputs where those grow faster."""
        units = self._units(1, [])
        rows = units.rows * 2 * (1 + units.halo)
        small, large = (
            sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._slices.outputs_at(n))
            for n in (rows, 2 * rows)
        )
        return max(self._slices.bytes_per_row, (large - small) / rows)

    def _find_forms(self) -> list[OutputForm]:
        self._slices.require_no_indices_into_n()
        units = self._units(1, [])
        count = next((n for n in _PROBE_UNITS if n <= self._most_units(units)), _PROBE_UNITS[-1])
        rows = units.rows * count * (2 * units.halo // count + 1)
        return output_forms(self._slices, rows)

    @property
    def least_n(self) -> int:
        units = self._units(1, self.forms)
        return 4 * units.rows * (1 + units.halo)

    def shapes(self, resolved: Resolved, n: int) -> list[Any]:
        return [
            poisoned(form.shape_with(max(0, form.shape[form.growth.axis].at(n))), form.dtype)
            if form.growth
            else None
            for form in self.forms
        ]

    def with_poison(self, resolved: Resolved, n: int) -> tuple[list[Expected], int]:
        """What a slice leaves unwritten, the large run must too, so both get the same poison."""
        self._may_skip = "skipping misled" not in self._case.learnt
        expected = self.values(resolved, n)
        if (poison := unused_poison(each.value for each in expected)) != self._poison:
            self._poison = poison
            expected = self.values(resolved, n)
        self._may_skip = False
        tensors = [each.value.tensor for each in expected if each.value is not None]
        if all(holds_only(each.sample(2**12), self._poison).all() for each in tensors):
            raise UsageError(
                f"there is no output to check: {self._slices.name} returns nothing and writes "
                "nothing. List the inputs that it changes in `mutates`, or pass it lt.empty"
            )
        return expected, self._poison

    def guess_no_more(self) -> None:
        self._case.learnt["skipping misled"] = True

    @functools.cached_property
    def merges(self) -> list[str | None]:
        """How each output is combined, if it is."""
        combine, forms = self._case.combine, self.forms
        if not isinstance(combine, tuple):
            merges = [None if form.growth else combine for form in forms]
        elif len(merges := list(combine)) != len(forms):
            raise UsageError(f"`combine` has {len(combine)} entries for {len(forms)} outputs")
        along_n = [
            i for i, form in enumerate(forms) if form.growth and (merges[i] or not any(merges))
        ]
        if combine and any(combine) and along_n:
            raise UsageError(
                f"output {along_n[0]} has an axis along N, so `combine` cannot merge it"
            )
        return merges

    def classes(self, resolved: Resolved, n: int) -> tuple[Units, Axis]:
        """N's units, and which of them have the same inputs."""
        units = self._units(n, self.forms)
        tensors = (each.tensor for _, each in virtuals_of(resolved))
        pairs = zip(self._slices.growths, tensors, strict=True)
        classes = units.classes(
            [(g, t.axes[g.axis]) for g, t in pairs if g and not t.root.uninitialised]
        )
        if classes.classes > _MOST_UNITS:
            raise UsageError(
                f"the inputs do not repeat along N, so the oracle would take {classes.classes:,} "
                "slices. Give lt.formula a period with no step, or pass expect="
            )
        afford(classes.classes)
        return units, classes

    def _run(self, resolved: Resolved, units: Units, start: int, stop: int) -> list[SliceOutput]:
        rows = units.rows_in(start, stop)
        return self._slices.run(rows, self._poison, resolved, start * units.rows)

    def _row_shares(self, resolved: Resolved, units: Units) -> RowShares:
        def run(unit: int) -> list[SliceOutput]:
            return self._run(resolved, units, unit, unit + 1)

        inputs = self._inputs(resolved)
        return RowShares(self._case, self.forms, self.merges, inputs, units, run, self._poison)

    def shares(
        self, resolved: Resolved, units: Units, classes: Axis, start: int = 0
    ) -> list[Share]:
        """For a forecast. `start` leaves out the earlier units."""
        return self._row_shares(resolved, units).for_forecast(classes, start)

    def values(self, resolved: Resolved, n: int) -> list[Expected]:
        merges, (units, classes) = self.merges, self.classes(resolved, n)
        expected = [Expected(None)] * len(merges)
        if not (any(merges) and all(merges) and self._is_repeatable):
            expected = self._from_rows(resolved, units, classes, merges)
        if not any(merges):
            return expected
        shares = self._row_shares(resolved, units)
        found = shares.expected(classes, self._may_skip)
        self.has_guessed |= shares.has_guessed
        return [found.get(i, each) for i, each in enumerate(expected)]

    def _inputs(self, resolved: Resolved) -> list[Input]:
        pairs = zip(self._slices.growths, virtuals_of(resolved), strict=True)
        return [(g, each.tensor) for g, (_, each) in pairs if not each.tensor.root.uninitialised]

    def samples(
        self, resolved: Resolved, n: int, output: int, shape: Shape, coordinates: Sequence[Array]
    ) -> Iterator[Sample]:
        """Only the rows that hold the places are run, one for each class."""
        if (growth := self.forms[output].growth) is None:
            yield from super().samples(resolved, n, output, shape, coordinates)
            return
        units, classes = self.classes(resolved, n)
        width, along = units.width(growth), coordinates[growth.axis]
        homes = np.minimum(along // width, units.count - 1)
        kinds = classes.class_of(homes)
        size = min(_SAMPLED_WINDOW, self._window_size(units, classes.period))
        most = max(_LEAST_SAMPLES, int(_SLICE_BYTES / self._bytes_per_row / units.rows / size))
        for first in np.sort(np.unique(kinds, return_index=True)[1])[:most].tolist():
            (window,) = units.windows([int(homes[first])], size)
            values = self._run(resolved, units, window.start, window.stop)[output].values
            places = np.flatnonzero(kinds == kinds[first])
            local = [each[places] for each in coordinates]
            local[growth.axis] -= (homes[places] - window.first + window.start) * width
            yield Sample(places, values[tuple(local)])

    def second_opinion(
        self, resolved: Resolved, n: int, output: int, coordinates: Sequence[int]
    ) -> Array | None:
        """From the middle of a long slice. How far a row reaches may depend on the values,
        as in a flood fill, so the control size can miss it."""
        growth, units = self.forms[output].growth, self._units(n, self.forms)
        if growth is None or self._case.ways(len(self.forms))[output]:
            return None
        width = units.width(growth)
        home = min(coordinates[growth.axis] // width, units.count - 1)
        # A slice that reached as far would repeat a fault that sets in there.
        size = min(self._most_units(units), home // 2)
        if size < 4 * (1 + units.halo):
            return None
        stop = min(home + size // 2, units.count)
        local = list(coordinates)
        local[growth.axis] -= (stop - size) * width
        with contextlib.suppress(UsageError):
            values = self._run(resolved, units, stop - size, stop)[output].values
            return np.atleast_1d(values[tuple(local)])
        return None

    def _telling_units(self, resolved: Resolved, units: Units) -> list[int]:
        """The last, one in the late part, and those to which extremes are moved."""
        found = {units.count - 1, units.count - 1 - units.count // 256}
        for growth, (_, each) in zip(self._slices.growths, virtuals_of(resolved), strict=True):
            if growth and (inner := Parts(each.shape).inner.get(growth.axis)):
                found |= {
                    min(i // units.width(growth), units.count - 1) for i in (inner, inner + 1)
                }
        return sorted(found)

    def previews(self, resolved: Resolved, n: int) -> list[OutputPreview]:
        merges, (units, classes) = self.merges, self.classes(resolved, n)
        shares = self.shares(resolved, units, classes) if any(merges) else []
        wanted = [] if all(merges) else self._telling_units(resolved, units)
        windows = units.windows(wanted, self._window_size(units, FIRST_PERIOD))  # for any values

        def thinned(output: SliceOutput, form: OutputForm) -> SliceOutput:
            if not form.growth:
                return output
            return changed(functools.partial(previewed, along_n=form.growth.axis), output)

        runs = [
            list(map(thinned, self._run(resolved, units, each.start, each.stop), self.forms))
            for each in windows
        ]

        def preview(output: int, form: OutputForm) -> OutputPreview:
            if how := merges[output]:
                return OutputPreview(merged(how, output, shares, n), merged_by=how)
            if not form.growth:  # it is the same for every slice
                return OutputPreview(Expected(None))
            parts = [results[output] for results in runs]
            values = np.concatenate([each.values for each in parts], form.growth.axis)
            befores = [each.before for each in parts if each.before is not None]
            before = np.concatenate(befores, form.growth.axis) if befores else None
            tolerance = slice_tolerance(Tensor.from_array(values))
            return OutputPreview(Expected(values, tolerance), False, before)

        return [preview(i, form) for i, form in enumerate(self.forms)]

    def _window_size(self, units: Units, period: int) -> int:
        """At the control size too, a slice must be only a part of the whole. A batch of one is
        avoided, since libraries take other paths for it."""
        return max(1, min(max(2, min(period, self._most_units(units))), units.count // 3))

    def _skips(self, window: RowWindow, outputs: dict[int, OutputBuilder]) -> bool:
        """Large rows cost as much as the large call. Once a guess has fitted every row at one
        size, the next needs only the rows that bring new values."""
        if not all(each.has_seen_the_like_of(window) for each in outputs.values()):
            return False
        for output in outputs.values():
            output.skip(window)
        return True

    def _from_rows(
        self, resolved: Resolved, units: Units, classes: Axis, merges: list[str | None]
    ) -> list[Expected]:
        def run(window: RowWindow) -> list[SliceOutput]:
            return self._run(resolved, units, window.start, window.stop)

        needed = np.unique(np.append(classes.firsts, units.count - 1)).tolist()
        windows = list(units.windows(needed, self._window_size(units, classes.period)))
        last = self._repeatable(lambda: run(windows[-1]))

        outputs, inputs = {}, self._inputs(resolved)
        for i, form in enumerate(self.forms):
            if form.growth:
                along = OutputAxis(form, units, classes, windows[-1].start, last[i].values)
                outputs[i] = OutputBuilder(
                    self._case, f"output {i}", along, inputs, self._poison, self._may_skip
                )
        constants = {
            i: kept(last[i]).values
            for i, form in enumerate(self.forms)
            if not form.growth and not merges[i]
        }
        for window in (windows[-1], *windows[:-1]) if outputs or constants else ():
            if window is not windows[-1] and not constants and self._skips(window, outputs):
                continue
            results = last if window is windows[-1] else run(window)
            for i, output in outputs.items():
                output.add(window, results[i].values)
            for i, values in constants.items():
                if alike(values, results[i].values):
                    continue
                raise UsageError(
                    f"output {i} has no axis along N, yet it differs between slices. If the kernel "
                    "reduces over N, pass combine='sum', 'mean', 'min' or 'max'; else pass expect="
                )
        if constants and not outputs and not any(merges):
            raise UsageError(
                "there is no output to check: none has an axis along N. Pass combine= if it "
                "reduces over N, `mutates` if it changes an input, or expect="
            )
        found = {}
        for i, output in outputs.items():
            found[i] = output.finished(run, i)
            self.has_guessed |= output.has_guessed
            if len(needed) >= LEAST_TRUSTED:
                output.record()
        found |= {i: Tensor.from_array(v) for i, v in constants.items() if is_numeric(v.dtype)}
        return [
            Expected(Virtual(found[i]), slice_tolerance(found[i])) if i in found else Expected(None)
            for i in range(len(self.forms))
        ]

    def _repeatable(self, run: Callable[[], list[SliceOutput]]) -> list[SliceOutput]:
        first = run()
        is_large = self._bytes_per_row > _SLICE_BYTES  # so that once must do for all sizes
        if self._is_repeatable or (is_large and "repeatable" in self._case.learnt):
            return first
        second = run()
        for i, (a, b) in enumerate(zip(first, second, strict=True)):
            if not alike(a.values, b.values):
                raise UsageError(
                    f"two runs of {self._slices.name} on the same slice differ in output {i}, so "
                    "it cannot be an oracle. Make it deterministic, or pass verify="
                )
        self._is_repeatable = self._case.learnt["repeatable"] = True
        return first

"""The oracles of kernels whose outputs do not all lie row by row.

A reversed output and a running total are turned into rows, which the row oracle takes, and back.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from largetensor.engine.arguments import Resolved
from largetensor.engine.case import CUMSUM, REVERSED, Case
from largetensor.engine.oracle.expectation import Expectation, Expected, OutputPreview, Sample
from largetensor.engine.oracle.geometry import Units
from largetensor.engine.oracle.rows import RowOracle
from largetensor.engine.oracle.slices import SliceOutput
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.model.dtypes import Array, is_inexact, widest
from largetensor.model.errors import UsageError
from largetensor.model.laws import elementwise, move, ramp
from largetensor.model.sources import Shape
from largetensor.model.virtual import Virtual


def steps_of(totals: Array, axis: int) -> Array:
    """What each row adds to a running total. Integers wrap as the total does."""
    wide = totals.astype(widest(totals.dtype)) if is_inexact(totals.dtype) else totals
    with np.errstate(all="ignore"):
        return np.diff(wide, axis=axis, prepend=np.zeros((), wide.dtype))


class OrderedRows(RowOracle):
    def __init__(self, case: Case) -> None:
        words = case.follows if isinstance(case.follows, tuple) else (case.follows,)
        if CUMSUM in words and not case.halo:  # a step is the difference from the row before
            learnt, case = case.learnt, dataclasses.replace(case, halo=1)
            case.learnt = learnt
        super().__init__(case)

    def _ordered(self) -> Iterator[tuple[int, str, int]]:
        """Each such output, how it follows, and its axis along N."""
        for i, how in enumerate(self._case.ways(len(self.forms))):
            if how in (REVERSED, CUMSUM):
                if (growth := self.forms[i].growth) is None:
                    raise UsageError(f"output {i} has no axis along N, so it cannot be {how!r}")
                yield i, how, growth.axis

    def _run(self, resolved: Resolved, units: Units, start: int, stop: int) -> list[SliceOutput]:
        results = super()._run(resolved, units, start, stop)
        for i, how, axis in self._ordered():
            values = results[i].values
            rows = np.flip(values, axis) if how == REVERSED else steps_of(values, axis)
            results[i] = results[i]._replace(values=rows.astype(values.dtype))
        return results

    def values(self, resolved: Resolved, n: int) -> list[Expected]:
        expected = super().values(resolved, n)
        for i, how, axis in self._ordered():
            rows = expected[i].value.tensor
            if how == REVERSED:
                tensor = move.flip(rows, axis)
            elif is_inexact(rows.dtype):
                tensor = elementwise.astype(ramp.cumsum(rows, axis, widest(rows.dtype)), rows.dtype)
            else:
                tensor = ramp.cumsum(rows, axis, rows.dtype)
            expected[i] = Expected(Virtual(tensor), slice_tolerance(rows))
        return expected

    def samples(
        self, resolved: Resolved, n: int, output: int, shape: Shape, coordinates: Sequence[Array]
    ) -> Iterator[Sample]:
        is_ordered = any(i == output for i, _, _ in self._ordered())
        sample = Expectation.samples if is_ordered else RowOracle.samples
        return sample(self, resolved, n, output, shape, coordinates)


class SeveralOracles(Expectation):
    """Each judges some of the outputs, and leaves the others unchecked."""

    def __init__(self, *oracles: Expectation) -> None:
        self._oracles = oracles
        self.advice = "\nor else ".join(each.advice for each in oracles)

    @property
    def least_n(self) -> int:
        return max(each.least_n for each in self._oracles)

    def shapes(self, resolved: Resolved, n: int) -> list[Any]:
        found = zip(*(each.shapes(resolved, n) for each in self._oracles), strict=True)
        return [next((each for each in own if each is not None), None) for own in found]

    def values(self, resolved: Resolved, n: int) -> list[Expected]:
        found = zip(*(each.values(resolved, n) or () for each in self._oracles), strict=True)
        return [next((each for each in own if each.value is not None), own[0]) for own in found]

    def previews(self, resolved: Resolved, n: int) -> list[OutputPreview]:
        found = zip(*(each.previews(resolved, n) for each in self._oracles), strict=True)
        return [next((p for p in own if p.expected.value is not None), own[0]) for own in found]

"""The gradient of a parameter, under a cotangent that is zero except on marked rows."""

from typing import Any

import numpy as np

from largetensor.engine.arguments import Resolved, virtuals_of
from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation, Expected
from largetensor.engine.oracle.geometry import Units
from largetensor.engine.oracle.slices import Slices
from largetensor.model.dtypes import Array
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual


def _total(terms: list[Array]) -> Expected:
    dtype = terms[0].dtype
    total, magnitude = np.zeros(terms[0].shape), 0.0
    for term in terms:
        total += term.astype(float)
        magnitude += float(np.abs(term.astype(float)).mean()) if term.size else 0.0
    tensor = Tensor.from_array(total.astype(dtype))
    base = Tolerance.between_implementations(dtype)
    # Where the rows cancel, the total still inherits their rounding.
    inherited = Tolerance.for_values(dtype).rtol * magnitude
    atol = max(base.atol * tensor.typical_magnitude(), inherited if np.isfinite(inherited) else 0)
    return Expected(Virtual(tensor), Tolerance(base.rtol, atol))


class MarkedRows(Expectation):
    """Sums the gradients of small windows around the marked rows. No other row adds anything."""

    advice = (
        "the whole call does not match the sum over its marked rows: either it disagrees with "
        "`reference`, or rows along N are not independent. Pass halo= if a row depends on its "
        "neighbours, or backward=lt.Gradients(expect=...)"
    )

    def __init__(self, case: Case) -> None:
        self._slices, self._halo = Slices(case), case.halo

    def shapes(self, resolved: Resolved, n: int) -> list[Any]:
        return []

    def values(self, resolved: Resolved, n: int) -> list[Expected]:
        growths = self._slices.growths
        units = Units(n, [growth for growth in growths if growth], self._halo)
        cotangents = {id(each) for each in resolved[0][-1]}
        rows = [
            tensor.tensor.axes[growth.axis].firsts // units.width(growth)
            for (_, tensor), growth in zip(virtuals_of(resolved), growths, strict=True)
            if growth and id(tensor) in cotangents
        ]
        marked = np.unique(np.minimum(np.concatenate(rows), units.count - 1))
        # Rows that are near each other share a window, so that none is counted twice.
        gaps = np.flatnonzero(np.diff(marked) > 2 * units.halo + 1)
        results = []
        for group in np.split(marked, gaps + 1):
            start = max(0, int(group[0]) - units.halo)
            stop = min(units.count, int(group[-1]) + units.halo + 1)
            size = units.rows_in(start, stop)
            results.append(self._slices.run(size, POISON, resolved, start * units.rows))
        return [_total([each.values for each in terms]) for terms in zip(*results, strict=True)]

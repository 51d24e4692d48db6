"""An array on a GPU in the order of its memory, and its damage as the GPU finds it."""

from collections.abc import Iterator

import numpy as np

from largetensor.engine.verify.damage import Damage, Extent, Worst
from largetensor.engine.verify.layout import Layout, Repetition
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.memory.cuda.formulas import Formula
from largetensor.memory.cuda.scanning import BadElements, Scanner
from largetensor.model.dtypes import Array
from largetensor.model.runs import Run, flat_runs
from largetensor.model.tensor import Tensor
from largetensor.model.tolerance import Tolerance


def _extent(found: BadElements | None) -> Extent:
    return Extent(found.elements, [(found.start, found.stop)]) if found else Extent()


class DeviceLayout(Layout):
    def __init__(self, array: DeviceArray) -> None:
        super().__init__(array.geometry)
        self._device = array.device
        self._scanner = Scanner(DeviceArray(array.device, self._rows))

    def read(self, start: int, stop: int) -> Array:
        return self._scanner.read(start, stop)

    def at(self, offsets: Array) -> Array:
        return self._scanner.at(offsets)

    def repetition(self, start: int, stop: int) -> Repetition:
        return Repetition(stop, None)

    def write(self, tensor: Tensor) -> None:
        for run in flat_runs(self.aligned(tensor)):
            self._scanner.write(run)

    def formula_of(self, expected: Tensor) -> Formula | None:
        return Formula.of(expected, self._device)

    def damage(
        self, part: Run | Formula, expected: Tensor, tolerance: Tolerance, blank: int | None
    ) -> Iterator[Damage]:
        """`part` is a run of `expected`, or all of it. That is aligned with this layout."""
        if isinstance(part, Formula):
            buckets = list(self._scanner.formula_findings(part, tolerance, blank))
        else:
            buckets = list(self._scanner.findings(part, expected.dtype, tolerance, blank))
        worst = None
        if (offsets := np.array([each.worst for each in buckets if each.wrong])).size:
            errors = tolerance.errors(self.at(offsets), expected.at_flat(offsets))
            worst = Worst.among(offsets, *errors)
        for wrong, unwritten, _ in buckets:
            found = Damage(_extent(wrong), _extent(unwritten), worst=worst)
            found.samples = found.edges
            yield found

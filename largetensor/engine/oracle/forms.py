"""The shapes of a kernel's outputs at any N, from a few small calls."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from largetensor.engine.oracle.geometry import NOT_ROW_WISE, Growth, Shape
from largetensor.engine.oracle.slices import Slices
from largetensor.model.dtypes import DType
from largetensor.model.errors import UsageError
from largetensor.model.symbols import N, SizeExpression


class OutputForm(NamedTuple):
    shape: tuple[Any, ...]  # with an expression in N for the axis that grows
    dtype: DType
    growth: Growth | None

    def shape_with(self, length: int) -> Shape:
        axis = self.growth.axis if self.growth else None
        return tuple(length if d == axis else each for d, each in enumerate(self.shape))


def _length(growth: Growth, rows: int, length_at: Callable[[int], int]) -> SizeExpression:
    """Where N is no whole number of blocks, a kernel may round either way."""
    above, below = growth.slope.numerator, growth.slope.denominator
    seen = {}
    for more in {1, below // 2, below - 1} - {0, below}:
        with contextlib.suppress(UsageError):  # it may take only whole blocks
            seen[rows + more] = length_at(rows + more)
    candidates = itertools.chain.from_iterable(
        ((N * above + shift) // below + growth.extra, (N + shift) // below * above + growth.extra)
        for shift in range(below)
    )
    fitting = (c for c in candidates if all(c.at(n) == length for n, length in seen.items()))
    return next(fitting, N * above // below + growth.extra)


def output_forms(slices: Slices, rows: int) -> list[OutputForm]:
    """`rows` should be a whole number of any block that the kernel has."""

    outputs_at = slices.outputs_at
    small, large = outputs_at(rows), outputs_at(2 * rows)
    if len(small) != len(large):
        raise UsageError(f"the number of outputs changes with N, {NOT_ROW_WISE}")

    def form_of(i: int) -> OutputForm:
        shape, dtype = small[i]
        growth = Growth.between(f"output {i}", rows, shape, large[i][0])
        if growth is None:
            return OutputForm(shape, dtype, None)
        d = growth.axis
        length = _length(growth, rows, lambda n: outputs_at(n)[i][0][d])
        return OutputForm((*shape[:d], length, *shape[d + 1 :]), dtype, growth)

    return [form_of(i) for i in range(len(small))]

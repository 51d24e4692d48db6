"""`lt.assert_matches`: the engine's verification, in the calling process."""

from typing import Any

import numpy as np

from largetensor.backends.foreign import as_array
from largetensor.engine.verify.causes.find import find_cause
from largetensor.engine.verify.comparison import Comparison, Rules, Unlike
from largetensor.memory import mocked
from largetensor.model.errors import UsageError
from largetensor.model.sources import BOUNDARIES, POISON
from largetensor.model.tolerance import require_tolerances
from largetensor.model.virtual import Virtual


def filler_of(value: Any, otherwise: int | None) -> int | None:
    """The byte that an array's memory was full of when it was allocated."""
    region = mocked.describe(value.ctypes.data) if isinstance(value, np.ndarray) else None
    if region is None:
        return otherwise
    return region.filler if region.filler >= 0 else None


def assert_matches(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Checks shape, dtype and every element against a virtual tensor, an array or a scalar."""
    __tracebackhide__ = True
    require_tolerances(rtol=rtol, atol=atol)
    if isinstance(actual, Virtual):
        raise UsageError(
            "`actual` is a virtual tensor, which no kernel has computed. Pass the real array "
            "first, and the expectation second"
        )
    actual = as_array(actual)
    try:
        comparison = Comparison(actual, expected, Rules(rtol, atol, filler_of(actual, POISON)))
    except Unlike as difference:
        raise AssertionError(str(difference)) from None
    if comparison.damage.count:
        cause = find_cause(comparison, BOUNDARIES)
        lines = comparison.report() + ([f"likely cause: {cause}"] if cause else [])
        raise AssertionError("\n".join(lines))

"""`lt.assert_matches`: the engine's verification, in the calling process."""

from __future__ import annotations  # so that `help` shows them as they are written

from typing import Any

from largetensor.backends.conversion import as_array
from largetensor.engine.poison import filler_of
from largetensor.engine.verify.causes.find import find_cause
from largetensor.engine.verify.comparison import Comparison, Rules, Unlike
from largetensor.model.errors import UsageError
from largetensor.model.sources import BOUNDARIES, POISON
from largetensor.model.tolerance import require_tolerances
from largetensor.model.virtual import Virtual


def assert_matches(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Checks an array's shape, its dtype and every element, in the calling process.

    >>> import largetensor as lt
    >>> x = lt.virtual((1000, 8), "int32")
    >>> lt.assert_matches(x.to("numpy") * 2, x * 2)

    Args:
        actual: The array that a kernel computed, of any backend.
        expected: A virtual tensor, an array or a scalar.
        rtol: Replaces the relative tolerance that the dtype has.
        atol: Replaces the absolute tolerance.

    Raises:
        AssertionError: They differ. It says where, and names a likely cause.
    """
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

"""Checks the rows that a launcher goes on to reduce, since their total needs every program."""

from typing import NamedTuple

import numpy as np

from largetensor.backends.triton.sampling import Sampling, Terms
from largetensor.engine.arguments import Resolved
from largetensor.engine.case import Case
from largetensor.engine.oracle.geometry import Growth, Units
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.engine.targets.interpreter.spots import Spots
from largetensor.engine.targets.interpreter.windows import Asked, Windows
from largetensor.model.dtypes import Array, float_info
from largetensor.model.errors import UsageError
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor, ravel, unravel
from largetensor.model.tolerance import Tolerance

_SHAPE_ROWS = 48  # a whole number of the usual blocks of rows, when doubled


class _Law(NamedTuple):
    growth: Growth
    is_divided_by_n: bool  # as the rows of a mean often are already


class TermsVerdict(NamedTuple):
    is_verified: bool = False
    complaint: str = ""


def _accepted(case: Case, got: Array, right: Array) -> Array:
    """`right` is in float64. A term that was divided by N may have lost digits, or be zero."""
    base = slice_tolerance(Tensor.from_array(right.astype(got.dtype))) or Tolerance()
    least = float(float_info(got.dtype).smallest_subnormal)
    tolerance = Tolerance(max(base.rtol, case.rtol or 0), max(base.atol, least))
    return tolerance.accepts(got.astype(float), right)


def _growth(windows: Windows, line: str, rows: int) -> Growth | None:
    shapes = []
    for count in (rows, 2 * rows):
        windows.run(count, POISON)
        shapes.append(spots.array.shape if (spots := windows.spots(line)) else ())
    return Growth.between("the terms", rows, *shapes)


def _law(case: Case, windows: Windows, resolved: Resolved, line: str) -> _Law | None:
    """From the last row of a slice, and the same row in a slice that is twice as long."""
    least = Units(1, [each for each in windows.growths if each], 0).rows
    growth = _growth(windows, line, least * (_SHAPE_ROWS if windows.bytes_per_row < 2**16 else 2))
    if growth is None or growth.extra:
        return None
    rows, found = 2 * Units(1, [*filter(None, windows.growths), growth], 0).rows, []
    for count, start in ((rows, rows), (2 * rows, 0)):
        windows.run(count, POISON, resolved, start)
        if not (spots := windows.spots(line)):
            return None
        last = [np.array([length - 1]) for length in spots.array.shape]
        spots.pull(ravel(last, spots.array.shape), np.inf)
        found.append(spots.known.values)
    short, long = found
    if not (short.size and long.size):
        return None
    laws = [
        each
        for each in (False, True)
        if _accepted(case, long, short.astype(float) / (1 + each)).all()
    ]
    return _Law(growth, laws[0]) if len(laws) == 1 else None


def check_terms(
    case: Case, resolved: Resolved, n: int, sampling: Sampling, terms: Terms, is_thorough: bool
) -> TermsVerdict:
    windows, name, shape = Windows(case, sampling.config), f"terms {terms.line}", terms.array.shape
    if (name, sampling.config) not in case.learnt.setdefault("terms", {}):
        try:
            law = _law(case, windows, resolved, terms.line)
        except UsageError:  # the kernel cannot be called on slices
            law = None
        case.learnt["terms"][name, sampling.config] = law
    if not (law := case.learnt["terms"][name, sampling.config]):
        return TermsVerdict()
    axis = law.growth.axis
    if len(shape) <= axis or abs(shape[axis] - law.growth.slope * n) >= max(1, law.growth.slope):
        return TermsVerdict()
    spots = Spots(sampling, terms.array, terms.step)
    spots.choose(axis, is_thorough)
    asked = Asked(spots.known.offsets, shape, law.growth)
    if not (answer := windows.answers(resolved, n, {terms.line: asked}).get(terms.line)):
        return TermsVerdict()
    offsets = answer.known.offsets
    got = spots.known.values[np.isin(spots.known.offsets, offsets)]
    right = answer.known.values.astype(float) * (answer.rows / n if law.is_divided_by_n else 1)
    if (wrong := np.flatnonzero(~_accepted(case, got, right))).size:
        place = [int(each) for each in unravel(offsets[wrong[0]], shape)]
        return TermsVerdict(
            complaint=f"the rows that {terms.line} reduces: {wrong.size:,} of {got.size:,} that "
            f"were checked are wrong. At {place} it has {got[wrong[0]]}, "
            f"expected {right[wrong[0]]:.6g}"
        )
    spots.known = spots.known._replace(offsets=offsets[right.astype(got.dtype) != 0])
    return TermsVerdict(spots.reaches_far(axis))

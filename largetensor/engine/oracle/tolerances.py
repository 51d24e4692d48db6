"""How close a large run must come to its slices."""

import numpy as np

from largetensor.model.dtypes import Array, is_inexact, is_numeric
from largetensor.model.tensor import BLOCK_CELLS, Tensor, blocks
from largetensor.model.tolerance import Tolerance


def alike(first: Array, second: Array) -> bool:
    if first.shape != second.shape or not is_numeric(first.dtype):
        return first.shape == second.shape
    tolerance = slice_tolerance(Tensor.from_array(first)) or Tolerance()
    first, second = np.atleast_1d(first, second)
    pairs = ((second[block], first[block]) for block in blocks(first.shape, BLOCK_CELLS))
    return all(np.array_equal(*pair) or tolerance.accepts(*pair).all() for pair in pairs)


def slice_tolerance(
    expected: Tensor, rounded_terms: float = 0, is_merged: bool = False
) -> Tolerance | None:
    """Another batch size may round differently, so these are two implementations."""
    if not is_inexact(expected.dtype):
        return None
    base = Tolerance.between_implementations(expected.dtype)
    inherited = Tolerance.for_values(expected.dtype).rtol * rounded_terms
    # A large atol is for the small elements among large ones. For a lone loss it would hide a wrap.
    scale = min(expected.typical_magnitude(), 1 if is_merged and expected.size == 1 else np.inf)
    return Tolerance(base.rtol, max(base.atol * scale, inherited))

"""The one policy on how close is right."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

import numpy as np

from largetensor.model.dtypes import Array, is_inexact
from largetensor.model.errors import UsageError
from largetensor.model.tensor import Tensor

# rtol and atol, by the dtype of a real part. Integers and booleans are exact.
_DEFAULTS = {"float16": (1e-3, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}


def require_tolerances(**given: float | None) -> None:
    for name, value in given.items():
        if value is not None and not (isinstance(value, numbers.Real) and 0 <= value < math.inf):
            raise UsageError(f"{name} must be a finite number, 0 or more, not {value!r}")


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0

    @staticmethod
    def of(expected: Tensor, rtol: float | None = None, atol: float | None = None) -> Tolerance:
        """The defaults, with atol scaled down for small values so that zeros cannot pass."""
        default = _DEFAULTS.get(np.empty(0, expected.dtype).real.dtype.name, (0.0, 0.0))
        if atol is None and (atol := default[1]):
            sizes = np.abs(expected.sample(2**12)).astype(np.float64)
            sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
            atol *= min(1.0, float(np.median(sizes))) if sizes.size else 1.0
        return Tolerance(default[0] if rtol is None else rtol, atol)

    def accepts(self, actual: Array, expected: Array) -> Array:
        """Elementwise. NaN equals NaN, and an infinity equals itself."""
        with np.errstate(all="ignore"):
            accepted: Array = _equal(actual, expected)
            if accepted.all() or not (self.rtol or self.atol or is_inexact(expected.dtype)):
                return accepted
            wide = np.result_type(actual.dtype, expected.dtype, np.float64)
            got, wanted = actual.astype(wide), expected.astype(wide)
            accepted |= np.isnan(got) & np.isnan(wanted)
            if self.rtol or self.atol:
                bound = self.atol + self.rtol * np.abs(wanted)
                accepted |= np.isfinite(wanted) & (np.abs(got - wanted) <= bound)
            return accepted


def _equal(actual: Array, expected: Array) -> Array:
    kinds = {actual.dtype.kind, expected.dtype.kind}
    equal: Array = actual == expected
    if kinds == {"i", "u"}:  # older NumPy compares these two as float64
        equal &= actual.astype(np.uint64) == expected.astype(np.uint64)
    return equal

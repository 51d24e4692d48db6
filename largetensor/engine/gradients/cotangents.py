"""The seeded cotangents that gradients are checked with."""

import functools
import math
from typing import Any

import numpy as np

from largetensor.model.dtypes import Array, DType, float_info
from largetensor.model.patterns import constant
from largetensor.model.symbols import Derived, SizeExpression, derived
from largetensor.model.virtual import Virtual, indices, virtual, with_n

# So few that the loss of one shows in a parameter's gradient, even in bfloat16.
MARKED_ROWS = 16
_LEAST = 0.5
_ABOVE_THE_LARGEST = 16


def dense(shape: tuple[Any, ...], dtype: DType, seed: int | None = None) -> Virtual:
    """Of both signs and never near zero, with the same values in any dtype from bfloat16 up."""
    values: Any = virtual(shape, "bfloat16", seed=seed).astype("float32")
    away = values + np.copysign(np.float32(_LEAST), values)
    return away.astype("bfloat16").astype(dtype)


def small(shape: tuple[int, ...], dtype: DType, seed: int) -> Array:
    values = dense((math.prod(shape) + 2,), dtype, seed).dense()[:-2].reshape(shape)
    return np.where(values == 1, -values, values)  # a single 1 would hide an ignored cotangent


def _on_marked_rows(
    shape: tuple[int | SizeExpression, ...], axis: int, dtype: DType, n: int
) -> Virtual:
    lengths = with_n(shape, n)
    count = min(MARKED_ROWS, lengths[axis])
    key = (*[slice(None)] * axis, indices((count,), "int64", into=lengths[axis]))
    values = dense((*lengths[:axis], count, *lengths[axis + 1 :]), dtype)
    return virtual(lengths, dtype, constant(0)).updated(key, values)


def marked(shape: tuple[int | SizeExpression, ...], axis: int, dtype: DType) -> Derived:
    """Zero except in the first and last rows, those beside each boundary, and seeded others."""
    return derived(functools.partial(_on_marked_rows, shape, axis, dtype))


def headroom(dtype: DType, largest_n: int) -> float:
    """The power of two, at most 1, under which a cotangent times N stays finite."""
    room = float(float_info(dtype).max) / _ABOVE_THE_LARGEST / largest_n
    return min(1.0, 2.0 ** math.floor(math.log2(room)))


def times_n(values: Array, scale: float) -> Derived:
    """For a mean over N: the gradient of a row is then the same at any N."""
    return derived(lambda n: np.asarray(values.astype(float) * scale * n).astype(values.dtype))

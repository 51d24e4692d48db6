"""Tensors in real memory, from the library's own allocator."""

import math
from collections.abc import Sequence

import numpy as np

from largetensor.model.dtypes import Array, DType, is_numeric
from largetensor.model.runs import fill
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor

ALIGNMENT = 64  # JAX shares no buffer with less


def _aligned(shape: Sequence[int], dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def place(tensor: Tensor, poison: int = POISON) -> Array:
    """A contiguous array of the tensor's values, with every page written."""
    array = _aligned(tensor.shape, tensor.dtype)
    if tensor.uninitialised:
        array.reshape(-1).view(np.uint8).fill(poison)
    else:
        fill(array, tensor)
    return array


def copy(array: Array) -> Array:
    """An aligned copy that keeps the array's class, and the order of its axes in memory."""
    if not is_numeric(array.dtype) or isinstance(array, np.ma.MaskedArray):
        return array.copy(order="K")
    order = sorted(range(array.ndim), key=lambda d: -abs(array.strides[d]) or -math.inf)
    fresh = _aligned([array.shape[d] for d in order], array.dtype)
    fresh = fresh.transpose([order.index(d) for d in range(array.ndim)])
    fresh[...] = array
    return fresh.view(type(array))

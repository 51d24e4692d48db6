"""Tensors in real memory, from the library's own allocator."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from largetensor.model.dtypes import Array, DType, is_numeric
from largetensor.model.runs import fill
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor

ALIGNMENT = 64  # JAX shares no buffer with less
_LARGEST_OWNER = 16 * 2**20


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


def owner_of(array: Array) -> Array | None:
    """The contiguous array that a view is of, unless it is far larger."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    is_plain = is_numeric(array.dtype) and is_numeric(owner.dtype) and type(array) is np.ndarray
    is_contiguous = owner.flags.c_contiguous or owner.flags.f_contiguous
    is_view = owner is not array and owner.nbytes <= max(_LARGEST_OWNER, 2 * array.nbytes)
    return owner if is_plain and is_contiguous and is_view and array.size else None


def view_into(owner: Array, offset: int, shape: Any, strides: Any, dtype: DType) -> Array:
    return np.ndarray(shape, dtype, owner.ravel(order="K").view(np.uint8), offset, strides)


def _copy(array: Array) -> Array:
    """Aligned, with the array's class, and the order of its axes in memory."""
    if not is_numeric(array.dtype) or isinstance(array, np.ma.MaskedArray):
        return array.copy(order="K")
    order = sorted(range(array.ndim), key=lambda d: -abs(array.strides[d]) or -math.inf)
    fresh = _aligned([array.shape[d] for d in order], array.dtype)
    fresh = fresh.transpose([order.index(d) for d in range(array.ndim)])
    fresh[...] = array
    return fresh.view(type(array))


def copies(arrays: Sequence[Array]) -> Iterator[Array]:
    """Views keep their strides, and those of one array still share memory."""
    made: dict[int, Array] = {}
    for array in arrays:
        owner = owner_of(array)
        source = array if owner is None else owner
        if id(source) not in made:
            made[id(source)] = _copy(source)
        if owner is None:
            yield made[id(array)]
        else:
            offset = array.ctypes.data - owner.ctypes.data
            yield view_into(made[id(owner)], offset, array.shape, array.strides, array.dtype)


def order_in_memory(array: Array) -> list[int]:
    """Of its axes, from the outermost. Those along which it does not move keep their places."""
    moving = [d for d, stride in enumerate(array.strides) if stride and array.shape[d] > 1]
    by_stride = iter(sorted(moving, key=lambda d: -abs(array.strides[d])))
    return [next(by_stride) if d in moving else d for d in range(array.ndim)]

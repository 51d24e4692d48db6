"""The same values, as a view of a parent in which they lie otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.model.dtypes import as_bits
from largetensor.model.laws import elementwise, move, patch
from largetensor.model.tensor import Tensor, ViewOf
from largetensor.model.virtual import Virtual, derive

_WIDENING = 16


def _stored(tensor: Tensor) -> Tensor:
    return Tensor(tensor.axes, tensor.dtype, tensor.at, tensor.traits)


def _among_ones(tensor: Tensor, shape: tuple[int, ...], key: Any) -> Tensor:
    ones = Tensor.constant(shape, np.ones((), tensor.dtype))
    return move.index(patch.updated(ones, key, tensor), key)


def _transposed(tensor: Tensor) -> Tensor:
    """Of the last two axes, so that a batch stays outermost, as it does in practice."""
    order = list(range(tensor.ndim))
    order[-2:] = order[-2:][::-1]
    return move.transpose(_stored(move.transpose(tensor, order)), order)


def _strided(tensor: Tensor) -> Tensor:
    return _among_ones(tensor, (*tensor.shape[:-1], 2 * tensor.shape[-1]), np.s_[..., ::2])


def _reversed(tensor: Tensor) -> Tensor:
    return move.flip(_stored(move.flip(tensor)))


def _wide_parent(tensor: Tensor) -> Tensor:
    d = int(np.argmax(tensor.shape)) + 1
    shape = (*tensor.shape[:d], _WIDENING, *tensor.shape[d:])
    return _among_ones(tensor, shape, move.along(d, 0))


def _repeated(shape: tuple[int, ...], column: Any) -> Any:
    if isinstance(column, Virtual):
        return derive(elementwise.broadcast_to, column, shape)
    strides = (*column.strides[:-1], 0)
    return np.lib.stride_tricks.as_strided(as_bits(column), shape, strides).view(column.dtype)


def _broadcast(tensor: Tensor) -> Tensor:
    """The one layout that changes the values: each row repeats its first."""
    if tensor.ndim < 2:
        return tensor
    column = _stored(move.index(tensor, np.s_[..., :1]))
    result = elementwise.broadcast_to(column, tensor.shape)
    result.view_of = ViewOf(column, functools.partial(_repeated, tensor.shape))
    return result


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "transposed": _transposed,
    "strided": _strided,
    "reversed": _reversed,
    "wide_parent": _wide_parent,
    "broadcast": _broadcast,
}

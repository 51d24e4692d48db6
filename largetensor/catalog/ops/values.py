"""Inputs that several families share. Each is made so that a fault shows and rounding cannot."""

from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.catalog.entry import Inputs
from largetensor.model import closed_forms as closed
from largetensor.model.dtypes import Array
from largetensor.model.patterns import Pattern, constant, integers, mask
from largetensor.model.symbols import N, SizeExpression
from largetensor.model.virtual import Virtual, indices, virtual

PEAKS = 16
_TAIL = N // 100  # lies past each boundary
_IN_MAIN_LOOP = N - N // 256 - 4  # past each boundary too, but before any remainder loop


def one(*shape: Any, pattern: Pattern | None = None) -> Inputs:
    return lambda dtype: (virtual(shape, dtype, pattern),)


def two(*shape: Any) -> Inputs:
    return lambda dtype: (virtual(shape, dtype), virtual(shape, dtype))


def listed(count: int, *shape: Any) -> Inputs:
    return lambda dtype: ([virtual(shape, dtype) for _ in range(count)],)


def followed(inputs: Inputs, *more: Any) -> Inputs:
    return lambda dtype: (*inputs(dtype), *more)


def small(shape: Any, dtype: str, pattern: Pattern | None = None, seed: int = 1) -> Array:
    """An operand with no axis along N."""
    return virtual(shape, dtype, pattern, seed).dense()


def weights(shape: Any, dtype: str, seed: int = 1) -> Array:
    """Small whole numbers, whose products with the default pattern are exact."""
    return small(shape, dtype, integers(-3, 4), seed)


def filled(shape: Any, dtype: str, value: Any) -> Virtual:
    return virtual(shape, dtype, constant(value))


def some(into: SizeExpression | int, count: int = 64) -> Virtual:
    return indices((count,), "int64", into=into)


def labels(count: SizeExpression | int, *shape: Any) -> Virtual:
    return virtual(shape, "int64", integers(0, count))


def points(columns: int, count: int = 256) -> tuple[Any, ...]:
    """Distinct coordinates in an (N, columns) matrix."""
    return divmod(some(N * columns, count), columns)


def holding(special: float) -> Callable[[Any, str], Any]:
    return lambda shape, dtype: np.where(
        virtual(shape, "bool", mask(0.3)), np.dtype(dtype).type(special), virtual(shape, dtype)
    )


def peaked(
    dtype: str, least: float, step: float, body: Pattern | None = None, turn: int = 1
) -> Any:
    """A vector whose few distinct peaks outweigh the rest. They stand at both ends, at each
    boundary, and where a main loop reads late."""
    ranks = np.arange(PEAKS + 1)  # one to spare, since two may fall on one place
    heights = ((least + step * ranks) * turn**ranks).astype(dtype)
    late = virtual((N,), dtype, body).updated(_IN_MAIN_LOOP, heights[-1])
    return late.updated(some(N, PEAKS), heights[:-1])


def towering(dtype: str) -> Any:
    """Peaks beside whose squares billions of others vanish. Their signs keep the mean small."""
    return peaked(dtype, 2**26, 2**22, turn=-1)


def cancelling(dtype: str) -> Any:
    """Zeros, and peaks whose mean is zero too. A mean is known only to a rounding of the highest
    peak, which would show in anything small that it is taken from."""
    heights = np.outer(2**26 + 2**22 * np.arange(PEAKS // 2), [1, -1]).ravel().astype(dtype)
    zeros = filled((N,), dtype, 0)
    late = zeros.updated(slice(_IN_MAIN_LOOP, _IN_MAIN_LOOP + 2), heights[:2])
    return late + zeros.updated(some(N, PEAKS), heights)  # added, so that none replaces another


def dense(dtype: str, *row: int) -> Any:
    """One-signed, so that totals grow. The tail is lower: a wrap then moves them, and one that has
    stalled stays so."""
    return virtual((N, *row), dtype, integers(2, 4)).updated(slice(N - _TAIL, None), 1)


def dense_powers(dtype: str) -> Any:
    """`dense` in powers of two. A length is often summed as the squares of shares of the largest
    value, and those of other numbers would round."""
    return (2 ** (dense("int8") - 1)).astype(dtype)


def banded(dtype: str) -> Any:
    """Low values, high ones, and in the tail those between, where the median then lies."""
    half = (N - _TAIL) // 2
    bands = ((half, 1), (N - _TAIL - half, 80), (_TAIL, 40))
    return closed.concat([virtual((n,), dtype, integers(low, low + 40)) for n, low in bands])


def tieless(dtype: str, width: int) -> Any:
    """Rows in which no value stands twice."""
    return virtual((N, width), dtype, integers(-60, 60)) * width + np.arange(width).astype(dtype)

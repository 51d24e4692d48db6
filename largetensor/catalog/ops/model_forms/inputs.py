"""The shapes and values of the model forms.

A row is the smallest that still chooses a model's kernel, since the oracle's work grows with it.
It has a power of two elements, up to 2^15, so that a GPU's mocked memory can alias it.
"""

import math
from typing import Any

import numpy as np

from largetensor.catalog.entry import HALVES, Inputs
from largetensor.model.dtypes import Array, parse_dtype
from largetensor.model.laws import elementwise
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import derive, virtual

Shape = tuple[Any, ...]

NARROW_WIDTH, WIDE_WIDTH, VOCABULARY = 64, 4096, 2**15
CHANNELS = 16  # with fewer, PyTorch leaves its kernels for channels last
NARROW, WIDE = (N, NARROW_WIDTH), (N, WIDE_WIDTH)
MIDDLE = (N, 16, 256)  # for work along axis 1
MATRICES = (N, 64, 64)
SIGNALS, IMAGES, VOLUMES = (N, CHANNELS, 256), (N, CHANNELS, 16, 16), (N, CHANNELS, 4, 8, 8)
# An operator works along axis 1 of each.
ROWS = {"wide": WIDE, "narrow": NARROW, "middle_axis": MIDDLE}

_LEAST_BITS = 0x3000  # 2^-3 in float16, and 2^-31 in bfloat16
_STRIDE = 1237  # odd, so its multiples visit every place in a row


def last(shape: Shape) -> Shape:
    """With the channels last."""
    return (shape[0], *shape[2:], shape[1])


def each_row(shape: Shape, dtype: str, low: int, high: int) -> Any:
    """One whole number for each row, to broadcast against it."""
    return virtual((N, *[1] * (len(shape) - 1)), dtype, integers(low, high))


def scaled(shape: Shape) -> Inputs:
    """Rows of different sizes. Long rows of one pattern all have the same spread and length."""
    return lambda d: (virtual(shape, d) * (each_row(shape, d, 1, 17) / 32),)


def shifted(shape: Shape) -> Inputs:
    """Rows at different levels."""
    return lambda d: (virtual(shape, d) + each_row(shape, d, -12, 13),)


def distinct(shape: Shape) -> Inputs:
    """No value stands twice in a row, and rows differ in their values and in their order.

    Half precision has too few whole numbers for that, so these are consecutive bit patterns.
    """
    size = math.prod(shape[1:])

    def inputs(dtype: str) -> tuple[Any, ...]:
        half = parse_dtype(dtype if dtype in HALVES else "float16")

        def values(places: Array, offsets: Array) -> Array:
            ranks = (places + offsets) * _STRIDE % size
            return (_LEAST_BITS + offsets + ranks).astype(np.int16).view(half).astype(dtype)

        places = np.arange(size).reshape(shape[1:])
        return (derive(elementwise.apply, values, places, each_row(shape, "int32", 0, 2048)),)

    return inputs

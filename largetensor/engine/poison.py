"""The byte that fills fresh memory, so that what a kernel never wrote can be told."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from largetensor.memory import mocked
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.sources import POISON
from largetensor.model.virtual import tensor_of

# The first few are NaN in float16, and huge in every wider type.
_POISONS = (POISON, 0x7E, 0x7F, 0x7C, *range(0x7B, 1, -1), *range(0x80, 0xFF))


def holds_only(values: Array, byte: int | None) -> Array:
    if byte is None:
        return np.zeros(values.shape, bool)
    width = math.gcd(values.itemsize, 8)
    words = np.ascontiguousarray(values).view(f"u{width}")
    words = words.reshape(*values.shape, values.itemsize // width)
    is_blank = words == np.full(width, byte, np.uint8).view(words.dtype)
    return np.asarray(is_blank[..., 0] if width == values.itemsize else is_blank.all(axis=-1))


def filler_of(value: Any, otherwise: int | None) -> int | None:
    """The byte that an array's memory was full of when it was allocated."""
    region = mocked.describe(value.ctypes.data) if isinstance(value, np.ndarray) else None
    if region is None:
        return otherwise
    return region.filler if region.filler >= 0 else None


def other_poisons(poison: int) -> list[int]:
    return [each for each in _POISONS if each != poison]


def unused_poison(expected: Iterable[Any]) -> int:
    """One that none of these values has. None stands for an output that is not checked."""
    values = [each for each in expected if each is not None]
    samples = [each.sample(2**16) for each in map(tensor_of, values) if is_numeric(each.dtype)]
    samples += [np.array([each % 256], np.uint8) for each in values if isinstance(each, int)]
    unused = (p for p in _POISONS if not any(holds_only(each, p).any() for each in samples))
    return next(unused, POISON)

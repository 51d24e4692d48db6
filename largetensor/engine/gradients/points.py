"""Where finite differences are taken: values that are apart, and inside the inputs' own range."""

import numpy as np

from largetensor.model.dtypes import Array

_JITTER = 1 / 16
_NEAR_ONE = (0.5, 1.5)
_LEAST_SPAN = 0.25


def scattered(values: Array, near_one: bool, rng: np.random.Generator) -> Array:
    """A pattern repeats, so it is full of ties, and its round values sit on kinks."""
    wide = values.astype(float)
    finite = wide[np.isfinite(wide)]
    if not finite.size:
        return wide
    low, high = max(_NEAR_ONE[0], np.abs(finite).min()), min(_NEAR_ONE[1], np.abs(finite).max())
    if near_one and high - low >= _LEAST_SPAN:
        moved = np.copysign(rng.uniform(low, high, wide.shape), wide)
    else:
        low, high = finite.min(), finite.max()
        if low == high:
            low, high = sorted((low / 2, high or 1.0))
        moved = (1 - _JITTER) * wide + _JITTER * rng.uniform(low, high, wide.shape)
    return np.where(np.isfinite(wide), moved, wide)


def direction(shape: tuple[int, ...], count: int | None, rng: np.random.Generator) -> Array:
    """Random signs: everywhere, or in the first and last elements and `count` others."""
    signs = rng.choice([-1.0, 1.0], shape).reshape(-1)
    if count is not None and signs.size:
        kept = np.zeros(signs.size, bool)
        kept[[0, -1, *rng.integers(0, signs.size, count)]] = True
        signs *= kept
    return signs.reshape(shape)


def projection(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """The weights of a loss: never near 0, never 1, and exact in bfloat16."""
    return np.asarray(rng.choice([-1, 1], shape) * (2 * rng.integers(16, 48, shape) + 1) / 64)

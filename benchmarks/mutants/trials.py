"""The sizes and the random data that brute force tries at 16 bits."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .mutation import Kernel
from .template import N, resolved

MOST_ELEMENTS = 4 * 2**16
# Over a dtype's whole range, a maximum or an `any` is always the same, and a total stays small.
_DRAWS = ("whole range", "positive", "outliers")
_CONTROL_NS = (128, 131, 131, 131, 131)
_LARGE_FLOAT = 1000


class Trial(NamedTuple):
    n: int
    draw: str
    is_control: bool
    seed: int


def trials_of(kernel: Kernel) -> list[Trial]:
    """The controls, then ever larger sizes."""
    tensors = [*kernel.template.inputs.values(), kernel.template.output]
    shapes = [each.shape for each in tensors if each and N in (each.shape or ())]
    per_n = max(math.prod(resolved(shape, 1)) for shape in shapes)
    ns = set()
    for power in range(11, 19):
        for edge in (2**power // per_n, 2**power):  # of the elements, and of N itself
            ns |= {edge - 1, edge, edge + 1}
        for eighths in (9, 10, 12, 14) if power >= 15 else (12,):
            aligned = 2**power * eighths // 8 // per_n // 64 * 64
            ns |= {aligned, aligned + 37, aligned + 112}  # the last is aligned, but not round
    large = sorted(n for n in ns if max(_CONTROL_NS) < n <= MOST_ELEMENTS // per_n)
    cases = [(n, draw, n in _CONTROL_NS) for n in (*_CONTROL_NS, *large) for draw in _DRAWS]
    return [Trial(*case, seed) for seed, case in enumerate(cases)]


def _extremes(dtype: np.dtype) -> tuple[int, int]:
    if dtype.kind == "f":
        return -_LARGE_FLOAT, _LARGE_FLOAT
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@functools.lru_cache(maxsize=12)
def _pool(dtype: np.dtype, draw: str, labels: int | None, has_nan: bool) -> np.ndarray:
    """Trials take stretches of this, since drawing takes longer than any kernel."""
    random, count = np.random.default_rng(0), 2 * MOST_ELEMENTS
    if labels or dtype.kind == "b":
        if draw == "outliers":
            return np.zeros(count, dtype)
        shares = np.arange(1.0, (labels or 2) + 1) ** (3 if draw == "positive" else 0)
        return random.choice(len(shares), count, p=shares / shares.sum()).astype(dtype)
    if draw == "outliers":
        return random.integers(1, 6, count).astype(dtype)
    if dtype.kind == "f":
        # On this grid a total in double is exact in any order, so no difference is rounding noise.
        scales = np.where(random.random(count) < 0.02, _LARGE_FLOAT / 8, 4)
        values = (np.round(random.normal(size=count) * scales * 256) / 256).astype(dtype)
        if draw == "positive":
            return np.maximum(np.abs(values), 1 / 256)
    else:
        low, high = _extremes(dtype)
        low = 0 if draw == "positive" else low
        values = random.integers(low, high, count, dtype, endpoint=True)
        # Small values too, or nothing wide would ever lie between a clamp's bounds.
        shifts = random.integers(0, 8 * dtype.itemsize, count, dtype)
        values = np.where(random.random(count) < 0.5, values, values >> shifts)
        if draw == "positive":
            return np.maximum(values, 1)
    values[random.random(count) < 0.05] = 0
    if has_nan:
        values[random.random(count) < 0.02] = np.nan
    return values


def inputs_of(kernel: Kernel, trial: Trial) -> list[np.ndarray]:
    random, inputs = np.random.default_rng(trial.seed), []
    for tensor in kernel.template.inputs.values():
        shape, dtype = resolved(tensor.shape, trial.n), kernel.dtype_of(tensor)
        size, has_nan = math.prod(shape), kernel.template.reads_nan and dtype.kind == "f"
        if tensor.is_index:
            inputs.append(random.choice(trial.n, shape, replace=False).astype(dtype))
            continue
        pool = _pool(dtype, trial.draw, tensor.labels, has_nan)
        values = pool[random.integers(MOST_ELEMENTS) :][:size].copy()
        if trial.draw == "outliers":
            outliers = [tensor.labels - 1] if tensor.labels else [0, *_extremes(dtype)]
            for outlier in outliers + [np.nan] * (has_nan and trial.seed % 2):
                values[random.integers(size)] = outlier
        inputs.append(values.reshape(shape))
    return inputs

"""The window law: a function that treats every stretch of an axis alike, rows included, gives the
same values when whole periods are taken out of its inputs. So it runs densely on what is left."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.errors import UsageError
from largetensor.model.tensor import Tensor, afford


def _gaps(axis: Axis, period: int, halo: int) -> tuple[Array, Array]:
    """Where whole periods can go, and how many. One stays before each gap, to stand for them."""
    found = []
    for start, stop, segment in () if axis.dense else axis.stretches():
        first = start + halo + period
        if segment is not None and (count := (stop - halo - first) // period) > 0:
            found.append((first, count))
    starts, counts = np.array(found, np.int64).reshape(-1, 2).T
    return starts, counts


def _kept(length: int, starts: Array, sizes: Array) -> Array:
    edges = zip([0, *(starts + sizes)], [*starts, length], strict=True)
    return np.concatenate([np.arange(start, stop) for start, stop in edges])


def _restored(short: Array, longer: Array, joins: Array, counts: Array, period: int) -> Tensor:
    """`longer` is the same output with one period more. `joins` are the gaps' places in the input
    that gave `short`."""
    grown = [d for d, (a, b) in enumerate(zip(short.shape, longer.shape, strict=True)) if a != b]
    if len(grown) != 1:
        raise UsageError(f"an output goes from {short.shape} to {longer.shape}, not along one axis")
    (d,) = grown
    gain = longer.shape[d] - short.shape[d]
    sizes, places = counts * gain, joins * gain // period
    removed = np.cumsum([0, *sizes])
    starts, length = places + removed[:-1], short.shape[d] + int(removed[-1])

    def function(*coords: Array) -> Array:
        gap = np.maximum(np.searchsorted(starts, coords[d], side="right") - 1, 0)
        inside = coords[d] - starts[gap]
        own = np.where(inside < sizes[gap], inside % gain - gain, inside - sizes[gap])
        return short[
            (*coords[:d], places[gap] + np.where(inside < 0, inside, own), *coords[d + 1 :])
        ]

    axes = [Axis(each) for each in short.shape]
    axes[d] = Axis(length, gain, _kept(length, starts, sizes), starts)
    return Tensor(axes, short.dtype, function)


def windowed(
    function: Callable[..., Sequence[Any]],
    tensors: Sequence[Tensor],
    axes: Sequence[int],
    halo: int = 0,
    stride: int = 1,
) -> list[Tensor]:
    """`function` takes an array for each tensor, and gives its outputs, which each follow the long
    `axes` along one of their own. An element may look `halo` places either way, and the function
    repeats what it does every `stride`."""
    axis = Axis.common([t.axes[d].without_ramp() for t, d in zip(tensors, axes, strict=True)])
    period = math.lcm(axis.period, stride)
    starts, counts = _gaps(axis, period, halo + stride - 1)  # a gap may start within a stride

    def without(periods: Array) -> list[Array]:
        rows = axis.length - int(periods.sum()) * period
        elements = sum(tensor.size // max(1, axis.length) for tensor in tensors) * rows
        afford(max(elements // 8, rows))  # a row takes several int64 coordinates
        kept = _kept(axis.length, starts, periods * period)
        arrays = (
            np.array(t.grid(*(kept if i == d else range(n) for i, n in enumerate(t.shape))))
            for t, d in zip(tensors, axes, strict=True)
        )
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in function(*arrays)]

    short = without(counts)
    if not len(starts):
        return [Tensor.from_array(each) for each in short]
    fewer = counts.copy()
    fewer[0] -= 1
    longer = without(fewer)
    joins = starts - period * np.cumsum([0, *counts[:-1]])
    return [_restored(*pair, joins, counts, period) for pair in zip(short, longer, strict=True)]

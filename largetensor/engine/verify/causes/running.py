"""Reductions that keep one running float total, confirmed by adding the input up in that way."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from largetensor.engine.verify.causes.evidence import MOST_SECONDS, Evidence
from largetensor.engine.verify.causes.values import exact_count, stall_cause
from largetensor.model.dtypes import Array, is_float
from largetensor.model.tensor import Tensor

_BLOCK = 2**20
_MOST_PLANES = 16
_MOST_TERMS = 2**28  # a total that still grows after so many is not followed further

_Read = Callable[[int, int], Array]


class Line(NamedTuple):
    read: _Read
    period: int  # away from the marks
    cuts: list[int]  # from which other values repeat


def _whole(tensor: Tensor) -> Line:
    d = int(np.argmax(tensor.shape))
    axis, row = tensor.axes[d], math.prod(tensor.shape[d + 1 :])
    planes = range(0, tensor.size, axis.length * row)[:_MOST_PLANES]
    cuts = [plane + cut * row for plane in planes for cut in (0, *axis.cuts.tolist())]
    return Line(lambda start, stop: tensor.at_flat(np.arange(start, stop)), axis.period * row, cuts)


def lines(tensor: Tensor, shape: Sequence[int], at: Sequence[int]) -> Iterator[Line]:
    """The elements that each possible reduction to `shape` takes into its output `at`."""
    if math.prod(shape) == 1:
        yield _whole(tensor)
        return
    for d in range(tensor.ndim):
        before, after = tensor.shape[:d], tensor.shape[d + 1 :]
        if tuple(shape) in ((*before, *after), (*before, 1, *after)):
            fixed = [range(i, i + 1) for i in (*at[:d], *at[len(at) - len(after) :])]

            def read(start: int, stop: int, d: int = d, fixed: list[range] = fixed) -> Array:
                return tensor.grid(*fixed[:d], range(start, stop), *fixed[d:]).reshape(-1)

            yield Line(read, tensor.axes[d].period, tensor.axes[d].cuts.tolist())


def _running_total(
    read: _Read, terms: int, addends: Callable[[Array], Array], deadline: float
) -> Array | None:
    total = addends(read(0, 1))
    for start in range(1, min(terms, _MOST_TERMS), _BLOCK):
        if time.monotonic() > deadline:
            return None
        block = addends(read(start, min(start + _BLOCK, terms)))
        before, total = total, np.concatenate((total, block)).cumsum()[-1:]
        if total == before:
            return total
    return total if terms <= _MOST_TERMS else None


def _results(read: _Read, terms: int, deadline: float) -> Iterator[tuple[str, Array]]:
    total_of = partial(_running_total, read, terms, deadline=deadline)
    if (total := total_of(lambda x: x)) is not None:
        mean = (total.astype(np.float64) / terms).astype(total.dtype)
        yield "sum", total
        yield "mean", mean
        if (spread := total_of(lambda x: np.square(x - mean))) is not None:
            variance = spread.astype(np.float64) / terms
            yield "variance", variance
            yield "standard deviation", np.sqrt(variance)
    if (squares := total_of(np.square)) is not None:
        yield "norm", np.sqrt(squares)


def _reproduced(e: Evidence, tensor: Tensor, sample: int, deadline: float) -> set[str]:
    at = e.comparison.layout.coordinates(int(e.places[sample]))
    got = e.got[sample : sample + 1]
    with np.errstate(all="ignore"):
        return {
            name
            for line in lines(tensor, e.comparison.shape, at)
            for name, value in _results(line.read, tensor.size // e.size, deadline)
            if e.comparison.accepts(got, value.astype(got.dtype)).all()
        }


def running_total(e: Evidence, inputs: Sequence[Tensor]) -> Iterator[str]:
    """Finds a stall that the output does not show by itself, as that of a variance's mean."""
    damaged = np.flatnonzero(e.damaged)
    if not is_float(e.got.dtype) or e.got.itemsize not in (2, 4) or not damaged.size:
        return
    exact, deadline = exact_count(e.got.dtype), time.monotonic() + MOST_SECONDS
    for tensor in inputs:
        if tensor.dtype != e.got.dtype or tensor.size // e.size <= exact:
            continue
        names = _reproduced(e, tensor, damaged[0], deadline)
        if names and damaged.size > 1:
            names &= _reproduced(e, tensor, damaged[-1], deadline)
        if names:
            yield stall_cause(e.got.dtype, f"adding them one at a time gives this {min(names)}")
            return

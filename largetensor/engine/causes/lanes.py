"""Reductions that keep a float32 total in each vector lane of each thread.

The terms repeat, and between two powers of two each rounds alike in every period. So a few periods
for each power give a lane's total after any number of terms.
"""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from largetensor.engine.causes.evidence import MOST_SECONDS, Evidence
from largetensor.engine.causes.running import lines
from largetensor.engine.causes.values import stall_cause
from largetensor.model.dtypes import Array, is_float, is_integer
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.tensor import Tensor

_LANES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_USUAL_THREADS = 16  # each further count is one more chance to fit another fault's result
_FEWEST_TERMS = FLOAT32_INTEGERS // 4  # in a lane that may stall
_LONGEST_PERIOD = 2**21
_MOST_STEPS = 256
_KNOTS = 64  # for each step
_WITHIN = 2**-17  # for where in the period a lane starts, the marks, and adding up the lanes
_ROUGHLY = 2**-7

# The mean of all terms, as some way of adding them gives it, from one period of them.
_Mean = Callable[[Array], float]
_Reduction = Callable[[_Mean], float]


def _growth(cycle: Array, terms: int) -> tuple[Array, Array]:
    """Counts of terms and their running totals, between which the total grows evenly."""
    block = np.tile(cycle, 2)  # ties go to even, so the rounding may take two periods to repeat
    knots = np.unique(np.linspace(1, block.size, _KNOTS).astype(np.int64))
    counts, totals = [np.zeros(1, np.int64)], [np.zeros(1, np.float32)]
    done, total, earlier = 0, 0.0, 0.0
    for _ in range(_MOST_STEPS):
        sums = np.concatenate((np.array([total], np.float32), block)).cumsum()
        counts.append(done + knots)
        totals.append(sums[knots])
        step, exponent = float(sums[-1]) - total, math.frexp(earlier)[1]
        done, earlier, total = done + block.size, total, float(sums[-1])
        if done >= terms or not step or not math.isfinite(step):
            break
        if step * total > 0 and math.frexp(total)[1] == exponent:
            skipped = int((2.0**exponent - np.abs(sums).max()) // abs(step))
            if skipped > 0:
                done, total = done + skipped * block.size, total + skipped * step
                counts.append(np.array([done]))
                totals.append(np.array([total], np.float32))
    return np.concatenate(counts), np.concatenate(totals)


class _Adder:
    """Adds terms up in so many lanes, for any number of threads."""

    def __init__(self, lanes: int, terms: int) -> None:
        self._lanes, self._terms = lanes, terms
        self._growths: dict[int, list[tuple[Array, Array]]] = {}
        self._threads, self._has_stalled = 1, False

    def _mean(self, period: Array) -> float:
        distinct, key = math.gcd(period.size, self._lanes), hash(period.tobytes())
        if key not in self._growths:
            places = np.arange(period.size // distinct) * self._lanes
            cycles = (period[(lane + places) % period.size] for lane in range(distinct))
            self._growths[key] = [_growth(each, self._terms // self._lanes) for each in cycles]
        share = self._terms / (self._lanes * self._threads)
        total = np.mean([np.interp(share, *growth) for growth in self._growths[key]])
        addends, held = period[period != 0], np.float32(total)
        self._has_stalled |= bool(4 * (held + addends == held).sum() > addends.size)
        return float(total / share)

    def result(self, reduction: _Reduction, threads: int) -> float:
        """NaN unless many addends no longer change a total."""
        self._threads, self._has_stalled = threads, False
        value = reduction(self._mean)
        return value if self._has_stalled else math.nan


def _exact_mean(period: Array) -> float:
    return float(period.mean(dtype=np.float64))


def _reductions(periods: Sequence[Array], terms: int) -> Iterator[tuple[str, _Reduction]]:
    x = periods[0]
    if len(periods) == 2:
        products, squares = x * periods[1], np.square(x - periods[1])
        yield "dot product", lambda mean: mean(products) * terms
        yield "mean of products", lambda mean: mean(products)
        yield "sum of squared differences", lambda mean: mean(squares) * terms
        yield "mean squared difference", lambda mean: mean(squares)
        yield "distance", lambda mean: np.sqrt(mean(squares) * terms)
        return
    yield "sum", lambda mean: mean(x) * terms
    yield "mean", lambda mean: mean(x)
    yield "sum of magnitudes", lambda mean: mean(np.abs(x)) * terms
    yield "mean magnitude", lambda mean: mean(np.abs(x))
    yield "sum of squares", lambda mean: mean(x * x) * terms
    yield "mean square", lambda mean: mean(x * x)
    yield "norm", lambda mean: np.sqrt(mean(x * x) * terms)
    yield "root mean square", lambda mean: np.sqrt(mean(x * x))
    variances: list[_Reduction] = [
        lambda mean: mean(np.square(x - np.float32(_exact_mean(x)))),
        lambda mean: mean(np.square(x - np.float32(mean(x)))),
        lambda mean: mean(x * x) - mean(x) ** 2,
    ]
    for variance in variances:
        yield "variance", variance
        yield "standard deviation", _root_of(variance)


def _root_of(reduction: _Reduction) -> _Reduction:
    return lambda mean: np.sqrt(reduction(mean))


def _periods(e: Evidence, tensors: Sequence[Tensor], sample: int) -> Iterator[list[Array]]:
    """For each possible reduction, one period of what it takes from each of the tensors."""
    at = e.comparison.layout.coordinates(int(e.places[sample]))
    terms = tensors[0].size // e.size
    for together in zip(*(lines(each, e.comparison.shape, at) for each in tensors), strict=True):
        period = math.lcm(*(line.period for line in together))
        if period <= min(_LONGEST_PERIOD, terms // 4):
            start = terms * 3 // 7 // period * period  # away from the marks
            yield [line.read(start, start + period).astype(np.float32) for line in together]


def _reproduced(
    e: Evidence, tensors: Sequence[Tensor], sample: int, deadline: float
) -> Iterator[tuple[int, str]]:
    """The numbers of totals, and the reductions, that give this sample."""
    terms = tensors[0].size // e.size
    got, wanted = float(e.got[sample]), float(e.wanted[sample])
    most_threads = max(_USUAL_THREADS, os.cpu_count() or 1)
    for periods in _periods(e, tensors, sample):
        for name, reduction in _reductions(periods, terms):
            if not math.isclose(reduction(_exact_mean), wanted, rel_tol=_ROUGHLY):
                continue
            for lanes in _LANES:
                adder = _Adder(lanes, terms)
                for threads in range(1, min(most_threads, terms // lanes // _FEWEST_TERMS) + 1):
                    if time.monotonic() > deadline:
                        return
                    value = adder.result(reduction, threads)
                    # It must also account for the error, which may be smaller than the margin.
                    if abs(value - got) < min(_WITHIN * abs(got), abs(got - wanted) / 16):
                        yield lanes * threads, name


def stalled_lanes(e: Evidence, inputs: Sequence[Tensor]) -> Iterator[str]:
    damaged = np.flatnonzero(e.damaged)
    # Among so many ways to add, one would give a narrower result by chance.
    if e.got.dtype not in (np.float32, np.float64) or not damaged.size:
        return
    long = [
        each
        for each in inputs
        if (is_float(each.dtype) or is_integer(each.dtype) or each.dtype == bool)
        and each.size // e.size > FLOAT32_INTEGERS
        and not each.ramps
    ]
    pairs = [pair for pair in itertools.combinations(long, 2) if pair[0].shape == pair[1].shape]
    deadline = time.monotonic() + MOST_SECONDS
    for tensors in (*([each] for each in long), *pairs):
        with np.errstate(all="ignore"):
            found = list(_reproduced(e, tensors, damaged[0], deadline))
            if found and damaged.size > 1:
                in_last = set(_reproduced(e, tensors, damaged[-1], deadline))
                found = [each for each in found if each in in_last]
        if found:
            totals, name = found[0]
            way = f"in {totals} vector lanes or threads" if totals > 1 else "one at a time"
            yield stall_cause(np.dtype(np.float32), f"adding them {way} gives this {name}")
            return

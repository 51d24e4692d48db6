"""Reductions that keep a float32 total in each vector lane of each thread.

The terms repeat, and between two powers of two each rounds alike in every period. So a few periods
for each power give a lane's total after any number of terms.
"""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.verify.causes.evidence import MOST_SECONDS, Evidence
from largetensor.engine.verify.causes.running import Line, lines
from largetensor.engine.verify.causes.values import stall_cause
from largetensor.model.dtypes import Array, is_float, is_integer
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.tensor import Tensor

_LANES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_USUAL_THREADS = 16  # each further count is one more chance to fit another fault's result
_FEWEST_TERMS = FLOAT32_INTEGERS // 4  # in a lane that may stall
_MOST_READ = 2**21  # terms
_MOST_STEPS = 256
_KNOTS = 64  # for each step
_WITHIN = 2**-17  # for where in the period a lane starts, and for adding up the lanes
_MOST_OF_MARKS = 2**-12  # a wider margin would take in the results of other faults
_ROUGHLY = 2**-7

# The mean of all terms, as some way of adding them gives it, from a period of each stretch.
_Mean = Callable[[Array], float]
_Reduction = Callable[[_Mean], float]


def _growth(cycle: Array, terms: int, total: float) -> tuple[Array, Array]:
    """Counts of terms and their running totals, between which the total grows evenly."""
    block = np.tile(cycle, 2)  # ties go to even, so the rounding may take two periods to repeat
    knots = np.unique(np.linspace(1, block.size, _KNOTS).astype(np.int64))
    counts, totals = [np.zeros(1, np.int64)], [np.array([total], np.float32)]
    done, earlier = 0, 0.0
    for _ in range(_MOST_STEPS):
        sums = np.concatenate((np.array([total], np.float32), block)).cumsum()
        counts.append(done + knots)
        totals.append(sums[knots])
        step, exponent = float(sums[-1]) - total, math.frexp(earlier)[1]
        is_steady = bool(earlier) and math.frexp(sums[-1])[1] == exponent
        done, earlier, total = done + block.size, total, float(sums[-1])
        if done >= terms or not step or not math.isfinite(step):
            break
        if is_steady and step * total > 0:
            skipped = int((2.0**exponent - np.abs(sums).max()) // abs(step))
            if skipped > 0:
                done, total = done + skipped * block.size, total + skipped * step
                counts.append(np.array([done]))
                totals.append(np.array([total], np.float32))
    return np.concatenate(counts), np.concatenate(totals)


class _Adder:
    """Adds terms up in so many lanes, for any number of threads."""

    def __init__(self, lanes: int, edges: list[int]) -> None:
        self._lanes, self._edges = lanes, edges
        self._growths: dict[tuple[int, float], tuple[Array, Array]] = {}
        self._threads, self._has_stalled = 1, False

    def _total(self, cycles: Array, start: float, stop: float) -> float:
        """Of one lane of the thread that has these terms."""
        total = 0.0
        for cycle, (low, high) in zip(cycles, itertools.pairwise(self._edges), strict=True):
            count = (min(stop, high) - max(start, low)) / self._lanes
            if count <= 0:
                continue
            key = hash(cycle.tobytes()), total
            if key not in self._growths:
                self._growths[key] = _growth(cycle, self._edges[-1] // self._lanes, total)
            total = float(np.float32(np.interp(count, *self._growths[key])))
            addends, held = cycle[cycle != 0], np.float32(total)
            self._has_stalled |= bool(4 * (held + addends == held).sum() > addends.size)
        return total

    def _mean(self, periods: Array) -> float:
        period, terms = periods.shape[1], self._edges[-1]
        distinct = math.gcd(period, self._lanes)  # the other lanes differ only in where they start
        places, total = np.arange(period // distinct) * self._lanes, 0.0
        for lane in range(distinct):
            cycles = periods[:, (lane + places) % period]
            for start, stop in itertools.pairwise(np.linspace(0, terms, self._threads + 1)):
                total += self._total(cycles, start, stop)
        return total * (self._lanes // distinct) / terms

    def result(self, reduction: _Reduction, threads: int) -> float:
        """NaN unless many addends no longer change a total."""
        self._threads, self._has_stalled = threads, False
        value = reduction(self._mean)
        return value if self._has_stalled else math.nan


class _Terms(NamedTuple):
    """What one output is reduced from, as stretches in each of which a period repeats."""

    edges: list[int]
    periods: list[Array]  # of each input, with a row for each stretch

    def exact_mean(self, periods: Array) -> float:
        means = periods.mean(axis=1, dtype=np.float64)
        return float(np.average(means, weights=np.diff(self.edges)))


def _reductions(terms: _Terms) -> Iterator[tuple[str, _Reduction]]:
    (x, *others), count = terms.periods, terms.edges[-1]
    if others:
        products, squares = x * others[0], np.square(x - others[0])
        yield "dot product", lambda mean: mean(products) * count
        yield "mean of products", lambda mean: mean(products)
        yield "sum of squared differences", lambda mean: mean(squares) * count
        yield "mean squared difference", lambda mean: mean(squares)
        yield "distance", lambda mean: np.sqrt(mean(squares) * count)
        return
    yield "sum", lambda mean: mean(x) * count
    yield "mean", lambda mean: mean(x)
    yield "sum of magnitudes", lambda mean: mean(np.abs(x)) * count
    yield "mean magnitude", lambda mean: mean(np.abs(x))
    yield "sum of squares", lambda mean: mean(x * x) * count
    yield "mean square", lambda mean: mean(x * x)
    yield "norm", lambda mean: np.sqrt(mean(x * x) * count)
    yield "root mean square", lambda mean: np.sqrt(mean(x * x))
    variances: list[_Reduction] = [
        lambda mean: mean(np.square(x - np.float32(terms.exact_mean(x)))),
        lambda mean: mean(np.square(x - np.float32(mean(x)))),
        lambda mean: mean(x * x) - mean(x) ** 2,
    ]
    for variance in variances:
        yield "variance", variance
        yield "standard deviation", _root_of(variance)


def _root_of(reduction: _Reduction) -> _Reduction:
    return lambda mean: np.sqrt(reduction(mean))


def _terms_of(together: Sequence[Line], count: int) -> _Terms | None:
    period, edges = math.lcm(*(line.period for line in together)), [0]
    for cut in sorted(cut for line in together for cut in line.cuts):
        if edges[-1] + 4 * period <= cut <= count - 4 * period:
            edges.append(cut)
    if len(edges) * period > min(_MOST_READ, count // 4):
        return None
    edges.append(count)
    # Away from the marks, which lie at the ends and at powers of two.
    starts = [
        (4 * low + 3 * high) // 7 // period * period for low, high in itertools.pairwise(edges)
    ]
    periods = [[line.read(start, start + period) for start in starts] for line in together]
    values = np.array(periods).astype(np.float32)
    # The planes of a tensor mostly differ only in where their period starts.
    ordered = np.sort(values)
    is_new = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=(0, 2)))
    return _Terms([*itertools.compress(edges, is_new), count], list(values[:, is_new]))


def _fitting(
    terms: _Terms, got: float, wanted: float, deadline: float
) -> Iterator[tuple[int, str]]:
    """The numbers of totals, and the reductions, that give this value."""
    most_threads = max(_USUAL_THREADS, os.cpu_count() or 1)
    for name, reduction in _reductions(terms):
        of_marks = wanted - reduction(terms.exact_mean)
        if not got or not abs(of_marks) < _ROUGHLY * abs(wanted):
            continue
        # The marks are left out here. A lane keeps some of them, which weigh more under a root.
        kept = min(abs(of_marks) * max(1, abs(wanted / got)), _MOST_OF_MARKS * abs(got))
        without_marks = got - math.copysign(kept / 2, of_marks)
        # It must also account for the error, which may be smaller than the margin.
        margin = min(_WITHIN * abs(got) + kept / 2, abs(got - wanted) / 16)
        for lanes in _LANES:
            adder, share = _Adder(lanes, terms.edges), terms.edges[-1] // lanes
            for threads in range(1, min(most_threads, share // _FEWEST_TERMS) + 1):
                if time.monotonic() > deadline:
                    return
                if abs(adder.result(reduction, threads) - without_marks) < margin:
                    yield lanes * threads, name


def _reproduced(
    e: Evidence, tensors: Sequence[Tensor], sample: int, deadline: float
) -> Iterator[tuple[int, str]]:
    at = e.comparison.layout.coordinates(int(e.places[sample]))
    for together in zip(*(lines(each, e.comparison.shape, at) for each in tensors), strict=True):
        if terms := _terms_of(together, tensors[0].size // e.size):
            yield from _fitting(terms, float(e.got[sample]), float(e.wanted[sample]), deadline)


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
            fitting = _reproduced(e, tensors, damaged[0], deadline)
            if damaged.size > 1:
                in_last = set(_reproduced(e, tensors, damaged[-1], deadline))
                fitting = filter(in_last.__contains__, fitting if in_last else ())
            found = next(fitting, None)
        if found:
            totals, name = found
            way = f"in {totals} vector lanes or threads" if totals > 1 else "one at a time"
            yield stall_cause(np.dtype(np.float32), f"adding them {way} gives this {name}")
            return

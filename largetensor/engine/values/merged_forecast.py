"""How far wrapped reads and a lost tail would move each merged output, in closed form."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.arguments import Resolved, virtuals_of, with_roots
from largetensor.engine.case import Case
from largetensor.engine.oracle.combining import Share, combined, merged
from largetensor.engine.oracle.geometry import cut_at
from largetensor.engine.oracle.rows import RowOracle
from largetensor.engine.values.sources import last_limit
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.model import faults
from largetensor.model.dtypes import Array, DType, float_info, is_inexact, widest
from largetensor.model.errors import UsageError
from largetensor.model.quantities import format_count
from largetensor.model.tensor import Tensor, TooCostly
from largetensor.model.virtual import Virtual


class FaultEffect(NamedTuple):
    output: int
    fault: str
    bounds: float  # the error, in multiples of the tolerance
    share: float  # the error, as a share of the result


def roots_of(resolved: Resolved) -> list[Tensor]:
    """From the largest."""
    roots = dict.fromkeys(each.tensor.root for _, each in virtuals_of(resolved))
    return sorted((each for each in roots if not each.uninitialised), key=lambda each: -each.size)


def _row_length(root: Tensor) -> int:
    return root.size // next((length for length in root.shape if length > 1), 1)


def _fits(values: Array, dtype: DType) -> bool:
    if is_inexact(dtype):
        most = float(float_info(np.empty(0, dtype).real.dtype).max)
        return bool((np.abs(values.astype(widest(values.dtype))) <= most / 2).all())
    return bool((values.astype(dtype) == values).all())


class MergedForecast:
    """Of one case at one N. `dtypes` are those in which the kernel returns its outputs."""

    def __init__(self, case: Case, oracle: RowOracle, dtypes: Sequence[DType], n: int) -> None:
        self._case, self._oracle, self._dtypes, self._n = case, oracle, dtypes, n
        self._resolved = case.resolved(n).arguments
        self.roots = roots_of(self._resolved)
        self.units, self._classes = oracle.classes(self._resolved, n)
        self.shares = oracle.shares(self._resolved, self.units, self._classes)
        self.merges = {i: how for i, how in enumerate(oracle.merges) if how}
        self._expected = {i: merged(how, i, self.shares, n) for i, how in self.merges.items()}

    @functools.cached_property
    def in_range(self) -> list[bool]:
        """Whether each input is finite, each result fits its dtype, and the sum behind a mean."""
        found = [bool(np.isfinite(t.tensor.sample(2**12)).all()) for _, t in self._inputs]
        for i, how in self.merges.items():
            total = self._expected[i].value.dense()
            found.append(_fits(total, self._dtypes[i]))
            if how == "mean" and is_inexact(self._dtypes[i]):
                found.append(_fits(total.astype(widest(total.dtype)) * self._n, self._dtypes[i]))
        return found

    @property
    def _inputs(self) -> list[tuple[str, Virtual]]:
        return [each for each in virtuals_of(self._resolved) if each[1].tensor.root in self.roots]

    def _effect(self, output: int, fault: str, faulty: Array) -> FaultEffect:
        value, between = self._expected[output]
        right, rules = value.dense(), Rules(self._case.rtol, self._case.atol, None, True, between)
        is_float_pair = between is not None and right.dtype.kind != "c"
        returned = right.astype(self._dtypes[output]) if is_float_pair else right.copy()
        tolerance = Comparison(returned, value, rules).tolerance
        got, wanted = np.atleast_1d(faulty, right)
        error, bound = tolerance.errors(got, wanted)
        error = np.where(np.isfinite(wanted), error, 0)
        bounds = float(np.where(error > 0, error / bound, 0).max(initial=0))
        # Where nothing is allowed, any difference shows.
        share = bounds if bounds == math.inf else error / np.abs(wanted.astype(complex))
        return FaultEffect(output, fault, bounds, float(np.nan_to_num(share).max(initial=0)))

    def _effects(self, fault: str, shares: Sequence[Share]) -> list[FaultEffect]:
        return [
            self._effect(i, fault, combined(how, i, shares, self._n)[0])
            for i, how in self.merges.items()
        ]

    def _head(self, stop: int) -> list[Share]:
        """The true shares of the units before `stop`."""
        finer = cut_at(self._classes, stop)
        firsts, counts = finer.members(np.arange(finer.classes))
        kept = firsts < stop
        own = self._classes.class_of(firsts[kept])
        totals = np.bincount(own, counts[kept], self._classes.classes)
        places = self._classes.class_of(np.array([each.first for each in self.shares]))
        pairs = zip(self.shares, totals[places].tolist(), strict=True)
        return [share._replace(units=int(count)) for share, count in pairs if count]

    def _misread(self, fault: Any, limit: int, roots: Sequence[Tensor], start: int) -> list[Share]:
        resolved = with_roots(self._resolved, {root: fault(root, limit) for root in roots})
        tail = self._oracle.shares(resolved, *self._oracle.classes(resolved, self._n), start)
        return self._head(start) + tail

    def effects(self) -> Iterator[list[FaultEffect]]:
        """For one fault after another, the cheapest first."""
        largest = self.roots[0]
        limit = last_limit(largest, self._case.limits)
        where, count = f"{format_count(limit)} elements", self.units.count
        other = roots_of(self._case.resolved(2 * self._n).arguments)[0]
        # Unless N leads in memory, every row has elements past the boundary.
        edge = count * limit // largest.size if _row_length(other) == _row_length(largest) else 0
        if edge:
            head = self._head(edge)
            yield self._effects(f"the rows past {where} were left out", head)
            # Whatever way offsets wrap, they bring back rows much like the earlier ones.
            stretched = [each._replace(units=each.units * count / edge) for each in head]
            yield self._effects(f"the rows past {where} were like the earlier ones", stretched)

        large = [root for root in self.roots if root.size > limit]
        start = max(0, edge - 1 - self.units.halo)
        trials: list[tuple[Any, str, list[Tensor]]]
        trials = [(faults.wrapped, f"reads wrapped at {where}", large)]
        trials += [(faults.without_tail, f"everything past {where} read as zero", large)]
        if len(large) > 1:
            trials += [(faults.wrapped, f"one input wrapped at {where}", [each]) for each in large]
        for fault, what, roots in trials:
            # A function that refuses the misread rows shows the fault by itself.
            with contextlib.suppress(UsageError, TooCostly):
                found = self._effects(what, self._misread(fault, limit, roots, start))
                # An output need not depend on every input.
                yield [each for each in found if each.bounds or roots is large]

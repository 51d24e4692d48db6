"""Chooses the mildest change under which a merged output shows a fault. Runs in the worker."""

import dataclasses
import functools
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.oracle.rows import RowOracle
from largetensor.engine.oracle.slices import Slices
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.values.merged_forecast import FaultEffect, MergedForecast, roots_of
from largetensor.engine.values.row_changes import (
    ROWS_IN_A_ZONE,
    RowChange,
    RowOrder,
    can_scale,
    zones,
)
from largetensor.engine.values.sources import last_limit
from largetensor.model.dtypes import widest
from largetensor.model.errors import UsageError
from largetensor.model.sources import POISON

_OCTAVES = (2, 4, 6, 8, 12, 16, 24, 32)
# The kernel's own rounding may use up one tolerance, so a fault is sure to show only from two.
_SURE = 2
_GRADES = (1, _SURE, 4, 16, 64)
# So large a change, at so many tolerances, cannot cancel by chance in a fault of another form.
_WIDE, _WIDE_SHARE = 4, 1 / 16
_BEST = len(_GRADES) + 1
_LARGEST_CHEAP_ROW = 2**20  # elements


class ChosenRowChange(NamedTuple):
    change: RowChange
    notes: list[str]  # on the faults that may still hide


def _grade(effect: FaultEffect) -> int:
    if effect.bounds >= _WIDE and effect.share >= _WIDE_SHARE:
        return _BEST
    return sum(effect.bounds > least for least in _GRADES)


def _order(forecast: MergedForecast, output: int, limits: Sequence[int], sign: int) -> RowOrder:
    """The units of the first period, from the lowest results in the head to the highest."""
    shares = [each for each in forecast.shares if each.first < forecast.units.count - 1]
    shares = [each for each in shares if each.units > 1] or shares or forecast.shares
    results = np.array([each.results[output].values.reshape(-1) for each in shares])
    results = np.nan_to_num(results.astype(widest(results.dtype)).real.astype(float))
    scores = results[:, results.std(axis=0).argmax()] if results.size else np.zeros(len(shares))
    ranked = np.array([each.first for each in shares])[np.argsort(sign * scores, kind="stable")]
    starts = np.array([0, len(ranked) // 2 - 1, len(ranked) - ROWS_IN_A_ZONE])
    units = ranked[(starts[:, None] + np.arange(ROWS_IN_A_ZONE)) % len(ranked)]
    return RowOrder(zones(forecast.units.count, forecast.roots[0].size, limits), units)


class _RowChangeSearch:
    def __init__(self, case: Case, oracle: RowOracle, sizes: Sequence[int]):
        self._case, self._oracle, self._sizes = case, oracle, sizes
        # The kernel's dtype sets the tolerance too, and may be coarser than the reference's.
        own = Slices(dataclasses.replace(case, reference=None))
        self._dtypes = [each.values.dtype for each in own.run(oracle.least_n, POISON)]
        self._plain = functools.cache(functools.partial(MergedForecast, case, oracle, self._dtypes))

    def _candidates(self) -> Iterator[RowChange]:
        """From the mildest. Scaling keeps sums exact, so it comes before sorting."""
        octaves = _OCTAVES if can_scale(self._case) else ()
        yield from map(RowChange, (0, *octaves))
        first, limits = self._plain(self._sizes[0]), self._case.limits
        for each in (0, *octaves[1:3]):
            for i, how in first.merges.items():
                for sign in {"max": [1], "min": [-1]}.get(how, [1, -1]):
                    orders = {n: _order(self._plain(n), i, limits, sign) for n in self._sizes}
                    yield RowChange(each, orders, first.units.rows)

    def _effects(self, change: RowChange) -> Iterator[list[FaultEffect] | None]:
        """None rules the change out: a correct kernel might fail under it."""
        case = change.applied(self._case)
        for n in self._sizes:
            forecast = plain = self._plain(n)
            if case is not self._case:
                try:
                    forecast = MergedForecast(case, self._oracle, self._dtypes, n)
                except UsageError:
                    yield None
                if any(a > b for a, b in zip(plain.in_range, forecast.in_range, strict=True)):
                    yield None
            yield from forecast.effects()

    def choose(self) -> ChosenRowChange:
        """Each fault can only lower a grade, so only the best change so far is looked into."""
        candidates = list(self._candidates())
        pending = [self._effects(each) for each in candidates]
        weakest: list[dict[int, FaultEffect]] = [{} for _ in candidates]
        queue = [(0, i) for i in range(len(candidates))]
        while True:
            _, i = heapq.heappop(queue)
            try:
                found = next(pending[i])
            except StopIteration:
                return ChosenRowChange(
                    candidates[i], [*filter(None, map(_note, weakest[i].values()))]
                )
            for effect in found or ():
                known = weakest[i].get(effect.output, effect)
                weakest[i][effect.output] = min(known, effect, key=lambda m: (_grade(m), m.bounds))
            if found is not None:
                heapq.heappush(queue, (sum(_BEST - _grade(m) for m in weakest[i].values()), i))


def _note(effect: FaultEffect) -> str:
    if effect.bounds > _SURE:
        return ""
    return (
        f"this check could also pass if {effect.fault}: that moves the merged output "
        f"{effect.output} by only {effect.bounds:.2g} times its tolerance. Check the unreduced "
        "result too, or use the default pattern, a wider dtype or a tighter tolerance"
    )


def choose_row_change(case: Case) -> ChosenRowChange:
    oracle = RowOracle(case)
    planned = {size.n for size in plan_sizes(case).large}
    largest = {n: roots_of(case.resolved(n).arguments)[0] for n in sorted(planned, reverse=True)}
    sizes = [n for n, root in largest.items() if root.size > case.limits[0]]
    sizes = sizes or [n for n, root in largest.items() if last_limit(root, case.limits)]
    if not (sizes and any(oracle.merges)):
        return ChosenRowChange(RowChange(), [])
    # A forecast runs a slice for each class, and a fault at one boundary shows past the next too.
    if largest[sizes[0]].size > _LARGEST_CHEAP_ROW * sizes[0]:
        sizes = sizes[:1]
    with np.errstate(all="ignore"):
        return _RowChangeSearch(case, oracle, sizes).choose()

"""Searches for the smallest N at which a case fails."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator

from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.pipeline import Procedure, run_passes, run_sizes
from largetensor.engine.planning import crossings
from largetensor.engine.planning.crossings import Crossing
from largetensor.engine.planning.plan import Plan
from largetensor.engine.planning.sizer import Sizer, ask_sizer
from largetensor.engine.repro.dump import write_dump
from largetensor.engine.size import Size
from largetensor.engine.summary import size_report
from largetensor.engine.worker.client import Answer
from largetensor.engine.worker.job import Job
from largetensor.model.outcome import Failure, Outcome, SizeKind, SizeOutcome, Verdict

_WIDEST_BLOCK = 2**12


def climbing_sizes(planned: Iterable[int], known: Iterable[Crossing]) -> list[int]:
    """The planned values of N, and the fewest more that put one in every crossing's window."""
    chosen, windows = set(planned), sorted((each.window for each in known), key=lambda w: w.stop)
    for window in windows:
        if not any(n in window for n in chosen):
            chosen.add(max(other.start for other in windows if other.start in window))
    return sorted(chosen)


def _bracket(runs: list[SizeOutcome]) -> tuple[int, int | None]:
    """The smallest N that failed, after the largest below it that passed."""
    failing = min((run.n for run in runs if run.verdict.is_size_bug), default=None)
    return max(_passed(runs, failing or 0), default=0), failing


class _Stopped(Exception):
    """The search cannot go on, for want of a verdict."""


def _answered(answer: Answer | Failure) -> Answer:
    if isinstance(answer, Failure):
        raise _Stopped(answer)
    return answer


class _LimitSearch:
    """Climbs to the first failure, since a kernel may be right again further up. Then narrows."""

    def __init__(self) -> None:
        self.meaning = ""
        self.stopped_by: Failure | None = None

    def __call__(self, job: Job[Case], plan: Plan, runs: list[SizeOutcome]) -> Iterator[Size]:
        # A limit holds for all the values, so no size leaves some of them to another.
        planned = {size.n: size._replace(kind=SizeKind.GIVEN) for size in plan.large}
        try:
            known = _answered(job.call(crossings.find_crossings, plan.control.n, max(planned)))
            for n in self._values(climbing_sizes(planned, known), known, runs):
                yield planned.get(n) or _answered(job.call(ask_sizer, Sizer.given, n))
                if not (runs[-1].verdict is Verdict.PASSED or runs[-1].verdict.is_size_bug):
                    raise _Stopped(Failure(runs[-1].verdict, "\n".join(size_report(runs[-1]))))
            if limit := _bracket(runs)[1]:
                amounts = _answered(job.call(crossings.quantities, limit))
                self.meaning = crossings.meaning(limit, amounts, known)
        except _Stopped as stop:
            self.stopped_by = stop.args[0]

    @staticmethod
    def _values(climb: list[int], known: list[Crossing], runs: list[SizeOutcome]) -> Iterator[int]:
        for n in climb:
            if (failing := _bracket(runs)[1]) and failing <= n:
                break
            yield n
        if (failing := _bracket(runs)[1]) is None:
            return
        if failing % 2 == 0:
            if all(run.n != failing + 1 for run in runs):
                yield failing + 1
            if any(run.n == failing + 1 and run.verdict is Verdict.PASSED for run in runs):
                yield from _among_aligned(runs, failing)
                return
        yield from _among_ragged(runs, known)


def _least_failing(runs: list[SizeOutcome]) -> int:
    return min(run.n for run in runs if run.verdict.is_size_bug)


def _passed(runs: list[SizeOutcome], below: int) -> list[int]:
    return [run.n for run in runs if run.verdict is Verdict.PASSED and run.n < below]


def _among_ragged(runs: list[SizeOutcome], known: list[Crossing]) -> Iterator[int]:
    """Only odd values bound the search, since an aligned one may take a path that is right."""
    likely = sorted({n - back for each in known for n in each.limits for back in (0, 1)})
    while True:
        failing = _least_failing(runs)
        passing = max((n for n in _passed(runs, failing) if n % 2), default=-1)
        if failing - passing <= 2:
            break
        between = [n for n in likely if passing < n < failing and n % 2]
        yield between[len(between) // 2] if between else (passing + failing - 1) // 2 | 1
    if failing - passing == 2 and failing > 1 and failing - 1 not in _passed(runs, failing):
        yield failing - 1


def _among_aligned(runs: list[SizeOutcome], failing: int) -> Iterator[int]:
    """For a fault in a fast path. The roundest value of each interval is sure to take it."""
    step = math.gcd(failing, _WIDEST_BLOCK)
    passing = max((n for n in _passed(runs, failing) if n % step == 0), default=runs[0].n)
    while failing > passing + 1:
        shift = (passing ^ (failing - 1)).bit_length() - 1
        n = (failing - 1) >> shift << shift
        if n not in _passed(runs, failing):
            yield n
        if _least_failing(runs) == n:
            failing = n
        else:
            passing = n


class _FindLimit(Procedure):
    def allows_gradients(self, forward: Outcome) -> bool:
        """A gradient may have a lower limit than the outputs."""
        return forward.limit is not None or forward.verdict is Verdict.PASSED

    def run_sizes(self, case: Case) -> Outcome:
        search = _LimitSearch()
        outcome = run_sizes(case, search)
        if search.stopped_by:
            return _stopped(case, outcome, search.stopped_by)
        failing = _bracket(outcome.sizes)[1]
        if failing is None:
            return outcome
        run = next(run for run in outcome.sizes if run.n == failing and run.verdict.is_size_bug)
        lines = [f"{case.name}: {search.meaning}", *size_report(run), f"seed: {outcome.seed}"]
        if case.dump:
            lines += write_dump(case, outcome, case.dump).splitlines()[1:]
        return dataclasses.replace(
            outcome,
            verdict=run.verdict,
            diagnosis="\n".join(lines),
            cause=run.cause or outcome.cause,
            limit=failing,
            limit_meaning=search.meaning,
        )


def _stopped(case: Case, outcome: Outcome, reason: Failure) -> Outcome:
    passing, failing = _bracket(outcome.sizes)
    if failing:
        so_far = f"N = {passing:,} passed and N = {failing:,} failed"
    else:
        passed = max(run.n for run in outcome.sizes if run.verdict is Verdict.PASSED)
        so_far = f"N = {passed:,} passed"
    diagnosis = (
        f"{case.name}: the search stopped after {so_far}\n{reason.diagnosis}\nseed: {outcome.seed}"
    )
    return dataclasses.replace(outcome, verdict=reason.verdict, diagnosis=diagnosis)


def search_limit(case: Case) -> Outcome:
    """Its `limit` is the least of any output or gradient. Without one, its verdict says why."""
    outcomes = run_passes(case, _FindLimit())
    limited = [each for each in outcomes if each.limit is not None]
    others = [each for each in outcomes if each.limit is None]
    if limited and all(each.verdict is Verdict.PASSED for each in others):
        return min(limited, key=lambda each: each.limit or 0)
    return summary.merged(others)

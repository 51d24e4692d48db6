"""`lt.find_limit`."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from largetensor.api.check import case_of, is_strict, passed_or_raised
from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients.backward import GradientCase, run_backward
from largetensor.engine.gradients.gradcheck import run_gradcheck
from largetensor.engine.gradients.passes import requested
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.pipeline import run_case, size_report
from largetensor.engine.planning import crossings
from largetensor.engine.planning.crossings import Crossing
from largetensor.engine.planning.sizer import Plan
from largetensor.engine.repro.dump import write_dump
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.run_defaults import RUN
from largetensor.engine.values.choose import run_separated
from largetensor.engine.worker.job import Answer, Job
from largetensor.engine.worker.protocol import Failure, Size, SizeKind
from largetensor.model.outcome import Outcome, SizeOutcome, Verdict

_WIDEST_BLOCK = 2**12


class Limit(int):
    """The smallest N that fails. `outcome.sizes` has every run of the search."""

    meaning: str
    outcome: Outcome


def probes(planned: Iterable[int], known: Iterable[Crossing]) -> list[int]:
    """The planned values of N, and the fewest more that put one in every landmark's window."""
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


class _LimitSearch:
    """Climbs to the first failure, since a kernel may be right again further up. Then narrows."""

    def __init__(self) -> None:
        self.meaning = ""
        self.obstacle: Failure | None = None

    def _ask(self, job: Job, question: Callable[[Case, Expectation], Answer]) -> Answer:
        answer = job.ask(question)
        if isinstance(answer, Failure):
            raise _Stopped(answer)
        return answer

    def __call__(self, job: Job, plan: Plan, runs: list[SizeOutcome]) -> Iterator[Size]:
        # A limit holds for all the values, so no size leaves some of them to another.
        planned = {size.n: size._replace(kind=SizeKind.GIVEN) for size in plan.large}
        try:
            question = functools.partial(crossings.crossings, plan.control.n, max(planned))
            known = self._ask(job, question)
            for n in self._values(probes(planned, known), known, runs):
                yield planned.get(n) or self._ask(job, functools.partial(crossings.size_at, n))
                if not (runs[-1].verdict is Verdict.PASSED or runs[-1].verdict.is_size_bug):
                    raise _Stopped(Failure(runs[-1].verdict, "\n".join(size_report(runs[-1]))))
            if limit := _bracket(runs)[1]:
                amounts = self._ask(job, functools.partial(crossings.quantities, n=limit))
                self.meaning = crossings.meaning(limit, amounts, known)
        except _Stopped as stop:
            self.obstacle = stop.args[0]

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
        passing, failing = (passing, n) if _least_failing(runs) == n else (n, failing)


def _limit_of(case: Case) -> Limit | Outcome:
    chooser = _LimitSearch()
    outcome = run_case(case, choose=chooser)
    passing, failing = _bracket(outcome.sizes)
    if chooser.obstacle:
        verdict, reason = chooser.obstacle.verdict, chooser.obstacle.diagnosis
        passed = max(run.n for run in outcome.sizes if run.verdict is Verdict.PASSED)
        so_far = f"N = {passed:,} passed"
        if failing:
            so_far = f"N = {passing:,} passed and N = {failing:,} failed"
        diagnosis = (
            f"{case.name}: the search stopped after {so_far}\n{reason}\nseed: {outcome.seed}"
        )
        return dataclasses.replace(outcome, verdict=verdict, diagnosis=diagnosis)
    if failing is None:
        return outcome
    run = next(run for run in outcome.sizes if run.n == failing and run.verdict.is_size_bug)
    lines = [f"{case.name}: {chooser.meaning}", *size_report(run), f"seed: {outcome.seed}"]
    if case.dump:
        lines += write_dump(case, outcome, case.dump).splitlines()[1:]
    limit = Limit(failing)
    limit.meaning = chooser.meaning
    limit.outcome = dataclasses.replace(
        outcome, verdict=run.verdict, diagnosis="\n".join(lines), cause=run.cause or outcome.cause
    )
    return limit


def search(
    case: Case, backward: bool | Gradients = False, gradcheck: bool | Gradients = False
) -> Limit | Outcome:
    """The least limit of any output or gradient, or the outcome that says why there is none."""
    large, small = requested(case, backward, gradcheck)
    limits: list[Limit] = []

    def searched(case: Case) -> Outcome:
        if isinstance(found := _limit_of(case), Outcome):
            return found
        limits.append(found)
        return found.outcome

    def of_gradients(stage: GradientCase) -> Outcome:
        before, outcome = len(limits), stage.told(run_separated(stage.case, searched))
        for limit in limits[before:]:
            limit.meaning, limit.outcome = stage.reworded(limit.meaning), outcome
        return outcome

    outcomes = [forward := run_separated(case, searched)]
    if limits or forward.verdict is Verdict.PASSED:
        if small:
            outcomes.append(run_gradcheck(case, small, forward.sizes[0].n))
        if large and outcomes[-1].verdict is not Verdict.ERROR:
            outcomes += run_backward(case, large, forward, run=of_gradients)
    others = [each for each in outcomes if all(each is not limit.outcome for limit in limits)]
    if limits and all(each.verdict is Verdict.PASSED for each in others):
        return min(limits)
    return summary.merged(others)


def find_limit(
    fn: Callable[..., Any],
    *inputs: Any,
    backward: bool | Gradients = False,
    gradcheck: bool | Gradients = False,
    strict: bool | None = None,
    **options: Any,
) -> Limit | None:
    """The smallest N that fails, or None if none does up to the largest size `check` would run.

    Takes the arguments of `check`. Raises `CheckFailed` when the call fails at the control size
    too, and `CheckSkipped` when this machine cannot run a size that the search needs.
    """
    __tracebackhide__ = True
    case = case_of(fn, *inputs, **options)
    found = search(case, backward, gradcheck)
    outcome = found.outcome if isinstance(found, Limit) else found
    RUN.on_check(
        case, outcome, is_strict(outcome, strict), lambda: reproduction(case, backward, outcome)
    )
    if isinstance(found, Limit):
        return found
    passed_or_raised(found, strict)
    return None

"""One outcome for a check that is made of several runs."""

import dataclasses
import time
from collections.abc import Sequence

from largetensor.engine.case import Settings
from largetensor.engine.worker.protocol import Failure
from largetensor.memory.reservations import queued_seconds
from largetensor.model.outcome import Outcome, SizeOutcome, Verdict


class Stopwatch:
    def __init__(self) -> None:
        self._started, self._queued = time.perf_counter(), queued_seconds()

    def stop(self, outcome: Outcome) -> Outcome:
        outcome.seconds = time.perf_counter() - self._started
        outcome.queued_seconds = queued_seconds() - self._queued
        return outcome


def labelled(outcome: Outcome, stage: str) -> Outcome:
    sizes = [dataclasses.replace(size, label=f"{size.label}, {stage}") for size in outcome.sizes]
    return dataclasses.replace(outcome, sizes=sizes)


def of_small_runs(
    name: str, runs: Sequence[SizeOutcome] | Failure, settings: Settings, command: str
) -> Outcome:
    if isinstance(runs, Failure):
        outcome = Outcome(runs.verdict, f"{runs.verdict}: {runs.diagnosis}", runs.cause)
        outcome.on_any_machine = runs.on_any_machine
    else:
        verdict = Verdict.most_severe(run.verdict for run in runs)
        lines = (f"{run.verdict} at {run.label}: {run.diagnosis}" for run in runs if run.diagnosis)
        outcome = Outcome(verdict, "\n".join(lines), sizes=list(runs))
    outcome.seed = settings.seed
    if outcome.verdict is not Verdict.PASSED:
        repeat = f"\nrepeat with: {command}" if command else ""
        outcome.diagnosis = f"{name}: {outcome.diagnosis}\nseed: {outcome.seed}{repeat}"
    return outcome


def noted(outcome: Outcome, notes: Sequence[str]) -> Outcome:
    """Adds reasons why a pass says little."""
    if outcome.sizes and notes:
        last = outcome.sizes[-1]
        last.note = "; ".join(dict.fromkeys(filter(None, [last.note, *notes])))
    return outcome


def merged(outcomes: Sequence[Outcome]) -> Outcome:
    verdict = Verdict.most_severe(each.verdict for each in outcomes)
    ranked = sorted(outcomes, key=lambda each: each.verdict is not verdict)
    return Outcome(
        verdict,
        "\n\n".join(each.diagnosis for each in ranked if each.diagnosis),
        next((each.cause for each in ranked if each.cause), ""),
        [size for each in outcomes for size in each.sizes],
        outcomes[0].seed,
        sum(each.seconds for each in outcomes),
        outcomes[0].boundaries,
        sum(each.queued_seconds for each in outcomes),
        any(each.on_any_machine for each in outcomes),
    )

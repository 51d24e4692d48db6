"""Sums the runs of a check up in one outcome, and words it."""

import textwrap
import time
from collections.abc import Sequence
from dataclasses import replace

from largetensor.engine.settings import Settings
from largetensor.memory.reservations import queued_seconds
from largetensor.model.outcome import Failure, Outcome, SizeOutcome, Verdict


class Stopwatch:
    def __init__(self) -> None:
        self._started, self._queued = time.perf_counter(), queued_seconds()

    def stop(self, outcome: Outcome) -> Outcome:
        outcome.seconds = time.perf_counter() - self._started
        outcome.queued_seconds = queued_seconds() - self._queued
        return outcome


def labelled(outcome: Outcome, words: str) -> Outcome:
    """Says in each size's label which part of the check it is from."""
    for size in outcome.sizes:
        size.label = f"{size.label}, {words}"
    return outcome


def signed(outcome: Outcome, name: str, settings: Settings, command: str) -> Outcome:
    """Says what did not pass, and how to repeat it."""
    outcome.seed = settings.seed
    if outcome.verdict is not Verdict.PASSED:
        repeat = f"\nrepeat with: {command}" if command else ""
        outcome.diagnosis = f"{name}: {outcome.diagnosis}\nseed: {outcome.seed}{repeat}"
    return outcome


def size_report(size: SizeOutcome) -> list[str]:
    lines = [f"call: {size.call}"] if size.call else []
    lines += [size.diagnosis, *([f"likely cause: {size.cause}"] if size.cause else [])]
    heading = f"{size.verdict} {size.label} (N = {size.n:,}; {size.elements:,} elements)"
    return [heading, textwrap.indent("\n".join(lines), "  ")]


def summed_up(sizes: list[SizeOutcome]) -> Outcome:
    verdict = Verdict.most_severe(size.verdict for size in sizes)
    counts = [f"{s.programs_run:,} of {s.programs:,} {s.label}" for s in sizes if s.programs]
    programs = [f"programs run: {'; '.join(counts)}"] if counts else []
    if verdict is Verdict.PASSED:
        outcome = Outcome(verdict, sizes=sizes)
        outcome.diagnosis = "\n".join([*programs, *(f"left out: {x}" for x in outcome.left_out)])
        return outcome
    failed = [size for size in sizes if size.verdict is not Verdict.PASSED]
    failed.sort(key=lambda size: size.verdict is not verdict)
    repeats = [size for size in failed if size.lacks_only_values][1:]
    told = [size for size in failed if not any(size is each for each in repeats)]
    lines = [line for size in told for line in size_report(size)] + programs
    lines.append("sizes: " + ", ".join(f"{size.label} {size.verdict}" for size in sizes))
    cause = next((size.cause for size in failed if size.cause), "")
    on_any_machine = any(size.on_any_machine for size in sizes)
    return Outcome(verdict, "\n".join(lines), cause, sizes, on_any_machine=on_any_machine)


def excused(outcome: Outcome) -> Outcome:
    """As a pass, if all that it lacks are values that need every program."""
    lacking = [size for size in outcome.sizes if size.verdict is not Verdict.PASSED]
    if outcome.verdict is not Verdict.UNSUPPORTED or not lacking:
        return outcome
    if not all(size.left_out for size in lacking):
        return outcome
    for size in lacking:
        size.verdict, size.diagnosis, size.on_any_machine = Verdict.PASSED, "", False
        size.left_out = lacking[0].left_out
    diagnosis = summed_up(outcome.sizes).diagnosis
    return replace(outcome, verdict=Verdict.PASSED, diagnosis=diagnosis, on_any_machine=False)


def cut_short(sizes: list[SizeOutcome], reason: str) -> Outcome:
    """What was found to be broken until then stands."""
    if not any(size.verdict.fails() for size in sizes):
        return Outcome(Verdict.NO_ROOM, f"{Verdict.NO_ROOM}: {reason}", sizes=sizes)
    outcome = summed_up(sizes)
    outcome.diagnosis += f"\nno more sizes were run, as {reason}"
    return outcome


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
    return signed(outcome, name, settings, command)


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

"""Sums up the axes of an example in one outcome, and words it."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from largetensor.engine import summary
from largetensor.engine.case import name_of
from largetensor.growth.example import Example
from largetensor.growth.growth import GrownCall, Left
from largetensor.growth.source import joined
from largetensor.model.outcome import Outcome, Verdict

_SHORT_SOURCE = 20  # lines
_NOT_STARTED = "the example itself could not be run"


class CheckedAxis(NamedTuple):
    grown: GrownCall
    outcome: Outcome

    @property
    def is_worth_keeping(self) -> bool:
        """Whether its lines would pass or fail as a test, and not merely be skipped."""
        sizes = self.outcome.sizes
        ran_cleanly = bool(sizes) and all(each.verdict is Verdict.PASSED for each in sizes)
        return ran_cleanly or self.outcome.verdict.fails()

    @property
    def line(self) -> str:
        grown, outcome = self
        if outcome.verdict is Verdict.UNSUPPORTED:
            sizes = outcome.sizes if grown.checks_values else []
            reasons = (each.diagnosis for each in sizes if each.verdict is Verdict.UNSUPPORTED)
            said = next(reasons, outcome.diagnosis).strip().partition("\n")[0]
        else:
            said = f"{outcome.verdict} ({grown.follows})"
        left_out = [
            f"left out: {each}" for each in outcome.left_out if outcome.verdict is Verdict.PASSED
        ]
        return "; ".join([f"{grown.label}: {said}", *grown.notes, *left_out])


def _verdict(checked: Sequence[CheckedAxis], left: Sequence[Left]) -> tuple[Verdict, bool]:
    """And whether no machine would give another."""
    verdicts = [each.outcome.verdict for each in checked]
    if any(each.fails() for each in verdicts):
        return Verdict.most_severe(verdicts), False
    if Verdict.PASSED in verdicts:
        return Verdict.PASSED, False
    if failure := next((each.failure for each in left if each.failure), None):
        is_own = failure.verdict.is_size_bug  # so small a call has no size bug
        return Verdict.ERROR if is_own else failure.verdict, failure.on_any_machine
    elsewhere = [each.outcome.verdict for each in checked if not each.outcome.on_any_machine]
    return (elsewhere[0], False) if elsewhere else (Verdict.UNSUPPORTED, True)


def summed_up(example: Example, checked: Sequence[CheckedAxis], left: Sequence[Left]) -> Outcome:
    """It passes if no axis failed, and the values were checked along at least one."""
    verdict, on_any_machine = _verdict(checked, left)
    outcomes = [summary.labelled(each.outcome, each.grown.label) for each in checked]
    told = [each for each in checked if each.outcome.verdict.fails()]
    if verdict is not Verdict.PASSED and not told:
        told = [each for each in checked if each.outcome.verdict is not Verdict.UNSUPPORTED]
    told.sort(key=lambda each: each.outcome.verdict is not verdict)
    parts = [f"along {each.grown.label}, {each.outcome.diagnosis}" for each in told]
    if not checked and (failure := next((each.failure for each in left if each.failure), None)):
        parts = [f"{name_of(example.fn)}: {_NOT_STARTED}: {failure.diagnosis}"]
    else:
        if verdict is not Verdict.PASSED and not verdict.fails():
            parts.insert(0, f"{name_of(example.fn)}: its values were checked along no axis")
        lines = [each.line for each in checked] + [f"{e.label}: left, as {e.reason}" for e in left]
        parts.append("\n".join(lines))
    if told and verdict.fails() and len((source := told[0].grown.source()).lines) <= _SHORT_SOURCE:
        parts.append("as a test of its own:\n" + textwrap.indent(str(source), "  "))
    kept = [each for each in checked if each.is_worth_keeping] or checked
    return dataclasses.replace(
        summary.merged(outcomes) if outcomes else Outcome(verdict),
        verdict=verdict,
        diagnosis="\n\n".join(parts).rstrip(),
        cause=next((each.outcome.cause for each in told if each.outcome.cause), ""),
        on_any_machine=on_any_machine,
        source=joined([each.grown.source() for each in kept]) if kept else "",
    )

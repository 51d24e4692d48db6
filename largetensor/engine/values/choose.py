"""Runs a case that has `combine` on inputs that keep a fault from hiding in the merged result."""

import dataclasses
import functools
from collections.abc import Callable

from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.pipeline import run_case
from largetensor.engine.values.merged_search import choose_row_change
from largetensor.engine.worker.inside import in_worker
from largetensor.engine.worker.protocol import Failure
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome, Verdict

_UNPROVEN = "a wrap or a lost tail may hide in the merged result"
_DRIFT = (
    "if the error is slight, rounding may have built up in a long float sum. Accumulate in a wider "
    "dtype or pairwise, or pass the rtol that you accept"
)


def contrasted(case: Case) -> Case:
    """With the inputs that `run_separated` chose for it."""
    choice = in_worker(functools.partial(choose_row_change, case), case.settings)
    if isinstance(choice, Failure):
        raise UsageError(f"the inputs of {case.name} cannot be rebuilt: {choice.diagnosis}")
    return choice.change.applied(case)


def run_separated(case: Case, run: Callable[[Case], Outcome] = run_case) -> Outcome:
    # In the interpreter, a result that merges every row depends on programs that are skipped.
    if not case.combine or case.oracle or case.settings.is_interpreted:
        return run(case)
    stopwatch = summary.Stopwatch()
    choice = in_worker(functools.partial(choose_row_change, case), case.settings)
    if isinstance(choice, Failure):  # if the case itself is at fault, its run says how
        reason = choice.diagnosis.partition("\n")[0]
        outcome = summary.noted(run(case), [f"{_UNPROVEN}: no inputs could be chosen ({reason})"])
    elif (changed := choice.change.applied(case)) is case:
        outcome = run(dataclasses.replace(case, shows_merged_faults=not choice.notes))
        if not any(size.changes for size in outcome.sizes):  # or those have shown what hid
            summary.noted(outcome, choice.notes)
    elif (
        outcome := run(dataclasses.replace(changed, shows_merged_faults=True))
    ).verdict is Verdict.ERROR:
        # The kernel owes nothing to values that its author did not ask for.
        note = (
            f"{_UNPROVEN}: to show one, {choice.change}, but the kernel fails on those even when "
            "small. Declare its domain with lt.uniform, and check the unreduced result too"
        )
        outcome = summary.noted(run(case), [note])
    else:
        summary.noted(outcome, choice.notes)
        for size in outcome.sizes:
            size.has_changed_rows = True
        if outcome.verdict.fails():
            outcome.diagnosis += f"\ninputs: {choice.change}, so that `combine` hides no fault"
    if outcome.verdict is Verdict.WRONG and not outcome.cause:
        outcome.diagnosis += f"\n{_DRIFT}"
    return stopwatch.stop(outcome)

"""The pipeline's step that chooses the inputs' values, so that no fault can hide in the result.

It has two parts. A check with `combine` gets other late rows before anything runs, since its
control size must have them too. Every check may then get changed values for its large sizes.
"""

import dataclasses
from collections.abc import Callable

from largetensor.engine.case import Case
from largetensor.engine.planning.plan import Plan
from largetensor.engine.size import Size
from largetensor.engine.summary import Stopwatch, noted
from largetensor.engine.values.changes import (
    FLAT_PERIOD,
    MOVED_INWARD,
    Changes,
    described,
    with_changes,
)
from largetensor.engine.values.merged_search import ChosenRowChange, choose_row_change
from largetensor.engine.values.search import ChosenValues, search_values
from largetensor.engine.values.sources import patterned_along_n
from largetensor.engine.worker.job import Job, job_for
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Failure, Outcome, SizeOutcome, ValueChange, Verdict

_MOST_CHOICES = 4
_MAY_HIDE = "a wrap or a lost tail may hide in the result"
_MAY_HIDE_WHEN_MERGED = "a wrap or a lost tail may hide in the merged result"
_DRIFT = (
    "if the error is slight, rounding may have built up in a long float sum. Accumulate in a wider "
    "dtype or pairwise, or pass the rtol that you accept"
)


def _none_chosen(warning: str, failure: Failure) -> str:
    reason = failure.diagnosis.partition("\n")[0]
    return f"{warning}: no inputs could be chosen ({reason})"


def _row_change(case: Case) -> ChosenRowChange | Failure:
    with job_for(case) as job:
        return job.call(choose_row_change)


def with_changed_rows(case: Case) -> Case:
    """With the inputs that `run_on_chosen_rows` gave it."""
    chosen = _row_change(case)
    if isinstance(chosen, Failure):
        raise UsageError(f"the inputs of {case.name} cannot be rebuilt: {chosen.diagnosis}")
    return chosen.change.applied(case)


def _passes(outcome: Outcome) -> int:
    return sum(size.verdict is Verdict.PASSED for size in outcome.large_sizes)


def run_on_mappable_values(case: Case, run: Callable[[Case], Outcome]) -> Outcome:
    """A tensor can be read in any order if it is mapped whole, for which it must soon repeat. With
    marks at the end of each row, one of wide rows or of many axes does not."""
    if not patterned_along_n(case):
        return run(case)
    stopwatch, marked = Stopwatch(), run(dataclasses.replace(case, gives_up_reads=True))
    has_stalled = any(size.stalls_on_reads for size in marked.sizes)
    if marked.verdict is not Verdict.NO_ROOM or not has_stalled:
        return marked
    outcome = run(with_changes(case, [FLAT_PERIOD]))
    is_worse = outcome.verdict is Verdict.NO_ROOM and _passes(outcome) < _passes(marked)
    if is_worse or outcome.verdict is Verdict.ERROR:  # its expectation may rely on those marks
        return stopwatch.stop(run(case))
    for size in outcome.sizes:
        size.changes.insert(0, FLAT_PERIOD)
    if outcome.verdict.fails():
        outcome.diagnosis += f"\ninputs: {described([FLAT_PERIOD])}, so that its reads had room"
    return stopwatch.stop(outcome)


def run_on_chosen_rows(case: Case, run: Callable[[Case], Outcome]) -> Outcome:
    # Where programs are skipped, no result that merges every row can be checked.
    if not case.combine or case.oracle or case.settings.target.samples_programs:
        return run(case)
    stopwatch = Stopwatch()
    chosen = _row_change(case)
    if isinstance(chosen, Failure):  # if the case itself is at fault, its run says how
        outcome = noted(run(case), [_none_chosen(_MAY_HIDE_WHEN_MERGED, chosen)])
    else:
        outcome = _run_changed(case, chosen, run)
    if outcome.verdict is Verdict.WRONG and not outcome.cause:
        outcome.diagnosis += f"\n{_DRIFT}"
    return stopwatch.stop(outcome)


def _run_changed(case: Case, chosen: ChosenRowChange, run: Callable[[Case], Outcome]) -> Outcome:
    changed = chosen.change.applied(case)
    if changed is case:
        outcome = run(dataclasses.replace(case, shows_merged_faults=not chosen.notes))
        has_other_values = any(size.changes for size in outcome.sizes)  # which showed what hid
        return outcome if has_other_values else noted(outcome, chosen.notes)
    outcome = run(dataclasses.replace(changed, shows_merged_faults=True))
    if outcome.verdict is Verdict.ERROR:
        # The kernel owes nothing to values that its author did not ask for.
        note = (
            f"{_MAY_HIDE_WHEN_MERGED}: to show one, {chosen.change}, but the kernel fails on those "
            "even when small. Declare its domain with lt.uniform, and check the unreduced result "
            "too"
        )
        return noted(run(case), [note])
    for size in outcome.sizes:
        size.has_changed_rows = True
    if outcome.verdict.fails():
        outcome.diagnosis += f"\ninputs: {chosen.change}, so that `combine` hides no fault"
    return noted(outcome, chosen.notes)


def _first_refused(
    chosen: ChosenValues, run: Callable[[Size], SizeOutcome], control: Size
) -> Changes | None:
    """The shortest run of changes on which the kernel fails when small. The last is at fault."""
    sets = list(chosen.sets)
    if chosen.moves_extremes:
        sets += [(*each, MOVED_INWARD) for each in chosen.sets]
    beginnings = (each[:count] for each in sets for count in range(1, len(each) + 1))
    for changes in dict.fromkeys(beginnings):
        if run(control._replace(changes=changes)).verdict is not Verdict.PASSED:
            return changes
    return None


def choose_values(
    job: Job[Case], run: Callable[[Size], SizeOutcome], plan: Plan, control: SizeOutcome
) -> ChosenValues:
    """The kernel owes nothing to values that its author did not ask for, so they are tried."""
    if control.programs_run < control.programs and not (
        job.subject.expect or job.subject.reference
    ):
        return ChosenValues()  # the search would interpret many whole slices
    sizes = plan.control.n, plan.largest.n
    barred: set[ValueChange] = set()
    for _ in range(_MOST_CHOICES):
        chosen = job.call(search_values, sizes, control.dtypes, barred)
        if isinstance(chosen, Failure):
            return ChosenValues(note=_none_chosen(_MAY_HIDE, chosen))
        refused = _first_refused(chosen, run, plan.control)
        if refused is None:
            return chosen
        barred.add(refused[-1])
    return ChosenValues(
        note=f"{_MAY_HIDE}: to show one, {described(refused or ())}, but the kernel fails on "
        "those even when small. Give it values of its domain that make its result vary"
    )

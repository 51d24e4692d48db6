"""The one road from a case to its outcome.

`run_case` runs the forward pass, and then the gradients that were asked for. Each pass is a case
of its own for `run_sizes`, which plans it, runs the control size, chooses values, and runs the
large sizes on the case's target.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.gradients.backward import run_backward
from largetensor.engine.gradients.gradcheck import run_gradcheck
from largetensor.engine.large_runs import LargeRuns
from largetensor.engine.listeners import listeners
from largetensor.engine.planning.hidden_buffers import find_hidden_buffer
from largetensor.engine.planning.plan import Plan, plan_sizes
from largetensor.engine.repro.dump import write_dump
from largetensor.engine.size import Size
from largetensor.engine.summary import Stopwatch
from largetensor.engine.targets.runner import RunnableTarget, Runner, runner_for
from largetensor.engine.values.choose import (
    choose_values,
    run_on_chosen_rows,
    run_on_mappable_values,
)
from largetensor.engine.worker.job import Job, job_for
from largetensor.model.errors import is_shortage
from largetensor.model.outcome import Failure, Outcome, SizeOutcome, Verdict

# Gives the large sizes to run. The list gains each one's outcome before the next is asked for.
SizeSource = Callable[[Job[Case], Plan, list[SizeOutcome]], Iterable[Size]]


class Procedure:
    """That of a check. A search for a limit, and a check of consistency, override parts of it."""

    requires_gradients = True  # with `backward`, a kernel that has none is an error

    def run_sizes(self, case: Case) -> Outcome:
        return run_sizes(case)

    def allows_gradients(self, forward: Outcome) -> bool:
        """Where the large sizes lacked room, the gradients can still fail at the others."""
        return not forward.verdict.fails()

    def differentiated(self, case: Case) -> Case:
        """The case whose backward pass is checked."""
        return case


CHECK = Procedure()


def run_case(case: Case) -> Outcome:
    stopwatch = Stopwatch()
    return stopwatch.stop(summary.merged(run_passes(case)))


def run_passes(case: Case, procedure: Procedure = CHECK) -> list[Outcome]:
    """Forward, then gradients."""

    def run_pass(each: Case) -> Outcome:
        return run_on_mappable_values(each, partial(run_on_chosen_rows, run=procedure.run_sizes))

    if case.settings.target.samples_programs:  # its time is the interpreter's, and no kernel's
        deadline = time.monotonic() + case.settings.timeout
        case = replace(case, settings=replace(case.settings, deadline=deadline))
    forward = run_pass(case)
    outcomes, control = [forward], forward.control
    has_run = control and (control.verdict is Verdict.PASSED or control.left_out)
    if not (control and has_run and procedure.allows_gradients(forward)):
        return outcomes
    if case.gradcheck:
        outcomes.append(run_gradcheck(case, control.n))
        if outcomes[-1].verdict.fails():
            return outcomes
    if case.backward:
        differentiated = procedure.differentiated(case)
        outcomes += run_backward(differentiated, forward, run_pass, procedure.requires_gradients)
    return outcomes


def run_sizes(case: Case, source: SizeSource | None = None) -> Outcome:
    """One pass. Without a `source`, the large sizes are the planned ones."""
    stopwatch = Stopwatch()
    sizes: list[SizeOutcome] = []
    try:
        with job_for(case) as job:
            outcome = _plan_and_run(job, source, sizes)
    except OSError as error:
        if not is_shortage(error):
            raise
        outcome = summary.cut_short(sizes, f"the machine ran short: {error}")
    outcome.boundaries = case.limits
    stopwatch.stop(outcome)
    if case.dump and outcome.verdict.fails():
        outcome.diagnosis += write_dump(case, outcome, case.dump)
    return summary.signed(outcome, case.name, case.settings, case.command)


def _plan_and_run(job: Job[Case], source: SizeSource | None, sizes: list[SizeOutcome]) -> Outcome:
    """`sizes` gains each outcome as it is known."""
    case = job.subject
    plan = job.call(plan_sizes)
    if isinstance(plan, Failure):
        diagnosis = f"{plan.verdict}: {plan.diagnosis}"
        outcome = Outcome(plan.verdict, diagnosis, on_any_machine=plan.on_any_machine)
        return _with_addresses_alone(job, outcome, sizes)
    runner = runner_for(job, plan)

    control = _run_control(runner, plan.control)
    sizes.append(control)
    if control.verdict is not Verdict.PASSED:
        return _with_addresses_alone(job, summary.summed_up(sizes), sizes)

    if plan.pace:
        runner.learn_pace(plan.pace)
    hidden = find_hidden_buffer(plan.ladder, runner.rehearse)
    if isinstance(hidden, SizeOutcome):
        sizes.append(hidden)
        hidden = None
    plan = _widened(job, plan, list(hidden.sizes(case)) if hidden else [])

    values = choose_values(job, runner.run, plan, control)
    large = LargeRuns(runner, plan, control, values, hidden)
    for size in source(job, plan, sizes) if source else large.planned():
        _tell_listeners(case, size)
        sizes.append(large.run(size))
    if not source:
        sizes.sort(key=lambda size: (size is not control, size.n))
    return summary.noted(summary.summed_up(sizes), [values.note])


def _widened(
    job: Job[Case], plan: Plan, more: list[tuple[str, int]], has_oracle: bool = True
) -> Plan:
    assert isinstance(job.settings.target, RunnableTarget)
    more = more or job.settings.target.hidden_sizes(job, plan)
    wider = job.call(plan_sizes, more, has_oracle) if more else plan
    return plan if isinstance(wider, Failure) else wider


def _with_addresses_alone(job: Job[Case], outcome: Outcome, sizes: list[SizeOutcome]) -> Outcome:
    """An interpreter sees a stray address without an oracle, so no size is given up for want of
    one. `outcome` says why the values cannot be checked."""
    has_oracle = bool(sizes)
    if not job.settings.target.samples_programs or (has_oracle and job.subject.shares_addresses):
        return outcome
    plan = job.call(plan_sizes, (), has_oracle)
    if isinstance(plan, Failure):
        return outcome
    runner = runner_for(job, plan)
    control = sizes[0] if sizes and sizes[0].left_out else runner.run(_unverified(plan.control))
    if not control.lacks_only_values:
        return outcome
    for size in _widened(job, plan, [], has_oracle).large:
        _tell_listeners(job.subject, size)
        sizes.append(runner.run(_unverified(size)))
    found = summary.summed_up(sizes)
    return found if has_oracle else summary.merged([outcome, found])


def _unverified(size: Size) -> Size:
    return size._replace(is_verified=False)


def _run_control(runner: Runner, size: Size) -> SizeOutcome:
    _tell_listeners(runner.job.subject, size)
    control = runner.run(size)
    if control.verdict.is_size_bug:
        control.diagnosis += (
            f"\nit is {control.verdict} even when small, so this is no size bug: the kernel, "
            "the call or the expectation is at fault"
        )
        control.verdict = Verdict.ERROR
    return control


def _tell_listeners(case: Case, size: Size) -> None:
    for listener in listeners():
        listener.on_size(case, size)

"""Runs a case at each of its sizes, and sums up."""

import textwrap
from collections.abc import Callable, Iterable

from largetensor.engine.case import Case
from largetensor.engine.large_runs import LargeRuns
from largetensor.engine.planning.hidden_buffers import find_hidden_buffer
from largetensor.engine.planning.sizer import Plan
from largetensor.engine.repro.dump import write_dump
from largetensor.engine.summary import Stopwatch, noted
from largetensor.engine.targets.cuda.runner import GpuTier
from largetensor.engine.targets.physical import RUNNERS
from largetensor.engine.worker.client import borrowed_worker
from largetensor.engine.worker.job import Job
from largetensor.engine.worker.protocol import Failure, Size
from largetensor.model.errors import is_shortage
from largetensor.model.outcome import Outcome, SizeOutcome, Verdict

# Gives the large sizes to run. The list gains each one's outcome before the next is asked for.
Chooser = Callable[[Job, Plan, list[SizeOutcome]], Iterable[Size]]


def size_report(size: SizeOutcome) -> list[str]:
    lines = [f"call: {size.call}"] if size.call else []
    lines += [size.diagnosis, *([f"likely cause: {size.cause}"] if size.cause else [])]
    heading = f"{size.verdict} {size.label} (N = {size.n:,}; {size.elements:,} elements)"
    return [heading, textwrap.indent("\n".join(lines), "  ")]


def _summed_up(sizes: list[SizeOutcome]) -> Outcome:
    verdict = Verdict.most_severe(size.verdict for size in sizes)
    counts = [f"{s.programs_run:,} of {s.programs:,} {s.label}" for s in sizes if s.programs]
    programs = [f"programs run: {'; '.join(counts)}"] if counts else []
    if verdict is Verdict.PASSED:
        return Outcome(verdict, "".join(programs), sizes=sizes)
    failed = [size for size in sizes if size.verdict is not Verdict.PASSED]
    failed.sort(key=lambda size: size.verdict is not verdict)
    lines = [line for size in failed for line in size_report(size)] + programs
    lines.append("sizes: " + ", ".join(f"{size.label} {size.verdict}" for size in sizes))
    cause = next((size.cause for size in failed if size.cause), "")
    on_any_machine = any(size.on_any_machine for size in sizes)
    return Outcome(verdict, "\n".join(lines), cause, sizes, on_any_machine=on_any_machine)


def _run(
    job: Job, progress: Callable[[str], None], choose: Chooser | None, sizes: list[SizeOutcome]
) -> Outcome:
    """`sizes` gains each outcome as it is known."""
    plan = job.plan()
    if isinstance(plan, Failure):
        diagnosis = f"{plan.verdict}: {plan.diagnosis}"
        return Outcome(plan.verdict, diagnosis, on_any_machine=plan.on_any_machine)
    settings = job.case.settings
    tier = (GpuTier if settings.is_on_gpu else RUNNERS[settings.tier])(job, plan, progress)
    sizes.append(control := tier.run(plan.control))
    if control.verdict.is_size_bug:
        control.diagnosis += (
            f"\nit is {control.verdict} even when small, so this is no size bug: the kernel, "
            "the call or the expectation is at fault"
        )
        control.verdict = Verdict.ERROR
    if control.verdict is not Verdict.PASSED:
        return _summed_up(sizes)

    if plan.pace:
        job.learn_pace(plan.pace)
    hidden = find_hidden_buffer(job, plan)
    if isinstance(hidden, SizeOutcome):
        sizes.append(hidden)
        hidden = None
    elif hidden and isinstance(wider := job.plan(hidden.sizes(job.case)), Plan):
        plan = wider
    large = LargeRuns(job, plan, control, hidden, tier.run)
    for size in choose(job, plan, sizes) if choose else large.planned():
        progress(size.label)
        sizes.append(large.run(size))
    if not choose:
        sizes[1:] = sorted(sizes[1:], key=lambda size: size.n)
    return noted(_summed_up(sizes), [large.note])


def _cut_short(sizes: list[SizeOutcome], reason: str) -> Outcome:
    """What was found to be broken until then stands."""
    if not any(size.verdict.fails() for size in sizes):
        return Outcome(Verdict.NO_ROOM, f"{Verdict.NO_ROOM}: {reason}", sizes=sizes)
    outcome = _summed_up(sizes)
    outcome.diagnosis += f"\nno more sizes were run, as {reason}"
    return outcome


def run_case(
    case: Case, progress: Callable[[str], None] = lambda _: None, choose: Chooser | None = None
) -> Outcome:
    stopwatch = Stopwatch()
    sizes: list[SizeOutcome] = []
    try:
        with borrowed_worker() as worker:
            outcome = _run(Job(case, worker), progress, choose, sizes)
    except OSError as error:
        if not is_shortage(error):
            raise
        outcome = _cut_short(sizes, f"the machine ran short: {error}")
    outcome.seed, outcome.boundaries = case.settings.seed, case.limits
    stopwatch.stop(outcome)
    if case.dump and outcome.verdict.fails():
        outcome.diagnosis += write_dump(case, outcome, case.dump)
    if outcome.verdict is not Verdict.PASSED:
        repeat = f"\nrepeat with: {case.command}" if case.command else ""
        outcome.diagnosis = f"{case.name}: {outcome.diagnosis}\nseed: {outcome.seed}{repeat}"
    return outcome

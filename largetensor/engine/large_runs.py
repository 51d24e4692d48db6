"""Runs the large sizes of a case whose control size has passed."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from largetensor.engine.planning.hidden_buffers import HiddenBuffer
from largetensor.engine.planning.plan import Plan
from largetensor.engine.planning.sizer import Sizer, ask_sizer
from largetensor.engine.side_by_side import SideBySide
from largetensor.engine.size import Size
from largetensor.engine.targets.runner import Runner
from largetensor.engine.values.changes import MOVED_INWARD, Changes, described, even
from largetensor.engine.values.schedule import values_for
from largetensor.engine.values.search import ChosenValues
from largetensor.model.outcome import Failure, SizeKind, SizeOutcome, Verdict
from largetensor.model.quantities import format_bytes


def _says_the_same(size: Size, earlier: SizeOutcome) -> bool:
    """Of a size at a boundary where one has not passed. A hang would be waited out again."""
    lacked_memory = earlier.verdict is Verdict.NO_ROOM and not earlier.on_any_machine
    return not (lacked_memory and size.elements < 0.9 * earlier.elements)


class LargeRuns:
    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        control: SizeOutcome,
        values: ChosenValues,
        hidden: HiddenBuffer | None,
    ) -> None:
        self._runner, self._job, self._run = runner, runner.job, runner.run
        self._plan, self._control, self._values, self._hidden = plan, control, values, hidden
        self._outcomes: list[SizeOutcome] = []
        self._passed_ahead: dict[Size, SizeOutcome] = {}
        self._later: list[Size] = []  # planned
        self._may_share = False  # them with idle cores

    def _size(self, ask: Callable[..., Size], *given: Any) -> Size | None:
        """From a method of `Sizer`, in the worker."""
        found = self._job.call(ask_sizer, ask, *given)
        return None if isinstance(found, Failure) else found

    def _needs_twice_the_size(self) -> bool:
        """An array library's own threads are given 64-bit ranges, unlike a kernel's."""
        case = self._job.subject
        is_threaded = (self._outcomes or [self._control])[-1].is_threaded
        are_its_own = case.follows_threads and case.settings.backend == "numpy"
        return self._values.needs_twice_the_size or (is_threaded and are_its_own)

    def _twice(self, size: Size) -> Size:
        return (self._size(Sizer.twice, size) or size)._replace(is_largest=size.is_largest)

    def planned(self) -> Iterator[Size]:
        """Each must have been run before the next is asked for."""
        top = self._plan.top
        is_far, stopped = top.kind is not SizeKind.RAGGED, None
        self._may_share = not self._hidden and self._runner.shareable_budget() > 0
        for i, size in enumerate(self._plan.large):
            self._later = self._plan.large[i + 1 :]
            if (
                size.kind in (SizeKind.ALIGNED, SizeKind.AT)
                and stopped
                and _says_the_same(size, stopped)
            ):
                continue
            if size is top and not is_far and self._needs_twice_the_size():
                size, is_far = self._twice(top), True
            yield size
            last = self._outcomes[-1]
            stopped = None if last.verdict is Verdict.PASSED or last.lacks_only_values else last
        if not (stopped or is_far) and self._needs_twice_the_size():
            yield self._twice(top)

    def _later_runs(self) -> list[Size]:
        """Those that will follow if all pass."""
        top, planned = self._plan.top, self._plan.large
        is_doubled = top.kind is SizeKind.RAGGED and self._needs_twice_the_size()
        sizes = [self._twice(top) if size is top and is_doubled else size for size in self._later]
        return [
            self._with_values(size, changes)
            for size in sizes
            for changes in values_for(size, self._values, planned)
        ]

    def _run_beside_later_ones(self, size: Size, pending: Sequence[Changes]) -> SizeOutcome:
        if not self._may_share:
            return self._run(size)
        own = [self._with_values(size._replace(follows_a_pass=False), each) for each in pending]
        together = SideBySide(self._runner, self._plan.control, [*own, *self._later_runs()])
        outcome = together.run(size)
        self._passed_ahead = together.passed
        self._may_share = outcome.verdict is Verdict.PASSED and not together.has_shared
        return outcome

    def _with_values(self, size: Size, changes: Changes) -> Size:
        return size._replace(
            dtypes=tuple(self._control.dtypes),
            covered=self._control.covered,
            changes=changes,
            spared=self._values.spared_by(changes),
            may_hide_faults=self._values.may_hide_faults,
        )

    def _run_on(self, size: Size, changes: Changes, pending: Sequence[Changes] = ()) -> SizeOutcome:
        """`pending` are the values for the next runs at this size."""
        size = self._with_values(size, changes)
        ahead = self._passed_ahead.pop(size, None)
        passed = [each for each in self._outcomes if each.verdict is Verdict.PASSED]
        size = size._replace(follows_a_pass=any(each.n < size.n for each in passed))
        outcome = ahead or self._run_beside_later_ones(size, pending)
        if size.covered.has(outcome.tensor) and not outcome.mismatch:
            outcome = self._unless_untouched_when_small(size, outcome)
        outcome.changes = list(changes)
        if changes and outcome.verdict.fails():
            outcome.diagnosis += f"\ninputs: {described(changes)}, so that no fault could hide"
        return outcome

    def _unless_untouched_when_small(self, size: Size, outcome: SizeOutcome) -> SizeOutcome:
        """A kernel may leave part of a tensor alone at some remainders of N, or on some values."""
        twin = self._size(Sizer.small_twin, size, self._plan.control.n)
        small = twin and self._run(twin._replace(changes=size.changes, spared=size.spared))
        if not small or small.verdict is not Verdict.PASSED or small.covered.has(outcome.tensor):
            return outcome
        return self._run(size._replace(covered=size.covered.shared_with(small.covered)))

    def _run_on_each(self, size: Size) -> SizeOutcome:
        if self._hidden and self._hidden.is_out_of_reach(size.n):
            need = format_bytes(self._hidden.size_at(size.n))
            reason = (
                f"a buffer inside the kernel would take {need}. "
                "Pass n=[...] with the sizes that it is meant for"
            )
            return dataclasses.replace(size.outcome(Verdict.NO_ROOM, reason), on_any_machine=True)
        pending, runs = values_for(size, self._values, self._plan.large), list[SizeOutcome]()
        while pending and (not runs or runs[-1].verdict is Verdict.PASSED):
            changes = pending.pop(0)
            runs.append(self._run_on(size, changes, pending))
            # Part of an input went unread, which is right only if the result does not lie there.
            has_gap = not runs[-1].covered.includes(self._control.covered)
            is_due = self._values.moves_extremes and size.kind is SizeKind.RAGGED
            if has_gap and is_due and MOVED_INWARD not in changes:
                pending.append((*changes, MOVED_INWARD))
        told = runs[-1]
        # If even values show the fault too, they give a plainer cause.
        plainer = even(changes)
        if told.verdict is Verdict.WRONG and all(run.changes != list(plainer) for run in runs):
            runs.append(self._run_on(size, plainer))
            told = runs[-1] if runs[-1].verdict is Verdict.WRONG else told
        return dataclasses.replace(
            told,
            seconds=sum(each.seconds for each in runs),
            kernel_seconds=sum(each.kernel_seconds for each in runs),
            peak_bytes=max(each.peak_bytes for each in runs),
        )

    def _fails_when_small_and_aligned(self, verdict: Verdict) -> bool:
        ways = [Sizer.aligned_control]
        if verdict is Verdict.CRASHED:
            ways.append(Sizer.page_aligned_control)
        sizes = (self._size(way, self._plan.control) for way in ways)
        return any(self._run(small).verdict.is_size_bug for small in sizes if small)

    def run(self, size: Size) -> SizeOutcome:
        outcome = self._run_on_each(size)
        verdict, is_round = outcome.verdict, size.kind in (SizeKind.ALIGNED, SizeKind.AT)
        if verdict.is_size_bug and is_round and self._fails_when_small_and_aligned(verdict):
            outcome.diagnosis += (
                f"\nit is {outcome.verdict} at a small aligned N too, so this is no size bug: the "
                "kernel, the call or the expectation is at fault"
            )
            outcome.verdict = Verdict.ERROR
        self._outcomes.append(outcome)
        return outcome

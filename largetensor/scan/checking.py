"""Checks one case of a scan along each of its axes, and finds the shape from which it breaks."""

import contextlib
import dataclasses
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence

from largetensor.api.keywords import case_of
from largetensor.backends.registry import LIBRARIES
from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.limit_search import search_limit
from largetensor.engine.pipeline import run_case
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.run_defaults import OUT_OF_TIME, RUN
from largetensor.engine.targets.choose import parse_settings
from largetensor.growth.example import AxisOf, Example
from largetensor.growth.find import find_growths
from largetensor.growth.growth import GrownCall, Left
from largetensor.growth.lines import CheckCall
from largetensor.growth.summary import CheckedAxis, summed_up
from largetensor.growth.verdicts import Judge
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.quantities import format_bytes
from largetensor.report.recording import result_of, with_reproduction
from largetensor.report.result import Result
from largetensor.scan import emit, known
from largetensor.scan.batch import Batch, Depth, TimeShare
from largetensor.scan.cases import THIN, ScanCase
from largetensor.scan.recorder.cutting import Cut
from largetensor.scan.replay import loaded_calls
from largetensor.scan.sandbox import LARGEST_FILE, Sandbox

_MET_THE_SANDBOX = re.compile(r"File too large|requested and \d+ written|PermissionError")
# A large call that will end within the first may do so. A slower one has the second, to fail in.
_QUICK_SECONDS, _GLANCE_SECONDS = 6, 3
_ALL_SIZES = 8  # times as long as the first


@contextlib.contextmanager
def _within(seconds: float) -> Iterator[None]:
    before = RUN.deadline
    RUN.deadline = min(before, time.monotonic() + seconds)
    try:
        yield
    finally:
        RUN.deadline = before


def _unjudged(outcome: Outcome, verdict: Verdict, reason: str) -> Outcome:
    sizes = [size for size in outcome.sizes if not size.verdict.fails()]
    return dataclasses.replace(
        outcome, verdict=verdict, diagnosis=reason, cause="", sizes=sizes, on_any_machine=True
    )


def _most_telling(calls: Iterable[GrownCall]) -> GrownCall | None:
    """The first whose values can be checked, or else the first."""
    first = None
    for grown in calls:
        if grown.checks_values:
            return grown
        first = first or grown
    return first


def _main_axes(example: Example) -> list[AxisOf]:
    """Those of the first array and of the largest: an image's, and not its filter's."""
    arrays = [example.index_of(axis) for axis in example.axes]
    largest = max(arrays, key=lambda index: example.arrays[index].values.size, default=None)
    return [a for a, i in zip(example.axes, arrays, strict=True) if i in (arrays[0], largest)]


def _thin_axes_first(example: Example) -> list[AxisOf]:
    """Where the first array is thin across an axis, the axis's own length nears the boundary."""

    def is_thin(axis: AxisOf) -> bool:
        index = example.index_of(axis)
        is_of_first = index == example.index_of(example.axes[0])
        return is_of_first and example.arrays[index].values.size <= THIN * example.length(axis)

    return sorted(example.axes, key=lambda axis: not is_thin(axis))


def _shape_with_n(grown: GrownCall) -> str:
    shape = grown.example.arrays[grown.example.index_of(grown.axis)].shape
    return f"({', '.join('N' if d == grown.axis.axis else str(n) for d, n in enumerate(shape))})"


class CaseChecker:
    def __init__(self, batch: Batch, case: ScanCase, sandbox: Sandbox, share: TimeShare) -> None:
        self._batch, self._case, self._sandbox, self._share = batch, case, sandbox, share
        self._depth = batch.depth
        self._checked: list[CheckedAxis] = []
        self._left: list[Left] = []
        self._is_cut_short = False
        self._cut: Cut | None = None
        self._backend = case.name.backend if case.name.backend in LIBRARIES else "numpy"

    def _engine_case(self, call: CheckCall, has_one_size: bool = False) -> Case:
        case = case_of(call.fn, *call.inputs, **call.options)
        case.name, case.command = self._case.name.op, self._batch.command_for(self._case, RUN.seed)
        case.has_one_size = has_one_size
        return case

    def _judged(self, grown: GrownCall, has_one_size: bool = False) -> CheckedAxis:
        grown, outcome = Judge(lambda call: self._engine_case(call, has_one_size)).run(grown)
        if outcome.verdict.fails():
            if self._sandbox.has_full_file() or _MET_THE_SANDBOX.search(outcome.diagnosis):
                reason = f"it writes to a file, and a scan allows {format_bytes(LARGEST_FILE)}"
                outcome = _unjudged(outcome, Verdict.UNSUPPORTED, reason)
            elif RUN.is_out_of_time and not outcome.cause:  # the grown call may be at fault
                reason = "it failed, but there was no time left to see whether the size is to blame"
                outcome = _unjudged(outcome, Verdict.NOT_RUN, reason)
        self._sandbox.empty()
        return CheckedAxis(grown, outcome)

    def _looked_at(self, grown: GrownCall) -> tuple[CheckedAxis, float]:
        """And the seconds of its first size, which are infinite unless that has passed.

        Many faults show at once: a length cut to 32 bits is refused, or ends a loop early.
        """
        if not grown.seconds_per_element:  # as in the interpreter, where sizes cost the same
            return self._judged(grown, has_one_size=True), math.inf
        sizes, amended, quick = [], grown, _QUICK_SECONDS / grown.seconds_per_element
        if "boundaries" not in self._batch.options:
            boundary = FLOAT32_INTEGERS if quick >= 2 * FLOAT32_INTEGERS else 2**16
            near = self._judged(grown.with_options(boundaries=[boundary]), has_one_size=True)
            if near.outcome.verdict.is_size_bug:
                return near, math.inf
            options = {k: v for k, v in near.grown.recipe.options.items() if k != "boundaries"}
            sizes, amended = near.outcome.sizes, near.grown.amended(options=options)
        case, started = self._engine_case(amended.call(), has_one_size=True), time.monotonic()
        with _within(2 * _QUICK_SECONDS if quick >= case.limits[0] else _GLANCE_SECONDS):
            glance = run_case(case)
        self._sandbox.empty()
        if glance.verdict.is_size_bug:
            return self._judged(grown, has_one_size=True), math.inf
        seconds = time.monotonic() - started if glance.verdict is Verdict.PASSED else math.inf
        passed = [each for each in (*sizes, *glance.large_sizes) if each.verdict is Verdict.PASSED]
        return CheckedAxis(grown, Outcome(Verdict.NOT_RUN, sizes=passed, seed=glance.seed)), seconds

    def _grown_calls(
        self, example: Example, axes: Sequence[AxisOf] | None = None
    ) -> Iterator[GrownCall]:
        self._left = []
        for found in find_growths(example, axes, **self._batch.options):
            if RUN.is_out_of_time:  # its experiments may have been stopped, and tell nothing
                self._is_cut_short = True
                return
            if isinstance(found, Left):
                self._left.append(found)
            else:
                yield found

    def _look_quickly(self, calls: Iterable[GrownCall]) -> float:
        """At each axis once. Gives the seconds that all of their sizes would take."""
        needed_seconds = 0.0
        for grown in calls:
            if any(each.grown.axis == grown.axis for each in self._checked):
                break
            axis, seconds = self._looked_at(grown)
            self._checked.append(axis)
            needed_seconds += _ALL_SIZES * seconds
            # An interpreter follows every address, so another axis would seldom show more.
            is_enough = not grown.seconds_per_element and axis.outcome.large_sizes
            if axis.outcome.verdict.is_size_bug or is_enough:
                break
        return needed_seconds

    def _check_axes(self, example: Example) -> None:
        if self._depth is Depth.FIRST_SIZE:
            if grown := _most_telling(self._grown_calls(example, _thin_axes_first(example))):
                self._checked.append(self._judged(grown, has_one_size=True))
            return
        if self._depth is Depth.QUICK_LOOK:
            seconds = self._look_quickly(self._grown_calls(example, _main_axes(example)))
            if not self._checked:
                seconds = self._look_quickly(self._grown_calls(example))
            if seconds > self._share.spare_seconds or not self._checked:
                return
            self._depth, self._checked = Depth.ALL_SIZES, []
        self._checked += map(self._judged, self._grown_calls(example))

    def _is_cut_beside(self, grown: GrownCall) -> bool:
        """Whether its other lengths are not the recorded ones, so that they must be told."""
        cut = self._cut
        if cut is None:
            return False
        first = cut.shapes[0]
        return grown.axis != grown.example.axes[0] or list(cut.of(first)[1:]) != first[1:]

    def _breaks_from(self, axis: CheckedAxis) -> str:
        grown, outcome = axis
        sizes, limit = outcome.sizes, None
        if outcome.verdict is not Verdict.TIMEOUT:  # each step would wait out a hang
            with _within(self._share.seconds):
                search = search_limit(self._engine_case(grown.call()))
            self._sandbox.empty()
            sizes, limit = [*sizes, *search.sizes], search.limit
        first = min((each for each in sizes if each.verdict.is_size_bug), key=lambda s: s.n)
        label = grown.example.label(grown.axis)
        where = f"{label} = {grown.length_at(first.n):,}{grown.label.removeprefix(label)}"
        if grown.label == label and self._is_cut_beside(grown):
            where += f", at the shape {_shape_with_n(grown)}"
        words = f"from {where}" if first.n == limit else f"at {where}, and perhaps before"
        return f"{first.verdict} {words}{', in its gradient' if first.gradient_of else ''}"

    def _why_no_verdict(self) -> str:
        """In one line."""
        reasons = [(each.grown.label, each.line.partition(": ")[2]) for each in self._checked]
        reasons += [(each.label, each.reason) for each in self._left]
        if len(reasons) > 1 and len({reason for _, reason in reasons}) == 1:
            return reasons[0][1]
        return "; ".join(f"{label}: {reason}" for label, reason in reasons)

    def _summed_up(self, example: Example) -> Outcome:
        """A pass is one of every size, along every axis that has an oracle."""
        outcome = summed_up(example, self._checked, self._left)
        verdicts = [each.outcome.verdict for each in self._checked]
        if outcome.verdict.is_size_bug:
            return outcome
        if self._depth is not Depth.ALL_SIZES and self._checked:
            reason = f"it has had only {self._depth.value}"
            if set(verdicts) == {Verdict.UNSUPPORTED} and not outcome.large_sizes:
                reason += f", which got nowhere: {self._why_no_verdict()}"
            return _unjudged(outcome, Verdict.NOT_RUN, reason)
        if self._is_cut_short or Verdict.NOT_RUN in verdicts:
            reason = OUT_OF_TIME if RUN.is_out_of_time else "it used up its share of the time"
            return _unjudged(outcome, Verdict.NOT_RUN, reason)
        if outcome.verdict in (Verdict.UNSUPPORTED, Verdict.ERROR):
            return _unjudged(outcome, Verdict.UNSUPPORTED, self._why_no_verdict())
        return outcome

    def _source(self) -> str | None:
        kept = [each.grown for each in self._checked if each.is_worth_keeping]
        sources = [grown.source(self._case.name.op) for grown in kept]
        imports = [line for each in sources for line in each.imports]
        return emit.check_source(imports, [each.lines for each in sources]) if kept else None

    def _result(self, outcome: Outcome) -> Result:
        own = self._batch.unreached(self._case)
        settings = parse_settings(self._backend, tier=own.tier, seed=RUN.seed)
        found = result_of(own.id, own.op, own.dtype, settings, outcome)
        cut, call = self._cut, own.call
        if cut:
            call = f"{call}, with its first array cut to {list(cut.of(cut.shapes[0]))}"
        return dataclasses.replace(found, device=own.device, call=call, caller=own.caller)

    def _check_first_that_grows(self) -> Example:
        example = None
        for call, cut in loaded_calls(self._case.recorded, self._batch.options.get("device")):
            example = Example.of(*call)
            self._backend, self._cut = example.backend, cut
            self._check_axes(example)
            if self._checked or RUN.is_out_of_time:
                break
        if example is None:
            raise MemoryError("its arrays are too large. Use a smaller batch")
        return example

    def _check(self, stopwatch: summary.Stopwatch) -> tuple[Result, Outcome]:
        with _within(self._share.seconds):
            example = self._check_first_that_grows()
        failed = [each for each in self._checked if each.outcome.verdict.is_size_bug]
        scripts = [reproduction(self._engine_case(g.call()), found) for g, found in failed[:1]]
        breaks_from = "; ".join(map(self._breaks_from, failed)) or None
        outcome = stopwatch.stop(self._summed_up(example))
        result = dataclasses.replace(
            self._result(outcome), breaks_from=breaks_from, check_source=self._source()
        )
        result = with_reproduction(result, scripts[0]) if scripts else result
        return known.judged(self._batch, self._case, result, outcome), outcome

    def check(self) -> tuple[Result, Outcome]:
        """A call that cannot be made again is no failure of the function's."""
        stopwatch = summary.Stopwatch()
        try:
            return self._check(stopwatch)
        except (Exception, SystemExit) as error:
            if any(each.outcome.verdict.is_size_bug for each in self._checked):
                outcome = summary.merged([each.outcome for each in self._checked])
            else:
                reason = f"it cannot be called again: {type(error).__name__}: {error}"
                outcome = Outcome(Verdict.UNSUPPORTED, reason)
            return self._result(stopwatch.stop(outcome)), outcome

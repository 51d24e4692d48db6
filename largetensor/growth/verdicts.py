"""Runs a grown call, and makes sure that a failure is the function's and not a wrong guess's."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from largetensor.engine import summary
from largetensor.engine.case import COMBINATIONS, CUMSUM, FLAT_POSITION, POSITION, Case
from largetensor.engine.oracle.picking import PICKING
from largetensor.engine.pipeline import Procedure, run_case, run_passes, run_sizes
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.planning.sizer import Sizer, aligned, ask_sizer, ragged
from largetensor.engine.size import Size
from largetensor.engine.verify.verification import FAR_ROWS
from largetensor.engine.worker.job import Job, job_for
from largetensor.growth.domain import widened
from largetensor.growth.growth import OWN_ORACLE, GrownCall
from largetensor.growth.lines import CheckCall
from largetensor.model.dtypes import DTYPES, ML_FLOATS, float_info, is_inexact, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.nesting import leaves
from largetensor.model.outcome import Failure, Outcome, SizeKind, SizeOutcome, Verdict
from largetensor.model.quantities import format_count
from largetensor.model.symbols import Under

CaseMaker = Callable[[CheckCall], Case]

_FAR_BELOW = 64  # times fewer elements than where it failed
_HARMLESS, _HARMLESS_TO_REFUSE = 2**20, 2**22  # elements. No 32-bit type gives out before 2^24
_LONGEST_AXIS, _MOST_REHEARSED = 2**20 + 2**10, 2**28
_NAMES_A_WIDTH = re.compile(r"2\^\d+|\d+ bits|overflow|through float|the grid's")
_WEAK = re.compile("(would|could) also pass|may hide")
_LAUNCH_LIMIT = re.compile(r"cuda|grid|launch", re.IGNORECASE)
_CHANGED_INPUT = re.compile(r"^input (\d+) was changed", re.MULTILINE)
_SPARSE, _QUICK_SECONDS = 8, 60
_SLIGHT, _MARGIN = 0.025, 4
_PATIENCE, _LONGEST_SECONDS = 10, 4 * 3600


def _no_verdict(reason: str, sizes: list[SizeOutcome] | None = None) -> Outcome:
    return Outcome(Verdict.UNSUPPORTED, reason, sizes=sizes or [], on_any_machine=True)


def _first_line(size: SizeOutcome | Outcome) -> str:
    return size.diagnosis.strip().partition("\n")[0]


def _far_below(grown: GrownCall, failed: SizeOutcome | Outcome) -> str:
    where = "a small length"
    if isinstance(failed, SizeOutcome):
        where = f"a length of {grown.length_at(failed.n):,}"
    return f"it is {failed.verdict} at {where} too, far below every boundary: {_first_line(failed)}"


def _elements(boundary: int | Under) -> int:
    return boundary.elements if isinstance(boundary, Under) else boundary


def _is_beyond_its_dtype(grown: GrownCall, size: SizeOutcome) -> bool:
    """A total in a dtype that the caller chose wraps by definition."""
    example = grown.example
    chosen = {each.values.dtype.name for each in example.arrays}
    for value in leaves((example.args, example.kwargs)):
        if isinstance(value, type | str) or "dtype" in str(type(value)).lower():
            with contextlib.suppress(UsageError):
                chosen.add(parse_dtype(value).name)
    index = re.search(r"output (\d+)", size.tensor)
    if not index or int(index[1]) >= len(size.dtypes):
        return False
    name, ways = size.dtypes[int(index[1])], grown.recipe.ways[int(index[1]) :][:1]
    if not size.gradient_of and {POSITION, FLAT_POSITION} & set(ways):
        return False  # a position has its input's dtype only by chance
    if name not in chosen or name not in DTYPES + ML_FLOATS or name == "bool":
        return False
    dtype = parse_dtype(name)
    limits = float_info(dtype) if is_inexact(dtype) else np.iinfo(dtype)
    wanted = [complex(each["expected"]).real for each in size.mismatch.get("elements", ())]
    finite = [each for each in wanted if math.isfinite(each)]
    return any(not float(limits.min) <= each <= float(limits.max) for each in finite)


def _slight_error(size: SizeOutcome) -> tuple[float, float] | None:
    """The largest error of a float result and the size of its values, if it may be rounding."""
    elements = size.mismatch.get("elements", ())
    if size.cause or size.unwritten or not elements or not size.mismatch["rtol"]:
        return None
    pairs = [(complex(each["got"]), complex(each["expected"])) for each in elements]
    error, scale = max(abs(a - b) for a, b in pairs), max(abs(b) for _, b in pairs)
    is_slight = all(abs(a - b) <= _SLIGHT * scale < math.inf for a, b in pairs)
    return (error, scale) if is_slight else None


def _creeps_in(size: SizeOutcome) -> bool:
    """Rounding that grows with the position only just leaves the tolerance at first."""
    mismatch = size.mismatch
    first = next(each for each in mismatch["elements"] if each["wrong"])
    got, wanted = complex(first["got"]), complex(first["expected"])
    return abs(got - wanted) <= _MARGIN * (mismatch["atol"] + mismatch["rtol"] * abs(wanted))


def _starts_at_16_bits(size: SizeOutcome) -> bool:
    return any(start in (2**15, 2**16) for start, _ in (size.wrong + size.unwritten)[:1])


def _has_telling_cause(grown: GrownCall, size: SizeOutcome) -> bool:
    """Almost any fault explains one total or flag, and a wrong oracle is wrong from the start."""
    is_merged = {*COMBINATIONS, *PICKING} & {*grown.recipe.ways}
    is_early = not size.unwritten and any(start < 2**15 for start, _ in size.wrong[:1])
    is_weak = size.verdict is Verdict.WRONG and (is_merged or is_early)
    return bool(_NAMES_A_WIDTH.search(size.cause)) and not is_weak


def _may_hide_faults(outcome: Outcome) -> bool:
    return any(_WEAK.search(size.note) for size in outcome.sizes if not size.gradient_of)


def _ran_cleanly(outcome: Outcome) -> bool:
    """An interpreter passes no size whose values it left out."""
    sizes = outcome.sizes
    has_held = all(each.verdict is Verdict.PASSED or each.left_out for each in sizes)
    is_bare = outcome.verdict is Verdict.UNSUPPORTED and bool(outcome.large_sizes) and has_held
    return is_bare or outcome.verdict is Verdict.PASSED


def _rounded_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return float(f"{math.ceil(value / unit) * unit:.0e}")


def _with_fewer_gradients(grown: GrownCall, size: SizeOutcome | None, why: str) -> GrownCall:
    example = grown.example
    keys = [key for key, _ in example.places()]

    def is_doubted(index: int) -> bool:
        key = example.arrays[index].argument
        names = {f"input {key}", f"input {keys.index(key)}"}
        return not size or any(each.partition(" (")[0] in names for each in size.gradient_of)

    doubted = [i for i in grown.recipe.gradients if is_doubted(i)] or grown.recipe.gradients
    kept = tuple(i for i in grown.recipe.gradients if i not in doubted)
    labels = ", ".join(map(example.label_of_array, doubted))
    return grown.amended(gradients=kept).noted(f"the gradient of {labels} is unchecked: {why}")


def _with_scratch(grown: GrownCall, size: SizeOutcome) -> GrownCall | None:
    """A fused kernel may keep a gradient in its input, which no call without gradients shows."""
    known = set(grown.recipe.options.get("scratch", ()))
    changed = {int(each) for each in _CHANGED_INPUT.findall(size.diagnosis)}
    if not size.gradient_of or size.verdict is not Verdict.ERROR or changed <= known:
        return None
    return grown.with_options(scratch=sorted(known | changed))


class _AtSizes(Procedure):
    """The same check, with the same oracle and values, at other sizes."""

    def __init__(self, ns: Sequence[int]) -> None:
        self._ns = ns

    def _sizes(self, job: Job[Case], *_: Any) -> Iterator[Size]:
        found = (job.call(ask_sizer, Sizer.given, n) for n in self._ns)
        return (size for size in found if not isinstance(size, Failure))

    def run_sizes(self, case: Case) -> Outcome:
        return run_sizes(case, self._sizes)


class Judge:
    def __init__(self, make_case: CaseMaker) -> None:
        self._make_case = make_case

    def _case(self, grown: GrownCall, **options: Any) -> Case:
        return self._make_case(grown.with_options(**options).call())

    def _within_its_indices(self, grown: GrownCall) -> GrownCall:
        """Leaves out the boundaries at which an index or an offset would not fit its dtype."""
        ties, arrays = grown.recipe.ties, grown.example.arrays
        reaches = {**ties.pointers, **dict.fromkeys((*ties.offsets, *ties.shapes), 1)}
        most = min(
            (np.iinfo(arrays[i].values.dtype).max // k for i, k in reaches.items()), default=0
        )
        while 0 < most < 2**40 and len((case := self._case(grown)).boundaries) > 1:
            with job_for(case) as job:
                plan = job.call(plan_sizes)
            if not isinstance(plan, Failure) and grown.length_at(plan.largest.n) <= most:
                break
            *kept, last = sorted(case.boundaries, key=lambda b: (_elements(b), isinstance(b, int)))
            note = f"its indices' dtype keeps it from passing {format_count(_elements(last))}"
            grown = grown.with_options(boundaries=kept).noted(note)
        return grown

    def _paced(self, grown: GrownCall) -> GrownCall | Outcome:
        """A slow function must not be taken for one that hangs."""
        case = self._case(grown)
        seconds = grown.seconds_per_element * max(map(_elements, case.boundaries), default=0)
        if "timeout" in grown.recipe.options or _PATIENCE * seconds <= case.settings.timeout:
            return grown
        if seconds > _LONGEST_SECONDS:
            hours = f"about {seconds / 3600:,.0f} hours"
            return _no_verdict(f"one large call would take {hours}. Pass timeout= to run it anyway")
        return grown.with_options(timeout=int(_rounded_up(_PATIENCE * seconds)))

    def _when_smaller(
        self, grown: GrownCall, outcome: Outcome, size: SizeOutcome
    ) -> Outcome | None:
        """How it does where no 32-bit type can be at fault, if that is not well."""
        is_refusal = size.verdict is Verdict.REFUSED
        most = min(_HARMLESS_TO_REFUSE if is_refusal else _HARMLESS, size.elements // _FAR_BELOW)
        starts = [start for start, _ in size.wrong[:1] if 8 * start <= size.elements]
        if starts and starts[0] <= 2 * _HARMLESS:  # as where a function starts its second chunk
            most = max(most, starts[0] * 3 // 2)
        n = size.n * most // size.elements
        if is_refusal and not _LAUNCH_LIMIT.search(size.diagnosis):
            # A limit on the axis itself, such as the widest block, or a model's longest sequence.
            long = min(_LONGEST_AXIS // grown.length_at(1), size.n // _FAR_BELOW)
            n = max(n, long) if long * size.elements // size.n <= _MOST_REHEARSED else n
        assert outcome.control
        if n <= outcome.control.n:
            return None
        case, ns = dataclasses.replace(self._case(grown), dump=None), [ragged(n), aligned(n)]
        if size.verdict is Verdict.WRONG:  # a wrong oracle may be right by chance at some sizes
            ns += [ragged(n // k) for k in (2, 3, 5, 8, 13) if n // k > outcome.control.n]
        if case.settings.target.samples_programs:  # without an oracle, it runs the case's own sizes
            case = dataclasses.replace(case, boundaries=[], n=ns)
        smaller = summary.merged(run_passes(case, _AtSizes(ns)))
        return smaller if smaller.verdict.fails() else None

    def _doubt(self, grown: GrownCall, outcome: Outcome, size: SizeOutcome | None) -> str:
        """Why the failure may not be the function's. Empty if it is."""
        same_pass = (s for s in outcome.sizes if size and s.gradient_of == size.gradient_of)
        if size and not size.cause and any(FAR_ROWS in each.diagnosis for each in same_pass):
            return FAR_ROWS
        if size is None or size.verdict is Verdict.ERROR:
            return f"it fails when small: {_first_line(size or outcome)}"
        if UsageError.__name__ in _first_line(size):
            return f"its outputs' shapes were guessed wrongly: {_first_line(size)}"
        has_ended = any(each.verdict is Verdict.PASSED for each in outcome.large_sizes)
        if size.verdict is Verdict.TIMEOUT and not (grown.checks_values or has_ended):
            return "its first large call did not end in time, which may be its cost and no hang"
        if size.verdict is Verdict.WRONG and _is_beyond_its_dtype(grown, size):
            return "its total does not fit the dtype that the call asks for"
        if _has_telling_cause(grown, size) or _starts_at_16_bits(size):
            return ""
        if size.kind is SizeKind.PROBE and size.elements <= _HARMLESS:
            return _far_below(grown, size)
        if size.verdict in (Verdict.CRASHED, Verdict.TIMEOUT) and grown.checks_values:
            return ""  # its values showed that the grown call is a valid one
        if (smaller := self._when_smaller(grown, outcome, size)) is None:
            return ""
        early = next((each for each in smaller.sizes if each.verdict.fails()), None)
        return _far_below(grown, early or smaller)

    def _looser(self, grown: GrownCall, size: SizeOutcome) -> GrownCall | None:
        """With a tolerance for rounding that builds up, if the failure is no more than that."""
        if size.verdict is not Verdict.WRONG or {"rtol", "atol"} & grown.recipe.options.keys():
            return None
        adds = size.gradient_of or {*COMBINATIONS, CUMSUM} & set(grown.recipe.ways)
        if not ((slight := _slight_error(size)) and (adds or _creeps_in(size))):
            return None
        error, scale = slight
        rtol, atol = (_rounded_up(_MARGIN * each) for each in (error / scale, error))
        return grown.with_options(rtol=rtol, atol=atol).noted("its rounding builds up when large")

    def _examined(self, grown: GrownCall, outcome: Outcome) -> tuple[GrownCall, Outcome | None]:
        """What to make of an outcome. None if another call must run in this one's place."""
        if outcome.verdict is Verdict.PASSED:
            return grown, outcome
        troubled = [each for each in outcome.sizes if each.verdict is not Verdict.PASSED]
        troubled.sort(key=lambda s: (not s.verdict.is_size_bug, not s.verdict.fails()))
        size = next(iter(troubled), None)
        is_gradient = bool(size.gradient_of) if size else outcome.control is not None
        said = ("backward", "gradcheck") if is_gradient else (*OWN_ORACLE, "reference", "verify")
        is_asked_for = any(grown.recipe.options.get(name) for name in said)
        if is_asked_for or (is_gradient and not grown.recipe.gradients):
            return grown, outcome
        if size and (amended := _with_scratch(grown, size) or self._looser(grown, size)):
            return amended, None
        if not outcome.verdict.fails():  # without a gradient's verdict, the outputs' still stands
            is_spared = is_gradient and all(each.gradient_of for each in troubled)
            doubt = _first_line(size or outcome) if is_spared else ""
        else:
            doubt = self._doubt(grown, outcome, size)
        if not doubt:
            return grown, outcome
        if is_gradient:
            fewer = _with_fewer_gradients(grown, size, doubt)
            return self._examined(fewer, self._without_its_pass(fewer, outcome, size))
        is_of_values = size is None or size.verdict in (Verdict.WRONG, Verdict.ERROR)
        if grown.recipe.has_oracle and is_of_values:
            return grown.without_oracle(doubt), None
        return grown, _no_verdict(doubt)

    def _without_its_pass(
        self, grown: GrownCall, outcome: Outcome, size: SizeOutcome | None
    ) -> Outcome:
        def is_kept(each: SizeOutcome) -> bool:
            is_other = size and grown.recipe.gradients and each.gradient_pass != size.gradient_pass
            return bool(is_other) or not each.gradient_of

        kept, case = summary.summed_up(list(filter(is_kept, outcome.sizes))), self._case(grown)
        kept.boundaries = outcome.boundaries
        return summary.signed(kept, case.name, case.settings, case.command)

    def _ran(self, grown: GrownCall) -> Outcome:
        """A wrong guess may have damaged the worker's heap. After a crash the worker is new."""
        outcome = run_case(self._case(grown))
        is_unexplained = outcome.verdict is Verdict.CRASHED and not outcome.cause
        return run_case(self._case(grown)) if is_unexplained else outcome

    def _settled(self, grown: GrownCall) -> tuple[GrownCall, Outcome]:
        """Each amendment leaves less to amend, so this ends."""
        paced = self._paced(grown := self._within_its_indices(grown))
        if isinstance(paced, Outcome):
            return grown, paced
        grown, outcome = paced, None
        while outcome is None:
            grown, outcome = self._examined(grown, self._ran(grown))
        return grown, outcome

    def _on_wider_values(self, grown: GrownCall, weak: Outcome) -> tuple[GrownCall, Outcome]:
        """Inside the example's range no fault would show, as for `isnan` on finite values."""
        domains = widened(grown.example, grown.recipe.domains)
        if domains == grown.recipe.domains:
            return grown, weak
        wider, outcome = self._settled(grown.amended(domains=domains))
        is_better = outcome.verdict is Verdict.PASSED and not _may_hide_faults(outcome)
        if wider.recipe.ways == grown.recipe.ways and (is_better or outcome.verdict.is_size_bug):
            note = "its values go beyond the example's range, inside which no fault would show"
            return wider.noted(note), outcome
        return grown, weak

    def _nearest_first(self, grown: GrownCall) -> tuple[GrownCall, Outcome]:
        """Where float32 runs out of whole numbers a run takes a hundredth of the time, and has
        room even if the others have not."""
        if not grown.seconds_per_element or {"boundaries", "n"} & grown.recipe.options.keys():
            return self._settled(grown)
        nearer, outcome = self._settled(grown.with_options(boundaries=[FLOAT32_INTEGERS]))
        is_quick = grown.seconds_per_element * _SPARSE * FLOAT32_INTEGERS < _QUICK_SECONDS
        if outcome.verdict is Verdict.PASSED and "sum" in grown.recipe.ways and is_quick:
            # A count of only some elements, as a bin's, stalls later.
            n = _SPARSE * max(size.n for size in outcome.sizes)
            nearer, outcome = self._settled(grown.with_options(boundaries=[], n=[n]))
        return (nearer, outcome) if outcome.verdict.is_size_bug else self._settled(grown)

    def run(self, grown: GrownCall) -> tuple[GrownCall, Outcome]:
        """It passes only if values were checked."""
        stopwatch = summary.Stopwatch()
        grown, outcome = self._nearest_first(grown)
        if _ran_cleanly(outcome) and not grown.checks_values:
            reason = f"it ran without a fault, but has no oracle: {grown.why_no_oracle}"
            outcome = dataclasses.replace(
                outcome, verdict=Verdict.UNSUPPORTED, diagnosis=reason, on_any_machine=True
            )
            for size in outcome.sizes:
                size.note = ""  # these are about what a pass is worth
        elif outcome.verdict is Verdict.PASSED and _may_hide_faults(outcome):
            grown, outcome = self._on_wider_values(grown, outcome)
        return grown, stopwatch.stop(outcome)

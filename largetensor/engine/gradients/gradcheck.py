"""`gradcheck=True`: analytic gradients against central differences, at small sizes."""

import contextlib
import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients import calls, points
from largetensor.engine.gradients.calls import Operand
from largetensor.engine.gradients.small_kernel import Point, SmallKernel
from largetensor.engine.worker.job import job_for
from largetensor.model.dtypes import Array, DType, epsilon, float_info
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome, SizeKind, SizeOutcome, Verdict
from largetensor.model.tolerance import Tolerance, finite_difference

_SHAPES = 3
_MOST_ELEMENTS = 2**20  # some twenty float64 arrays of this size are alive at once
# How many elements move. Few are less likely to meet a kink, and all miss no wrong element.
_DIRECTIONS = (None, None, 16, 1)
_REPEATS = 2
_KINK = 0.1  # of a typical slope
_VAGUE = 0.5  # of the slope


class _Slopes(NamedTuple):
    """Of each element of one output, along one direction."""

    central: Array
    doubt: Array  # from kinks, curvature and rounding
    is_smooth: Array


class _SlopeCheck(NamedTuple):
    complaint: str = ""
    is_telling: bool = True


def _norm(parts: Iterable[Array]) -> float:
    return math.sqrt(sum(float(np.square(part).sum()) for part in parts))


def _slopes(samples: Sequence[Array], step: float, precision: DType) -> _Slopes:
    """From an output at -2, -1, 0, 1 and 2 steps. Both parts of `rough` vanish on a parabola, and
    no kink within the steps makes both vanish."""
    far_left, left, middle, right, far_right = (each.astype(float) for each in samples)
    central = (right - left) / (2 * step)
    rough = np.abs((far_right - far_left) / (4 * step) - central)
    rough += np.abs(far_right + far_left - 4 * (right + left) + 6 * middle) / (4 * step)
    moves = (far_left != middle) | (far_right != middle) | (central != 0)
    rounding = epsilon(precision) * np.abs(middle) / (2 * step)
    if moves.any():  # what does not depend on the moved elements does not round differently
        rounding = rounding * moves
    finite = np.isfinite(rough)
    typical = _norm([central[finite]]) / math.sqrt(int((moves & finite).sum()) or 1)
    is_smooth = finite & (rough <= _KINK * typical + 2 * rounding)
    doubt = 3 * rough + rounding
    return _Slopes(np.where(is_smooth, central, 0), np.where(is_smooth, doubt, 0), is_smooth)


class _Checker:
    def __init__(self, kernel: SmallKernel, options: Gradients, rng: np.random.Generator) -> None:
        self._kernel, self._options, self._rng = kernel, options, rng
        self.precision = kernel.widen(rng)
        self._step, self._tolerance = finite_difference(self.precision)

    def _point(self) -> Point:
        return self._kernel.point(self.precision != np.float64, self._rng)

    def _tolerance_of(self, operand: Operand, scale: float) -> Tolerance:
        rtol, atol = (self._options.of_input(name, operand.key) for name in ("rtol", "atol"))
        return Tolerance(
            self._tolerance.rtol if rtol is None else rtol,
            self._tolerance.atol * scale if atol is None else atol,
        )

    def doubling(self) -> list[str]:
        kernel, point, complaints = self._kernel, self._point(), []
        weights = [points.projection(each.shape, self._rng) for each in kernel.values(point)]
        once, twice = (kernel.gradients(point, [k * each for each in weights]) for k in (1, 2))
        for operand, single, double in zip(kernel.operands, once, twice, strict=True):
            scale = float(np.abs(single[np.isfinite(single)]).max(initial=0))
            tolerance = self._tolerance_of(operand, scale)
            underflow = 4 * float(float_info(self.precision).smallest_subnormal)
            tolerance = Tolerance(tolerance.rtol, tolerance.atol + underflow)
            got, wanted = np.atleast_1d(double, 2 * single)
            if len(wrong := np.argwhere(~tolerance.accepts(got, wanted))):
                at = tuple(wrong[0].tolist())
                complaints.append(
                    f"twice the loss does not give twice the gradient of {operand.name}: at {at} "
                    f"it goes from {wanted[at] / 2:.6g} to {got[at]:.6g}. The backward pass "
                    "ignores its cotangent, or is not linear in it"
                )
        return complaints

    def _step_at(self, operand: Operand, values: Array) -> float:
        if step := self._options.of_input("step", operand.key):
            return step
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        return self._step * (2.0 ** round(math.log2(np.median(sizes))) if sizes.size else 1)

    def _along(self, operand: Operand, count: int | None) -> _SlopeCheck:
        kernel, point = self._kernel, self._point()
        held, values = point[operand.place].dtype, point[operand.place].astype(float)
        step, signs = (
            self._step_at(operand, values),
            points.direction(values.shape, count, self._rng),
        )
        moved = [np.asarray(values + k * step * signs).astype(held) for k in range(-2, 3)]
        samples = [kernel.values(point | {operand.place: each}) for each in moved]
        slopes = [_slopes(each, step, self.precision) for each in zip(*samples, strict=True)]
        # Outputs that meet a kink or a tie get no weight in the loss.
        weights = [points.projection(s.central.shape, self._rng) * s.is_smooth for s in slopes]
        pairs = list(zip(weights, slopes, strict=True))
        numeric = sum(float((w * s.central).sum()) for w, s in pairs)
        doubt = _norm(w * s.doubt for w, s in pairs)

        gradient = kernel.gradients(point, weights)[kernel.operands.index(operand)]
        taken = np.nan_to_num((moved[3].astype(float) - moved[1].astype(float)) / (2 * step))
        terms = np.where(taken != 0, gradient * taken, 0)
        analytic = float(terms.sum())
        if not math.isfinite(analytic):
            if all(np.isfinite(each).all() for sample in samples for each in sample):
                return _SlopeCheck(f"it gives {analytic} where all outputs are finite")
            return _SlopeCheck(is_telling=False)
        # A sum of terms with random signs may be near zero by chance, so this is its usual size.
        scale = max(_norm(w * s.central for w, s in pairs), _norm([terms]))
        tolerance = self._tolerance_of(operand, scale)
        bound = tolerance.rtol * scale + tolerance.atol + doubt
        if abs(analytic - numeric) > bound:
            return _SlopeCheck(
                f"along a random direction it gives {analytic:.8g}, but central differences give "
                f"{numeric:.8g}: off by {abs(analytic - numeric):.3g}, with a bound of {bound:.3g} "
                f"({self.precision}, step {step:g})"
            )
        if not scale:
            return _SlopeCheck(is_telling=count is None and all(s.is_smooth.all() for s in slopes))
        return _SlopeCheck(is_telling=doubt <= _VAGUE * scale)

    def differences(self, operand: Operand) -> _SlopeCheck:
        is_telling = False
        for count in _DIRECTIONS:
            found = self._along(operand, count)
            if not found.complaint:
                is_telling = is_telling or found.is_telling
                continue
            # Several kinks can cancel in one output and go unseen, but not at new points too.
            again = [self._along(operand, count) for _ in range(_REPEATS)]
            if any(each.complaint for each in again):
                return _SlopeCheck(f"the gradient of {operand.name} is wrong: {found.complaint}")
        return _SlopeCheck(is_telling=is_telling)


def _elements(case: Case, n: int) -> int | None:
    """Of the largest input; None if there are no inputs at this N."""
    with contextlib.suppress(ValueError, IndexError):
        sizes = [math.prod(o.shape) for o in calls.operands_of(case.resolved(n).arguments)]
        return max(sizes, default=n) if all(sizes) else None
    return None


def _sizes(case: Case, control: int) -> list[int]:
    n = control
    while n > 8 and (_elements(case, n) or 0) > max(
        _MOST_ELEMENTS, _elements(case, n // 2) or math.inf
    ):
        n //= 2
    least = 2 * case.halo + 2
    others = [m for m in (n // 4 * 2, n // 8 | 1) if m >= least and _elements(case, m)]
    return list(dict.fromkeys([n, *others, n + 1, n + 2]))[:_SHAPES]


def _gradcheck(case: Case, control: int) -> list[SizeOutcome]:
    options = case.gradcheck
    assert options
    outcomes: list[SizeOutcome] = []
    telling: set[str] = set()
    for n in _sizes(case, control):
        started, rng = time.perf_counter(), np.random.default_rng([abs(case.settings.seed), n])
        kernel = SmallKernel(case, options, n)
        if not (kernel.operands and kernel.outputs):
            raise UsageError("there is no gradient to check: it takes a float input and output")
        with np.errstate(all="ignore"):
            checker = _Checker(kernel, options, rng)
            complaints = checker.doubling()
            findings = (
                {} if complaints else {o.name: checker.differences(o) for o in kernel.operands}
            )
        complaints += [each.complaint for each in findings.values() if each.complaint]
        telling |= {name for name, each in findings.items() if each.is_telling}
        outcome = SizeOutcome(f"gradcheck with N = {n}", n, _elements(case, n) or 0, Verdict.PASSED)
        outcome.kind, outcome.seconds = SizeKind.SMALL, time.perf_counter() - started
        outcomes.append(outcome)
        if complaints:  # wrong when small, so no size bug
            outcome.verdict, outcome.diagnosis = Verdict.ERROR, "\n".join(complaints)
    notes = calls.omissions(case.fn, kernel.everything, kernel.output_dtypes) + [
        f"finite differences in {checker.precision} say little about the gradient of {each.name}: "
        "kinks or rounding drown them. Set another step, or let the kernel take float64"
        for each in kernel.operands
        if each.name not in telling
    ]
    outcomes[-1].note = "; ".join(notes)
    return outcomes


def run_gradcheck(case: Case, control: int) -> Outcome:
    started = time.perf_counter()
    with job_for(case) as job:
        runs = job.call(_gradcheck, control)
    outcome = summary.of_small_runs(f"gradcheck of {case.name}", runs, case.settings, case.command)
    outcome.seconds = time.perf_counter() - started
    return outcome

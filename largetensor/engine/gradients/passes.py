"""Runs a case forward, and then the checks of its gradients that were asked for."""

from largetensor.backends import get_backend
from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.gradient_options import Gradients, chosen
from largetensor.engine.gradients.backward import run_backward
from largetensor.engine.gradients.gradcheck import run_gradcheck
from largetensor.engine.values.choose import run_separated
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome, Verdict


def requested(
    case: Case, backward: bool | Gradients, gradcheck: bool | Gradients
) -> tuple[Gradients | None, Gradients | None]:
    large, small = chosen("backward", backward, case), chosen("gradcheck", gradcheck, case)
    if (large or small) and not get_backend(case.settings.backend).has_gradients:
        raise UsageError(
            f"the {case.settings.backend} backend computes no gradients, so "
            f"`{'backward' if large else 'gradcheck'}` needs backend='torch' or backend='jax'"
        )
    return large, small


def run_with_gradients(
    case: Case, backward: bool | Gradients, gradcheck: bool | Gradients
) -> Outcome:
    large, small = requested(case, backward, gradcheck)
    if not (large or small):
        return run_separated(case)
    stopwatch = summary.Stopwatch()
    outcomes = [forward := run_separated(case)]
    # Where the large sizes lacked room, the gradients can still fail at the others.
    has_control = bool(forward.sizes) and forward.sizes[0].verdict is Verdict.PASSED
    if has_control and not forward.verdict.fails():
        if small:
            outcomes.append(run_gradcheck(case, small, forward.sizes[0].n))
        if large and not outcomes[-1].verdict.fails():
            outcomes += run_backward(case, large, forward)
    return stopwatch.stop(summary.merged(outcomes))

"""Consistency along N: each variant is a case, whose reference is the most precise one."""

import dataclasses
from collections.abc import Sequence

from largetensor.engine import stages
from largetensor.engine.case import Case
from largetensor.engine.consistency.lineup import Entrant, with_floats_as
from largetensor.engine.gradients.backward import run_backward
from largetensor.engine.gradients.options import Gradients
from largetensor.engine.oracle.separation import run_separated
from largetensor.model.outcome import Outcome, Verdict


def _against(case: Case, entrant: Entrant, best: Entrant) -> Case:
    """The most precise variant is compared with its own slices."""
    inputs, kwargs = with_floats_as(entrant.dtype, (case.inputs, case.kwargs))
    is_best, settings = entrant is best, entrant.settings(case.settings)
    return dataclasses.replace(
        case,
        fn=dataclasses.replace(entrant.call, is_native=settings.is_on_gpu),
        settings=settings,
        inputs=inputs,
        kwargs=kwargs,
        reference=None if is_best else best.as_reference(entrant),
        name=f"variant {entrant.name!r}" + ("" if is_best else f" against {best.name!r}"),
    )


def run_large(
    case: Case, entrants: Sequence[Entrant], gradients: Gradients | None, is_required: bool
) -> Outcome:
    differentiable = [each for each in entrants if each.has_gradients]
    outcomes: list[Outcome] = []
    for entrant in entrants:
        own = [forward := run_separated(_against(case, entrant, entrants[0]))]
        if gradients and entrant in differentiable and forward.verdict is Verdict.PASSED:
            pulled = _against(case, entrant, differentiable[0])
            own += run_backward(pulled, gradients, forward, is_required)
        outcomes += [stages.labelled(each, f"variant {entrant.name!r}") for each in own]
        if entrant is entrants[0] and forward.verdict is Verdict.ERROR:
            break  # it is no reference for the others
    return stages.merged(outcomes)

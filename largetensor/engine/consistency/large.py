"""Consistency along N: each variant is a case, whose reference is the most precise one."""

import dataclasses
from collections.abc import Sequence

from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.consistency.prepared import PreparedVariant, with_floats_as
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients.backward import run_backward
from largetensor.engine.values.choose import run_separated
from largetensor.model.outcome import Outcome, Verdict


def _against(case: Case, variant: PreparedVariant, best: PreparedVariant) -> Case:
    """The most precise variant is compared with its own slices."""
    inputs, kwargs = with_floats_as(variant.dtype, (case.inputs, case.kwargs))
    is_best, settings = variant is best, variant.settings(case.settings)
    return dataclasses.replace(
        case,
        fn=dataclasses.replace(variant.call, is_native=settings.is_on_gpu),
        settings=settings,
        inputs=inputs,
        kwargs=kwargs,
        reference=None if is_best else best.as_reference(variant),
        name=f"variant {variant.name!r}" + ("" if is_best else f" against {best.name!r}"),
    )


def run_large(
    case: Case, variants: Sequence[PreparedVariant], gradients: Gradients | None, is_required: bool
) -> Outcome:
    differentiable = [each for each in variants if each.has_gradients]
    outcomes: list[Outcome] = []
    for variant in variants:
        own = [forward := run_separated(_against(case, variant, variants[0]))]
        if gradients and variant in differentiable and forward.verdict is Verdict.PASSED:
            pulled = _against(case, variant, differentiable[0])
            own += run_backward(pulled, gradients, forward, is_required)
        outcomes += [summary.labelled(each, f"variant {variant.name!r}") for each in own]
        if variant is variants[0] and forward.verdict is Verdict.ERROR:
            break  # it is no reference for the others
    return summary.merged(outcomes)

"""Consistency along N: each variant is a case, whose reference is the most precise one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from largetensor.engine import summary
from largetensor.engine.case import Case
from largetensor.engine.consistency.prepared import PreparedVariant, with_floats_as
from largetensor.engine.pipeline import Procedure, run_passes
from largetensor.model.outcome import Outcome, Verdict


def _against(case: Case, variant: PreparedVariant, best: PreparedVariant) -> Case:
    """The most precise variant is compared with its own slices."""
    inputs, kwargs = with_floats_as(variant.dtype, (case.inputs, case.kwargs))
    is_best, settings = variant is best, variant.settings(case.settings)
    is_combined = bool(case.combine or case.follows)
    return dataclasses.replace(
        case,
        fn=dataclasses.replace(variant.call, is_native=settings.target.has_own_memory),
        settings=settings,
        backward=case.backward if variant.has_gradients else None,
        inputs=inputs,
        kwargs=kwargs,
        reference=None if is_best else best.as_reference(variant, is_combined),
        any_integer_dtype=not is_best,
        name=f"variant {variant.name!r}" + ("" if is_best else f" against {best.name!r}"),
    )


@dataclass
class _CompareVariant(Procedure):
    case: Case
    variant: PreparedVariant
    variants: Sequence[PreparedVariant]
    requires_gradients: bool = True

    def allows_gradients(self, forward: Outcome) -> bool:
        return forward.verdict is Verdict.PASSED

    def differentiated(self, case: Case) -> Case:
        """The most precise variant may have no gradients to compare with."""
        best = next(each for each in self.variants if each.has_gradients)
        return _against(self.case, self.variant, best)


def run_large(case: Case, variants: Sequence[PreparedVariant], requires_gradients: bool) -> Outcome:
    """`variants` begin with the most precise."""
    outcomes: list[Outcome] = []
    best = variants[0]
    for variant in variants:
        procedure = _CompareVariant(case, variant, variants, requires_gradients)
        passes = run_passes(_against(case, variant, best), procedure)
        for outcome in passes:
            for size in outcome.sizes:
                size.variant = variant.name
            outcomes.append(summary.labelled(outcome, f"variant {variant.name!r}"))
        if variant is best and passes[0].verdict is Verdict.ERROR:
            break  # it is no reference for the others
    return summary.merged(outcomes)

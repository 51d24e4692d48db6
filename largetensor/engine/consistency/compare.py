"""Compares the variants of an operator: along N as a check does, or else as whole small results."""

from collections.abc import Sequence
from typing import Any

from largetensor.engine import summary
from largetensor.engine.arguments import Resolved
from largetensor.engine.case import Case
from largetensor.engine.consistency import saved
from largetensor.engine.consistency.large import run_large
from largetensor.engine.consistency.prepared import PreparedVariant, by_precision
from largetensor.engine.consistency.small import SmallCheck
from largetensor.engine.gradients.calls import operands_of
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.planning.sizer import Sizer
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome


def _lone_gradients(variants: Sequence[PreparedVariant], is_required: bool) -> list[str]:
    able = [each.name for each in variants if each.has_gradients]
    if is_required and not able:
        raise UsageError("no variant computes gradients: that takes backend='torch' or 'jax'")
    note = "only variant {!r} computes gradients, so they are compared with no other's"
    return [note.format(*able)] if len(able) == 1 else []


def _small_inputs(case: Case, is_large: bool) -> Resolved:
    if is_large:
        return case.resolved(Sizer(case, Expectation()).control().n).arguments
    (*inputs, _), kwargs = case.resolved(1).arguments
    return inputs, kwargs


def compare_variants(
    case: Case,
    variants: Any,
    *,
    backend: str,
    device: str | None,
    is_large: bool,
    requires_gradients: bool,
    save: saved.Path | None,
    against: saved.Path | None,
) -> Outcome:
    """`case` has the inputs and the options. Unless `is_large`, its last input only stands for N.

    `backend` and `device` are for the variants that name none.
    """
    resolved = _small_inputs(case, is_large)
    operands = operands_of(resolved)
    if buffers := [each.name for each in operands if each.is_buffer]:
        raise UsageError(f"{buffers[0]} is lt.empty: let each variant allocate and return it")
    prepared = by_precision(variants, operands, backend, device)
    has_file = save is not None or against is not None
    if len(prepared) < 2 and not has_file:
        raise UsageError("one variant has nothing to be compared with: add one, or pass against=")
    notes = _lone_gradients(prepared, requires_gradients) if case.backward else []
    if is_large:
        outcome = run_large(case, prepared, requires_gradients)
    else:
        small = SmallCheck(
            resolved,
            case.scratch,
            case.settings,
            case.backward,
            requires_gradients,
            case.rtol,
            case.atol,
            case.command,
        )
        outcome = small.run(prepared, save, against)
    has_floats = prepared[0].precision is not None
    return summary.noted(outcome, notes if has_floats and not has_file else [])

"""`lt.check_consistency`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from largetensor.api.check import case_of, is_strict, passed_or_raised
from largetensor.engine import summary
from largetensor.engine.consistency.large import run_large
from largetensor.engine.consistency.prepared import PreparedVariant, by_precision
from largetensor.engine.consistency.saved import Path
from largetensor.engine.consistency.small import SmallCheck
from largetensor.engine.consistency.variant import Variant
from largetensor.engine.gradient_options import Gradients, chosen
from largetensor.engine.gradients.calls import operands_of
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.planning.sizer import Sizer
from largetensor.engine.repro.reproduction import without_script
from largetensor.engine.run_defaults import RUN
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome
from largetensor.model.symbols import N
from largetensor.model.virtual import waits_for_n

_FOR_CHECK = {"expect", "reference", "verify", "mutates"}
_FOR_N = {"combine", "halo", "boundaries", "n", "raises", "tier", "max_memory"}
_NO_SCRIPT = "it compares several variants"

AnyVariant = Variant | Callable[..., Any]


def _lone_gradients(prepared: Sequence[PreparedVariant], is_required: bool) -> list[str]:
    able = [each.name for each in prepared if each.has_gradients]
    if is_required and not able:
        raise UsageError("no variant computes gradients: that takes backend='torch' or 'jax'")
    note = "only variant {!r} computes gradients, so they are compared with no other's"
    return [note.format(*able)] if len(able) == 1 else []


def check_consistency(
    variants: Sequence[AnyVariant] | Mapping[str, AnyVariant],
    *inputs: Any,
    backward: bool | Gradients | None = None,
    save: Path | None = None,
    against: Path | None = None,
    backend: str = "numpy",
    device: str | None = None,
    strict: bool | None = None,
    **options: Any,
) -> Outcome:
    """Runs each variant of an operator on the same inputs, and compares it with the most precise.

    With lt.N in the inputs it runs at each boundary, as `check` does. Without, whole results are
    compared; `save` keeps the most precise in a file, and `against` compares with such a file.
    Gradients are compared wherever variants have them, unless `backward` is False.
    """
    __tracebackhide__ = True
    is_large = waits_for_n((inputs, options.get("kwargs")))
    has_file = save is not None or against is not None
    if unfit := options.keys() & _FOR_CHECK:
        raise UsageError(f"`{min(unfit)}` is for lt.check: variants are judged by what they return")
    if not is_large and (unfit := options.keys() & _FOR_N):
        raise UsageError(f"`{min(unfit)}` needs lt.N in an input")
    if is_large and has_file:
        raise UsageError("only a small result can be saved: give the shapes without lt.N")

    if has_file and options.get("seed") is None:
        options["seed"] = 0  # a saved result outlives the seed of the run

    # Each variant converts NumPy's arrays itself. N is added for a case that would lack it.
    case = case_of(check_consistency, *inputs, *([] if is_large else [N]), **options)
    count, n = len(inputs), Sizer(case, Expectation()).control().n if is_large else 1
    given, kwargs = case.resolved(n).arguments
    resolved = given[:count], kwargs
    operands = operands_of(resolved)
    if buffers := [each.name for each in operands if each.is_buffer]:
        raise UsageError(f"{buffers[0]} is lt.empty: let each variant allocate and return it")
    prepared = by_precision(variants, operands, backend, device)
    if len(prepared) < 2 and not has_file:
        raise UsageError("one variant has nothing to be compared with: add one, or pass against=")

    gradients = chosen("backward", True if backward is None else backward, case)
    is_required = bool(backward)
    notes = _lone_gradients(prepared, is_required) if gradients else []
    if is_large:
        outcome = run_large(case, prepared, gradients, is_required)
    else:
        small = SmallCheck(
            resolved,
            case.scratch,
            case.settings,
            gradients,
            is_required,
            case.rtol,
            case.atol,
            case.command,
        )
        outcome = small.run(prepared, save, against)
    is_lone = prepared[0].precision is not None and not has_file
    outcome = summary.noted(outcome, notes if is_lone else [])
    RUN.on_check(
        case, outcome, is_strict(outcome, strict), lambda: without_script(case, outcome, _NO_SCRIPT)
    )
    return passed_or_raised(outcome, strict)

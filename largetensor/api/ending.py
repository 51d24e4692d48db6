"""How a public function ends: it tells the listeners, and then returns, warns or raises."""

import warnings
from collections.abc import Callable

from largetensor.engine.case import Case
from largetensor.engine.listeners import FinishedCheck, listeners
from largetensor.engine.repro.reproduction import reproduction
from largetensor.model.outcome import CheckFailed, CheckSkipped, Outcome, Verdict, WeakCheckWarning

# From `passed_or_raised`, past the public function and `explains_keywords`.
_CALLERS_FRAME = 4


def _is_strict(outcome: Outcome, strict: bool | None) -> bool:
    """By default, only what this machine lacks is a skip."""
    return outcome.on_any_machine if strict is None else strict


def tell_listeners(
    case: Case,
    outcome: Outcome,
    strict: bool | None,
    reproduce: Callable[[Case, Outcome], dict[str, str]] = reproduction,
) -> None:
    check = FinishedCheck(
        case, outcome, _is_strict(outcome, strict), lambda: reproduce(case, outcome)
    )
    for listener in listeners():
        listener.on_outcome(check)


def passed_or_raised(outcome: Outcome, strict: bool | None) -> Outcome:
    __tracebackhide__ = True
    if strict is None and outcome.on_any_machine and not outcome.verdict.fails():
        outcome.diagnosis += (
            "\nno machine would give this call a verdict as it stands, so the check fails. "
            "Pass strict=False to skip it"
        )
    strict = _is_strict(outcome, strict)
    outcome.diagnosis = outcome.diagnosis.encode(errors="backslashreplace").decode()  # for xdist
    if outcome.verdict is not Verdict.PASSED:
        raise (CheckFailed if strict or outcome.verdict.fails() else CheckSkipped)(outcome)
    for note in dict.fromkeys(size.note for size in outcome.sizes if size.note):
        warnings.warn(note, WeakCheckWarning, stacklevel=_CALLERS_FRAME)
    return outcome

"""What a failure's result carries, so that a report needs neither the library nor the test."""

from largetensor.engine.case import Case
from largetensor.engine.gradients.backward import case_that_ran
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.script import script_of, smallest_failure
from largetensor.engine.values.changes import FLAT_PERIOD, with_changes
from largetensor.engine.values.choose import with_changed_rows
from largetensor.model.outcome import Outcome, SizeOutcome
from largetensor.model.quantities import KIB

_LONGEST_SCRIPT = 64 * KIB


def script_for(case: Case, sizes: list[SizeOutcome], version: str | None = None) -> str:
    failure = smallest_failure(sizes)
    ran = case_that_ran(case, sizes, failure)
    ran = with_changes(ran, [FLAT_PERIOD]) if FLAT_PERIOD in failure.changes else ran
    return script_of(with_changed_rows(ran) if failure.has_changed_rows else ran, failure, version)


def without_script(case: Case, outcome: Outcome, reason: str) -> dict[str, str]:
    return {"command": case.command, "no_reproducer": reason} if outcome.verdict.fails() else {}


def reproduction(case: Case, outcome: Outcome) -> dict[str, str]:
    """Fields of a result. Trouble in here must not hide the failure itself."""
    if not outcome.verdict.fails():
        return {}
    try:
        script = script_for(case, outcome.sizes)
    except NotPortable as error:
        return without_script(case, outcome, str(error))
    except Exception as error:
        return without_script(case, outcome, f"writing it raised {type(error).__name__}: {error}")
    if len(script) > _LONGEST_SCRIPT:
        return without_script(case, outcome, "it is longer than 64 KiB: ask for a dump")
    return {"command": case.command, "reproducer": script}

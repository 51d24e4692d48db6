"""The order of harm, in which every report lists what it has."""

from largetensor.model.outcome import Verdict
from largetensor.report.history import stopped_failure
from largetensor.report.result import STATES, Result

# What a headline calls the cases that fail with each verdict, from the worst.
HARMS = {
    Verdict.WRONG: "silently wrong",
    Verdict.CRASHED: "crashed",
    Verdict.TIMEOUT: "hung",
    Verdict.REFUSED: "refused",
    Verdict.ERROR: "in error",
    Verdict.PASSED: "unexpectedly passed",
    Verdict.NO_ROOM: "without room",
    Verdict.NOT_RUN: "not run",
    Verdict.UNSUPPORTED: "unsupported",
}
_OF_VERDICT = {verdict: place for place, verdict in enumerate(HARMS)}
_OF_STATE = {state: place for place, state in enumerate(STATES)}


def urgency(result: Result) -> tuple[int, ...]:
    """Sorts the most harmful first. A failure that has stopped running follows its like."""
    if last := stopped_failure(result):
        return _OF_STATE["failed"], _OF_VERDICT[last.verdict], 1
    doubt = 2 if result.is_weak else int(result.is_partial)
    return _OF_STATE[result.state], _OF_VERDICT[result.verdict], -doubt

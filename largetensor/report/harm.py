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
# A failure that has stopped running comes right after those that were seen to fail.
_STOPPED = _OF_VERDICT[Verdict.ERROR] + 1


def urgency(result: Result) -> tuple[int, ...]:
    """Sorts the most harmful first."""
    if last := stopped_failure(result):
        return _OF_STATE["failed"], _STOPPED, _OF_VERDICT[last.verdict]
    place = _OF_VERDICT[result.verdict]
    return _OF_STATE[result.state], place, len(HARMS) + (not result.is_weak)

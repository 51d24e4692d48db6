"""The results of a user's own tests: one for each check, or else one for the test."""

import collections
import json
import re
import shlex
from collections.abc import Sequence

import pytest

from largetensor.engine.case import Case
from largetensor.model.outcome import Outcome
from largetensor.report.history import not_run
from largetensor.report.results import UNREACHED, Result, has_failed, is_judged, result_of

Report = pytest.TestReport | pytest.CollectReport

WORKER_DIED = "???"  # the phase in xdist's report
OF_SECOND_ATTEMPT = "largetensor_is_repeated"  # a report's attribute


def check_result(case: Case, outcome: Outcome, strict: bool) -> Result:
    """Its id waits until the test is known."""
    dtype = outcome.control.input_dtype if outcome.control else ""
    result = result_of("", case.name, dtype, case.settings, outcome)
    return result | ({"strict": True} if strict else {})


def unreached_test(node_id: str) -> Result:
    name = node_id.partition("[")[0].rpartition("::")[2]
    test = {"id": node_id, "op": name, "backend": "pytest", "device": "cpu", "tier": "mocked"}
    return not_run({**test, "dtype": "", "test": node_id}, UNREACHED)


def _skip(report: Report) -> Result:
    if hasattr(report, "wasxfail"):
        return {"verdict": "error", "known": True, "diagnosis": str(report.wasxfail)}
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    reason = reason.removeprefix("Skipped: ")
    verdict = "no_room" if reason.startswith("no_room") else "unsupported"
    return {"verdict": verdict, "diagnosis": reason}


def _failure(report: Report) -> Result:
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    exception = re.match(r"([\w.]+)(:|$)", message)
    cause = f"the test raised {exception[1]}" if exception else "the test failed"
    causes = {WORKER_DIED: "the test's process died", "collect": "the file cannot be collected"}
    return {
        "verdict": "crashed" if report.when == WORKER_DIED else "error",
        "diagnosis": report.longreprtext,
        "cause": causes.get(report.when or "", cause),
        "command": shlex.join(["pytest", report.nodeid]),
        "no_reproducer": "it is no check that failed, but the test around it",
    }


def _test_result(reports: Sequence[Report], deciding: Report | None) -> Result:
    seconds = {each.when: round(getattr(each, "duration", 0.0), 3) for each in reports}
    result = unreached_test(reports[0].nodeid) | {"verdict": "passed", "diagnosis": ""}
    result |= {"seconds": sum(seconds.values()), "kernel_seconds": seconds.get("call", 0.0)}
    if deciding is None:
        return result
    return result | (_failure(deciding) if deciding.failed else _skip(deciding))


def _checks_in(reports: Sequence[Report]) -> list[tuple[Result, bool]]:
    """Each with whether its exception ended the phase."""
    return [c for each in reports for c in json.loads(getattr(each, "largetensor_checks", "[]"))]


def results_of_test(reports: Sequence[Report]) -> list[Result]:
    """A failed check that does not fail its test was expected, as under `xfail` or `raises`."""
    for report in reports:
        if sent := getattr(report, "largetensor", None):  # a case of the catalog
            return [with_second_attempt(json.loads(sent), reports[-1])]
    node_id, results, names = reports[0].nodeid, [], collections.Counter[str]()
    unexplained: list[Report] = []  # the phases that no check ended
    for report in reports:
        checks = _checks_in([report])
        was_raised = any(is_raised for _, is_raised in checks)
        # pytest puts a skip of its own in the place of CheckSkipped.
        was_raised |= report.skipped and bool(checks) and not is_judged(checks[-1][0])
        for result, is_raised in checks:
            names[name := result["op"]] += 1
            suffix = f"#{names[name]}" if names[name] > 1 else ""
            # A limit that a test finds, and then objects to, is raised by no check.
            is_blamed = report.failed and (
                is_raised or (not was_raised and result is checks[-1][0])
            )
            result |= {"id": f"{node_id}::{name}{suffix}", "test": node_id}
            result["known"] = has_failed(result) and not is_blamed
            if not is_blamed:
                result.pop("strict", None)
            results.append(result)
        if not (report.passed or was_raised):
            unexplained.append(report)
    deciding = min(unexplained, key=lambda each: not each.failed, default=None)
    if deciding is not None or not results:
        results.append(_test_result(reports, deciding))
    return [with_second_attempt(each, reports[-1]) for each in results]


def mark_second_attempt(first: Sequence[Report], second: Sequence[Report]) -> None:
    """On the last report of the first, which also takes the checks that only the second reached."""
    if not second:
        return
    is_flaky, last = all(each.passed for each in second), vars(first[-1])
    last["largetensor_again"] = {"attempts": 2, "flaky": is_flaky}
    if is_flaky:
        later = _checks_in(second)[len(_checks_in(first)) :]
        last["largetensor_checks"] = json.dumps(_checks_in(first[-1:]) + later)


def with_second_attempt(result: Result, report: Report) -> Result:
    again = getattr(report, "largetensor_again", None)
    return result | again if again and has_failed(result) and not result["known"] else result

"""From pytest's reports of one test to its results.

A case of the catalog has one. A user's own test has one for each check, or else one for itself.
"""

import collections
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from largetensor.model.outcome import Verdict
from largetensor.model.switches import SWITCHED_OFF
from largetensor.plugin.sender import Report, attach_results, marker_in, results_in
from largetensor.report.result import UNREACHED, Result

WORKER_DIED = "???"  # the phase in xdist's report
# A report's attributes.
OF_SECOND_ATTEMPT = "largetensor_is_repeated"
_PASSED_SECOND_ATTEMPT = "largetensor_is_flaky"


def unreached_test(node_id: str) -> Result:
    return Result(
        id=node_id,
        op=node_id.partition("[")[0].rpartition("::")[2],
        backend="pytest",
        device="cpu",
        tier="mocked",
        dtype="",
        test=node_id,
        verdict=Verdict.NOT_RUN,
        diagnosis=UNREACHED,
        cause="",
    )


def _skipped(result: Result, report: Report) -> Result:
    if hasattr(report, "wasxfail"):
        return replace(result, verdict=Verdict.ERROR, known=True, diagnosis=str(report.wasxfail))
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    reason = reason.removeprefix("Skipped: ")
    if reason == SWITCHED_OFF:  # with a time, it would pass for one that was cut off
        return replace(result, verdict=Verdict.NOT_RUN, diagnosis=reason, seconds=0.0)
    verdict = Verdict.NO_ROOM if reason.startswith("no_room") else Verdict.UNSUPPORTED
    return replace(result, verdict=verdict, diagnosis=reason)


def _failed(result: Result, report: Report) -> Result:
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    exception = re.match(r"([\w.]+)(:|$)", message)
    cause = f"the test raised {exception[1]}" if exception else "the test failed"
    causes = {WORKER_DIED: "the test's process died", "collect": "the file cannot be collected"}
    return replace(
        result,
        verdict=Verdict.CRASHED if report.when == WORKER_DIED else Verdict.ERROR,
        diagnosis=report.longreprtext,
        cause=causes.get(report.when or "", cause),
        command=shlex.join(["pytest", report.nodeid]),
        no_reproducer="it is no check that failed, but the test around it",
    )


def _test_result(reports: Sequence[Report], deciding: Report | None) -> Result:
    seconds = {each.when: round(getattr(each, "duration", 0.0), 3) for each in reports}
    result = replace(
        unreached_test(reports[0].nodeid),
        verdict=Verdict.PASSED,
        marker=marker_in(*reports),
        diagnosis="",
        seconds=sum(seconds.values()),
        kernel_seconds=seconds.get("call", 0.0),
    )
    if deciding is None:
        return result
    return _failed(result, deciding) if deciding.failed else _skipped(result, deciding)


def _own_results(reports: Sequence[Report]) -> list[Result]:
    """A failed check that does not fail its test was expected, as under `xfail` or `raises`."""
    node_id, results, names = reports[0].nodeid, [], collections.Counter[str]()
    unexplained: list[Report] = []  # the phases that no check ended
    for report in reports:
        checks = results_in(report)
        any_raised = any(check.was_raised for check in checks)
        if report.skipped and checks and not checks[-1].result.is_judged:
            any_raised = True  # pytest puts a skip of its own in the place of CheckSkipped
        for result, was_raised in checks:
            names[result.op] += 1
            suffix = f"#{names[result.op]}" if names[result.op] > 1 else ""
            # A limit that a test finds, and then objects to, is raised by no check.
            is_suspect = was_raised if any_raised else result is checks[-1].result
            is_blamed = report.failed and is_suspect
            named = replace(
                result,
                id=f"{node_id}::{result.op}{suffix}",
                test=node_id,
                known=result.has_failed and not is_blamed,
                strict=result.strict if is_blamed else None,
            )
            results.append(named)
        if not (report.passed or any_raised):
            unexplained.append(report)
    deciding = min(unexplained, key=lambda each: not each.failed, default=None)
    if deciding is not None or not results:
        results.append(_test_result(reports, deciding))
    return results


def _catalog_result(reports: Sequence[Report], unreached: Result | None) -> Result | None:
    result = unreached
    for report in reports:
        if sent := [each.result for each in results_in(report) if each.result.is_of_catalog]:
            result = sent[-1]
        elif result and report.failed:  # largetensor raised an error itself, or lost its worker
            result = replace(
                result,
                verdict=Verdict.ERROR,
                known=False,
                diagnosis=report.longreprtext,
                cause="the case ended without a verdict",
            )
    return result


def _with_second_attempt(result: Result, last: Report) -> Result:
    is_flaky = getattr(last, _PASSED_SECOND_ATTEMPT, None)
    if is_flaky is None or not result.has_failed or result.known:
        return result
    return replace(result, attempts=2, flaky=is_flaky)


def results_of_test(reports: Sequence[Report], unreached_case: Result | None) -> list[Result]:
    """`unreached_case` is there if the test is known to be a case of the catalog."""
    of_catalog = _catalog_result(reports, unreached_case)
    results = [of_catalog] if of_catalog else _own_results(reports)
    return [_with_second_attempt(result, reports[-1]) for result in results]


def mark_second_attempt(first: Sequence[Report], second: Sequence[Report]) -> None:
    """On the last report of the first, which also takes the checks that only the second reached."""
    if not second:
        return
    is_flaky, last = all(each.passed for each in second), first[-1]
    setattr(last, _PASSED_SECOND_ATTEMPT, is_flaky)
    if is_flaky:
        later = results_in(*second)[len(results_in(*first)) :]
        checks = [each for each in later if not each.result.is_of_catalog]
        attach_results(last, results_in(last) + checks)

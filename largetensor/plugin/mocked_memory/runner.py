"""The `mocked_memory` marker: one test, run by a pytest of its own under `largetensor exec`.

A crash or a spent budget then ends that test, and not the run."""

from typing import Literal

import pytest
from _pytest.runner import runtestprotocol

from largetensor.memory.budget import DEFAULT_BUDGET, parse_budget
from largetensor.memory.command import why_unavailable
from largetensor.model.errors import UsageError
from largetensor.model.switches import reason_to_skip
from largetensor.plugin.mocked_memory import other_plugins, process
from largetensor.plugin.mocked_memory.messages import Phase


def _exec_options(marker: pytest.Mark) -> list[str]:
    def options(budget: object = DEFAULT_BUDGET, *, ample_memory: bool = False) -> list[str]:
        flags = [f"--budget={parse_budget(budget)}"]
        if ample_memory:
            flags.append("--ample-memory")
        return flags

    try:
        return options(*marker.args, **marker.kwargs)
    except TypeError:
        raise UsageError('it takes only budget="512MiB" and ample_memory=False') from None


def _failure(item: pytest.Item, phase: Phase, message: str) -> list[pytest.TestReport]:
    """The reports from the phase that was cut short to the end."""

    def report(when: Phase, why: str | None) -> pytest.TestReport:
        keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
        return pytest.TestReport(
            item.nodeid, item.location, keywords, "failed" if why else "passed", why, when
        )

    failed = report(phase, f"mocked_memory: {message}")
    return [failed] if phase == "teardown" else [failed, report("teardown", None)]


def _run_elsewhere(item: pytest.Item, options: list[str]) -> list[pytest.TestReport]:
    """A plugin that repeats tests dies with the process. In a new one, it is shown the attempts
    so far as failures, and decides whether there is another."""
    reports: list[pytest.TestReport] = []
    lost: list[tuple[Phase, str]] = []
    while True:
        sent, phases, death = process.run(item, options, lost)
        attempts = phases.count("setup")
        if death and lost and attempts <= len(lost):  # it never came to a new attempt
            reports += _failure(item, *lost[-1])
            break
        reports += sent
        if not death:
            break
        phase = phases[-1] if phases else "setup"
        if not attempts or phase == "teardown" or not other_plugins.may_try_again(item.config):
            if phase == "teardown" and sent and sent[-1].when == "teardown":
                reports.pop()
            reports += _failure(item, phase, death)
            break
        lost += [(phase, "this attempt failed")] * (attempts - len(lost) - 1) + [(phase, death)]
    other_plugins.count_reruns(item, reports)
    return other_plugins.without_retried_subtests(reports)


def reports_of(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Runs any test: one that has the marker runs elsewhere, unless it has to be skipped."""
    marker = item.get_closest_marker("mocked_memory")
    if not marker or reason_to_skip() or why_unavailable():  # its setup then skips a marked one
        return runtestprotocol(item, log=False, nextitem=nextitem)
    try:
        reports = _run_elsewhere(item, _exec_options(marker))
    except UsageError as error:
        reports = _failure(item, "setup", str(error))
    # Earlier tests left wider fixtures standing for this one, and pytest has no public way to them.
    leftovers = pytest.CallInfo.from_call(
        lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
    )
    if leftovers.excinfo:
        reports[-1] = pytest.TestReport.from_item_and_call(item, leftovers)
    return reports


def run(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in reports_of(item, nextitem):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

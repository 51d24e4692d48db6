"""The `mocked_memory` marker: one test, run by a pytest of its own under `largetensor exec`.

A crash or a spent budget then ends that test, and not the run."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import pytest
from _pytest.runner import runtestprotocol

from largetensor.engine.ambient import RUN
from largetensor.memory.budget import DEFAULT_BUDGET, parse_budget
from largetensor.memory.command import obstacle
from largetensor.model.errors import UsageError
from largetensor.model.switches import reason_to_skip
from largetensor.suite.mocked_test_child import ORDER, Order

_FIRST_LINES, _LAST_LINES = 20, 5  # a crash's traceback starts with the frames that matter
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


def _exec_options(marker: pytest.Mark) -> list[str]:
    def options(budget: object = DEFAULT_BUDGET, *, ample_memory: bool = False) -> list[str]:
        return [f"--budget={parse_budget(budget)}", *["--ample-memory"] * bool(ample_memory)]

    try:
        return options(*marker.args, **marker.kwargs)
    except TypeError:
        raise UsageError('it takes only budget="512MiB" and ample_memory=False') from None


def _failed(item: pytest.Item, reports: list[pytest.TestReport], message: str) -> None:
    """Fails the phase that was cut short, and completes the reports."""

    def report(when: Literal["setup", "call", "teardown"], why: str | None) -> pytest.TestReport:
        keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
        return pytest.TestReport(
            item.nodeid, item.location, keywords, "failed" if why else "passed", why, when
        )

    if reports and reports[-1].when == "teardown":
        reports.pop()
    phase = _PHASES[len(reports)] if all(each.passed for each in reports) else "teardown"
    reports.append(report(phase, f"mocked_memory: {message}"))
    if phase != "teardown":
        reports.append(report("teardown", None))


def _ending(returncode: int) -> str:
    if returncode < 0:
        return f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"
    return f"exited with status {returncode}"


def _run_elsewhere(item: pytest.Item, options: list[str]) -> list[pytest.TestReport]:
    config = item.config
    with tempfile.TemporaryDirectory(prefix="largetensor-") as folder:
        order = Order(str(item.path), item.nodeid, folder)
        command = [sys.executable, "-m", "largetensor", "exec", *options, "--", sys.executable]
        command += ["-m", "pytest", "-p", Order.__module__, *config.invocation_params.args]
        command += [] if RUN.seed is None else [f"--lt-seed={RUN.seed}"]
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        # A file, since a process that the test leaves behind would keep a pipe open.
        with Path(folder, "output").open("w+", errors="replace") as output:
            returncode = subprocess.call(
                command,
                cwd=config.invocation_params.dir,
                env={**os.environ, ORDER: json.dumps(order), "PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            output.seek(0)
            lines = output.read().splitlines()
        sent = order.reports.read_text().splitlines() if order.reports.exists() else []
    reports = [
        config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
        for line in sent
    ]
    for report in reports:
        if isinstance(report.longrepr, list):  # a skip's tuple, after JSON
            report.longrepr = tuple(report.longrepr)
    if config.getoption("capture", None) == "no":
        print("", *lines, sep="\n")
    if returncode or not reports or reports[-1].when != "teardown":
        if len(lines) > _FIRST_LINES + _LAST_LINES:
            lines[_FIRST_LINES:-_LAST_LINES] = ["..."]
        last_words = "\n".join(lines)
        _failed(item, reports, f"the test's process {_ending(returncode)}\n{last_words}")
    else:
        for report in reports:
            report.sections.append(("mocked memory", lines[-1]))
    return reports


def reports_of(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Runs any test: one that has the marker runs elsewhere, unless it has to be skipped."""
    marker = item.get_closest_marker("mocked_memory")
    if marker and (reason := reason_to_skip() or obstacle()):
        item.add_marker(pytest.mark.skip(reason))
        marker = None
    if not marker:
        return runtestprotocol(item, log=False, nextitem=nextitem)
    reports: list[pytest.TestReport] = []
    try:
        reports = _run_elsewhere(item, _exec_options(marker))
    except (UsageError, pytest.fail.Exception) as error:  # the latter from pytest-timeout
        _failed(item, reports, str(error))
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

"""The plugin of the pytest that runs one `mocked_memory` test, with the outer run's arguments.

Other plugins run the test here as they would anywhere. Its reports go to the outer run alone."""

import contextlib
import json
import os
import time
from collections.abc import Generator
from typing import Any

import pytest

from largetensor.plugin import timeouts
from largetensor.plugin.mocked_memory import guard, other_plugins
from largetensor.plugin.mocked_memory.messages import ASSIGNMENT, VARIABLE, Assignment

# Selecting, distributing, judging the run and writing files are the outer run's business.
_OVERRIDES = {
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "looponfail": False,
    "pyargs": False,
    "lf": False,
    "stepwise": False,
    "cacheclear": False,
    "usepdb": False,
    "trace": False,
    "xmlpath": None,
    "fail_on_flaky": False,
    "lt_json": None,
    "lt_resume": False,
    "lt_baseline": None,
    "lt_schedule": None,
    "lt_remote": False,
    "lt_command": False,
    "log_file": os.devnull,
}
_ATTEMPTS = pytest.StashKey[int]()


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    assignment = config.stash[ASSIGNMENT] = Assignment(*json.loads(os.environ.pop(VARIABLE)))
    vars(config.option).update(_OVERRIDES | assignment.options, basetemp=f"{assignment.folder}/tmp")
    other_plugins.only_measure_coverage(config)
    config.args = [assignment.path]
    return (yield)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Attempts that were lost with their process fail here, for a plugin that counts them."""
    for _, message in item.config.stash[ASSIGNMENT].lost[item.stash[_ATTEMPTS] - 1 :]:
        guard.fail(item, message)
    guard.require_mocked(item)


class _Withheld(Exception):
    """The only way to keep a hook's call from the other plugins is to raise."""


class _Withhold:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._assignment = item, item.config.stash[ASSIGNMENT]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        config, attempt, lost = (
            self._item.config,
            self._item.stash[_ATTEMPTS],
            self._assignment.lost,
        )
        # This is where pytest fails a test for its subtests.
        config.hook.pytest_report_teststatus(report=report, config=config)
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        if attempt == len(lost) and report.when == "setup":
            data["when"] = lost[-1][0]
        if attempt >= len(lost):
            self._assignment.send("report", data)
        yield from self.pytest_runtest_logstart()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logstart(self) -> Generator[None, None, None]:
        raise _Withheld
        yield

    pytest_runtest_logfinish = pytest_runtest_logstart


class _SendPhases:
    """Tells the outer run how far the test has come, and how long it may take."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._assignment = item, item.config.stash[ASSIGNMENT]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        with contextlib.suppress(_Withheld):
            yield

    pytest_runtest_logstart = pytest_runtest_logfinish = pytest_runtest_logreport

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        item.stash[_ATTEMPTS] += 1
        timeouts.restart(item)  # a failure stops the clock, and the next attempt could hang
        self._assignment.send("phase", "setup")
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._assignment.send("phase", "call")
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        self._assignment.send("phase", "teardown")
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._assignment.send("timeout", [time.monotonic(), settings.timeout])

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._assignment.send("timeout", None)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        """A thread that the test leaves behind can keep the process from ending."""
        if settings := self._item.stash.get(timeouts.SETTINGS, None):
            self.pytest_timeout_set_timer(settings)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool:
    config, assignment = session.config, session.config.stash[ASSIGNMENT]
    # xdist appends "@group" to the ids of grouped tests.
    found = [
        item for item in session.items if f"{assignment.nodeid}@".startswith(f"{item.nodeid}@")
    ]
    if not found:
        raise pytest.UsageError(
            f"{assignment.nodeid} was not collected again: its id must not vary by run"
        )
    item = found[0]
    item.stash[_ATTEMPTS] = 0
    # The test has a process to itself already, and a fork would lose its coverage and timeout.
    config.pluginmanager.set_blocked("pytest_forked")
    config.pluginmanager.register(_Withhold(item))
    config.pluginmanager.register(_SendPhases(item))  # the last is the outermost
    config.hook.pytest_runtest_protocol(item=item, nextitem=None)
    if summary := other_plugins.flaky_summary():
        assignment.send("flaky", summary.getvalue())
    return True

"""Hears of each check in a user's own tests. Every suite has these hooks, so they import late."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from largetensor.config.options import PREFIX, parse_seed
from largetensor.engine.listeners import FinishedCheck, Listener, listening
from largetensor.engine.run_defaults import RUN

if TYPE_CHECKING:
    from largetensor.model.outcome import Outcome
    from largetensor.report.results import Result


class OwnChecks(Listener):
    """Where the tests run, their checks travel with the reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._is_saved = config.getoption(PREFIX + "json") is not None
        self._heard: list[tuple[Outcome, Result]] = []
        changes = pytest.MonkeyPatch()
        changes.setattr(RUN, "seed", parse_seed(config.getoption(PREFIX + "seed")))
        changes.setattr(RUN, "max_memory", config.getoption(PREFIX + "max-memory"))
        config.add_cleanup(changes.undo)
        hearing = contextlib.ExitStack()
        hearing.enter_context(listening(self))
        config.add_cleanup(hearing.close)

    def on_outcome(self, check: FinishedCheck) -> None:
        if check.case.id:  # the catalog's session makes the results of its own cases
            return
        from largetensor.plugin.own_results import check_result

        result = check_result(check.case, check.outcome, check.is_strict)
        if self._is_saved:
            result |= check.reproduction()
        self._heard.append((check.outcome, result))

    def pytest_collection_finish(self) -> None:
        self._heard.clear()  # a check at import time belongs to no test

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        heard, self._heard = self._heard, []
        if heard:
            raised = getattr(call.excinfo and call.excinfo.value, "outcome", None)
            # As text, since xdist cannot carry every string.
            report.largetensor_checks = json.dumps([[r, each is raised] for each, r in heard])
        return report


class OwnSummary:
    """For a run that saves no results. It says nothing unless a test makes a check."""

    def __init__(self) -> None:
        self._reports: dict[str, list[pytest.TestReport]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid in self._reports or hasattr(report, "largetensor_checks"):
            self._reports.setdefault(report.nodeid, []).append(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if self._reports:
            from largetensor.plugin.own_results import results_of_test
            from largetensor.report.overview import Overview
            from largetensor.report.terminal import write_summary

            results = [r for each in self._reports.values() for r in results_of_test(each)]
            write_summary(terminalreporter, Overview({}, results))

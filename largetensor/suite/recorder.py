"""The hooks that gather results, print them and save them. They run in the controller alone."""

import os
import re
import time
import warnings
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from largetensor.memory.meter import PeakMeter
from largetensor.model.outcome import Outcome, Verdict
from largetensor.report import results, terminal
from largetensor.suite.session import Session

_CATALOG_NODE = re.compile(r"::test_(mocked|physical)\[(.+)\]$")


class Recorder:
    def __init__(self, session: Session, config: pytest.Config) -> None:
        self._session, self._seed = session, session.selection.settings.seed
        self._results: dict[str, results.Result] = {}
        self._other_tests = 0
        self._meter = PeakMeter(os.getpid())
        self._next_save = 0.0
        self._nothing_ran = False
        path = session.options["json"]
        path = "/dev/stdout" if path == "-" else path
        self._path = Path(config.invocation_params.dir, os.path.expanduser(path)) if path else None
        if self._path:
            results.require_writable(self._path)
        self._is_listing = config.getoption("collectonly")

    def pytest_report_header(self) -> list[str]:
        backend = self._session.backend
        lines = [f"largetensor: seed {self._seed}, {backend.name} {backend.version}"]
        if self._session.asks_for_physical:
            lines.append(f"largetensor: room for physical cases is {self._session.gate.room()}")
        return lines

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["lt_seed"] = self._seed

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        for entry in self._session.unmatched_known_failures():
            message = f"{entry.place}: the known failure {entry.cases!r} matches no case"
            warnings.warn(pytest.PytestWarning(message), stacklevel=1)
        return (yield)

    def _expect(self, node_ids: Iterable[str]) -> None:
        """Until a case has run, its result says that it has not."""
        choices = {choice.id: choice for choice in self._session.selection.choices}
        for node_id in node_ids:
            match = _CATALOG_NODE.search(node_id)
            if match and match[2] in choices and node_id not in self._results:
                outcome = Outcome(Verdict.NOT_RUN, "the run ended before this case did")
                self._results[node_id] = self._session.result(choices[match[2]], match[1], outcome)
        if self._results:
            self._meter.start()
            self._save()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_listing:
            self._expect(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Iterable[str]) -> None:
        self._expect(ids)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, "largetensor", None):
            self._results[report.nodeid] = result
            if time.monotonic() >= self._next_save:
                self._save()
        elif report.when == "call" and not report.skipped:
            self._other_tests += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, letter, word = yield
        if (result := getattr(report, "largetensor", None)) and not report.failed:
            word = terminal.status_word(result)
        return category, letter, word

    @property
    def _peak_bytes(self) -> int:
        return max([self._meter.peak, *(each["peak_bytes"] for each in self._results.values())])

    def _save(self) -> None:
        if self._path is None or (results.is_stream(self._path) and self._meter.is_running):
            return
        started, backend = time.monotonic(), self._session.backend
        about = results.environment({backend.name: backend.version}, self._seed)
        about["peak_bytes"] = self._peak_bytes
        results.write_results(self._path, about, list(self._results.values()))
        # Saving takes at most a twentieth of the run.
        self._next_save = started + 20 * (time.monotonic() - started)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._meter.stop()
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            self._results.clear()
        elif not self._is_listing:
            self._save()
        self._nothing_ran = bool(self._results) and not any(
            map(results.ran_large, self._results.values())
        )
        if self._nothing_ran and not self._other_tests and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._results:
            return
        terminalreporter.section("largetensor")
        for line in terminal.summary(list(self._results.values()), self._seed, self._peak_bytes):
            terminalreporter.write_line(line)
        if self._nothing_ran:
            terminalreporter.write_sep("!", terminal.NOTHING_RAN, red=True, bold=True)

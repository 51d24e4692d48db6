"""The hooks that gather results, print them and save them. They run in the controller alone."""

import os
import sys
import warnings
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from largetensor.memory.meter import PeakMeter
from largetensor.model.outcome import Outcome, Verdict
from largetensor.report import results, terminal
from largetensor.report.live_file import LiveFile
from largetensor.suite import resume
from largetensor.suite.session import Session

_Exit = pytest.ExitCode


class Recorder:
    def __init__(
        self, session: Session, config: pytest.Config, earlier: resume.Earlier | None
    ) -> None:
        self._session, self._seed = session, session.selection.settings.seed
        self._config, backend = config, session.backend
        self._about = results.environment({backend.library: backend.version}, self._seed)
        self._about["settings"] = resume.run_settings(session)
        if earlier:
            earlier.require_same(self._about)
        self._results = dict(earlier.results) if earlier else {}
        self._done = earlier.done if earlier else []
        self._peak_before = earlier.peak_bytes if earlier else 0
        self._other_tests = 0
        self._meter = PeakMeter(os.getpid())
        self._nothing_ran, self._write_failure = False, ""
        self._path = resume.results_path(config)
        self._live = None
        if self._path:
            results.require_writable(self._path)
            self._live = None if results.is_stream(self._path) else LiveFile(self._path)
        self._is_listing = config.getoption("collectonly")

    def pytest_report_header(self) -> list[str]:
        backend = self._session.backend
        lines = [f"largetensor: seed {self._seed}, {backend.library} {backend.version}"]
        if self._done:
            lines.append(f"largetensor: resuming, with {len(self._done)} results from {self._path}")
        if self._session.asks_for_physical:
            lines.append(f"largetensor: room for physical cases is {self._session.gate.room()}")
        return lines

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._run = session

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(lt_seed=self._seed, lt_done=self._done)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        for entry in self._session.unmatched_known_failures():
            message = f"{entry.place}: the known failure {entry.cases!r} matches no case"
            warnings.warn(pytest.PytestWarning(message), stacklevel=1)
        return (yield)

    def _expect(self, node_ids: Iterable[str]) -> None:
        """Until a case has run, its result says that it has not."""
        choices = {choice.id: choice for choice in self._session.selection.choices}
        for key in filter(None, map(resume.key_of_node, node_ids)):
            if key[0] in choices and key not in self._results:
                outcome = Outcome(Verdict.NOT_RUN, "the run ended before this case did")
                self._results[key] = self._session.result(choices[key[0]], key[1], outcome)
        if self._results:
            self._meter.start()
            if self._live:
                self._live.tidy()
            self._save()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_listing:
            self._expect(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Iterable[str]) -> None:
        self._expect(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """First, so that what has been printed has been saved."""
        if result := getattr(report, "largetensor", None):
            self._results[resume.key_of(result)] = result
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
        cases = (each["peak_bytes"] for each in self._results.values())
        return max([self._meter.peak, self._peak_before, *cases])

    def _save(self) -> None:
        if self._live is None or self._write_failure:
            return
        try:
            self._live.save({**self._about, "peak_bytes": self._peak_bytes}, self._results)
        except OSError as error:
            self._write_failure = results.cannot_write(self._path, error)
            # Further results would be lost. xdist has a flag of its own.
            for run in (self._run, self._config.pluginmanager.getplugin("dsession")):
                if run:
                    run.shouldstop = self._write_failure

    def _save_last(self) -> None:
        """In the cases' order, and indented."""
        assert self._path
        if self._live:
            self._live.tidy()
        about = {**self._about, "peak_bytes": self._peak_bytes}
        try:
            results.write_results(self._path, about, list(self._results.values()))
        except OSError as error:
            if not (self._live and self._results):  # or else the file has them all already
                self._write_failure = results.cannot_write(self._path, error)

    def _status(self, status: int) -> int:
        if self._write_failure:
            return _Exit.USAGE_ERROR
        if status not in (_Exit.OK, _Exit.NO_TESTS_COLLECTED):
            return status
        strict = self._session.options["strict"]
        if any(results.fails(self._results[key], strict) for key in self._done):
            return _Exit.TESTS_FAILED
        is_empty = self._nothing_ran or not self._session.selection.choices
        if is_empty and not self._other_tests:
            return _Exit.NO_TESTS_COLLECTED
        return _Exit.OK if self._done else status

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._meter.stop()
        if session.exitstatus == _Exit.USAGE_ERROR or self._is_listing:
            self._results.clear()
            return
        if self._path:
            self._save_last()
        self._nothing_ran = bool(self._results) and not any(
            map(results.ran_large, self._results.values())
        )
        session.exitstatus = self._status(session.exitstatus)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._results:
            return
        terminalreporter.section("largetensor")
        for line in terminal.summary(list(self._results.values()), self._seed, self._peak_bytes):
            terminalreporter.write_line(line)
        if self._nothing_ran:
            terminalreporter.write_sep("!", terminal.NOTHING_RAN, red=True, bold=True)

    def pytest_unconfigure(self) -> None:
        """Last, and not on standard output, which may be what could not be written."""
        if self._write_failure:
            is_kept = self._live and self._path and self._path.exists()
            advice = f". {terminal.HOW_TO_RESUME}" if is_kept else ""
            print(f"largetensor: {self._write_failure}{advice}", file=sys.stderr)

"""The one collector of results, the catalog's and users' own. It prints them and saves them.

It runs in the controller alone.
"""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from collections.abc import Generator, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from largetensor.memory.meter import PeakMeter
from largetensor.plugin import from_reports
from largetensor.plugin.sender import Report, has_results
from largetensor.report import files, terminal
from largetensor.report.changes import changes_since
from largetensor.report.history import with_history
from largetensor.report.json_format import write_results
from largetensor.report.live_file import LiveFile
from largetensor.report.overview import Overview
from largetensor.report.result import UNREACHED, Environment, Result, ResultsFile, date_of

if TYPE_CHECKING:
    from largetensor.plugin.catalog_controller import CatalogController
    from largetensor.plugin.progress import Progress

_Exit = pytest.ExitCode


class ResultCollector:
    def __init__(
        self,
        config: pytest.Config,
        about: Environment | None = None,
        path: Path | None = None,
        baseline: ResultsFile | None = None,
        catalog: CatalogController | None = None,
        has_own_tests: bool = True,
        progress: Progress | None = None,
    ) -> None:
        self._config, self._about, self._path = config, about, path
        self._catalog, self._has_own_tests, self._progress = catalog, has_own_tests, progress
        self._baseline = {each.key: each for each in baseline.results} if baseline else None
        self._baseline_about = baseline.environment if baseline else {}
        # By a case's key, or by a test's node id and the place among its results.
        self._results: dict[Hashable, Result] = {}
        self._peak_before = 0
        if catalog and catalog.resumed:
            self._results.update(catalog.resumed.results.items())
            self._peak_before = catalog.resumed.peak_bytes
        # By node id.
        self._unreached_cases: dict[str, Result] = {}
        self._unfinished: dict[str, list[pytest.TestReport]] = {}
        self._died: dict[str, list[pytest.TestReport]] = {}
        self._started: dict[str, float] = {}
        self._ran_other_tests = self._has_unrecorded_failure = False
        self._meter = PeakMeter(os.getpid())
        self._write_failure = ""
        self._live = None
        if path:
            files.require_writable(path)
            self._live = None if files.is_stream(path) else LiveFile(path)
        # The nightly job lists tests so as to have them on file.
        self._is_idle = config.option.collectonly and not config.option.lt_schedule

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @staticmethod
    def _slot(result: Result, place: int = 0) -> Hashable:
        return result.key if result.is_of_catalog else (result.test, place)

    def _keep(self, results: Iterable[Result]) -> None:
        for place, result in enumerate(results):
            if self._baseline is not None:
                before = self._baseline.get(result.key)
                result = with_history(result, before, date_of(self._baseline_about))
            self._results[self._slot(result, place)] = result

    def _expect(self, node_ids: Sequence[str]) -> None:
        """Until a test has run, its result says that it has not."""
        if self._catalog:
            self._unreached_cases = self._catalog.unreached_results(node_ids)
        expected = list(self._unreached_cases.values())
        if self._has_own_tests:
            own = [each for each in node_ids if each not in self._unreached_cases]
            expected += map(from_reports.unreached_test, own)
        for result in expected:
            if self._slot(result) not in self._results:
                self._keep([result])
        if self._results:
            self._meter.start()
            if self._live:
                self._live.tidy()
            self._save()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_idle:
            self._expect([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._expect(ids)

    def _collect(self, reports: Sequence[Report]) -> list[Result]:
        """Keeps and saves the results of one test, as far as it has come."""
        unreached = self._unreached_cases.get(reports[0].nodeid)
        results = from_reports.results_of_test(reports, unreached)
        if not results[0].is_of_catalog:
            self._ran_other_tests |= any(r.when == "call" and not r.skipped for r in reports)
            if not self._has_own_tests:
                self._has_unrecorded_failure |= any(each.failed for each in reports)
                return results
        if len(results) > 1 or results[0] != self._results.get(self._slot(results[0])):
            self._keep(results)
            self._save()
        return results

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._has_own_tests and not report.passed:
            self._keep(from_reports.results_of_test([report], None))
        else:
            self._has_unrecorded_failure |= report.failed

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._started[nodeid] = time.monotonic()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """First, so that what has been printed has been saved."""
        if getattr(report, from_reports.OF_SECOND_ATTEMPT, False):
            return
        node_id, is_case = report.nodeid, report.nodeid in self._unreached_cases
        reports = self._unfinished.setdefault(node_id, [])
        reports.append(report)
        if report.when not in ("teardown", from_reports.WORKER_DIED):
            is_decided = report.failed or (is_case and has_results(report))
            if is_decided and node_id not in self._died:  # its teardown may never come
                self._collect(reports)
            return
        del self._unfinished[node_id]
        if first := self._died.pop(node_id, None):
            from_reports.mark_second_attempt(first, reports)
        elif report.when == from_reports.WORKER_DIED and not is_case:
            self._died[node_id] = reports  # a case's kernel runs elsewhere, and is not to blame
        results = self._collect(first or reports)
        if self._progress:
            self._progress.show_ended(report, results)

    def _note_cut_off(self) -> None:
        """The time of a test that never ends tells the next night not to start with it."""
        for node_id, started in self._started.items():
            result = self._results.get((node_id, 0))
            if result and result.diagnosis == UNREACHED:
                cut_off = dataclasses.replace(
                    from_reports.unreached_test(node_id),
                    seconds=round(time.monotonic() - started, 3),
                    diagnosis="it was stopped when the run ended",
                )
                self._keep([cut_off])

    @property
    def _environment(self) -> Environment:
        if self._about is None:
            return {}
        cases = (each.peak_bytes for each in self._results.values())
        return {**self._about, "peak_bytes": max([self._meter.peak, self._peak_before, *cases])}

    def _overview(self) -> Overview:
        found, changes = list(self._results.values()), None
        if self._baseline is not None:  # what this run did not choose has not stopped running
            before = [self._baseline[each.key] for each in found if each.key in self._baseline]
            changes = changes_since(
                ResultsFile(self._baseline_about, before),
                self._config.option.lt_baseline,
                ResultsFile(self._environment, found),
            )
        return Overview(self._environment, found, changes)

    def _save(self) -> None:
        if self._live is None or self._write_failure:
            return
        try:
            self._live.save(self._environment, self._results)
        except OSError as error:
            self._write_failure = files.cannot_write(self._path, error)
            # Further results would be lost. xdist has a flag of its own.
            for run in (self._session, self._config.pluginmanager.getplugin("dsession")):
                if run:
                    run.shouldstop = self._write_failure

    def _save_last(self, path: Path) -> None:
        """In the cases' order."""
        if self._live:
            self._live.tidy()
        try:
            write_results(path, self._environment, self._results.values())
        except OSError as error:
            if not (self._live and self._results):  # or else the file has them all already
                self._write_failure = files.cannot_write(path, error)

    def _exit_status(self, status: int) -> int:
        if self._write_failure:
            return _Exit.USAGE_ERROR
        results, fail_on = list(self._results.values()), self._config.option.lt_fail_on
        if self._catalog:
            status = self._catalog.exit_status(status, results, self._ran_other_tests)
        if status == _Exit.TESTS_FAILED and fail_on != "any" and not self._has_unrecorded_failure:
            status = self._overview().status(fail_on)
        if self._catalog:  # no baseline excuses this
            status = self._catalog.failing_for_unused_gpu(status, results)
        return status

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._meter.stop()
        if session.exitstatus == _Exit.USAGE_ERROR or self._is_idle:
            self._results.clear()
            return
        self._note_cut_off()
        if self._path:
            self._save_last(self._path)
        session.exitstatus = self._exit_status(session.exitstatus)

    def print_summary(self, reporter: Any) -> None:
        # A night prints one summary, at its end.
        if self._results and not self._config.option.lt_schedule:
            terminal.write_summary(reporter, self._overview())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        """After pytest's own, so that the run ends with it."""
        yield
        self.print_summary(terminalreporter)

    def pytest_unconfigure(self) -> None:
        """Last, and not on standard output, which may be what could not be written."""
        if self._write_failure:
            is_kept = self._live and self._path and self._path.exists() and not self._has_own_tests
            advice = f". {terminal.HOW_TO_RESUME}" if is_kept else ""
            print(f"largetensor: {self._write_failure}{advice}", file=sys.stderr)

"""The hooks that gather results, print them and save them. They run in the controller alone."""

import os
import sys
import time
from collections.abc import Generator, Hashable, Iterable
from typing import Any

import pytest

from largetensor.config.options import PREFIX
from largetensor.memory.meter import PeakMeter
from largetensor.plugin import own_results, resume
from largetensor.report import files, results, terminal
from largetensor.report.changes import compare
from largetensor.report.history import carried
from largetensor.report.live_file import LiveFile
from largetensor.report.overview import Overview
from largetensor.report.reading import Content
from largetensor.report.results import Result, key_of

_Exit = pytest.ExitCode


class Recorder:
    """Of a user's own tests. `CatalogRecorder` adds the catalog's cases."""

    def __init__(
        self,
        config: pytest.Config,
        about: dict[str, Any],
        baseline: Content | None,
        has_own_tests: bool = True,
    ) -> None:
        self._config, self._about, self._has_own_tests = config, about, has_own_tests
        self._baseline = {key_of(each): each for each in baseline["results"]} if baseline else None
        self._results: dict[Hashable, Result] = {}
        self._unfinished: dict[str, list[pytest.TestReport]] = {}
        self._died: dict[str, list[pytest.TestReport]] = {}
        self._started: dict[str, float] = {}
        self._peak_before, self._has_unrecorded_failure = 0, False
        self._meter = PeakMeter(os.getpid())
        self._write_failure = ""
        self._path = resume.results_path(config)
        self._live = None
        if self._path:
            files.require_writable(self._path)
            self._live = None if files.is_stream(self._path) else LiveFile(self._path)
        # A schedule lists tests so as to have them on file.
        self._is_idle = config.getoption("collectonly") and not config.getoption(
            PREFIX + "schedule"
        )

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._run = session

    def _keep(self, slot: Hashable, result: Result) -> None:
        if self._baseline is not None:
            result = carried(result, self._baseline.get(key_of(result)))
        self._results[slot] = result

    def _unreached(self, node_ids: Iterable[str]) -> Iterable[tuple[Hashable, Result]]:
        own = node_ids if self._has_own_tests else ()
        return [((node_id, 0), own_results.unreached_test(node_id)) for node_id in own]

    def _expect(self, node_ids: Iterable[str]) -> None:
        """Until a case has run, its result says that it has not."""
        for slot, result in self._unreached(list(node_ids)):
            if slot not in self._results:
                self._keep(slot, result)
        if self._results:
            self._meter.start()
            if self._live:
                self._live.tidy()
            self._save()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_idle:
            self._expect(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Iterable[str]) -> None:
        self._expect(ids)

    def _keep_test(self, reports: Iterable[own_results.Report]) -> None:
        for i, result in enumerate(own_results.results_of_test(list(reports))):
            self._keep((result["test"], i), result)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._has_own_tests and not report.passed:
            self._keep_test([report])
        else:
            self._has_unrecorded_failure |= report.failed

    def _hear(self, report: pytest.TestReport) -> None:
        if not self._has_own_tests:
            self._has_unrecorded_failure |= report.failed
            return
        if getattr(report, own_results.OF_SECOND_ATTEMPT, False):
            return
        self._unfinished.setdefault(report.nodeid, []).append(report)
        if report.when not in ("teardown", own_results.WORKER_DIED):
            if report.failed and report.nodeid not in self._died:  # its teardown may never come
                self._keep_test(self._unfinished[report.nodeid])
                self._save()
            return
        reports = self._unfinished.pop(report.nodeid)
        if first := self._died.pop(report.nodeid, None):
            own_results.mark_second_attempt(first, reports)
        elif report.when != "teardown":
            self._died[report.nodeid] = reports
        self._keep_test(first or reports)
        self._save()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._started[nodeid] = time.monotonic()

    def _note_cut_off(self) -> None:
        """The time of a test that never ends tells the next night not to start with it."""
        for node_id, started in self._started.items():
            if self._results.get((node_id, 0), {}).get("diagnosis") == results.UNREACHED:
                seconds = round(time.monotonic() - started, 3)
                cut_off = {"seconds": seconds, "diagnosis": "it was stopped when the run ended"}
                self._keep((node_id, 0), own_results.unreached_test(node_id) | cut_off)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """First, so that what has been printed has been saved."""
        self._hear(report)

    @property
    def _environment(self) -> dict[str, Any]:
        cases = (each["peak_bytes"] for each in self._results.values())
        return {**self._about, "peak_bytes": max([self._meter.peak, self._peak_before, *cases])}

    def _overview(self) -> Overview:
        found, changes = list(self._results.values()), None
        if self._baseline is not None:  # what this run did not choose has not stopped running
            keys = map(key_of, found)
            changes = compare([self._baseline[k] for k in keys if k in self._baseline], found)
        return Overview(self._environment, found, changes)

    def _save(self) -> None:
        if self._live is None or self._write_failure:
            return
        try:
            self._live.save(self._environment, self._results)
        except OSError as error:
            self._write_failure = files.cannot_write(self._path, error)
            # Further results would be lost. xdist has a flag of its own.
            for run in (self._run, self._config.pluginmanager.getplugin("dsession")):
                if run:
                    run.shouldstop = self._write_failure

    def _save_last(self) -> None:
        """In the cases' order."""
        assert self._path
        if self._live:
            self._live.tidy()
        try:
            results.write_results(self._path, self._environment, list(self._results.values()))
        except OSError as error:
            if not (self._live and self._results):  # or else the file has them all already
                self._write_failure = files.cannot_write(self._path, error)

    def _status(self, status: int) -> int:
        return status

    def _excused(self, status: int) -> int:
        fail_on = self._config.getoption(PREFIX + "fail-on")
        if status != _Exit.TESTS_FAILED or fail_on == "any" or self._has_unrecorded_failure:
            return status
        return self._overview().status(fail_on)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._meter.stop()
        if session.exitstatus == _Exit.USAGE_ERROR or self._is_idle:
            self._results.clear()
            return
        self._note_cut_off()
        if self._path:
            self._save_last()
        status = self._excused(self._status(session.exitstatus))
        session.exitstatus = _Exit.USAGE_ERROR if self._write_failure else status

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        """After pytest's own, so that the run ends with it."""
        yield
        options = self._config.option
        # A night prints one summary, at its end.
        if self._results and not (options.collectonly or options.lt_schedule):
            terminal.write_summary(terminalreporter, self._overview())

    def pytest_unconfigure(self) -> None:
        """Last, and not on standard output, which may be what could not be written."""
        if self._write_failure:
            is_kept = self._live and self._path and self._path.exists() and not self._has_own_tests
            advice = f". {terminal.HOW_TO_RESUME}" if is_kept else ""
            print(f"largetensor: {self._write_failure}{advice}", file=sys.stderr)

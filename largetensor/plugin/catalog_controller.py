"""The controller's hooks for a run of the catalog."""

import json
import sys
import warnings
from collections.abc import Generator, Hashable, Iterable
from typing import Any

import pytest

from largetensor.model.outcome import Outcome, Verdict
from largetensor.plugin import own_results, resume
from largetensor.plugin.catalog_session import CatalogSession
from largetensor.plugin.collector import Recorder
from largetensor.plugin.node_ids import case_of_node
from largetensor.report import results, terminal
from largetensor.report.reading import Content
from largetensor.report.results import UNREACHED, Result, key_of

_Exit = pytest.ExitCode


def _result_in(report: pytest.TestReport) -> Result | None:
    sent = getattr(report, "largetensor", None)
    return json.loads(sent) if sent else None


class CatalogRecorder(Recorder):
    def __init__(
        self,
        session: CatalogSession,
        config: pytest.Config,
        earlier: resume.Earlier | None,
        baseline: Content | None,
        has_own_tests: bool,
    ) -> None:
        self._session, self._seed = session, session.selection.settings.seed
        about = results.environment(session.versions, self._seed)
        about |= {"settings": resume.run_settings(session), "division": session.selection.division}
        if earlier:
            earlier.require_same(about)
        super().__init__(config, about, baseline, has_own_tests)
        self._done = earlier.done if earlier else []
        self._slots: dict[str, Hashable] = {}  # by node id
        self._other_tests, self._complaint = 0, ""
        if earlier:
            self._results.update(earlier.results.items())
            self._peak_before = earlier.peak_bytes

    def pytest_report_header(self) -> list[str]:
        libraries = ", ".join(map(" ".join, self._session.versions.items()))
        lines = [f"largetensor: seed {self._seed}, {libraries}"]
        if self._session.gpu and self._session.gpu.why_unusable:
            lines.append(f"largetensor: no GPU cases: {self._session.gpu.why_unusable}")
        if self._done:
            lines.append(f"largetensor: resuming, with {len(self._done)} results from {self._path}")
        if self._session.asks_for_physical:
            lines.append(f"largetensor: room for physical cases is {self._session.gate.room()}")
        return lines

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(
            lt_seed=self._seed,
            lt_done=self._done,
            lt_durations=json.dumps(self._session.durations),
            lt_gpu=self._session.gpu and tuple(self._session.gpu),
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        for entry in self._session.unmatched_known_failures():
            message = f"{entry.place}: the known failure {entry.cases!r} matches no case"
            if entry.library:
                message += f" of the library {entry.library!r}"
            warnings.warn(pytest.PytestWarning(message), stacklevel=1)
        return (yield)

    def _unreached(self, node_ids: Iterable[str]) -> Iterable[tuple[Hashable, Result]]:
        cases = {case.id: case for case in self._session.selection.cases}
        outcome = Outcome(Verdict.NOT_RUN, UNREACHED)
        for node_id in node_ids:
            if (case := case_of_node(node_id)) and case[0] in cases:
                result = self._session.selection.result(cases[case[0]], case[1], outcome)
                yield self._slots.setdefault(node_id, key_of(result)), result
        yield from super()._unreached([each for each in node_ids if each not in self._slots])

    def _hear(self, report: pytest.TestReport) -> None:
        slot = self._slots.get(report.nodeid)
        if result := _result_in(report):
            self._keep(slot or key_of(result), result)
            self._save()
        elif slot is None:
            self._other_tests += report.when == "call" and not report.skipped
            super()._hear(report)
        elif report.failed:  # largetensor raised an error itself, or its worker was lost
            fault = {"verdict": "error", "diagnosis": report.longreprtext, "known": False}
            kept = {k: v for k, v in self._results[slot].items() if k not in ("waited", "last_run")}
            self._keep(slot, kept | fault | {"cause": "the case ended without a verdict"})
            self._save()
        if slot and hasattr(report, "largetensor_again"):
            self._keep(slot, own_results.with_second_attempt(self._results[slot], report))
            self._save()

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, letter, word = yield
        if not report.failed and (result := _result_in(report)):
            word = terminal.status_word(result)
        return category, letter, word

    def _excused(self, status: int) -> int:
        """No baseline excuses a GPU that went unused."""
        status, gpu = super()._excused(status), self._session.gpu
        if gpu and self._session.options["strict"]:
            self._complaint = gpu.complaint(self._results.values())
        is_fine = status in (_Exit.OK, _Exit.NO_TESTS_COLLECTED)
        return _Exit.TESTS_FAILED if self._complaint and is_fine else status

    def pytest_unconfigure(self) -> None:
        if self._complaint:
            print(f"largetensor: {self._complaint}", file=sys.stderr)
        super().pytest_unconfigure()

    def _status(self, status: int) -> int:
        if status not in (_Exit.OK, _Exit.NO_TESTS_COLLECTED):
            return status
        strict = self._session.options["strict"]
        if any(results.fails(self._results[key], strict) for key in self._done):
            return _Exit.TESTS_FAILED
        found = self._results.values()
        nothing_ran = bool(found) and not any(map(results.ran_large, found))
        if (nothing_ran or not self._session.selection.cases) and not self._other_tests:
            return _Exit.NO_TESTS_COLLECTED
        return _Exit.OK if self._done else status

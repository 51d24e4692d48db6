"""The controller's part in a run of the catalog: the header, the workers' inputs, the status."""

import json
import sys
import warnings
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import pytest

from largetensor.catalog.cases import CatalogCase
from largetensor.catalog.shards import parse_shard
from largetensor.engine.settings import TIERS
from largetensor.model.outcome import Outcome, Verdict
from largetensor.plugin.catalog_items import CaseOnTier
from largetensor.plugin.catalog_session import CatalogSession
from largetensor.plugin.resume import ResumedRun
from largetensor.plugin.sender import results_in
from largetensor.report import terminal
from largetensor.report.recording import environment
from largetensor.report.result import UNREACHED, Result

_Exit = pytest.ExitCode
_WITHOUT_FAILURES = (_Exit.OK, _Exit.NO_TESTS_COLLECTED)


def _run_settings(session: CatalogSession) -> dict[str, Any]:
    """Those that decide what a result means. Which operators run is not among them."""
    options, settings = session.options, session.selection.settings
    return {
        "backend": session.backend.library,
        "device": settings.device or "cpu",
        "tier": "physical" if session.asks_for_physical else "mocked",
        "profile": options["profile"],
        "shard": "{}/{}".format(*parse_shard(options["shard"])),
        "boundaries": options["boundaries"] and list(session.selection.boundaries),
        "budget": settings.budget,
        "timeout": settings.timeout,
    }


class CatalogController:
    def __init__(self, session: CatalogSession, resumed: ResumedRun | None) -> None:
        self._session, self._seed = session, session.selection.settings.seed
        self.resumed = resumed
        self.environment = environment(session.versions, self._seed)
        self.environment["settings"] = _run_settings(session)
        self.environment["division"] = session.selection.division
        if resumed:
            resumed.require_same(self.environment)
        self._done = resumed.done if resumed else []
        self._gpu_complaint = ""
        # Under xdist the controller has no items, and knows a test only by its node id.
        self._by_test_name = {
            CaseOnTier(case.id, tier).test_name: (case, tier)
            for case in session.selection.cases
            for tier in TIERS
        }

    def pytest_report_header(self) -> list[str]:
        libraries = ", ".join(map(" ".join, self._session.versions.items()))
        lines = [f"seed {self._seed}, {libraries}"]
        if self._session.gpu and self._session.gpu.why_unusable:
            lines.append(f"no GPU cases: {self._session.gpu.why_unusable}")
        if self.resumed and self._done:
            lines.append(f"resuming, with {len(self._done)} results from {self.resumed.path}")
        if self._session.asks_for_physical:
            lines.append(f"room for physical cases is {self._session.gate.room()}")
        return [f"largetensor: {line}" for line in lines]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(
            lt_seed=self._seed,
            lt_done=[tuple(key) for key in self._done],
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

    def _case_at(self, node_id: str) -> tuple[CatalogCase, str] | None:
        return self._by_test_name.get(node_id.rpartition("::")[2])

    def name_of(self, node_id: str) -> str:
        """A case goes by its id."""
        found = self._case_at(node_id)
        return found[0].id if found else node_id

    def unreached_results(self, node_ids: Iterable[str]) -> dict[str, Result]:
        """Of those tests that are cases, by node id."""
        results, outcome = {}, Outcome(Verdict.NOT_RUN, UNREACHED)
        for node_id in node_ids:
            if found := self._case_at(node_id):
                results[node_id] = self._session.selection.result(*found, outcome)
        return results

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        """The word that pytest prints with -v."""
        category, letter, word = yield
        for result, _ in results_in(report):
            if result.is_of_catalog and not report.failed:
                word = terminal.status_word(result)
        return category, letter, word

    def exit_status(self, status: int, results: Sequence[Result], ran_other_tests: bool) -> int:
        """pytest knows nothing of resumed results, and takes skips for success."""
        if status not in _WITHOUT_FAILURES:
            return status
        strict = self._session.options["strict"]
        if self.resumed and any(self.resumed.results[key].fails(strict) for key in self._done):
            return _Exit.TESTS_FAILED
        nothing_ran = bool(results) and not any(result.ran_large for result in results)
        if (nothing_ran or not self._session.selection.cases) and not ran_other_tests:
            return _Exit.NO_TESTS_COLLECTED
        return _Exit.OK if self._done else status

    def failing_for_unused_gpu(self, status: int, results: Sequence[Result]) -> int:
        if self._session.gpu and self._session.options["strict"]:
            self._gpu_complaint = self._session.gpu.complaint(results)
        return _Exit.TESTS_FAILED if self._gpu_complaint and status in _WITHOUT_FAILURES else status

    def pytest_unconfigure(self) -> None:
        if self._gpu_complaint:
            print(f"largetensor: {self._gpu_complaint}", file=sys.stderr)

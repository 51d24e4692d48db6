"""Where the tests run: puts each result on its test's report, which takes it to the collector.

Every suite has these hooks, so they import late.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from largetensor.config.options import PREFIX, parse_seed
from largetensor.engine.listeners import FinishedCheck, Listener, listening
from largetensor.engine.run_defaults import RUN

if TYPE_CHECKING:
    from largetensor.model.outcome import Outcome
    from largetensor.report.result import Result

Report = pytest.TestReport | pytest.CollectReport
_ATTRIBUTE, _MARKER = "largetensor_results", "largetensor_marker"
_LARGE_MARKERS = ("mocked_memory", "needs_memory")


class SentResult(NamedTuple):
    result: Result
    was_raised: bool  # whether its exception ended the phase of the test


def attach_results(report: Report, sent: Iterable[SentResult]) -> None:
    """As text, since xdist cannot carry every string."""
    from largetensor.report.json_format import result_to_json

    pairs = [(result_to_json(result), was_raised) for result, was_raised in sent]
    setattr(report, _ATTRIBUTE, json.dumps(pairs))


def has_results(report: Report) -> bool:
    return hasattr(report, _ATTRIBUTE)


def marker_in(*reports: Report) -> str | None:
    """The one that makes their test a large one."""
    return next((getattr(each, _MARKER) for each in reports if hasattr(each, _MARKER)), None)


def results_in(*reports: Report) -> list[SentResult]:
    from largetensor.report.json_format import result_from_json

    found = []
    for report in filter(has_results, reports):
        for stored, was_raised in json.loads(getattr(report, _ATTRIBUTE)):
            found.append(SentResult(result_from_json(stored), was_raised))
    return found


def check_result(check: FinishedCheck) -> Result:
    """Its id and its test are filled in from the report."""
    from largetensor.report.recording import result_of

    control = check.outcome.control
    dtype = control.input_dtype if control else ""
    result = result_of("", check.case.name, dtype, check.case.settings, check.outcome)
    return dataclasses.replace(result, test="", strict=check.is_strict or None)


class ResultSender(Listener):
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._unsent: list[tuple[Result, Outcome]] = []

    def listen_to_checks(self) -> None:
        """Those of a user's own tests, which also get the run's seed and its limit of memory."""
        config, changes = self._config, pytest.MonkeyPatch()
        changes.setattr(RUN, "seed", parse_seed(config.getoption(PREFIX + "seed")))
        changes.setattr(RUN, "max_memory", config.getoption(PREFIX + "max-memory"))
        config.add_cleanup(changes.undo)
        hearing = contextlib.ExitStack()
        hearing.enter_context(listening(self))
        config.add_cleanup(hearing.close)

    def send(self, result: Result, outcome: Outcome) -> None:
        self._unsent.append((result, outcome))

    def on_outcome(self, check: FinishedCheck) -> None:
        if check.case.id:  # the catalog's session sends it, once it has seen the known failures
            return
        from largetensor.report.recording import with_reproduction

        result = check_result(check)
        if self._config.getoption(PREFIX + "json") is not None:
            result = with_reproduction(result, check.reproduction())
        self.send(result, check.outcome)

    def pytest_collection_finish(self) -> None:
        self._unsent.clear()  # a check at import time belongs to no test

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        for name in filter(item.get_closest_marker, _LARGE_MARKERS):
            setattr(report, _MARKER, name)
        unsent, self._unsent = self._unsent, []
        if unsent:
            raised = getattr(call.excinfo and call.excinfo.value, "outcome", None)
            attach_results(report, [SentResult(result, each is raised) for result, each in unsent])
        return report

"""Runs a test that fails once more. The hooks work in each xdist worker too."""

from typing import Any

import pytest

from largetensor.engine.run_defaults import RUN
from largetensor.plugin.from_reports import OF_SECOND_ATTEMPT, mark_second_attempt
from largetensor.plugin.mocked_memory.runner import reports_of


class Retries:
    def __init__(self) -> None:
        self._died = set[str]()
        self._attempts: list[list[pytest.TestReport]] = []  # of the test that is running

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, sched: Any) -> None:
        """A test that took its worker with it has its second attempt in another."""
        if crashitem not in self._died and not RUN.is_out_of_time:
            self._died.add(crashitem)
            sched.mark_test_pending(crashitem)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Subtests log their own reports, in either attempt."""
        if self._attempts:
            self._attempts[-1].append(report)
            vars(report)[OF_SECOND_ATTEMPT] = len(self._attempts) > 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        if self._attempts:
            self._attempts[-1] += reports_of(item, nextitem)
            return True
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        first: list[pytest.TestReport] = []
        self._attempts = [first]
        try:
            *earlier, teardown = reports_of(item, nextitem)
            # Now, since the night may end in the second attempt.
            for report in earlier:
                item.ihook.pytest_runtest_logreport(report=report)
            if any(each.failed for each in (*first, teardown)) and not RUN.is_out_of_time:
                self._attempts.append([])
                # Through the hook, so that pytest-timeout and its like start their clocks again.
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
                mark_second_attempt([*first, teardown], self._attempts[-1])
        finally:
            self._attempts = []
        item.ihook.pytest_runtest_logreport(report=teardown)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

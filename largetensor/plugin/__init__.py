"""The pytest plugin. Every suite loads it, so it imports nothing until something asks.

`registration` chooses the hooks that a run needs. An outcome goes through `sender`, where the
tests run, to `collector`, which prints and saves the results.

PYTEST_DONT_REWRITE: `largetensor run` has imported this package before pytest starts.
"""

import argparse
from collections.abc import Generator

import pytest

from largetensor.config.options import ACTIVE_INI, OPTIONS, PREFIX, without_default
from largetensor.model.errors import UsageError
from largetensor.model.switches import SKIP_VARIABLE
from largetensor.plugin import timeouts
from largetensor.plugin.mocked_memory.messages import ASSIGNMENT
from largetensor.plugin.registration import register_hooks, switch_on


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("largetensor")
    for name, settings in OPTIONS.items():
        group.addoption(PREFIX + name, **without_default(settings))
    # How the `largetensor` command steers the pytest that it starts.
    group.addoption(PREFIX + "schedule", help=argparse.SUPPRESS)
    group.addoption(PREFIX + "command", action="store_true", help=argparse.SUPPRESS)
    group.addoption(PREFIX + "remote", action="store_true", help=argparse.SUPPRESS)
    group.addoption(PREFIX + "skip", action="store_true", help="skip every large check")
    parser.addini(ACTIVE_INI, "this suite runs largetensor's catalog", type="bool", default=False)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """xdist would let any `-n`, as from the project's addopts, replace the remote workers."""
    if config.option.lt_remote:
        config.option.numprocesses = None
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "needs_memory(size): reserve this much real memory first, or skip without room"
    )
    if config.getoption(PREFIX + "skip"):
        switch_on(config, SKIP_VARIABLE)
    config.addinivalue_line(
        "markers",
        "mocked_memory(budget='512MiB', ample_memory=False): run this test in a process of its "
        "own, with its large allocations on mocked memory",
    )
    if config.option.help:
        return
    config.pluginmanager.register(_MockedTests())
    try:
        register_hooks(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    """With psutil, which largetensor brings, xdist counts physical cores, usable or not."""
    count = yield
    if not (config.getini(ACTIVE_INI) or config.option.lt_schedule):
        from largetensor.plugin.auto_workers import without_largetensor

        return without_largetensor(config, count)
    from largetensor.memory.system import host

    return min(count, host().usable_cpus())


def _is_sent_elsewhere(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("mocked_memory")) and ASSIGNMENT not in item.config.stash


class _MockedTests:
    """Registered late, to be asked before the other plugins that would run a test themselves."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not _is_sent_elsewhere(item):
            return None
        from largetensor.plugin.mocked_memory import runner

        runner.run(item, nextitem)
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> bool | None:
        """A mocked test is timed in its own process, without the time which that takes to start."""
        item.stash[timeouts.SETTINGS] = settings
        return _is_sent_elsewhere(item) or None


def _require_mocked(item: pytest.Item) -> None:
    if item.get_closest_marker("mocked_memory"):
        from largetensor.plugin.mocked_memory.guard import require_mocked

        require_mocked(item)


def _apply_markers(item: pytest.Item) -> None:
    _require_mocked(item)
    if marker := item.get_closest_marker("needs_memory"):
        from largetensor.plugin.needs_memory import reserve_for

        reserve_for(item, marker)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after pytest has applied the skip markers, and before it sets up fixtures."""
    _apply_markers(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    _apply_markers(item)  # a fixture may have added one
    yield
    _require_mocked(item)  # and so may the test


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """A plugin may call a test with none of the other hooks."""
    _require_mocked(pyfuncitem)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if item.get_closest_marker("mocked_memory"):
        from largetensor.plugin.mocked_memory.guard import overrule_xfail

        overrule_xfail(item, call, report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if item.get_closest_marker("needs_memory"):
            from largetensor.plugin.needs_memory import release_for

            release_for(item)

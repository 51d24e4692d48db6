"""The pytest plugin. Every suite loads it, so it imports nothing until something asks."""

import argparse
from collections.abc import Generator

import pytest

from largetensor.model.errors import UsageError
from largetensor.model.switches import SKIP_VARIABLE
from largetensor.suite.assembly import assemble, switch_on
from largetensor.suite.options import ACTIVE_INI, OPTIONS, PREFIX, undefaulted


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("largetensor")
    for name, settings in OPTIONS.items():
        group.addoption(PREFIX + name, **undefaulted(settings))
    # How the `largetensor` command steers the pytest that it starts.
    group.addoption(PREFIX + "agenda", help=argparse.SUPPRESS)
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
    try:
        assemble(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    """With psutil installed, xdist counts cores that this process may not run on."""
    count = yield
    if not (config.getini(ACTIVE_INI) or config.option.lt_agenda):
        return count
    from largetensor.memory.system import host

    return min(count, host().usable_cpus())


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not item.get_closest_marker("mocked_memory"):
        return None
    from largetensor.suite import mocked_test

    mocked_test.run(item, nextitem)
    return True


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after pytest has applied the skip markers, and before it sets up fixtures."""
    if marker := item.get_closest_marker("needs_memory"):
        from largetensor.suite.needs_memory import reserve_for

        reserve_for(item, marker)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if item.get_closest_marker("needs_memory"):
            from largetensor.suite.needs_memory import release_for

            release_for(item)

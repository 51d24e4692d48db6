"""The clock of pytest-timeout, through its own hooks. Without that plugin, nothing happens."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest

SETTINGS = pytest.StashKey[Any]()  # of the last clock that was started for a test


def _of_whole_test(item: pytest.Item) -> Any:
    settings = item.stash.get(SETTINGS, None)
    return None if settings is None or settings.func_only else settings


@contextlib.contextmanager
def restarted_after(item: pytest.Item) -> Iterator[None]:
    """Stops the clock, and then gives the test its whole time."""
    if settings := _of_whole_test(item):
        item.config.hook.pytest_timeout_cancel_timer(item=item)
    try:
        yield
    finally:
        if settings:
            item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)


def restart(item: pytest.Item) -> None:
    with restarted_after(item):
        pass

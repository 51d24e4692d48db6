"""The hook by which reports and progress displays hear of checks.

Every pytest suite imports this file, so it loads nothing else.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from largetensor.engine.case import Case
    from largetensor.engine.size import Size
    from largetensor.model.outcome import Outcome


class FinishedCheck(NamedTuple):
    case: Case
    outcome: Outcome
    is_strict: bool  # whether it fails if it has no verdict
    reproduction: Callable[[], dict[str, str]]  # writes a failure's script, which takes time


class Listener:
    """Override what you want to hear. Each method is called in the thread that runs the check."""

    def on_size(self, case: Case, size: Size) -> None:
        """This size is about to run."""

    def on_wait(self, case: Case, need_bytes: int) -> None:
        """The size has to wait for memory that others hold."""

    def before_output(self) -> None:
        """What a kernel printed is about to be passed on to standard output."""

    def on_outcome(self, check: FinishedCheck) -> None:
        """A check, a search for a limit or a case of the catalog has ended."""


_listeners: list[Listener] = []


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """While open, the listener hears of every check in this process."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def listeners() -> tuple[Listener, ...]:
    return tuple(_listeners)

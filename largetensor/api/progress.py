"""Shows which size a check is on, to someone who is watching it."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from largetensor.engine.case import Case
from largetensor.engine.listeners import Listener, listening
from largetensor.engine.size import Size
from largetensor.model.quantities import format_bytes


class ProgressLine(Listener):
    """One line, which is written over for each size and wiped at the end."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._thread = stream, threading.get_ident()
        self._size = ""
        self._width = 0  # of what is shown now

    def _show(self, text: str) -> None:
        if threading.get_ident() != self._thread or not (text or self._width):
            return
        # A line that wraps could not be written over.
        text = text[: shutil.get_terminal_size().columns - 1]
        # Spaces, since a notebook takes no code for erasing. A display must not end a check.
        with contextlib.suppress(OSError, ValueError):
            self._stream.write("\r" + text.ljust(self._width) + ("" if text else "\r"))
            self._stream.flush()
        self._width = len(text)

    def on_size(self, case: Case, size: Size) -> None:
        self._size = f"{case.name}: {size.label} ({size.elements:,} elements)"
        if size.kind.is_large:
            self._show(self._size)

    def on_wait(self, case: Case, need_bytes: int) -> None:
        self._show(f"{self._size}, waiting for {format_bytes(need_bytes)}")

    def before_output(self) -> None:
        self.wipe()

    def wipe(self) -> None:
        self._show("")


def _is_watched(stream: Any) -> bool:
    if "PYTEST_CURRENT_TEST" in os.environ:  # with -s, the line on the terminal is pytest's
        return False
    if type(stream).__module__.partition(".")[0] == "ipykernel":
        return True
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """In a terminal or a notebook. Output that is piped or captured gets nothing."""
    if not _is_watched(sys.stdout):
        yield
        return
    line = ProgressLine(sys.stdout)
    try:
        with listening(line):
            yield
    finally:
        line.wipe()

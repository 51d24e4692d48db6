"""One short line for each case as it ends, in place of pytest's header and its own lines.

On a terminal, the last line names what is running, and is written over.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any

import pytest

from largetensor.engine.case import Case
from largetensor.engine.listeners import Listener, listening
from largetensor.engine.size import Size
from largetensor.model.quantities import format_bytes
from largetensor.report import terminal
from largetensor.report.harm import urgency
from largetensor.report.result import Result
from largetensor.report.text import counted, one_line

_COLOURS = {"passed": "green", "failed": "red"}
_WITHOUT_HEADER, _WITHOUT_TOTALS = -1, -2  # pytest's levels of verbosity


class Progress(Listener):
    def __init__(
        self, config: pytest.Config, header: Sequence[str], name_of: Callable[[str], str]
    ) -> None:
        """`name_of` shortens a node id."""
        self._config, self._header, self._name_of = config, header, name_of
        # Under a `largetensor` command, pytest's own totals and list of failures go too.
        self._is_command = config.option.lt_command
        self._verbosity = config.option.verbose
        config.option.verbose = _WITHOUT_TOTALS if self._is_command else _WITHOUT_HEADER
        config.option.no_header = True  # xdist goes by this
        self._terminal: Any = None
        self._running: dict[str, str] = {}  # names, by node id
        self._ended: set[str] = set()
        self._total, self._started = 0, time.monotonic()
        self._is_over = False
        self._status_width = 0  # of the last line, while it is there
        hearing = contextlib.ExitStack()
        hearing.enter_context(listening(self))
        config.add_cleanup(hearing.close)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """The verbosity also decides how much a failed assertion tells."""
        node.workerinput["lt_verbosity"] = self._verbosity

    def pytest_sessionstart(self) -> None:
        self._terminal = self._config.pluginmanager.getplugin("terminalreporter")
        if self._is_command:
            self._terminal.reportchars = "w"  # warnings alone
        for line in self._header:
            self._terminal.write_line(line)
        self._terminal.flush()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._total = len(session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._total = len(ids)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, Any]:
        """pytest prints nothing for a test without a letter or a word. Its summary needs them."""
        category, letter, word = yield
        return (category, letter, word) if self._is_over else (category, "", "")

    def _counter(self, count: int) -> str:
        return f"{count:{len(str(self._total))}}/{self._total}"

    def _show_status(self, text: str) -> None:
        if not self._terminal.isatty or self._config.option.capture == "no":
            return
        # A line that wraps could not be written over.
        text = text[: shutil.get_terminal_size().columns - 1]
        self._terminal.write(f"\r{' ' * self._status_width}\r{text}", flush=True)
        self._status_width = len(text)

    def _wipe_status(self) -> None:
        if self._status_width:
            self._show_status("")

    def _show_running(self, step: str = "") -> None:
        if self._running:
            names = ", ".join(self._running.values())
            counter = self._counter(min(len(self._ended) + 1, self._total))
            self._show_status(f"{counter} running {names}{step}")

    def _show_step(self, step: str) -> None:
        """From inside a test, whose output is being captured."""
        capture = self._config.pluginmanager.getplugin("capturemanager")
        if capture and self._terminal.isatty:
            with capture.global_and_fixture_disabled():
                self._show_running(f": {one_line(step)}")

    def on_size(self, case: Case, size: Size) -> None:
        if size.kind.is_large:
            self._show_step(size.label)

    def on_wait(self, case: Case, need_bytes: int) -> None:
        self._show_step(f"waiting for {format_bytes(need_bytes)}")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running[nodeid] = one_line(self._name_of(nodeid))
        self._show_running()

    def show_ended(self, last: pytest.TestReport, results: Sequence[Result]) -> None:
        """The line of one test, with the most urgent of its results."""
        node_id = last.nodeid
        self._wipe_status()
        self._running.pop(node_id, None)
        result = min(results, key=urgency)
        self._ended.add(node_id)
        self._terminal.write(f"{self._counter(len(self._ended))} ")
        colour = "yellow" if result.is_weak else _COLOURS.get(result.state, "yellow")
        is_begun = result.state == "not_run" and result.ran_large
        label = "clean so far" if is_begun else result.label
        self._terminal.write(f"{label:7}", **{colour: True})
        line = f" {one_line(self._name_of(node_id)):31} {terminal.costs(results)}"
        if self._config.option.lt_remote:
            line = f"{line.rstrip()} on {vars(last)['node'].gateway.id}"
        self._terminal.write(line.rstrip() + "\n", flush=True)
        self._show_running()

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self) -> None:
        self._wipe_status()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self) -> None:
        self._wipe_status()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self._wipe_status()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._is_over = True
        self._wipe_status()
        if self._is_command and self._ended:
            seconds = time.monotonic() - self._started
            # pytest ends the line.
            self._terminal.write(f"{counted(len(self._ended), 'case')} in {seconds:,.1f} s")

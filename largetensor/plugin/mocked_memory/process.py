"""Starts the pytest of one `mocked_memory` test under `largetensor exec`, and sees it end."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from largetensor.memory.system import host
from largetensor.plugin.mocked_memory import other_plugins
from largetensor.plugin.mocked_memory.messages import VARIABLE, Assignment, Events, Phase

_FIRST_LINES, _LAST_LINES = 20, 5  # a crash's traceback starts with the frames that matter
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5  # for pytest-timeout to end the test itself, which shows where it was
_LAUNCHER = """\
import runpy
from largetensor.memory import linux
linux.die_with_parent()
runpy.run_module("largetensor", run_name="__main__")
"""


class ProcessEnd(NamedTuple):
    reports: list[pytest.TestReport]
    phases: list[Phase]  # each that was begun, in every attempt
    death: str  # empty if the process ended as it should


class _ProcessTree:
    """The launcher and all that it has been seen to start, which may outlive it."""

    def __init__(self, launcher: subprocess.Popen[bytes]) -> None:
        self._launcher, self._descendants = launcher, host().descendants(launcher.pid)
        self._seen: dict[int, psutil.Process] = {}

    def look(self) -> None:
        if self._launcher.poll() is None:
            for pid in set(self._descendants.now()) - self._seen.keys():
                with contextlib.suppress(psutil.Error):
                    self._seen[pid] = psutil.Process(pid)

    def kill(self) -> None:
        self.look()
        for process in self._seen.values():
            with contextlib.suppress(psutil.Error):  # it refuses a pid that has been reused
                process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._launcher.wait(1)  # for it to remove its folder
        self._launcher.kill()
        self._launcher.wait()


def _wait(launcher: subprocess.Popen[bytes], tree: _ProcessTree, events: Events) -> str:
    """Gives what went wrong. The signal of pytest-timeout cannot end a long native call."""
    while launcher.returncode is None:
        tree.look()
        if timeout := events.last("timeout"):
            began, seconds = timeout
            if time.monotonic() > began + seconds + _GRACE_SECONDS:
                tree.kill()
                return f"was killed: Timeout (>{seconds}s) from pytest-timeout"
        with contextlib.suppress(subprocess.TimeoutExpired):
            launcher.wait(_POLL_SECONDS)
    if (status := launcher.returncode) < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    last = events.last("report")
    is_complete = last and last["when"] == events.last("phase") == "teardown"
    return "" if is_complete and not status else f"exited with status {status}"


def _supervise(
    config: pytest.Config, options: list[str], assignment: Assignment, events: Events
) -> str:
    command = [sys.executable, "-c", _LAUNCHER, "exec", *options, "--", sys.executable, "-m"]
    command += ["pytest", "-p", f"{__package__}.child", *config.invocation_params.args]
    environment = os.environ | other_plugins.coverage_environment(config, assignment.folder)
    environment[VARIABLE] = json.dumps(assignment)
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    # A file, since a process that the test leaves behind would keep a pipe open.
    with Path(assignment.folder, "output").open("wb") as output:
        launcher = subprocess.Popen(
            command,
            cwd=config.invocation_params.dir,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    tree, has_passed = _ProcessTree(launcher), False
    try:
        death = _wait(launcher, tree, events)
        outcomes = {report["outcome"] for report in events.all("report")}
        has_passed = not death and outcomes <= {"passed", "skipped"}
    finally:
        if not has_passed:  # a test that was cut short could not end what it had started
            tree.kill()
    return death


def run(item: pytest.Item, options: list[str], lost: list[tuple[Phase, str]]) -> ProcessEnd:
    config = item.config
    with tempfile.TemporaryDirectory(prefix="largetensor-") as folder:
        assignment = Assignment(
            str(item.path), item.nodeid, folder, other_plugins.settled_options(config), lost
        )
        events = Events(assignment)
        death = _supervise(config, options, assignment, events)
        lines = Path(folder, "output").read_text(errors="replace").splitlines()
        sent, phases = events.all("report"), events.all("phase")
        if not death:
            other_plugins.keep_coverage(config, folder)
        if summary := other_plugins.flaky_summary():
            summary.write(events.last("flaky") or "")
    reports = [
        config.hook.pytest_report_from_serializable(
            config=config, data=data | {"nodeid": item.nodeid}
        )
        for data in sent
    ]
    has_figures = not death and phases.count("setup") > len(lost)  # a death's message has its own
    for report in reports:
        if isinstance(report.longrepr, list):  # a skip's tuple, after JSON
            report.longrepr = tuple(report.longrepr)
        if has_figures and not other_plugins.is_subtest(report):
            report.sections.append(("mocked memory", lines[-1]))
    if config.getoption("capture", None) == "no":
        print("", *lines, sep="\n")
    if len(lines) > _FIRST_LINES + _LAST_LINES:
        lines[_FIRST_LINES:-_LAST_LINES] = ["..."]
    return ProcessEnd(reports, phases, death and "\n".join([f"the test's process {death}", *lines]))

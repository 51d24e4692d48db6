"""Runs a command under its guard, and reports on it."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from largetensor.memory import core
from largetensor.memory.budget import parse_budget
from largetensor.memory.command import environment
from largetensor.memory.command.child import CannotStart, Child, exit_status_like
from largetensor.memory.command.guard import Guard
from largetensor.memory.command.pagers import Pagers
from largetensor.model.errors import UsageError
from largetensor.model.quantities import format_bytes

NO_ROOM = 75  # EX_TEMPFAIL, with which the core stops a process too
_FIRST_POLL_SECONDS = 0.002  # so that a short command is measured too


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed stderr must not change the exit status
        os.write(2, os.fsencode(f"largetensor: {text}\n"))


def _watch(child: Child, guard: Guard) -> str | None:
    pause = _FIRST_POLL_SECONDS
    while child.returncode is None:
        if objection := guard.objection():
            return objection
        pause = min(2 * pause, guard.safe_seconds)
        child.wait(pause)
    return None


def _supervise(command: Sequence[str], budget: int, ample_memory: bool, folder: Path) -> int:
    (status_folder := folder / "status").mkdir()
    pagers = Pagers(status_folder)
    guard = Guard(budget, pagers)
    child = Child(command, environment.prepare(folder, status_folder, budget, ample_memory))
    try:
        objection = _watch(child, guard)
    except BaseException:
        child.kill_all()
        raise
    pagers.refresh()
    if objection := objection or pagers.stop_message:
        child.kill_all()
        _say(f"stopped the command, with a budget of {format_bytes(budget)}: {objection}")
    elif child.returncode == -signal.SIGSEGV and pagers.peak_mocked and not pagers.saw_crash:
        _say(core.UNSEEN_FAULT)
    _say(f"mocked {format_bytes(pagers.peak_mocked)}, used {format_bytes(guard.peak)}")
    return NO_ROOM if objection or child.returncode is None else child.returncode


def run(command: Sequence[str], budget: object, ample_memory: bool) -> int:
    """The exit status for this process, which must have nothing else to do."""
    if not command:
        raise UsageError("exec needs a command, as in: largetensor exec -- python script.py")
    size = parse_budget(budget)
    try:
        with tempfile.TemporaryDirectory(prefix="largetensor-", ignore_cleanup_errors=True) as own:
            returncode = _supervise(command, size, ample_memory, Path(own))
    except CannotStart as error:
        _say(str(error))
        return error.exit_status
    return exit_status_like(returncode)

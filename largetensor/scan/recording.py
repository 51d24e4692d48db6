"""Runs the user's command with the recorder in it, and reads what that has left."""

import contextlib
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from largetensor.model.errors import UsageError
from largetensor.scan.recorder import journal, start

_STARTUP = Path(start.__file__).with_name("startup")
_WINDING_UP_SECONDS = 5


class RecordedCall(NamedTuple):
    place: str  # of the function, as `pkgutil.resolve_name` reads it
    caller: str
    signature: Any
    shown: str  # its arguments, for people
    seconds: float
    arguments: str  # the file in which they are saved


class RefusedCall(NamedTuple):
    place: str
    caller: str
    reason: str
    is_minor: bool  # and so worth telling only of a function that has no case


class Recording(NamedTuple):
    status: int  # the command's
    calls: list[RecordedCall]
    refused: list[RefusedCall]
    import_path: list[str]  # empty if no process imported the package

    @property
    def places(self) -> list[str]:
        return sorted({each.place for each in self.calls} | {each.place for each in self.refused})


def python_path_with_startup() -> str:
    """Each Python process that inherits it runs `recorder.start` first."""
    return os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))


def recording_environment(
    folder: Path, packages: Sequence[str], gpu_bytes: int = 0
) -> dict[str, str]:
    # A test that runs a scan is not the one that makes the calls.
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    environment["PYTHONPATH"] = python_path_with_startup()
    environment[start.FOLDER_VARIABLE] = str(folder)
    environment[start.PACKAGES_VARIABLE] = ",".join(packages)
    if gpu_bytes:
        environment |= {start.INTERPRETER_VARIABLE: str(gpu_bytes), "TRITON_INTERPRET": "1"}
    return environment


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        return process.wait()
    finally:
        # After Ctrl-C in a terminal it is stopping already.
        for stop in (process.poll, process.terminate, process.kill):
            stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_WINDING_UP_SECONDS)


def read_recording(folder: Path, status: int = 0) -> Recording:
    recording = Recording(status, [], [], [])
    for path in sorted(folder.glob("*" + journal.CALL)):
        try:
            entry = json.loads(path.read_bytes())
        except ValueError:  # two threads wrote it at once
            continue
        if "reason" in entry:
            recording.refused.append(RefusedCall(**entry))
        else:
            arguments = str(path.with_suffix(journal.ARGUMENTS))
            recording.calls.append(RecordedCall(**entry, arguments=arguments))
    paths = [json.loads(path.read_bytes()) for path in folder.glob("*" + journal.IMPORT_PATH)]
    # A test runner adds to the front of it, so the longest has the order that counted.
    entries = (
        entry for path in sorted(paths, key=lambda path: (-len(path), path)) for entry in path
    )
    recording.import_path.extend(dict.fromkeys(entries))
    return recording


def record(
    command: Sequence[str], packages: Sequence[str], folder: Path, gpu_bytes: int
) -> Recording:
    """With `gpu_bytes`, the command sees a GPU of that size, and Triton is interpreted."""
    folder.mkdir()
    status = _run(command, recording_environment(folder, packages, gpu_bytes))
    return read_recording(folder, status)

"""One pytest process, which is stopped if it outstays the deadline."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

import psutil

# Checks stop at the deadline by themselves. These waits are for other tests, and for hangs.
_GRACE_SECONDS = 5.0
_WINDING_UP_SECONDS = 20.0
_MEANWHILE_SECONDS = 30.0
# With this process's import path, and with Ctrl-C even where a shell has it ignored.
_BOOTSTRAP = """\
import json, signal, sys
sys.path[:] = json.loads(sys.argv.pop(1))
signal.signal(signal.SIGINT, signal.default_int_handler)
import pytest
sys.exit(pytest.main())
"""


def _each_of(process: subprocess.Popen[bytes], recursive: bool) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        head = psutil.Process(process.pid)
        return [head, *head.children(recursive)]
    return []


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        # After Ctrl-C in a terminal it is stopping already.
        if not _ends_within(process, 0.5) and sys.platform != "win32":  # which cannot send it
            for each in _each_of(process, recursive=False):
                with contextlib.suppress(psutil.Error):
                    each.send_signal(signal.SIGINT)
            _ends_within(process, _WINDING_UP_SECONDS)
    finally:
        if process.poll() is None:
            for each in _each_of(process, recursive=True):
                with contextlib.suppress(psutil.Error):
                    each.kill()
            process.wait()


def run_pytest(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    deadline: float,
    meanwhile: Callable[[], None],
    output: IO[bytes] | None = None,
) -> int:
    """Gives its exit status. The deadline is by `time.monotonic`."""
    process = subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, json.dumps(sys.path), *arguments],
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
    )
    try:
        while (left := deadline + _GRACE_SECONDS - time.monotonic()) > 0:
            if _ends_within(process, min(left, _MEANWHILE_SECONDS)):
                break
            meanwhile()
    finally:
        _stop(process)
    return process.returncode

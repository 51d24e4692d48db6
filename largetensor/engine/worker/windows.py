"""A worker's process on Windows, which has no core, no process groups and no `select` on pipes."""

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import struct
import subprocess
from ctypes.wintypes import HANDLE
from multiprocessing.connection import PipeConnection, wait
from typing import Any

from largetensor.engine.worker.process import Process, spawn
from largetensor.memory import core

_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_NO_ERROR_WINDOWS = 0x8003
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = HANDLE


def _job_of(popen: subprocess.Popen[bytes]) -> int:
    """Its closing, by this process or by its death, ends the worker and all that it started."""
    job = _kernel.CreateJobObjectW(None, None)
    limits = struct.pack("16xI124x", _KILL_ON_JOB_CLOSE)
    if not (
        job
        and _kernel.SetInformationJobObject(HANDLE(job), _EXTENDED_LIMITS, limits, len(limits))
        and _kernel.AssignProcessToJobObject(HANDLE(job), HANDLE(int(popen._handle)))
    ):
        popen.kill()
        raise ctypes.WinError(ctypes.get_last_error())
    return job


class WindowsProcess(Process):
    def _start(self, channel: int, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        self.status = core.Status()
        os.set_handle_inheritable(channel, True)
        # A venv's python.exe only starts the real one, whose memory is the one to watch.
        if sys._base_executable != sys.executable:
            environment["__PYVENV_LAUNCHER__"] = sys.executable
        popen = spawn(
            [channel],
            environment,
            sys._base_executable,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [channel]}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )
        self._job = _job_of(popen)
        return popen

    @staticmethod
    def join(*handles: int) -> PipeConnection:
        _kernel.SetErrorMode(_NO_ERROR_WINDOWS)  # a crash must not wait for a click
        os.set_handle_inheritable(handles[0], False)
        return PipeConnection(handles[0])

    def wait(self, seconds: float) -> list[Any]:
        return wait([self.connection], seconds)

    def read_output(self, most: int) -> bytes:
        with contextlib.suppress(BrokenPipeError):
            if waiting := _winapi.PeekNamedPipe(msvcrt.get_osfhandle(self.output.fileno()))[0]:
                return os.read(self.output.fileno(), min(waiting, most))
        return b""

    def _end(self) -> None:
        _winapi.CloseHandle(self._job)
        self.popen.wait()

"""The counters of a command's pagers. Each process that pages keeps a locked file of them."""

import contextlib
import ctypes
import fcntl
import mmap
import os
from pathlib import Path
from typing import NamedTuple

from largetensor.memory import core


class _Pager(NamedTuple):
    descriptor: int
    status: core.Status

    @property
    def has_ended(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


class Pagers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: list[_Pager] = []
        self.peak_mocked = 0
        self.stop_message: str | None = None
        self.saw_crash = False

    def __len__(self) -> int:
        return len(self._running)

    def total(self, counter: str) -> int:
        return sum(getattr(pager.status, counter) for pager in self._running)

    def limit_frames(self, size: int) -> None:
        for pager in self._running:
            pager.status.frame_limit = size

    def _adopt_new(self) -> None:
        size = ctypes.sizeof(core.Status)
        # The command may have emptied the temporary folder.
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.stat().st_size < size:  # not locked yet
                    continue
                descriptor = os.open(entry, os.O_RDWR)
                status = core.Status.from_buffer(mmap.mmap(descriptor, size))
                self._running.append(_Pager(descriptor, status))
                os.unlink(entry)

    def refresh(self) -> None:
        self._adopt_new()
        together = 0
        for pager in list(self._running):
            has_ended, status = pager.has_ended, pager.status
            if status.stop_reason:
                self.stop_message = core.stop_message(status)
                if budget := core.sufficient_budget(status):
                    self.stop_message += f". That part of it fits in --budget {budget}"
            self.saw_crash |= bool(status.crash_access or status.fatal_signal)
            own_peak = status.peak_mocked_bytes - status.inherited_bytes
            self.peak_mocked = max(self.peak_mocked, own_peak)
            if has_ended:
                self._running = [each for each in self._running if each is not pager]
                os.close(pager.descriptor)
            else:
                together += max(0, status.mocked_bytes - status.inherited_bytes)
        self.peak_mocked = max(self.peak_mocked, together)

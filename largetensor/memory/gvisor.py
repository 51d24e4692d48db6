"""A process's memory under gVisor, whose `smaps` overstates it in two ways.

A shared mapping counts as resident in full from its first touch. And a page that several processes
have in common counts in full for each, in `Pss` too. Only `meminfo`, which is for the whole
sandbox, counts what is really taken. So it sets a bound on both.
"""

import contextlib
import os
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from largetensor.memory import smaps
from largetensor.memory.usage import Usage
from largetensor.model.quantities import MIB

# Reading smaps takes milliseconds, for which the pager waits. So a reading is kept for a while,
# unless the resident size, which is cheap to read, has moved.
_READING_SECONDS = 0.5
_NOTICEABLE = 8 * MIB
_SANDBOX_SECONDS = 0.05


class _Process(NamedTuple):
    read_at: float
    resident: int
    stack: int  # its address, which only a fork has in common with its parent
    anonymous: int
    frames: int  # those that a region maps. Nothing shows how much of the pool is in use.
    shared: list[smaps.Mapping]


_readings: dict[Path, _Process] = {}


def _mapped_frames(mappings: list[smaps.Mapping]) -> int:
    """Without the pool, which maps the whole file, perhaps in several parts."""
    if not mappings:
        return 0
    pool = max(mappings, key=lambda each: each.size)
    return sum(m.resident for m in mappings if m.start - m.offset != pool.start - pool.offset)


def _read(proc: Path, pid: int) -> _Process:
    folder = proc / str(pid)
    found = re.search(rb"\nVmRSS:\s+(\d+)", (folder / "status").read_bytes())
    resident = int(found[1]) * 1024 if found else 0
    for each, reading in list(_readings.items()):
        if time.monotonic() - reading.read_at > _READING_SECONDS:
            _readings.pop(each, None)
    if (last := _readings.get(folder)) and abs(resident - last.resident) < _NOTICEABLE:
        return last
    mappings = smaps.read(proc, pid)
    _readings[folder] = reading = _Process(
        read_at=time.monotonic(),
        resident=resident,
        stack=next((each.start for each in mappings if each.name == b"[stack]"), -pid),
        anonymous=sum(each.anonymous for each in mappings),
        frames=_mapped_frames([each for each in mappings if each.is_frames]),
        shared=[each for each in mappings if each.shared and not each.is_frames],
    )
    return reading


class _Sandbox:
    """All of its processes at one moment, beside what they really take together."""

    def __init__(self, proc: Path) -> None:
        self.proc = proc
        self._forks: dict[int, list[int]] = defaultdict(list)
        self._mappings: dict[object, list[smaps.Mapping]] = defaultdict(list)
        frames = 0
        for name in filter(str.isdigit, os.listdir(proc)):
            with contextlib.suppress(OSError):  # its memory then counts as unexplained
                process = _read(proc, int(name))
                self._forks[process.stack].append(process.anonymous)
                frames += process.frames
                for mapping in process.shared:
                    self._mappings[mapping.file].append(mapping)
        # Read last, so that memory which is taken meanwhile counts as unexplained.
        sizes = dict(re.findall(r"(\w+): +(\d+) kB", (proc / "meminfo").read_text()))
        in_files = int(sizes["Shmem"]) * 1024
        anonymous = int(sizes["AnonPages"]) * 1024 - in_files
        self._in_files = max(0, in_files - frames)
        # What forks have written since, and shared memory that has no file.
        self._unexplained = max(0, anonymous - sum(map(max, self._forks.values())))
        self.read_at = time.monotonic()

    def shared_memory(self, process: _Process) -> int:
        unnamed = sum(each.shared for each in process.shared if each.is_unnamed)
        in_files = sum(each.shared for each in process.shared if not each.is_unnamed)
        return min(unnamed, self._unexplained) + min(in_files, self._in_files)

    def _at_most(self, mappings: list[smaps.Mapping]) -> tuple[int, float]:
        """The most that their files can hold, and these mappings' share of that."""
        whole, share = 0, 0.0
        for mapping in mappings:
            views = self._mappings.get(mapping.file) or [mapping]
            extent = max(v.offset + v.size for v in views) - min(v.offset for v in views)
            apparent = sum(view.shared for view in views)
            part = mapping.shared * min(apparent, extent) / apparent
            whole, share = whole + min(mapping.shared, extent), share + part
        return whole, share

    def share_of(self, process: _Process) -> int:
        """Its part of what it and its forks take together."""
        forks = self._forks.get(process.stack) or [process.anonymous]
        copies = sum(forks) - max(forks)  # if every fork has written every page
        unnamed, own_unnamed = self._at_most([m for m in process.shared if m.is_unnamed])
        in_files, own_in_files = self._at_most([m for m in process.shared if not m.is_unnamed])
        real = _fraction(self._unexplained, copies + unnamed)
        anonymous = process.anonymous * _fraction(max(forks) + copies * real, sum(forks))
        shared = own_unnamed * real + own_in_files * _fraction(self._in_files, in_files)
        return round(anonymous + shared)


def _fraction(part: float, whole: int) -> float:
    return part / whole if part < whole else 1.0


_latest: _Sandbox | None = None


def _sandbox(proc: Path) -> _Sandbox:
    global _latest
    if not _latest or _latest.proc != proc or time.monotonic() - _latest.read_at > _SANDBOX_SECONDS:
        _latest = _Sandbox(proc)
    return _latest


def usage(proc: Path, pid: int) -> Usage:
    process = _read(proc, pid)
    shared = sum(each.shared for each in process.shared)
    if shared > _NOTICEABLE:
        shared = _sandbox(proc).shared_memory(process)
    shared += process.frames
    return Usage(process.anonymous, shared, process.anonymous + shared, 0, 0, process.frames)


def proportional_usage(proc: Path, pid: int) -> int:
    process = _read(proc, pid)
    return _sandbox(proc).share_of(process) + process.frames

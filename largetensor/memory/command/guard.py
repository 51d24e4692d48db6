"""Holds all the processes of a command to one budget."""

import functools
import os
from typing import TYPE_CHECKING

from largetensor.memory import linux
from largetensor.memory.budget import escaped
from largetensor.memory.command.pagers import Pagers
from largetensor.model.quantities import GIB, MIB, format_bytes

if TYPE_CHECKING:
    from largetensor.memory.room import MemoryMonitor

_LEAST_FRAMES = 12 * MIB
_WORTH_STOPPING = 64 * MIB
_FASTEST_GROWTH = 4 * GIB  # a second
_SHORTEST_REST, _LONGEST_REST = 0.01, 0.1


class Guard:
    def __init__(self, budget: int, pagers: Pagers) -> None:
        self._budget, self._pagers = budget, pagers
        self._processes = linux.descendants(os.getpid())
        self._was_overdrawn = False
        self._used = self.peak = 0

    @functools.cached_property
    def _monitor(self) -> "MemoryMonitor":
        from largetensor.memory.room import (
            MemoryMonitor,  # slow to import, and small commands need none
        )

        return MemoryMonitor()

    @property
    def safe_seconds(self) -> float:
        """How long the command may go unwatched."""
        until_spent = (self._budget - self._used) / _FASTEST_GROWTH
        return min(max(until_spent, _SHORTEST_REST), _LONGEST_REST)

    def _measure(self) -> int:
        mapped_before = self._pagers.total("mapped_bytes")  # a region may go meanwhile
        usages = [linux.usage(pid) for pid in self._processes.now()]
        frames, mapped = self._pagers.total("frame_bytes"), self._pagers.total("mapped_bytes")
        mapped = max(mapped, mapped_before)
        if any(usage.frames is not None for usage in usages):
            # gVisor tells frames apart, but shows only those that a region maps.
            shown = sum(usage.frames or 0 for usage in usages)
        else:
            shown = frames + mapped  # twice: in the pool, and where a region maps them
        other_shared = max(0, sum(usage.shared for usage in usages) - shown)
        used = sum(usage.private for usage in usages) + other_shared + frames
        if len(usages) > 1 and used > self.peak:
            # Only the slower figure counts shared pages once. It is taken twice, since a child
            # of vfork has all of its parent's memory for a moment.
            for _ in range(2):
                slower = sum(map(linux.proportional_usage, self._processes.now()))
                used = min(used, slower + max(0, frames - shown))
        return used

    def objection(self) -> str | None:
        """Why the command must be stopped now, if it must."""
        self._pagers.refresh()
        if self._pagers.stop_message:
            return self._pagers.stop_message
        used = self._used = self._measure()
        overdrawn, self._was_overdrawn = self._was_overdrawn, used > self._budget
        if used <= self._budget or overdrawn:
            self.peak = max(self.peak, used)
        if used > self._budget and overdrawn:
            return self._overdraft(used)
        if used > _WORTH_STOPPING and (limit := self._monitor.running_short()):
            return f"memory ran short: {format_bytes(limit.free)} was left of {limit.source}"
        if self._pagers:
            spare = self._budget * 3 // 4 - (used - self._pagers.total("frame_bytes"))
            self._pagers.limit_frames(max(_LEAST_FRAMES, spare // len(self._pagers)))
        return None

    def _overdraft(self, used: int) -> str:
        reached = f"it reached {format_bytes(used)} of real memory"
        if self._pagers.total("stored_bytes") > used // 2:
            return f"{reached}: the data does not repeat, so mocked memory cannot shrink it"
        if len(self._pagers) > 1 and self._pagers.total("frame_bytes") > used // 2:
            return f"{reached}: the pagers of {len(self._pagers)} processes do not fit together"
        return f"{reached}: {escaped('a program that is statically linked or has lost LD_PRELOAD')}"

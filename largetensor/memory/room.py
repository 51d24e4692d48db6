"""How much real memory this process may take without harming the machine."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from largetensor.memory import cgroups, slurm
from largetensor.model.quantities import GIB, MIB, format_bytes


class MemoryLimit(NamedTuple):
    source: str
    total: int
    free: int
    dirty: int = 0  # file cache that is not free yet, but will be once it is on disk

    @property
    def margin(self) -> int:
        return min(max(self.total // 20, 128 * MIB), 4 * GIB, self.total // 4)

    @property
    def room(self) -> int:
        return max(0, self.free - self.margin)

    def __str__(self) -> str:
        return f"{format_bytes(self.room)}, set by {self.source}"


def _cgroup_limit(cgroup: cgroups.Cgroup) -> MemoryLimit | None:
    if not (limit := cgroups.memory_limit(cgroup)):
        return None
    where = f"{'above' if limit.is_inherited else 'in'} {cgroup.folder}"
    source = f"the cgroup limit of {format_bytes(limit.total)} {where}"
    return MemoryLimit(source, limit.total, limit.total - limit.used, limit.dirty)


class MemoryMonitor:
    """Reads the limits that other processes draw on too. Swap never counts."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._cgroups = list(filter(_cgroup_limit, cgroups.enclosing("memory", root)))

    def limits(self) -> Iterator[MemoryLimit]:
        memory = psutil.virtual_memory()
        yield MemoryLimit("the machine's available memory", memory.total, memory.available)
        yield from filter(None, map(_cgroup_limit, self._cgroups))

    def tightest(self) -> MemoryLimit:
        return min(self.limits(), key=lambda limit: limit.room)

    def running_short(self) -> MemoryLimit | None:
        """A limit that is so near that the OOM killer would be next."""
        for limit in self.limits():
            # The kernel waits for dirty pages to be written before it kills anything.
            if limit.free + limit.dirty < limit.margin // 2:
                return limit
        return None


def slurm_request() -> MemoryLimit | None:
    if not (total := slurm.memory_request()):
        return None
    return MemoryLimit(f"the Slurm job's request of {format_bytes(total)}", total, total)

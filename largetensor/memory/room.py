"""How much real memory this process may take without harming the machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from largetensor.model.errors import UsageError
from largetensor.model.quantities import GIB, MIB, format_bytes

_UNLIMITED = 2**60  # cgroup v1 writes "no limit" as a number near 2^63
_CGROUP_FILES = {
    "cgroup": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file"),
    "cgroup2": (("memory.max", "memory.high"), "memory.current", "inactive_file"),
}


class Limit(NamedTuple):
    source: str
    total: int
    free: int

    @property
    def margin(self) -> int:
        return min(max(self.total // 20, 128 * MIB), 4 * GIB, self.total // 4)

    @property
    def room(self) -> int:
        return max(0, self.free - self.margin)

    def __str__(self) -> str:
        return f"{format_bytes(self.room)}, set by {self.source}"


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []


def cgroup_folders(root: Path = Path("/")) -> list[tuple[str, Path]]:
    """The version and folder of this process's memory cgroups and of each one above them."""
    own = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    folders = []
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, options = system.split(" ")[0], system.split(" ")[-1].split(",")
        if kind not in own or (kind == "cgroup" and "memory" not in options):
            continue
        mounted, point = (Path(_unescaped(field)) for field in mount.split(" ")[3:5])
        # In a container, the mount can be the process's own cgroup under another name.
        inside = own[kind].is_relative_to(mounted) and ".." not in own[kind].parts
        below = own[kind].relative_to(mounted) if inside else Path()
        folders += [
            (kind, root / point.relative_to("/") / each) for each in (below, *below.parents)
        ]
    return folders


def _cgroup_limit(kind: str, folder: Path) -> Limit | None:
    limit_files, usage_file, cache_key = _CGROUP_FILES[kind]
    values = [line for name in limit_files for line in _lines(folder / name)]
    total = min((int(value) for value in values if value.isdigit()), default=_UNLIMITED)
    if total >= _UNLIMITED:
        return None
    used = sum(map(int, _lines(folder / usage_file)))
    stat = dict(line.split() for line in _lines(folder / "memory.stat"))
    free = total - max(0, used - int(stat.get(cache_key, 0)))
    return Limit(f"the cgroup limit of {format_bytes(total)} in {folder}", total, free)


class Gauge:
    """Reads the limits that other processes draw on too. Swap never counts."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._cgroups = [each for each in cgroup_folders(root) if _cgroup_limit(*each)]

    def limits(self) -> Iterator[Limit]:
        memory = psutil.virtual_memory()
        yield Limit("the machine's available memory", memory.total, memory.available)
        yield from filter(None, (_cgroup_limit(*each) for each in self._cgroups))

    def tightest(self) -> Limit:
        return min(self.limits(), key=lambda limit: limit.room)

    def running_short(self) -> Limit | None:
        """A limit that is so near that the OOM killer would be next."""
        return next((limit for limit in self.limits() if limit.free < limit.margin // 2), None)


def slurm_request(environment: Mapping[str, str] = os.environ) -> Limit | None:
    """Slurm enforces a request by cgroup only where it is configured to."""
    for variable, counts in (
        ("SLURM_MEM_PER_NODE", ()),
        ("SLURM_MEM_PER_CPU", ("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK")),
        ("SLURM_MEM_PER_GPU", ("SLURM_GPUS_ON_NODE",)),
    ):
        if not (text := environment.get(variable, "").strip()):
            continue
        if not (match := re.fullmatch(r"([0-9]+)([KMGT]?)B?", text.upper())):
            raise UsageError(f"cannot read {variable}={text!r}: Slurm gives megabytes, like 16000")
        count = next((int(environment[c]) for c in counts if environment.get(c, "").isdigit()), 1)
        total = int(match[1]) * 1024 ** ("KMGT".index(match[2] or "M") + 1) * count
        if total:  # 0 asks for the whole node
            return Limit(f"the Slurm job's request of {format_bytes(total)}", total, total)
    return None

"""The limits on memory and processor time that cgroups, v1 or v2, put on this process."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_UNLIMITED = 2**60  # cgroup v1 writes "no limit" as a number near 2^63


class Cgroup(NamedTuple):
    version: int
    folder: Path
    is_top: bool  # those above it, if there are any, cannot be seen from here


class CgroupLimit(NamedTuple):
    total: int
    used: int  # less the caches that the kernel would give up
    dirty: int  # the part of `used` that it would give up once it is on disk
    is_inherited: bool = False  # from a cgroup that cannot be seen


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _number(path: Path, default: int) -> int:
    text = _text(path).strip()
    return int(text) if text.isdigit() else default


def _own_paths(controller: str, root: Path) -> dict[int, Path]:
    paths = {}
    for controllers, path in re.findall(
        r"(?m)^\d+:([^:]*):(.*)$", _text(root / "proc/self/cgroup")
    ):
        if not controllers:
            paths[2] = Path(path)
        elif controller in controllers.split(","):
            paths[1] = Path(path)
    return paths


def enclosing(controller: str, root: Path = Path("/")) -> list[Cgroup]:
    """This process's cgroups, and each one above them whose limits hold for it too."""
    own = _own_paths(controller, root)
    found = []
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.split(" ")[0], system.split(" ")[-1].split(",")
        version = {"cgroup": 1, "cgroup2": 2}.get(kind)
        if version not in own or (version == 1 and controller not in options):
            continue
        mounted, point = (Path(_unescaped(field)) for field in mount.split(" ")[3:5])
        top = root / point.relative_to("/")
        # In a container, the mount can be the process's own cgroup under another name.
        is_inside = own[version].is_relative_to(mounted) and ".." not in own[version].parts
        below = own[version].relative_to(mounted) if is_inside else Path()
        for path in (below, *below.parents):
            # Older kernels let a parent keep its memory limit to itself.
            is_flat = controller == "memory" and not _number(top / path / "memory.use_hierarchy", 1)
            if path == below or not is_flat:
                found.append(Cgroup(version, top / path, path == Path()))
    return list(dict.fromkeys(found))


def _statistics(folder: Path) -> dict[str, int]:
    pairs = re.findall(r"(?m)^(\w+) (\d+)$", _text(folder / "memory.stat"))
    return {name: int(value) for name, value in pairs}


def _less_caches(total: int, usage: int, files: int, dirty: int) -> CgroupLimit:
    """`files` is the kernel's two lists of file pages. Shared and locked memory is on neither."""
    dirty = min(dirty, files)
    return CgroupLimit(total, max(0, usage - files) + dirty, dirty)


def _memory_limits_v1(cgroup: Cgroup) -> Iterator[CgroupLimit]:
    stat = _statistics(cgroup.folder)
    files = stat.get("total_active_file", 0) + stat.get("total_inactive_file", 0)
    dirty = stat.get("total_dirty", 0) + stat.get("total_writeback", 0)
    # The second limit is on memory and swap together.
    for prefix, name in (("memory", "memory"), ("memory.memsw", "memsw")):
        own = _number(cgroup.folder / f"{prefix}.limit_in_bytes", _UNLIMITED)
        above = stat.get(f"hierarchical_{name}_limit", own) if cgroup.is_top else own
        if (total := min(own, above)) < _UNLIMITED:
            usage = _number(cgroup.folder / f"{prefix}.usage_in_bytes", 0)
            yield _less_caches(total, usage, files, dirty)._replace(is_inherited=above < own)


def _memory_limits_v2(cgroup: Cgroup) -> Iterator[CgroupLimit]:
    total = min(_number(cgroup.folder / name, _UNLIMITED) for name in ("memory.max", "memory.high"))
    if total < _UNLIMITED:
        stat = _statistics(cgroup.folder)
        files = stat.get("active_file", 0) + stat.get("inactive_file", 0)
        dirty = stat.get("file_dirty", 0) + stat.get("file_writeback", 0)
        # Some of the kernel's own caches are in use. MemAvailable, too, holds back up to half.
        usage = _number(cgroup.folder / "memory.current", 0) - stat.get("slab_reclaimable", 0) // 2
        yield _less_caches(total, usage, files, dirty)


def memory_limit(cgroup: Cgroup) -> CgroupLimit | None:
    limits = _memory_limits_v1(cgroup) if cgroup.version == 1 else _memory_limits_v2(cgroup)
    return min(limits, key=lambda limit: limit.total - limit.used, default=None)


def cpu_quota(root: Path = Path("/")) -> float:
    """How many processors' worth of time this process may have. It is infinite without a limit."""
    least = math.inf
    for cgroup in enclosing("cpu", root):
        names = ["cpu.max"] if cgroup.version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        text = " ".join(_text(cgroup.folder / name) for name in names)
        if match := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", text):  # not "max", or -1
            least = min(least, int(match[1]) / int(match[2]))
    return least

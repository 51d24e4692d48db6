"""`system.System` on Linux, and what `largetensor exec` asks of Linux alone."""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
from pathlib import Path

from largetensor.memory import gvisor, smaps
from largetensor.memory.cpus import usable_cpus as usable_cpus
from largetensor.memory.usage import Usage

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 1, 36, 37
PROC = Path("/proc")


def _sizes(pid: int, name: str) -> dict[str, int]:
    """Empty where there is no such file, or no such process."""
    with contextlib.suppress(OSError), open(f"{PROC}/{pid}/{name}", "rb", buffering=0) as file:
        sizes = re.findall(rb"\n(\w+):\s+(\d+) kB", file.read())
        return {field.decode(): int(value) * 1024 for field, value in sizes}
    return {}


def _is_gvisor(status: dict[str, int]) -> bool:
    """By what it lacks, since it calls itself Linux: every Linux counts page tables."""
    return "VmRSS" in status and "VmPTE" not in status


def is_gvisor() -> bool:
    return _is_gvisor(_sizes(os.getpid(), "status"))


def usage(pid: int) -> Usage:
    status = _sizes(pid, "status")
    resident, tables = status.get("VmRSS", 0), status.get("VmPTE", 0)
    anonymous, shared = status.get("RssAnon", resident), status.get("RssShmem", 0)
    with contextlib.suppress(OSError):
        if _is_gvisor(status):
            return gvisor.usage(PROC, pid)
        if status and "RssAnon" not in status:  # before Linux 4.5
            mappings = smaps.read(PROC, pid)
            anonymous = sum(mapping.anonymous for mapping in mappings)
            shared = sum(mapping.shared for mapping in mappings)
    private = anonymous + status.get("VmSwap", 0) + tables
    return Usage(private, shared, resident, status.get("VmHWM", 0), tables)


def outside_frames(usage: Usage, frames: int) -> int:
    return usage.private + max(0, usage.shared - (frames if usage.frames is None else usage.frames))


def proportional_usage(pid: int) -> int:
    status = _sizes(pid, "status")
    tables = status.get("VmPTE", 0)
    with contextlib.suppress(OSError):
        if _is_gvisor(status):
            return gvisor.proportional_usage(PROC, pid)
        sums = _sizes(pid, "smaps_rollup")
        if "Pss_Anon" in sums:  # from Linux 5.3
            return sums["Pss_Anon"] + sums["Pss_Shmem"] + sums.get("SwapPss", 0) + tables
        return smaps.proportional(smaps.read(PROC, pid)) + tables
    return usage(pid).private


def program_name(pid: int) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/comm").read_bytes().strip())
    return ""


def reset_peak(pid: int) -> bool:
    try:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def oom_kills() -> int:
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


def prefer_as_oom_victim() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def die_when_closed(descriptor: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)


def return_free_memory() -> None:
    with contextlib.suppress(AttributeError):  # musl keeps none
        ctypes.CDLL(None).malloc_trim(0)


def _prctl(option: int, value: int) -> bool:
    return not ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans(adopts: bool = True) -> None:
    """A descendant whose parent ends becomes this process's child, and so stays in sight."""
    _prctl(_PR_SET_CHILD_SUBREAPER, adopts)


def adopts_orphans() -> bool | None:
    """None where no process can."""
    flag = ctypes.c_int()
    return bool(flag) if _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.addressof(flag)) else None


class _Descendants:
    """Cheap to ask often, as it reads each new process once.

    One that is orphaned before it is first seen is missed, unless the ancestor adopts orphans.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._belongs: dict[int, bool] = {}

    def _judge(self, pid: int) -> bool:
        if pid and pid not in self._belongs:
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            parent = int(stat.rpartition(b")")[2].split()[1])
            self._belongs[pid] = parent == self._pid or self._judge(parent)
        return self._belongs.get(pid, False)

    def now(self) -> list[int]:
        running = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._belongs = {pid: self._belongs[pid] for pid in running & self._belongs.keys()}
        for pid in running - self._belongs.keys():
            with contextlib.suppress(OSError, IndexError):  # it or its parent has just ended
                self._judge(pid)
        return [pid for pid, belongs in self._belongs.items() if belongs]


def descendants(pid: int) -> _Descendants:
    return _Descendants(pid)


def file_systems() -> dict[Path, str]:
    rows = (line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return {
        Path(os.fsdecode(folder.replace(rb"\040", b" "))): os.fsdecode(kind)
        for _, folder, kind, *_ in rows
    }


def started_with(variable: str) -> bool:
    """Whether this process was given the variable, whatever it has set since."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    return any(entry.startswith(os.fsencode(f"{variable}=")) for entry in entries)


def memory_report(size: int) -> str:
    """The system's report of its memory, as it would read with this much, all of it free."""
    report = Path("/proc/meminfo").read_text()
    return re.sub(r"(?m)^(Mem(?:Total|Free|Available):\s*)\d+", rf"\g<1>{size // 1024}", report)


def loaded_libraries() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        executable = re.findall(rb" [r-][w-]x[ps] \S+ \S+ \S+ +(/.*)", maps.read())
    return {os.fsdecode(path) for path in set(executable)}

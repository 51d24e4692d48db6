"""The seam: what the Python side asks of the system. `linux` and `portable` each supply it."""

import sys
from pathlib import Path
from typing import Protocol

from largetensor.memory.usage import Usage
from largetensor.model.switches import PORTABLE_VARIABLE, is_switched_on


def is_portable() -> bool:
    return sys.platform != "linux" or is_switched_on(PORTABLE_VARIABLE)


class ProcessFamily(Protocol):
    def now(self) -> list[int]: ...


class System(Protocol):
    def usage(self, pid: int) -> Usage:
        """Zeros for a process that has gone."""

    def outside_frames(self, usage: Usage, frames: int) -> int:
        """`frames` counts each frame once for each place where it is mapped."""

    def proportional_usage(self, pid: int) -> int:
        """Counts a share of the pages that a forked child still has in common with its parent."""

    def descendants(self, pid: int) -> ProcessFamily: ...

    def program_name(self, pid: int) -> str: ...

    def reset_peak(self, pid: int) -> bool: ...

    def oom_kills(self) -> int: ...

    def prefer_as_oom_victim(self) -> None: ...

    def die_when_closed(self, descriptor: int) -> None:
        """Ends this process group when the pipe's other end closes, whatever it is doing."""

    def die_with_parent(self) -> None: ...

    def return_free_memory(self) -> None:
        """Else the next run would reuse it unseen, and its need would be measured too low."""

    def file_systems(self) -> dict[Path, str]:
        """The kind of each mount, by its folder."""

    def loaded_libraries(self) -> set[str]: ...

    def usable_cpus(self) -> int: ...


def host() -> System:
    if is_portable():
        from largetensor.memory import portable

        return portable
    from largetensor.memory import linux

    return linux

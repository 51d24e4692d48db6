"""A process's memory, summed mapping by mapping, where the system keeps no such sums itself."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

_HEADING = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) \S+ ([0-9a-f]+) ([0-9a-f]+):([0-9a-f]+) (\d+) *(.*)\n", re.MULTILINE
)
_SIZE = re.compile(rb"\n(Rss|Pss|Anonymous|Swap|SwapPss): +(\d+) kB")
_UNNAMED_SHARED = (b"/dev/zero", b"/SYSV", b"SYSV")
_FRAMES = b"/memfd:largetensor "  # see os_frame_file


class Mapping(NamedTuple):
    start: int
    size: int
    offset: int
    file: tuple[int, int, int]  # the device's two numbers, and the inode
    name: bytes
    is_shared_memory: bool  # its file lives in memory, and has no disk to go back to
    resident: int
    proportional: int
    anonymous: int
    swapped: int

    @property
    def is_frames(self) -> bool:
        return self.name.startswith(_FRAMES)

    @property
    def is_unnamed(self) -> bool:
        return self.name.startswith(_UNNAMED_SHARED)

    @property
    def shared(self) -> int:
        return self.resident - self.anonymous if self.is_shared_memory else 0


@functools.cache
def _memory_devices(proc: Path) -> set[tuple[int, int]]:
    mounts = (proc / "self/mountinfo").read_bytes()
    found = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - (?:dev)?tmpfs ", mounts)
    return {(int(major), int(minor)) for major, minor in found}


def read(proc: Path, pid: int) -> list[Mapping]:
    """Raises OSError for a process that has gone, or that is another user's."""
    text = (proc / f"{pid}/smaps").read_bytes()
    headings = list(_HEADING.finditer(text))
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    mappings = []
    for heading, end in zip(headings, ends, strict=False):
        sizes = dict(_SIZE.findall(text, heading.end() - 1, end))
        start, stop, offset, major, minor = (int(each, 16) for each in heading.groups()[:5])
        name = heading[7]
        is_in_memory = name.startswith((*_UNNAMED_SHARED, b"/memfd:", b"/dev/shm/"))
        mappings.append(
            Mapping(
                start,
                stop - start,
                offset,
                (major, minor, int(heading[6])),
                name,
                is_shared_memory=is_in_memory or (major, minor) in _memory_devices(proc),
                resident=int(sizes.get(b"Rss", 0)) * 1024,
                proportional=int(sizes.get(b"Pss", 0)) * 1024,
                anonymous=int(sizes.get(b"Anonymous", 0)) * 1024,
                swapped=int(sizes.get(b"SwapPss", sizes.get(b"Swap", 0))) * 1024,
            )
        )
    return mappings


def proportional(mappings: list[Mapping]) -> int:
    """Anonymous, shared and swapped memory, with a share of each page that others map too."""
    total = 0
    for each in mappings:
        # A library's private mapping holds both its file's pages and written copies of them.
        own = each.proportional if each.is_shared_memory else min(each.proportional, each.anonymous)
        total += own + each.swapped
    return total

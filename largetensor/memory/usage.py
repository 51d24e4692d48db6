"""What a process has in memory, in bytes."""

from typing import NamedTuple


class Usage(NamedTuple):
    private: int  # anonymous pages, swapped ones and page tables
    shared: int  # mapped shared memory, once for each mapping
    resident: int
    peak_resident: int
    page_tables: int
    frames: int | None = None  # the part of `shared` that is a pager's, where the system tells

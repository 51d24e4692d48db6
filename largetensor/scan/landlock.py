"""Linux's Landlock, with which a process gives up writing to most of the file system."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

# The same on every architecture. See landlock(7).
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
_WRITE_FILE, _REMOVE_AND_MAKE, _LINK, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_BIND_AND_CONNECT = 3
_VERSION_WITH_TRUNCATE, _VERSION_WITH_NETWORK = 3, 4  # Linux 6.2 and 6.7


def _call(number: int, *arguments: int | bytes | None) -> int:
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return ctypes.CDLL(None).syscall(ctypes.c_long(number), *values)


def version() -> int:
    """Zero where the system lacks it."""
    return max(0, _call(_CREATE_RULESET, None, 0, _ASK_VERSION)) if sys.platform == "linux" else 0


def write_only_in(folders: Iterable[Path]) -> bool:
    """For good, in this thread and all that it starts. TCP goes too. Gives whether it could."""
    if sys.platform != "linux" or (known := version()) < _VERSION_WITH_TRUNCATE:
        return False
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _LINK | _TRUNCATE
    handled = struct.pack("=QQ", rights, _BIND_AND_CONNECT if known >= _VERSION_WITH_NETWORK else 0)
    if (rules := _call(_CREATE_RULESET, handled, len(handled), 0)) < 0:
        return False
    try:
        for folder in filter(Path.is_dir, folders):
            descriptor = os.open(folder, os.O_PATH)
            failed = _call(
                _ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0
            )
            os.close(descriptor)
            if failed:
                return False
        ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        return _call(_RESTRICT_SELF, rules, 0) == 0
    finally:
        os.close(rules)

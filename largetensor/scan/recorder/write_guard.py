"""Where the system has no Landlock, Python itself refuses to write outside a scan's folders.

It sees what goes through `open`, `os`, `shutil` and `socket`, and not what compiled code does.
"""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Sequence
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# By audit event, the positions of the paths that it changes.
_CHANGED = {
    **dict.fromkeys(["open", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"], (0,)),
    **dict.fromkeys(["os.chmod", "os.chown", "os.utime", "shutil.rmtree"], (0,)),
    **dict.fromkeys(["os.rename", "os.link"], (0, 1)),
    "os.symlink": (1,),
}


def write_only_in(folders: Sequence[str]) -> None:
    """For good, in this process. Network connections go too."""
    allowed = tuple(os.path.join(os.path.realpath(each), "") for each in folders)

    def refuse_harm(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and isinstance(arguments[1], tuple):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if event not in _CHANGED or (event == "open" and not arguments[2] & _WRITES):
            return
        for path in (arguments[position] for position in _CHANGED[event]):
            if isinstance(path, int) or path == os.devnull:
                continue
            if not os.path.join(os.path.realpath(os.fsdecode(path)), "").startswith(allowed):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(refuse_harm)

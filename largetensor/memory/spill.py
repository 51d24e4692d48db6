"""Where data that no codec shrinks may go, and how much of it."""

import os
import shutil
import tempfile
from pathlib import Path

from largetensor.memory import system
from largetensor.model.quantities import GIB

SPILL_LIMIT = 2 * GIB


def spill_folder() -> Path | None:
    """A temporary folder on a disk: spilling to tmpfs would only hide the memory."""
    mounts = system.host().file_systems()
    for folder in (Path(tempfile.gettempdir()).resolve(), Path("/var/tmp").resolve()):
        kind = next((mounts[each] for each in (folder, *folder.parents) if each in mounts), "")
        if kind not in ("tmpfs", "ramfs") and os.access(folder, os.W_OK):
            return folder
    return None


def spill_limit(folder: Path) -> int:
    return min(SPILL_LIMIT, shutil.disk_usage(folder).free // 4)

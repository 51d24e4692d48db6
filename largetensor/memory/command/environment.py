"""The environment that makes a command's processes load and start the core. See preload.c."""

import os
import re
from pathlib import Path

from largetensor.memory import core, linux
from largetensor.memory.budget import LARGE_ALLOCATION, pager_share
from largetensor.memory.spill import spill_folder, spill_limit

AMPLE_MEMORY = 2**40


def _preloadable(library: Path, folder: Path) -> Path:
    """The loader splits its list at spaces and colons, and has no way to quote them."""
    if not re.search(r"[\s:]", str(library)):
        return library
    link = folder / library.name
    link.symlink_to(library)
    return link


def prepare(folder: Path, status_folder: Path, budget: int, ample_memory: bool) -> dict[str, str]:
    """Writes what the command will read into `folder`."""
    library = _preloadable(core.library_path().absolute(), folder)
    settings = {
        "LIBRARY": library,
        "STATUS": status_folder,
        "BUDGET": pager_share(budget),
        "THRESHOLD": LARGE_ALLOCATION,
    }
    if spill := spill_folder():
        settings |= {"SPILL_FOLDER": spill, "SPILL_LIMIT": spill_limit(spill)}
    if ample_memory:
        settings["MEMORY_REPORT"] = report = folder / "meminfo"
        report.write_text(linux.memory_report(AMPLE_MEMORY))

    environment = dict(os.environ)
    if not linux.started_with("LC_CTYPE"):  # Python sets it for itself in the C locale
        environment.pop("LC_CTYPE", None)
    # An outer exec's core gives way. Ours comes last, as sanitizers insist on being first.
    outer = environment.get(core.EXEC_PREFIX + "LIBRARY")
    others = [each for each in re.split("[ :]", environment.get("LD_PRELOAD", "")) if each != outer]
    environment["LD_PRELOAD"] = ":".join([*filter(None, others), str(library)])
    return environment | {core.EXEC_PREFIX + name: str(value) for name, value in settings.items()}

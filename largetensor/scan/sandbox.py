"""Where recorded calls are made again: a scratch folder, with a limit on the size of files."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from largetensor.memory import core, reservations
from largetensor.model.errors import UsageError
from largetensor.model.quantities import GIB
from largetensor.scan import landlock
from largetensor.scan.recorder import start, write_guard
from largetensor.scan.recorder.journal import absolute_entry
from largetensor.scan.recording import python_path_with_startup

LARGEST_FILE = GIB
# Compilers keep these in the home folder.
_CACHES = ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR")
_CACHES_OF_TORCH = ("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")


def _limit_file_size() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        if soft == resource.RLIM_INFINITY or soft > LARGEST_FILE:
            resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, hard))


def _own_folders() -> list[Path]:
    """Those that a check writes to, whatever it checks."""
    folders = [Path("/dev"), Path("/proc")]
    with contextlib.suppress(OSError):
        core.cache_folder().mkdir(parents=True, exist_ok=True)
        folders.append(core.cache_folder())
    with contextlib.suppress(UsageError):  # a check that needs it will say so
        folders.append(reservations.host_folder())
    return folders


def _write_only_in(folders: Sequence[Path]) -> None:
    if not landlock.write_only_in(folders):
        names = list(map(str, folders))
        write_guard.write_only_in(names)
        os.environ[start.WRITABLE_VARIABLE] = os.pathsep.join(names)
        os.environ["PYTHONPATH"] = python_path_with_startup()


class Sandbox:
    """Making one puts this process inside it, for good."""

    def __init__(self, root: Path, import_path: Sequence[str]) -> None:
        sys.path[:] = dict.fromkeys([*import_path, *map(absolute_entry, sys.path)])
        own = Path(tempfile.mkdtemp(dir=root))
        self._folders = own / "work", own / "temporary"
        for folder in self._folders:
            folder.mkdir()
        os.chdir(own / "work")
        os.environ["PWD"] = str(own / "work")
        os.environ["TMPDIR"] = tempfile.tempdir = str(own / "temporary")
        os.environ.update({name: str(root / name.lower()) for name in _CACHES + _CACHES_OF_TORCH})
        os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True
        _limit_file_size()
        _write_only_in([root, *_own_folders()])

    def has_full_file(self) -> bool:
        """Whether a write has met the limit, which is then no fault of the function's."""
        for folder in self._folders:
            for path in folder.rglob("*"):
                with contextlib.suppress(OSError):
                    if path.lstat().st_size >= LARGEST_FILE:
                        return True
        return False

    def empty(self) -> None:
        """The folders stay, since a warm worker is in one of them."""
        for path in [path for folder in self._folders for path in folder.iterdir()]:
            with contextlib.suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

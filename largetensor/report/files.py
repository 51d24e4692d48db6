"""Writes a file whole, or says why it cannot."""

import errno
import os
from pathlib import Path

from largetensor.model.errors import UsageError


def require_writable(path: Path) -> None:
    """Before the run, so that its results are not lost after it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error}") from error
    if path.is_dir() or not os.access(path if is_stream(path) else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it is a folder, or its folder is read-only")


def cannot_write(path: Path | None, error: OSError) -> str:
    cause = error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = f"the disk is full: {cause}"
    return f"cannot write {path}: {cause}"


def hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}")


def is_stream(path: Path) -> bool:
    return path == Path("/dev/stdout") or (path.exists() and not path.is_file())


def write_text(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, never half of one."""
    if is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(text)
        return
    path = path.resolve()
    partial = hidden_beside(path)
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # some file systems find only now that they are full
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(path: Path, text: str) -> None:
    """`write_text`, with any trouble told as a usage error."""
    require_writable(path)
    try:
        write_text(path, text)
    except OSError as error:
        raise UsageError(cannot_write(path, error)) from error

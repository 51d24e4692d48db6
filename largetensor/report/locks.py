"""Keeps a second run from writing where one already does."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from largetensor.model.errors import UsageError
from largetensor.report.files import cannot_write, is_stream, require_writable

# How Lustre, NFS without its lock service, and others say that they have no `flock`.
_KERNELS_ENOTSUPP = 524
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _KERNELS_ENOTSUPP)
LEASE_SECONDS = 30.0
_PATIENCE = 1.5  # in leases


def _acquired(path: Path) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(path, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        # Its holder keeps renewing a lease, so that of a job killed on another node runs out.
        lock = filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=_PATIENCE * LEASE_SECONDS)
    return lock


@contextlib.contextmanager
def locked(path: Path, if_busy: str) -> Iterator[None]:
    """Holds this lock file, or raises a usage error with the words `if_busy`."""
    try:
        lock = _acquired(path)
    except filelock.Timeout:
        raise UsageError(if_busy) from None
    except OSError as error:
        raise UsageError(cannot_write(path, error)) from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        lock.release()


def writing_results(path: Path) -> contextlib.AbstractContextManager[None]:
    """Enter it before reading the file, if what is written builds on that."""
    require_writable(path)
    if is_stream(path):
        return contextlib.nullcontext()
    target = path.resolve()
    return locked(
        target.with_name(f".{target.name}.lock"),
        f"another run is writing to {path}: give each its own file, and merge them with "
        "`largetensor report`",
    )

"""Processes on one host reserve real memory before they allocate it, and wait their turn.

Claims are rows of a ledger file. Each claimant holds a lock file, which the system releases when
it dies, so the claim of a killed process frees itself.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
import os
import stat
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import psutil

from largetensor.memory import room, slurm
from largetensor.memory.room import MemoryLimit
from largetensor.memory.system import host
from largetensor.model.errors import NoRoom, UsageError
from largetensor.model.quantities import format_bytes

FOLDER_VARIABLE = "LARGETENSOR_RESERVATIONS"
_POLL_SECONDS = 0.1
_LOCK_POLL_SECONDS = 0.002  # the ledger is locked for about as long
_waits = threading.local()


@dataclass
class Claim:
    name: str
    need: int
    pid: int
    thread: int | None  # None for a claim that all of the process's threads may draw on
    job: str
    capacity: int = 0  # the most that its claimant could ever be given
    baseline: int = 0  # its processes' memory when it was granted
    granted: bool = False
    lender: str = ""  # the enclosing claim that it draws on
    borrowed: int = 0
    worker: int = 0  # the process that has a context on the GPU for it
    evicts: bool = False  # it needs the GPU's memory that the others' contexts take too

    @staticmethod
    def from_row(row: dict[str, Any]) -> Claim:
        """A newer release may share the ledger, and write more fields."""
        return Claim(**{f.name: row[f.name] for f in dataclasses.fields(Claim) if f.name in row})

    def used(self) -> int:
        return min(self.need, max(0, _memory_of(self.pid) - self.baseline))


@functools.lru_cache(256)
def _family_of(pid: int) -> Any:
    """Kept, since a new one reads about every process of the machine."""
    return host().descendants(pid)


def _memory_of(pid: int) -> int:
    return sum(host().usage(each).private for each in [pid, *_family_of(pid).now()])


def _default_folder() -> Path:
    """Not TMPDIR, which batch systems set for each job: the runs of a host must meet."""
    if sys.platform == "win32":  # where each user has a temporary folder
        return Path(tempfile.gettempdir(), "largetensor")
    return Path(f"/tmp/largetensor-{os.getuid()}")


def _is_private(folder: Path) -> bool:
    found = folder.lstat()
    if sys.platform == "win32":  # its owners and modes say nothing
        return stat.S_ISDIR(found.st_mode)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022


def host_folder() -> Path:
    folder = Path(os.environ.get(FOLDER_VARIABLE) or _default_folder())
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            raise PermissionError("it is not a folder that only this user can write to")
    except OSError as error:
        raise UsageError(
            f"cannot keep reservations in {folder}: {error}. Set {FOLDER_VARIABLE} to another"
        ) from error
    return folder


def _lock(path: Path, timeout: float = -1) -> filelock.BaseFileLock:
    """Whoever can open a lock file can hold it, and so stall every run."""
    return filelock.FileLock(path, timeout=timeout, mode=0o600)


def _is_locked(lock_file: Path) -> bool:
    try:
        with _lock(lock_file, timeout=0):
            pass
    except filelock.Timeout:
        return True
    lock_file.unlink(missing_ok=True)
    return False


def _rows(folder: Path) -> list[dict[str, Any]]:
    with contextlib.suppress(FileNotFoundError):
        return json.loads((folder / "ledger.json").read_bytes() or "[]")
    return []


def claims_at_a_glance(folder: Path) -> list[Claim]:
    """Without the lock, and so with those of killed processes too."""
    return [Claim.from_row(row) for row in _rows(folder)]


def is_alive(folder: Path, claim: Claim) -> bool:
    return _is_locked(folder / f"{claim.name}.claim")


@contextlib.contextmanager
def ledger(folder: Path) -> Iterator[list[Claim]]:
    """The live claims in order of arrival. Changes to the list are kept."""
    path = folder / "ledger.json"
    with _lock(folder / "ledger.lock").acquire(poll_interval=_LOCK_POLL_SECONDS):
        rows = _rows(folder)
        claims = [claim for claim in map(Claim.from_row, rows) if is_alive(folder, claim)]
        yield claims
        kept = [dataclasses.asdict(claim) for claim in claims]
        if not kept:
            path.unlink(missing_ok=True)
        elif kept != rows:
            path.with_suffix(".new").touch(0o600)
            path.with_suffix(".new").write_text(json.dumps(kept))
            path.with_suffix(".new").replace(path)


def queued_seconds() -> float:
    """How long this thread has waited for reservations, in all."""
    return getattr(_waits, "seconds", 0.0)


@contextlib.contextmanager
def queueing() -> Iterator[None]:
    began = time.monotonic()
    yield
    _waits.seconds = queued_seconds() + time.monotonic() - began


@functools.cache
def _ancestors(pid: int, parent: int) -> set[int]:
    return {each.pid for each in psutil.Process(pid).parents()}


class Gate:
    """The room that this process has, and its way into the queue for it."""

    def __init__(
        self, max_memory: int | None = None, monitor: room.MemoryMonitor | None = None
    ) -> None:
        self._monitor = monitor or room.MemoryMonitor()
        self._slurm = room.slurm_request()
        self._ceiling = None
        if max_memory:
            source = f"the memory limit of {format_bytes(max_memory)}"
            self._ceiling = MemoryLimit(source, max_memory, max_memory)

    def _folder(self) -> Path:
        return host_folder()

    def _room(self, granted: list[Claim], enough: float) -> tuple[MemoryLimit, int]:
        """The room once the holders have left, and what they leave of it now. Either may be told
        too low, as long as it is `enough`: measuring the holders keeps the ledger locked."""
        limit, free = self._room_given(granted, self._monitor.tightest(), 0)
        if free >= enough or not granted:
            return limit, free
        before = [claim.used() for claim in granted]
        shared = self._monitor.tightest()
        # Whichever way a holder's memory moved meanwhile, the lower figure is the safe one.
        used = sum(
            min(earlier, claim.used()) for earlier, claim in zip(before, granted, strict=True)
        )
        return self._room_given(granted, shared, used)

    def _room_given(
        self, granted: list[Claim], shared: MemoryLimit, used: int
    ) -> tuple[MemoryLimit, int]:
        held = sum(claim.need for claim in granted)
        options = [(shared._replace(free=shared.free + used), held)]
        if self._ceiling:
            options.append((self._ceiling, held))
        if self._slurm:
            options.append((self._slurm, sum(c.need for c in granted if c.job == slurm.job_id())))
        tightest = min((limit for limit, _ in options), key=lambda limit: limit.room)
        return tightest, min(limit.room - taken for limit, taken in options)

    def room(self, enough: float = math.inf) -> MemoryLimit:
        """The most that could be reserved after waiting, or any figure from `enough` up to that."""
        with ledger(self._folder()) as claims:
            return self._room([claim for claim in claims if claim.granted], enough)[0]

    def _try(self, own: Claim, claims: list[Claim], lineage: set[int]) -> bool:
        granted = [claim for claim in claims if claim.granted]
        limit, free = self._room(granted, own.need)
        if own.need > limit.room:
            raise no_room(own.need, limit)
        own.capacity = limit.room
        # Waiting inside a reservation, as a marked test's lt.check would, could wait for itself.
        outer = [
            claim
            for claim in granted
            if claim.pid in lineage or (claim.pid == own.pid and claim.thread in (None, own.thread))
        ]
        if outer:
            return self._borrow(own, outer[-1], granted, max(0, free))
        return own.need <= free and not self._would_delay_another(own, claims)

    @staticmethod
    def _would_delay_another(own: Claim, claims: list[Claim]) -> bool:
        """Passing a waiting claim is fair only if that one can start without waiting for this."""
        for place, earlier in enumerate(claims[: claims.index(own)]):
            passed = sum(claim.need for claim in claims[place:] if claim.granted)
            if not earlier.granted and earlier.need + passed + own.need > earlier.capacity:
                return True
        return False

    @staticmethod
    def _borrow(own: Claim, lender: Claim, granted: list[Claim], free: int) -> bool:
        siblings = [claim for claim in granted if claim.lender == lender.name]
        spare = lender.need + lender.borrowed - sum(claim.borrowed for claim in siblings)
        if own.need > spare + free:
            if siblings:
                return False
            raise no_room(own.need, MemoryLimit("the enclosing reservation", 0, spare + free))
        own.lender, own.borrowed = lender.name, min(own.need, spare)
        own.need -= own.borrowed
        return True

    @contextlib.contextmanager
    def reserved(
        self, need: int, waiting: Callable[[], None] = lambda: None, for_all_threads: bool = False
    ) -> Iterator[None]:
        """Waits until `need` bytes are this process's. Raises NoRoom if they never can be."""
        folder, name = self._folder(), uuid.uuid4().hex
        lineage = _ancestors(os.getpid(), os.getppid())
        try:
            with _lock(folder / f"{name}.claim"):
                with ledger(folder) as claims:
                    thread = None if for_all_threads else threading.get_ident()
                    claims.append(Claim(name, need, os.getpid(), thread, slurm.job_id()))
                has_waited = False
                while not self._granted(folder, name, lineage):
                    if not has_waited:
                        has_waited = True
                        waiting()
                    with queueing():
                        self._pause(folder, name)
                yield
        finally:
            with ledger(folder) as claims:
                claims[:] = [claim for claim in claims if claim.name != name]

    def _pause(self, folder: Path, name: str) -> None:
        time.sleep(_POLL_SECONDS)

    def _granted(self, folder: Path, name: str, lineage: set[int]) -> bool:
        with ledger(folder) as claims:
            own = next((claim for claim in claims if claim.name == name), None)
            if own is None:
                raise NoRoom(f"its reservation was deleted from {folder} while it waited")
            own.granted = self._try(own, claims, lineage)
            if own.granted and not own.worker:
                own.baseline = _memory_of(own.pid)
            return own.granted


def no_room(need: int, limit: MemoryLimit) -> NoRoom:
    return NoRoom(f"needs {format_bytes(need)} of real memory, and the room is {limit}")

"""The workers that have a context on a GPU. Each takes about half a GiB, even while it is idle."""

import contextlib
import itertools
from collections.abc import Iterable
from pathlib import Path

import psutil

from largetensor.memory.reservations import Claim, claims_at_a_glance, host_folder, is_alive


def gpu_folder(uuid: str) -> Path:
    (folder := host_folder() / f"gpu-{uuid}").mkdir(0o700, exist_ok=True)
    return folder


def _name_of(process: psutil.Process) -> str:
    return f"{process.pid}-{process.create_time():.0f}.worker"


def workers_with_context(folder: Path) -> set[int]:
    found = set()
    for path in folder.glob("*.worker"):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(int(path.name.partition("-")[0]))
            if _name_of(process) == path.name and process.status() != psutil.STATUS_ZOMBIE:
                found.add(process.pid)
                continue
        path.unlink(missing_ok=True)
    return found


def is_being_cleared(folder: Path, claims: Iterable[Claim]) -> bool:
    return any(claim.evicts and is_alive(folder, claim) for claim in claims)


class ContextRecord:
    """A worker's own entry."""

    def __init__(self, uuid: str) -> None:
        self._folder, self._process = gpu_folder(uuid), psutil.Process()
        workers_with_context(self._folder)  # clears away the dead
        (self._folder / _name_of(self._process)).touch(0o600)

    def is_asked_to_leave(self) -> bool:
        """Whether a claim needs the whole card, and its turn comes before this worker's."""
        claims = claims_at_a_glance(self._folder)
        if any(claim.granted and claim.worker == self._process.pid for claim in claims):
            return False
        ahead = itertools.takewhile(lambda claim: claim.worker != self._process.pid, claims)
        return is_being_cleared(self._folder, ahead)

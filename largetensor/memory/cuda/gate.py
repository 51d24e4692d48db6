"""The queue for one GPU's memory.

No claim is turned down while others hold the card, since what they hold says nothing about what it
could have. One that does not fit beside them waits until it is alone.
"""

import time
from pathlib import Path
from typing import Protocol

from largetensor.memory.cuda import processes
from largetensor.memory.cuda.driver import Description
from largetensor.memory.reservations import Claim, Gate, host_folder, ledger
from largetensor.memory.room import Limit

# A worker that is between two claims has no row in the ledger, and is back within this time.
_SETTLING_SECONDS = 1


class GpuUser(Protocol):
    """The process that uses the GPU for a claimant."""

    @property
    def pid(self) -> int:
        """Zero while it is not running."""

    def describe(self) -> Description:
        """Starts it if it has to."""

    def stop(self) -> None: ...


def limit_of(gpu: Description) -> Limit:
    return Limit(f"the free memory of the {gpu.name}", gpu.total, gpu.free)


class GpuGate(Gate):
    poll_seconds = 0.02  # most cases hold the card for less than a tenth of a second

    def __init__(self, gpu: Description, user: GpuUser) -> None:
        self._gpu, self._user = gpu, user
        self._neighbours: set[int] = set()  # the other workers that it has met
        self._clear_since: float | None = None
        self.evicts = False  # whether its claims make the other workers give up their contexts
        self.alone: Limit | None = None  # the GPU at the last grant, if nobody can share that one

    def _folder(self) -> Path:
        (folder := host_folder() / f"gpu-{self._gpu.uuid}").mkdir(0o700, exist_ok=True)
        return folder

    def _holdings(self) -> dict[int, int]:
        return processes.holdings(self._gpu.uuid)

    def held_by_neighbours(self) -> int:
        """Of idle workers, so their contexts. Where that is hidden, it might be anything."""
        held = self._holdings() if self._neighbours else {}
        if self._neighbours and self._user.pid not in held:
            return self._gpu.total
        return sum(held.get(pid, 0) for pid in self._neighbours)

    def _granted(self, folder: Path, name: str, lineage: set[int]) -> bool:
        """A worker starts and stops here, and not with the ledger locked."""
        with ledger(folder) as claims:
            earlier = claims[: [*(each.name for each in claims), name].index(name)]
            must_leave = any(each.evicts for each in earlier)
        if must_leave:
            self._user.stop()
        elif not self._user.pid:
            self._user.describe()
        return super()._granted(folder, name, lineage)

    def _try(self, own: Claim, claims: list[Claim], lineage: set[int]) -> bool:
        others = [claim for claim in claims if claim is not own]
        granted = [claim for claim in others if claim.granted]
        self._neighbours |= {claim.worker for claim in others if claim.worker}
        own.worker, own.evicts = self._user.pid, self.evicts
        own.capacity = own.capacity or limit_of(self._gpu._replace(free=self._gpu.total)).room
        if not own.worker or self._would_delay_another(own, claims):
            return False
        if granted:
            self.alone = None
            return self._fits_beside(own, granted)
        if own.evicts and not self._have_left(others):
            return False
        now = limit_of(self._user.describe())
        self.alone = now if own.need > now.room else None
        own.baseline = self._holdings().get(own.worker, 0)
        return True

    def _fits_beside(self, own: Claim, granted: list[Claim]) -> bool:
        reserved = sum(claim.need for claim in granted)
        if own.need + reserved > self._gpu.total:
            return False
        before = self._holdings()
        spare = limit_of(self._user.describe()).room
        after = self._holdings()
        for claim in granted:
            # Whichever way its memory moved meanwhile, the lower figure is the safe one.
            held = min(before.get(claim.worker, 0), after.get(claim.worker, 0))
            spare -= max(0, claim.need - max(0, held - claim.baseline))
        own.capacity, own.baseline = max(1, spare + reserved), after.get(own.worker, 0)
        return own.need <= spare

    def _have_left(self, others: list[Claim]) -> bool:
        if self._clear_since is None or any(claim.worker for claim in others):
            self._clear_since = time.monotonic()
        return time.monotonic() - self._clear_since > _SETTLING_SECONDS

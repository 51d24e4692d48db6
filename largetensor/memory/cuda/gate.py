"""The queue for one GPU's memory.

No claim is turned down while others hold the card, since what they hold says nothing about what it
could have. One that does not fit beside them waits until it is alone.
"""

import itertools
import math
import time
from pathlib import Path
from typing import Protocol

from largetensor.memory.cuda import processes
from largetensor.memory.cuda.contexts import gpu_folder, is_being_cleared, workers_with_context
from largetensor.memory.cuda.driver import Description
from largetensor.memory.reservations import Claim, Gate, claims_at_a_glance, queueing
from largetensor.memory.room import MemoryLimit

_SETTLING_SECONDS = 1  # the driver takes back a context a moment after its process has ended
_GLANCE_SECONDS = 0.01  # most cases hold the card for about a tenth of a second
_LONGEST_PAUSE = 0.5  # a holder may be killed, or another program may free memory
_PATIENCE_SECONDS = 60  # for a worker that does not leave, as one that is suspended


class GpuUser(Protocol):
    """The process that uses the GPU for a claimant."""

    @property
    def pid(self) -> int:
        """Zero while it is not running."""

    def describe(self) -> Description:
        """Starts it and its context, if it has to."""


def limit_of(gpu: Description) -> MemoryLimit:
    return MemoryLimit(f"the free memory of the {gpu.name}", gpu.total, gpu.free)


class GpuGate(Gate):
    def __init__(self, gpu: Description, user: GpuUser) -> None:
        self._gpu, self._user = gpu, user
        self._started = 0  # the worker that is known to have a context
        self._holders: set[str] = set()  # the claims that were granted when it last tried
        self._first_asked = self._last_seen = math.inf
        self.evicts = False  # whether its claims make the other workers give up their contexts
        self.alone: MemoryLimit | None = (
            None  # the GPU at the last grant, if nobody can share that one
        )

    def _folder(self) -> Path:
        return gpu_folder(self._gpu.uuid)

    def _neighbours(self) -> set[int]:
        return workers_with_context(self._folder()) - {self._user.pid}

    def _holdings(self) -> dict[int, int]:
        return processes.holdings(self._gpu.uuid)

    def _held_by_neighbours(self) -> int:
        """Of idle workers, so their contexts. Where that is hidden, it might be anything."""
        neighbours, held = self._neighbours(), self._holdings()
        if not neighbours <= held.keys():
            return self._gpu.total
        return sum(held[pid] for pid in neighbours)

    def free_when_evicting(self) -> int:
        """For a claim that is alone, and whose call has ended."""
        assert self.alone
        return max(self.alone.free, self._user.describe().free + self._held_by_neighbours())

    def admit_unreserved(self) -> None:
        """For small work, which the margin has room for. It waits only for a claim that evicts."""
        folder = self._folder()
        while is_being_cleared(folder, claims_at_a_glance(folder)):
            with queueing():
                time.sleep(_LONGEST_PAUSE / 5)
        self._user.describe()  # a worker that has a context must be known to

    def _pause(self, folder: Path, name: str) -> None:
        """Until a holder has left and this claim may fit. Looking takes no lock."""
        deadline = time.monotonic() + _LONGEST_PAUSE
        while time.monotonic() < deadline:
            time.sleep(_GLANCE_SECONDS)
            claims = claims_at_a_glance(folder)
            granted = [claim for claim in claims if claim.granted]
            own = next((claim for claim in claims if claim.name == name), None)
            if own is None or self._would_delay_another(own, claims):
                continue
            has_left = not self._holders <= {claim.name for claim in granted}
            if not granted or (has_left and self._may_fit(own, granted)):
                return

    def _may_fit(self, own: Claim, granted: list[Claim]) -> bool:
        return own.need + sum(claim.need for claim in granted) <= self._gpu.total

    def _granted(self, folder: Path, name: str, lineage: set[int]) -> bool:
        """A worker starts here: not with the ledger locked, nor while the card is being cleared."""
        if not self._started or self._started != self._user.pid:
            earlier = itertools.takewhile(lambda c: c.name != name, claims_at_a_glance(folder))
            if is_being_cleared(folder, earlier):
                self._started = 0
            else:
                self._user.describe()
                self._started = self._user.pid
        return super()._granted(folder, name, lineage)

    def _try(self, own: Claim, claims: list[Claim], lineage: set[int]) -> bool:
        granted = [claim for claim in claims if claim.granted]
        self._holders = {claim.name for claim in granted}
        own.worker, own.evicts = self._started, self.evicts
        own.capacity = own.capacity or limit_of(self._gpu._replace(free=self._gpu.total)).room
        if not own.worker or self._would_delay_another(own, claims):
            return False
        if granted:
            self.alone = None
            return self._fits_beside(own, granted)
        if own.evicts and not self._have_left():
            return False
        now = limit_of(self._user.describe())
        self.alone = now if own.need > now.room else None
        own.baseline = self._holdings().get(own.worker, 0)
        return True

    def _fits_beside(self, own: Claim, granted: list[Claim]) -> bool:
        if not self._may_fit(own, granted):
            return False
        reserved = sum(claim.need for claim in granted)
        before = self._holdings()
        spare = limit_of(self._user.describe()).room
        after = self._holdings()
        for claim in granted:
            # Whichever way its memory moved meanwhile, the lower figure is the safe one.
            held = min(before.get(claim.worker, 0), after.get(claim.worker, 0))
            spare -= max(0, claim.need - max(0, held - claim.baseline))
        own.capacity, own.baseline = max(1, spare + reserved), after.get(own.worker, 0)
        return own.need <= spare

    def _have_left(self) -> bool:
        now = time.monotonic()
        if self._first_asked == math.inf:
            self._first_asked = self._last_seen = now
        if self._neighbours():
            self._last_seen = now
        is_settled = now - self._last_seen > _SETTLING_SECONDS
        return is_settled or now - self._first_asked > _PATIENCE_SECONDS

"""The way that one program takes: its iterations, its branches, and what they cost."""

from __future__ import annotations

import random
from collections.abc import Collection
from typing import Any

from largetensor.backends.triton.addresses.search import PROGRAM_IDS, Index, Iterations
from largetensor.backends.triton.sampling import (
    CONDITION,
)
from largetensor.backends.triton.tags import PLAIN, Tag, tag_of
from largetensor.backends.triton.traced_launch import TracedLaunch
from largetensor.backends.triton.watching import Watcher


class ControlFlow(Watcher):
    """Where `is_whole`, it runs every iteration. Otherwise it runs the `wanted` ones, and all
    before those in the `needed` loops."""

    def __init__(
        self,
        launch: TracedLaunch,
        index: Index,
        wanted: Iterations | None,
        needed: Collection[int],
        is_whole: bool,
    ) -> None:
        super().__init__()
        self._launch, self._sampling, self.trace = launch, launch.sampling, launch.trace
        self.index, self.wanted, self.needed, self.is_whole = index, wanted, needed, is_whole
        self.point = dict(zip(PROGRAM_IDS, index, strict=True))  # with the loops' iterations
        self.is_idle = False  # in an iteration whose results nobody wants
        self.control = PLAIN  # of the conditions that it has branched on
        self.skipped: dict[str, int] = {}  # the loops, by the reason that their values are given
        self.request, self._refusals = self._sampling.request, self._sampling.refusals
        self.was_refused = False
        self._holes: dict[str, str] = {}  # those reasons, by the arguments that the loops write
        self._paid = 0.0

    def pay(self) -> None:
        self._sampling.spend(self.cost - self._paid)
        self._paid, self.was_refused = self.cost, self._sampling.refusals > self._refusals

    def affords(self, operations: float) -> bool:
        self.pay()
        return self._sampling.affords(operations)

    def iterations(self, loop: int, count: int) -> Collection[int]:
        if self.wanted is not None:
            return self.wanted.get(loop, ())
        return {count - 1, random.Random(f"{self._sampling.seed} {self.index}").randrange(count)}

    def skip(self, loop: int, reason: str, written: Collection[str]) -> None:
        self.skipped[reason] = loop
        self._holes |= dict.fromkeys(written, reason)

    def doubt(self, tag: Tag) -> None:
        self.control = self.control.merged(tag._replace(base=""))

    def has_true_values(self, tag: Tag) -> bool:
        return not (tag.unsure or self.control.unsure)

    def branch(self, handle: Any) -> bool:
        self.index_by(handle)
        return bool(handle.data.flat[0])

    def index_by(self, handle: Any) -> None:
        self._note_overflow(tag_of(handle), CONDITION)
        self.doubt(tag_of(handle))

    def _note_overflow(self, tag: Tag, use: str) -> None:
        if tag.overflow and not tag.unsure:
            self._sampling.overflows.setdefault(use, tag.overflow)

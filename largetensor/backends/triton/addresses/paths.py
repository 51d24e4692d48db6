"""One way through a kernel's branches: the conditions for it, and what happens along it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from largetensor.backends.triton.addresses.intervals import Conditions
from largetensor.backends.triton.addresses.search import Index, KernelEvent, whole_box
from largetensor.backends.triton.addresses.symbols import (
    Symbol,
    conjuncts,
)
from largetensor.backends.triton.carried import Place
from largetensor.backends.triton.watching import Watcher


@dataclasses.dataclass
class LoopFacts:
    """What holds of a loop on every path."""

    irregular: set[Place] = dataclasses.field(default_factory=set)  # the others gain a fixed step
    counts: set[Symbol] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)  # the arguments, in its body


class KernelPath(Watcher):
    def __init__(self, grid: Index, facts: dict[int, LoopFacts]) -> None:
        super().__init__()
        self.grid, self.facts = grid, facts
        self.taken: list[bool] = []  # the decisions so far
        self.events: list[KernelEvent] = []
        self.conditions: list[Symbol] = []
        self.loops: list[tuple[Symbol, Symbol]] = []
        self.repeated_cost = 0.0  # of the iterations after the first

    def bounds(self, formula: Symbol) -> tuple[float, float]:
        """In any program that comes this way."""
        box = whole_box(self.grid, tuple(self.loops), [formula, *self.conditions])
        low, high = Conditions(self.conditions, box).evaluation()(formula)
        return float(low), float(high)

    def _add(self, kind: str, formula: Symbol, masks: Iterable[Symbol] = (), *more: Any) -> None:
        conditions = (*self.conditions, *(c for each in masks for c in conjuncts(each)))
        self.events.append(KernelEvent(kind, formula, conditions, tuple(self.loops), *more))

    def use(self, formula: Symbol) -> None:
        """Of an integer that must not overflow. What comes from memory is left to the sample."""
        if formula.operands and not formula.has("unknown", "load"):
            self._add("use", formula)

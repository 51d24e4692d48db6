"""Takes a kernel down each of its paths, without memory, and keeps its accesses as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from triton.runtime import interpreter

from largetensor.backends.triton.addresses import formulas
from largetensor.backends.triton.addresses.formulas import formula_of, is_integral, with_formula
from largetensor.backends.triton.addresses.intervals import Table
from largetensor.backends.triton.addresses.paths import KernelPath, LoopFacts
from largetensor.backends.triton.addresses.search import Index, KernelEvent
from largetensor.backends.triton.addresses.symbols import (
    WIDEST,
    Symbol,
    conjuncts,
    negated,
    symbol,
    unknown,
)
from largetensor.backends.triton.addresses.traced_loops import TracedLoop
from largetensor.backends.triton.tags import VARYING, tag_of_all, tagged
from largetensor.backends.triton.watching import Access, watched_by
from largetensor.model.dtypes import DType

_MOST_PATHS = 64
_MOST_OPERATIONS = 12_000


class KernelTrace:
    """Of one launch. `table` gives an argument's integers, if they are few and final."""

    def __init__(
        self, grid: Index, run: Callable[[], None], table: Callable[[str, DType], Table | None]
    ) -> None:
        self.grid, self.table = grid, table
        self.loops: dict[int, LoopFacts] = {}
        self.is_whole = True  # whether the events are all that any program can do
        self.costs: list[float] = []  # of each path, with every iteration of its loops
        self.least_cost = np.inf  # of a path with one iteration of each loop
        self.untried: list[list[bool]] = [[]]  # the decisions that lead to each other path
        events: dict[KernelEvent, None] = {}
        spent = 0.0
        while self.untried and len(self.costs) < _MOST_PATHS and spent < _MOST_OPERATIONS:
            path = _Tracer(self, self.untried.pop(0))
            with watched_by(path):
                run()
            events |= dict.fromkeys(path.events)
            self.costs.append(path.cost + path.repeated_cost)
            self.least_cost, spent = min(self.least_cost, path.cost), spent + path.cost
        self.is_whole &= not self.untried
        self.events = list(events)


class _Tracer(KernelPath):
    """Its values are those of the first program on zeros. Only their types and formulas count."""

    def __init__(self, trace: KernelTrace, decisions: list[bool]) -> None:
        super().__init__(trace.grid, trace.loops)
        self.trace, self._decisions = trace, decisions
        self._block: tuple[Symbol, list[Symbol]] | None = None

    def computed(self, operation: str, arguments: Sequence[Any], result: Any) -> None:
        if is_integral(result) and (formula := formulas.derived(operation, arguments, result)):
            with_formula(result, formula)

    def branch(self, handle: Any) -> bool:
        condition = formulas.truth_of(handle) if handle.data.size == 1 else unknown((0, 1))
        self.use(condition)
        low, high = self.bounds(condition)
        if low == high:
            return bool(low)
        if len(self.taken) < len(self._decisions):
            decision = self._decisions[len(self.taken)]
        else:
            decision = True
            self.trace.untried.append([*self.taken, False])
        self.taken.append(decision)
        self.conditions += conjuncts(condition if decision else negated(condition))
        return decision

    def index_by(self, handle: Any) -> None:
        low, high = self.bounds(formula_of(handle))
        self.trace.is_whole &= low == high

    def loop(self, number: int, bounds: Sequence[Any] | None) -> TracedLoop:
        return TracedLoop(self, number, bounds)

    def through_block(self, operation: str, arguments: Sequence[Any] | None) -> None:
        self._block = None
        if arguments and operation in ("descriptor_load", "descriptor_store"):
            offsets = next(each for each in arguments if isinstance(each, list | tuple))
            self._block = formulas.of_block(arguments[0], offsets, range(len(offsets)))
        elif arguments and operation.startswith("tensor_pointer_"):
            checked = next(each for each in arguments if isinstance(each, list | tuple))
            self._block = formulas.of_block(arguments[0], arguments[0].offsets, checked)
        elif arguments:
            self._block = unknown(WIDEST), []

    def access(self, access: Access) -> Any:
        masks = [] if access.mask is None else [formula_of(access.mask)]
        address, masks = self._block or (formula_of(access.pointers), masks)
        argument, dtype = access.tag.base, access.dtype
        self._add(access.kind, address, masks, argument, dtype.itemsize)
        for each in masks:
            self.use(each)
        if access.kind != "read" and is_integral(access.value):
            self.use(formula_of(access.value))
        element = access.pointers.get_element_ty()
        result = interpreter.TensorHandle(np.zeros(access.pointers.data.shape, dtype), element)
        is_followed = access.kind == "read" and is_integral(result) and not address.has("unknown")
        if is_followed and (table := self.trace.table(argument, dtype)):
            loaded = symbol("load", address, value=table)
            other = formula_of(access.value or result)
            for each in masks:
                loaded = symbol("select", each, loaded, other)
            with_formula(result, loaded)
        return tagged(result, tag_of_all([access.value])._replace(base="").merged(VARYING))

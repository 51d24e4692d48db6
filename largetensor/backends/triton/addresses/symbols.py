"""Formulas for a kernel's integers. Equal formulas are one object."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from largetensor.model.dtypes import DType

Range = tuple[int, int]  # with both ends

WIDEST: Range = (-(2**63), 2**63)
_DEEPEST = 120  # a deeper formula is a hash or a sort, and no address


class Symbol:
    """`operation` on `operands`, wrapped into `fits` if that is given. `value` depends on it:

    - constant: the number
    - variable: ("program", axis), ("iteration", loop) or ("lane", axis from the right, length)
    - unknown: the range that it lies in
    - load: the table that it reads
    - carried: the loop, the variable, and what has been done to its axes since
    """

    __slots__ = ("__weakref__", "depth", "fits", "leaves", "operands", "operation", "value")

    def __init__(
        self, operation: str, operands: tuple[Symbol, ...], value: Any, fits: Range | None
    ) -> None:
        self.operation, self.operands, self.value, self.fits = operation, operands, value, fits
        self.depth: int = 1 + max((each.depth for each in operands), default=0)
        # The variables in it, and whatever else is not a constant.
        self.leaves: frozenset[Symbol] = frozenset().union(*(each.leaves for each in operands))
        if operation in ("variable", "unknown", "carried", "load"):
            self.leaves |= {self}

    def has(self, *operations: str) -> bool:
        return any(each.operation in operations for each in self.leaves)

    @property
    def variables(self) -> list[Symbol]:
        return [each for each in self.leaves if each.operation == "variable"]


_symbols: weakref.WeakValueDictionary[Any, Symbol] = weakref.WeakValueDictionary()


def symbol(
    operation: str, *operands: Symbol, value: Any = None, fits: Range | None = None
) -> Symbol:
    if any(each.depth >= _DEEPEST for each in operands):
        return unknown(fits or WIDEST)
    key = operation, value, fits, *map(id, operands)
    if (found := _symbols.get(key)) is None:
        found = _symbols[key] = Symbol(operation, operands, value, fits)
    return found


def constant(number: int) -> Symbol:
    return symbol("constant", value=number)


def variable(*name: Any) -> Symbol:
    return symbol("variable", value=name)


def unknown(within: Range) -> Symbol:
    return symbol("unknown", value=within)


def range_of(dtype: DType) -> Range:
    if dtype.kind == "b":
        return 0, 1
    return WIDEST if dtype.itemsize == 8 else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def wrapping(dtype: DType) -> Range | None:
    """No offset comes near the end of 64 bits."""
    return None if dtype.itemsize == 8 else range_of(dtype)


def less(a: Symbol, b: Symbol) -> Symbol:
    return symbol("less", a, b)


def at_most(a: Symbol, b: Symbol) -> Symbol:
    return less(a, symbol("add", b, constant(1)))


def negated(condition: Symbol) -> Symbol:
    operation, operands = condition.operation, condition.operands
    if operation == "less":
        return at_most(operands[1], operands[0])
    if operation in ("both", "either"):
        return symbol("either" if operation == "both" else "both", *map(negated, operands))
    return symbol("equal", condition, constant(0))


def conjuncts(condition: Symbol) -> Iterator[Symbol]:
    if condition.operation == "both":
        for each in condition.operands:
            yield from conjuncts(each)
    else:
        yield condition


def steps_within(start: Symbol, stop: Symbol, step: Symbol) -> Symbol:
    """The length of a range, for a positive step."""
    gap = symbol("sub", symbol("add", stop, step), symbol("add", start, constant(1)))
    return symbol("max", symbol("div", gap, step), constant(0))


def substituted(formula: Symbol, new: Callable[[Symbol], Symbol]) -> Symbol:
    """With `new(leaf)` for each of its variables and carried values."""
    done: dict[Symbol, Symbol] = {}

    def visit(each: Symbol) -> Symbol:
        if not each.leaves:
            return each
        if each not in done:
            done[each] = (
                symbol(each.operation, *map(visit, each.operands), value=each.value, fits=each.fits)
                if each.operands
                else new(each)
            )
        return done[each]

    return visit(formula)


def with_axes(formula: Symbol, places: tuple[int, ...]) -> Symbol:
    """The axis that was `i` from the right is now `places[i]` from it. So a mask on the rows of a
    tile does not pass for one on its columns, though both come from one `tl.arange`."""

    def moved(leaf: Symbol) -> Symbol:
        if leaf.operation == "carried":
            return symbol("carried", value=(*leaf.value, places))
        if leaf.operation == "variable" and leaf.value[0] == "lane":
            return variable("lane", places[leaf.value[1]], leaf.value[2])
        return leaf

    return substituted(formula, moved)

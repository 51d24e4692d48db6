"""The formula of each of the interpreter's integers, pointers and masks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.backends.triton.addresses.symbols import (
    WIDEST,
    Symbol,
    at_most,
    constant,
    less,
    negated,
    range_of,
    symbol,
    unknown,
    variable,
    with_axes,
    wrapping,
)
from largetensor.backends.triton.tags import VARYING, tag_of, tagged

_KEY = "largetensor formula"
_ARITHMETIC = {
    **{name: name for name in ("add", "sub", "mul", "shl", "and", "or", "xor")},
    **dict.fromkeys(("sdiv", "udiv", "idiv"), "div"),
    **dict.fromkeys(("srem", "urem"), "rem"),
    **dict.fromkeys(("lshr", "ashr"), "shr"),
    **dict.fromkeys(("minsi", "minui"), "min"),
    **dict.fromkeys(("maxsi", "maxui"), "max"),
}
_MAY_OVERFLOW = ("add", "sub", "mul", "shl")
_LOGIC: dict[str, Callable[[Symbol, Symbol], Symbol]] = {
    "and": lambda a, b: symbol("both", a, b),
    "mul": lambda a, b: symbol("both", a, b),
    "or": lambda a, b: symbol("either", a, b),
    "xor": lambda a, b: negated(a if b is constant(1) else symbol("equal", a, b)),
}
_COMPARISONS: dict[str, Callable[[Symbol, Symbol], Symbol]] = {
    "LT": less,
    "LE": at_most,
    "GT": lambda a, b: less(b, a),
    "GE": lambda a, b: at_most(b, a),
    "EQ": lambda a, b: symbol("equal", a, b),
    "NE": lambda a, b: negated(symbol("equal", a, b)),
}
_UNCHANGED = ("splat", "unsplat", "broadcast", "int_to_ptr", "ptr_to_int")


def is_integral(handle: Any) -> bool:
    """The interpreter keeps short floats in unsigned integers, and a float's type on its mask."""
    data = getattr(handle, "data", None)
    if not isinstance(data, np.ndarray | np.generic):
        return False
    return data.dtype == bool or (data.dtype.kind in "iu" and not handle.dtype.is_floating())


def formula_of(handle: Any) -> Symbol:
    if found := handle.attr.get(_KEY):
        return found
    if not is_integral(handle):
        return unknown(WIDEST)
    if tag_of(handle).varies:
        return unknown(range_of(handle.data.dtype))
    low, high = int(handle.data.min()), int(handle.data.max())
    return constant(low) if low == high else unknown((low, high))


def with_formula(handle: Any, formula: Symbol) -> Any:
    handle.attr[_KEY] = formula
    return tagged(handle, VARYING) if formula.leaves else handle


def truth_of(handle: Any) -> Symbol:
    formula = formula_of(handle)
    return formula if handle.data.dtype == bool else _COMPARISONS["NE"](formula, constant(0))


def offset(pointer: Symbol, elements: Symbol, itemsize: int) -> Symbol:
    return symbol("add", pointer, symbol("mul", elements, constant(itemsize)))


def _cast(source: Any, result: Any) -> Symbol:
    if result.data.dtype == bool:
        return truth_of(source)
    (low, high), fits = range_of(source.data.dtype), wrapping(result.data.dtype)
    if not fits or (fits[0] <= low and high <= fits[1]):
        return formula_of(source)
    return symbol("cast", formula_of(source), fits=fits)


def _reshaped(formula: Symbol, before: Sequence[int], after: Sequence[int]) -> Symbol | None:
    """Only axes of length 1 may come or go."""
    old, new = ([i for i, n in enumerate(each[::-1]) if n > 1] for each in (before, after))
    if [before[~i] for i in old] != [after[~i] for i in new]:
        return None
    moves = dict(zip(old, new, strict=True))
    return with_axes(formula, tuple(moves.get(i, i) for i in range(len(before))))


def _moved(operation: str, source: Any, last_argument: Any, result: Any) -> Symbol | None:
    formula, ndim = formula_of(source), source.data.ndim
    if operation in _UNCHANGED:
        return formula
    if operation == "bitcast":
        return _cast(source, result)
    if operation in ("expand_dims", "reshape"):
        return _reshaped(formula, source.data.shape, result.data.shape)
    if operation == "trans":
        order = list(last_argument)
        return with_axes(formula, tuple(ndim - 1 - order.index(ndim - 1 - i) for i in range(ndim)))
    return None


def derived(operation: str, arguments: Sequence[Any], result: Any) -> Symbol | None:
    """For one of the builder's operations whose result is integral."""
    if operation == "get_program_id":
        return variable("program", arguments[0])
    if operation == "make_range":
        start, stop = arguments[-2:]
        lane = variable("lane", 0, stop - start) if stop - start > 1 else constant(0)
        return symbol("add", lane, constant(start)) if start else lane
    handles = [each for each in arguments if hasattr(each, "attr")]
    if not (handles and all(map(is_integral, handles))):
        return None
    operands, dtype = [formula_of(each) for each in handles], result.data.dtype
    if name := _ARITHMETIC.get(operation):
        if dtype.kind == "b":
            return _LOGIC[name](*operands) if name in _LOGIC else None
        return symbol(name, *operands, fits=wrapping(dtype) if name in _MAY_OVERFLOW else None)
    if operation.startswith("icmp"):
        return _COMPARISONS[operation[-2:]](*operands)
    if operation == "select":
        return symbol("select", *operands)
    if operation == "int_cast":
        return _cast(handles[0], result)
    if operation == "iabs":
        return symbol("max", operands[0], symbol("sub", constant(0), operands[0]))
    if operation == "addptr":
        itemsize = max(1, handles[0].get_element_ty().primitive_bitwidth // 8)
        return offset(operands[0], operands[1], itemsize)
    return _moved(operation, handles[0], arguments[-1], result)


def of_block(
    block: Any, offsets: Sequence[Any], checked: Sequence[int]
) -> tuple[Symbol, list[Symbol]]:
    """The addresses that a descriptor or a block pointer gives, and the conditions on them."""
    address, conditions = formula_of(block.base), []
    itemsize = max(1, block.base.get_element_ty().primitive_bitwidth // 8)
    for axis, length in enumerate(block.block_shape):
        lane = variable("lane", len(block.block_shape) - 1 - axis, int(length))
        place = symbol("add", formula_of(offsets[axis]), lane)
        address = offset(address, symbol("mul", place, formula_of(block.strides[axis])), itemsize)
        if axis in checked:
            conditions += [less(constant(-1), place), less(place, formula_of(block.shape[axis]))]
    return address, conditions

"""The numbers that a kernel may compare its inputs with, such as a padding id or a threshold."""

import contextlib
import functools
import itertools
import math
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from largetensor.engine.case import Case
from largetensor.model.nesting import leaves

_MOST, _DEPTH = 6, 2


def _in_code(code: types.CodeType, names: dict[str, Any]) -> Iterator[Any]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _in_code(constant, names)
        else:
            yield constant
    yield from (names.get(name) for name in code.co_names)


def _mentioned(function: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """In it, and in the functions of its own module that it calls."""
    if isinstance(function, functools.partial):
        yield from (*function.args, *function.keywords.values())
        yield from _mentioned(function.func, depth)
    elif isinstance(function, types.FunctionType):
        found = [*_in_code(function.__code__, function.__globals__), *(function.__defaults__ or ())]
        found += (function.__kwdefaults__ or {}).values()
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                found.append(cell.cell_contents)
        yield from found
        for each in found if depth else ():
            if isinstance(each, types.FunctionType) and each.__module__ == function.__module__:
                yield from _mentioned(each, depth - 1)


def constants_of(case: Case) -> list[str]:
    """From its arguments and its Python functions, as text for a `Change`."""
    mentioned = [list(_mentioned(each)) for each in (case.expect, case.reference, case.fn)]
    found = []
    for leaf in leaves((case.inputs, case.kwargs, mentioned)):
        is_number = isinstance(leaf, int | float | np.integer | np.floating)
        if is_number and not isinstance(leaf, bool) and 0 < abs(leaf) < math.inf:
            found.append(leaf.item() if isinstance(leaf, np.generic) else leaf)
    found = list(dict.fromkeys(found))[:_MOST]
    # Two of them may be the ends of a band.
    for low, high in itertools.pairwise(sorted(found)):
        are_whole = isinstance(low, int) and isinstance(high, int) and high - low > 1
        found.append((low + high) // 2 if are_whole else low / 2 + high / 2)
    return list(map(repr, found))

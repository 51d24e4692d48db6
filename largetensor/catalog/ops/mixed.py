"""Operands of different dtypes, and Python scalars on either side."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Trait
from largetensor.catalog.ops.forms import WIDTH, in_numpy
from largetensor.model.laws import elementwise
from largetensor.model.patterns import integers, mask
from largetensor.model.symbols import N
from largetensor.model.virtual import derive, virtual

Kind = str | int | float  # a dtype, or a scalar

_ARITHMETIC: list[tuple[Kind, Kind]] = [
    *(("float32", other) for other in ("bool", "int8", "int32", "float16", "float64")),
    *(("bool", "float16"), ("int16", "float16"), ("int8", "uint8"), ("bool", "bool")),
    *(("int8", 2.5), (2, "int8"), (2, "float16"), ("bool", 2)),
]
_QUOTIENTS: list[tuple[Kind, Kind]] = [
    *(("float32", other) for other in ("bool", "int8", "float16", "float64")),
    *(("int8", other) for other in ("bool", "int8", "int32", "float32")),
    *(("bool", other) for other in ("bool", "int8", "float32")),
    *((2, "float32"), (2, "int8"), ("int8", 2), ("float16", 2.5)),
]


def _operand(kind: Kind, shape: Any) -> Any:
    if not isinstance(kind, str):
        return kind
    return virtual(shape, kind, mask(0.6) if kind == "bool" else integers(1, 12))


def _wide_result(op: str, a: Any, b: Any) -> Any:
    """To be rounded to whatever dtype the library's rules give."""
    result = in_numpy(op)(a, b)
    return in_numpy(op)(a, b, dtype=np.float64) if result.dtype.kind == "f" else result


def _entry(op: str, left: Kind, right: Kind, broadcasts: bool = False) -> Entry:
    names = [each if isinstance(each, str) else type(each).__name__ for each in (left, right)]
    shapes = [(N, WIDTH), (WIDTH,)] if broadcasts else [(N,), (N,)]
    dtype = left if isinstance(left, str) else str(right)
    is_differentiable = broadcasts and any("float" in name for name in names)
    return Entry(
        op,
        "_with_".join(names) + "_row" * broadcasts,
        lambda _: (_operand(left, shapes[0]), _operand(right, shapes[1])),
        lambda a, b: derive(elementwise.apply, lambda x, y: _wide_result(op, x, y), a, b),
        dtype=dtype,
        dtypes=(dtype,),
        traits=Trait.PROMOTES
        | Trait.ROUNDS
        | (Trait.GRADIENTS if is_differentiable else Trait.NONE),
    )


ENTRIES = [
    *(_entry(op, *pair) for op in ("add", "multiply") for pair in _ARITHMETIC),
    *(_entry("divide", *pair) for pair in _QUOTIENTS),
    *(
        _entry(op, "float32", other, broadcasts=True)
        for op in ("add", "multiply", "divide")
        for other in ("int8", "float16", "float64")
    ),
]

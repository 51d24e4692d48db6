"""The element types that a virtual tensor can have."""

from typing import Any

import numpy as np

from largetensor.model.errors import unknown_choice

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


def parse_dtype(dtype: Any) -> DType:
    try:
        name = None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name not in DTYPES:
        raise unknown_choice("dtype", dtype, DTYPES)
    return np.dtype(name)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc"


def widest(dtype: DType) -> DType:
    """The type in which totals of this one are taken."""
    if is_inexact(dtype):
        return np.dtype("complex128" if dtype.kind == "c" else "float64")
    return np.dtype("uint64" if dtype.kind == "u" else "int64")

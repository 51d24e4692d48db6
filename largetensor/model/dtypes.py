"""The element types that a virtual tensor can have."""

import importlib
from typing import Any

import numpy as np

from largetensor.model.errors import unknown_choice
from largetensor.model.versions import require_supported

require_supported("numpy")  # the next line is the first that an old release fails on

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
# NumPy has these only through ml_dtypes, and its `kind`, `finfo` and `typestr` misjudge them.
ML_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")


def _ml_dtypes() -> Any:
    """It takes a second to import, so only those who use its types pay for it."""
    return importlib.import_module("ml_dtypes")


def parse_dtype(dtype: Any) -> DType:
    """From a name, or from a dtype of NumPy, PyTorch or JAX."""
    given = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    if isinstance(given, str) and given in ML_FLOATS:
        _ml_dtypes()
    try:
        name = None if given is None else np.dtype(given).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name not in DTYPES + ML_FLOATS:
        raise unknown_choice("dtype", dtype, DTYPES + ML_FLOATS)
    return np.dtype(name)


def is_ml_float(dtype: DType) -> bool:
    return dtype.type.__name__ in ML_FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_ml_float(dtype)


def is_inexact(dtype: DType) -> bool:
    return dtype.kind == "c" or is_float(dtype)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biu" or is_inexact(dtype)


def float_info(dtype: DType) -> Any:
    finfo: Any = _ml_dtypes().finfo if is_ml_float(dtype) else np.finfo
    return finfo(dtype)


def epsilon(dtype: DType) -> float:
    return float(float_info(dtype).eps)


def as_bits(array: Array) -> Array:
    """An array of an ml_dtypes float as integers, which pass where its own type cannot."""
    return array.view(f"i{array.itemsize}") if is_ml_float(array.dtype) else array


def widest(dtype: DType) -> DType:
    """The type in which totals of this one are taken."""
    if is_inexact(dtype):
        return np.dtype("complex128" if dtype.kind == "c" else "float64")
    return np.dtype("uint64" if dtype.kind == "u" else "int64")

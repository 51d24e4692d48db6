"""Any library that follows the array API standard or imitates NumPy, known by its module."""

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from largetensor.backends.base import Backend
from largetensor.backends.capabilities.catalog import Operand
from largetensor.backends.errors import Refused, Unsupported, UnsupportedAnywhere
from largetensor.backends.operators import Operators
from largetensor.backends.operators.standard import operators_of
from largetensor.backends.spelling import Spelling
from largetensor.memory import mocked
from largetensor.model.dtypes import DTYPES, Array, DType, is_inexact, is_numeric
from largetensor.model.errors import UsageError

# How such libraries say that an operator does not take a dtype, or an argument.
_LACKING = re.compile(
    r"dtypes are allowed|cannot be type promoted|can only be promoted with"  # array-api-strict
    r"|unexpected keyword argument|incompatible function arguments"
    r"|the multi-axes index only specifies"
    r"|(unsupported|not supported|not implemented).*\b(d?types?|bool|u?int\d+|float\d+)\b"
    r"|\b(d?types?|bool|u?int\d+|float\d+)\b.*(unsupported|not supported|not implemented)",
    re.IGNORECASE,
)
# Where the catalog's own dtype relies on more than the standard promises.
_USUAL_DTYPES = {
    **{(f"logical_{name}", "int8"): "bool" for name in ("and", "or", "xor", "not")},
    **{(op, "int8"): "float32" for op in ("fftshift", "ifftshift")},
    ("cumsum", "int8"): "int64",
}
_SUBSTITUTES = {
    "int8": ("int16", "int32"),
    "uint8": ("uint16", "uint32"),
    "int64": ("int32",),
    "float16": ("float32",),
    "float64": ("float32",),
    "complex128": ("complex64",),
}


class ModuleBackend(Backend):
    """`name` is the backend's, if that is not the module's."""

    may_copy = True

    def __init__(self, module: str, name: str | None = None) -> None:
        self.name, self.module = name or module, importlib.import_module(module)
        self.module_name = module
        self._constructor = "asarray" if hasattr(self.module, "asarray") else "array"
        self._held: dict[DType, bool] = {}
        if not callable(getattr(self.module, self._constructor, None)):
            raise UsageError(f"{module} is no array library: it has neither `asarray` nor `array`")
        try:
            sample = self._converted(np.ones(2, np.float32))
            self._array_type = type(sample)
            if not is_numeric(self.to_numpy(sample).dtype):
                raise TypeError("it has no DLPack export, no buffer and no __array__")
        except Exception as error:
            raise UsageError(
                f"{module} cannot serve as a backend: a float32 array does not pass from NumPy "
                f"to it and back ({type(error).__name__}: {error})"
            ) from error

    @functools.cached_property
    def version(self) -> str:
        package = self.module_name.partition(".")[0]
        for module in (self.module, sys.modules[package]):
            if isinstance(found := getattr(module, "__version__", None), str):
                return found
        from importlib import metadata  # only now, since it takes a tenth of a worker's start

        installed = metadata.packages_distributions().get(package)
        return metadata.version(installed[0]) if installed else "0"

    @functools.cached_property
    def operators(self) -> Operators:
        return operators_of(self.name, self.module)

    def _own_dtype(self, dtype: DType) -> Any:
        names = ("bool", "bool_") if dtype.kind == "b" else (dtype.name,)
        return next((getattr(self.module, n) for n in names if hasattr(self.module, n)), None)

    def _evaluated(self, value: Any) -> Any:
        """MLX would otherwise compute inside the buffer protocol, where it cannot raise."""
        if callable(evaluate := getattr(self.module, "eval", None)):
            evaluate(value)
        return value

    def _converted(self, array: Array) -> Any:
        construct = getattr(self.module, self._constructor)
        converted = construct(array)
        # Some narrow 64-bit types unless they are told not to.
        own = self._own_dtype(array.dtype)
        if own is not None and getattr(converted, "dtype", own) != own:
            del converted
            converted = construct(array, dtype=own)
        return self._evaluated(converted)

    def holds(self, dtype: DType) -> bool:
        if dtype not in self._held:
            self._held[dtype] = False
            with contextlib.suppress(Exception):
                self._held[dtype] = self.to_numpy(self._converted(np.ones(2, dtype))).dtype == dtype
        return self._held[dtype]

    def owns(self, value: Any) -> bool:
        return isinstance(value, self._array_type)

    def from_numpy(self, array: Array) -> Any:
        if not is_numeric(array.dtype):
            return array
        if not self.holds(array.dtype):
            raise Unsupported(f"{self.name} {self.version} has no dtype {array.dtype}")
        try:
            with mocked.capturing_copies_of(array):
                return self._converted(np.asarray(array))
        except MemoryError:
            raise
        except Exception as error:
            told = f"{array.dtype}{list(array.shape)}: {type(error).__name__}: {error}"
            if array.flags.c_contiguous:
                raise Refused(f"{self.name} cannot make an array of {told}") from error
            raise UnsupportedAnywhere(
                f"{self.name} cannot take a strided view of {told}"
            ) from error

    def to_numpy(self, value: Any) -> Any:
        if not self.owns(value):
            return value
        self._evaluated(value)
        if hasattr(value, "__dlpack__"):  # the standard's one way out, which lacks some dtypes
            with contextlib.suppress(BufferError, TypeError, RuntimeError, ValueError):
                return np.from_dlpack(value)
        return np.asarray(value)

    def lacks(self, error: BaseException) -> bool:
        is_refusal = isinstance(error, TypeError | ValueError | RuntimeError | IndexError)
        return isinstance(error, NotImplementedError) or (
            is_refusal and bool(_LACKING.search(str(error)))
        )

    def nearest_dtype(self, op: str, dtype: str) -> str:
        dtype = _USUAL_DTYPES.get((op, dtype), dtype)
        names = (dtype, *_SUBSTITUTES.get(dtype, ()))
        return next((n for n in names if n in DTYPES and self.holds(np.dtype(n))), dtype)

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        own = [self._own_dtype(e) if isinstance(e, np.dtype) else e for e in operands]
        try:
            common = self.module.result_type(*own)
        except (AttributeError, TypeError, ValueError):  # the standard leaves mixed kinds open
            return None
        dtypes = (np.dtype(name) for name in DTYPES)
        found = next((d for d in dtypes if self.holds(d) and self._own_dtype(d) == common), None)
        # It does not say what dividing integers gives, either.
        return None if found is None or (op == "divide" and not is_inexact(found)) else found

    def spelling(self, dtype: DType | None = None) -> Spelling:
        module = self.module_name
        own = f", dtype={module}.{dtype.name}" if dtype and hasattr(self.module, dtype.name) else ""
        is_lazy = callable(getattr(self.module, "eval", None))
        return Spelling(
            (module,),
            from_numpy=f"{module}.{self._constructor}({{}}{own})",
            copies=True,
            finish=f"{module}.eval(result)" if is_lazy else "",
            to_numpy="np.asarray({})",
            copies_back=True,  # or it may, for all that is known of it
        )

    def is_out_of_memory(self, error: BaseException) -> bool:
        return super().is_out_of_memory(error) or "Unable to allocate" in str(error)

    def prepare(self, settings: Mapping[str, Any]) -> None:
        if callable(limit := getattr(self.module, "set_cache_limit", None)):
            limit(0)  # MLX would hand out a freed buffer, right answer and all

"""MXNet, with its two sets of operators: `mx.np` and `mx.nd`."""

import ctypes
import os
import re
from typing import Any

import mxnet as mx
import numpy as np

from largetensor.backends.base import Backend
from largetensor.backends.capabilities.catalog import Operand, result_dtype
from largetensor.backends.core import LARGEST_COPY
from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.backends.mxnet import nd_operators, np_operators
from largetensor.backends.mxnet.gradients import MXNetGradients
from largetensor.backends.mxnet.scripts import MXNetScripts
from largetensor.backends.mxnet.settings import MXNetSettings, start_threads
from largetensor.backends.operators import Operators
from largetensor.memory import mocked
from largetensor.model.dtypes import DTYPES, Array, DType, is_numeric

if not mx.runtime.Features().is_enabled("INT64_TENSOR_SIZE"):
    raise ImportError(f"this build of {mx.__version__} has no 64-bit tensor sizes")
# Read at the first allocation. A pool would keep freed tensors, and hand them out unpoisoned.
os.environ.setdefault("MXNET_CPU_MEM_POOL_TYPE", "Unpooled")
# `from_numpy` leaves out types that the C side takes. `from_dlpack` is no way round that: it calls
# the deleter of NumPy 1.23 without the interpreter's lock.
mx.dlpack.DLDataType.TYPE_MAP.update(int8=(0, 8, 1), int16=(0, 16, 1), uint16=(1, 16, 1))

_DTYPES = tuple(name for name in DTYPES if not name.startswith("complex"))
_LACKING = re.compile(
    r"Unknown type enum \d+|This operation (only supports?|does not support) "
    r"|only supports float32/float64|does not support boolean type"
    r"|[Nn]ot (implemented|supported) yet"
    r"|Incompatible attr in node \w* at \d-th (in|out)put: expected \w+, got \w+"  # of dtypes
    r"|Do not support `float16`|FP16 gemm on cpu not implemented|float16 fully connected layer"
    r"|Other DTypes are not supported|Expected: half v.s. given"
)


class _Memory:
    """Shows NumPy an array's own memory, which DLPack cannot do for booleans."""

    def __init__(self, array: Any) -> None:
        address = ctypes.c_void_p()
        mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
        self._owner = array
        self.__array_interface__ = {
            "version": 3,
            "data": (address.value, False),
            "shape": array.shape,
            "typestr": np.dtype(array.dtype).str,
        }


class MXNetBackend(MXNetGradients, MXNetScripts, MXNetSettings, Backend):
    library = "mxnet"
    operator_sets = ("mxnet_np", "mxnet_nd")
    version = mx.__version__
    may_copy = True

    def __init__(self, name: str, importer: Any, operators: Operators) -> None:
        self.name, self._importer, self._operators = name, importer, operators

    @property
    def operators(self) -> Operators:
        return self._operators

    def holds(self, dtype: DType) -> bool:
        return dtype.name in _DTYPES and dtype.isnative

    def owns(self, value: Any) -> bool:
        is_dense = isinstance(value, mx.nd.NDArray) and value.stype == "default"
        return is_dense and self.holds(np.dtype(value.dtype))

    def operator_set_of(self, value: Any) -> str:
        return "mxnet_np" if isinstance(value, mx.np.ndarray) else "mxnet_nd"

    def from_numpy(self, array: Array) -> Any:
        if not is_numeric(array.dtype):
            return array
        if not self.holds(array.dtype):
            raise Unsupported(f"MXNet {self.version} has no dtype {array.dtype}")
        if not (array.flags.c_contiguous and array.flags.writeable):
            if array.nbytes > LARGEST_COPY or mocked.describe(array.ctypes.data):
                raise UnsupportedAnywhere(
                    "MXNet cannot share this view: its arrays have no strides. Take the view "
                    "inside the function; or pass `view.astype(view.dtype)`, the same values in "
                    "a buffer of their own"
                )
            array = array.copy(order="C")
        shared = self._importer.from_numpy(np.asarray(array).view())  # it locks what it is given
        if array.size and self.to_numpy(shared).ctypes.data != array.ctypes.data:
            raise Unsupported(f"MXNet {self.version} copied an array instead of sharing it")
        return shared

    def to_numpy(self, value: Any) -> Any:
        if not self.owns(value):
            return value
        value.wait_to_read()  # raises what its kernel did
        if 0 in value.shape:
            return np.empty(value.shape, value.dtype)
        if value.device.device_type != "cpu":
            return value.asnumpy()
        return np.asarray(_Memory(value))

    def finish(self) -> None:
        mx.nd.waitall()

    def lacks(self, error: BaseException) -> bool:
        is_own = isinstance(error, mx.MXNetError | TypeError)
        return isinstance(error, NotImplementedError) or (
            is_own and bool(_LACKING.search(str(error)))
        )

    def nearest_dtype(self, op: str, dtype: str) -> str:
        """It gives totals, counts and, in `mx.nd`, indices in the dtype of the input."""
        if dtype == "int8" and op in ("sum", "cumsum", "bincount"):
            return "int64"
        takes_floats = self.name == "mxnet_nd" and op in ("argmin", "argmax", "pad")
        return "float32" if takes_floats else dtype

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        """`mx.nd` mixes no dtypes, and the table of `mx.np` has no Python scalars."""
        if self.name == "mxnet_nd" or not all(isinstance(each, np.dtype) for each in operands):
            return None
        try:
            common = np.dtype(mx.np.result_type(*operands))
        except TypeError:
            return None
        return result_dtype(op, common, "float64" if mx.util.is_np_default_dtype() else "float32")

    def is_out_of_memory(self, error: BaseException) -> bool:
        told = str(error)
        return super().is_out_of_memory(error) or "Failed to allocate CPU Memory" in told

    def poison_pool(self, poison: int) -> None:
        start_threads()  # it has no pool to empty before its first allocation
        mx.cpu().empty_cache()  # where the user has asked for a pool


BACKENDS = (
    MXNetBackend("mxnet_np", mx.npx, np_operators.OPERATORS),
    MXNetBackend("mxnet_nd", mx.nd, nd_operators.OPERATORS),
)

"""JAX, as the caller has it set up, and in its 64-bit mode."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from largetensor.backends.base import Backend
from largetensor.backends.capabilities.catalog import Operand, result_dtype
from largetensor.backends.core import LARGEST_COPY
from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.backends.jax.gradients import JaxGradients
from largetensor.backends.jax.operators import OPERATORS
from largetensor.backends.jax.scripts import JaxScripts
from largetensor.backends.jax.settings import (
    ENABLE_X64,
    JaxSettings,
    cpu_device,
    gpu_device,
    held_as,
)
from largetensor.memory import mocked, physical
from largetensor.memory.cuda import dlpack, driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array, DType, is_ml_float, is_numeric, parse_dtype
from largetensor.model.errors import UsageError

_LACKING = re.compile(
    r"does not accept dtype \w+|[Uu]nsupported dtype|'out' argument to [\w.]+ is not supported"
    r"|unexpected keyword argument 'out'|JAX arrays are immutable|out argument of <"
    r"|mode to jnp.take is not supported|take_along_axis has no mode"
    r"|[Dd]ifferentiation rule for '\w+' not implemented|cuDNN's attention needs a GPU"
    r"|translation rule for primitive 'dot_product_attention\w*' not found for platform cpu"
)


def _why_copied(array: Array) -> str:
    """Why JAX would copy the array, if it would."""
    by_stride = sorted(range(array.ndim), key=lambda d: -array.strides[d])
    if not array.transpose(by_stride).flags.c_contiguous:
        return "it has gaps or runs backwards, and JAX arrays have no strides"
    if array.ctypes.data % physical.ALIGNMENT:
        return f"it does not start at a multiple of {physical.ALIGNMENT} bytes"
    return ""


def _not_shared(reason: str) -> Unsupported:
    return UnsupportedAnywhere(
        f"JAX cannot share this view: {reason}. Take the view inside the function; "
        "or pass `view.astype(view.dtype)`, the same values in a buffer of their own"
    )


class JaxBackend(JaxGradients, JaxScripts, JaxSettings, Backend):
    library = "jax"
    operator_sets = ("jax", "jax_x64")
    version = jax.__version__
    operators = OPERATORS
    devices = ("cpu", "cuda")

    def __init__(self, name: str) -> None:
        self.name = name
        if name == "jax_x64":
            self.required_settings = self.float64_settings

    def holds(self, dtype: DType) -> bool:
        is_known = dtype.isnative and dtype.type not in (np.longdouble, np.clongdouble)
        with self._own_mode():
            return is_known and held_as(dtype) == dtype

    def owns(self, value: Any) -> bool:
        is_array = isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype)
        return is_array and is_numeric(value.dtype)

    def from_numpy(self, array: Array) -> Any:
        with self._own_mode():
            return self._shared(array)

    def from_device(self, array: DeviceArray) -> Any:
        with self._own_mode():
            self._require_dtype(array.geometry)
            if not array.size or (reason := _why_copied(array.geometry)):
                if array.span[1] - array.span[0] > LARGEST_COPY:
                    raise _not_shared(reason)
                return jax.device_put(np.array(array, order="C"), gpu_device(array.device))
            return self._over(array.geometry, jax.dlpack.from_dlpack(dlpack.Exported(array)))

    def _over(self, array: Array, shared: Any) -> Any:
        if array.size and shared.unsafe_buffer_pointer() != array.ctypes.data:
            raise Unsupported(f"JAX {self.version} copied an array instead of sharing it")
        return shared

    def _require_dtype(self, array: Array) -> None:
        if not array.dtype.isnative or array.dtype.type in (np.longdouble, np.clongdouble):
            raise Unsupported(f"JAX has no dtype {array.dtype}")
        if (held := held_as(array.dtype)) != array.dtype:
            raise UsageError(
                f"JAX is in 32-bit mode, and would narrow this {array.dtype} array to {held}. "
                f"Give it as {held}, or {ENABLE_X64}"
            )

    def _shared(self, array: Array) -> Any:
        if not is_numeric(array.dtype):
            return array
        self._require_dtype(array)
        array = np.asarray(array)
        reason = _why_copied(array)
        if not (reason or array.flags.c_contiguous) and is_ml_float(array.dtype):
            reason = f"it is transposed, and NumPy cannot export {array.dtype} through DLPack"
        if array.size and reason:
            if array.nbytes > LARGEST_COPY or mocked.describe(array.ctypes.data):
                raise _not_shared(reason)
            return jax.device_put(array.copy(order="C"), cpu_device())
        if array.flags.c_contiguous:
            return self._over(array, jax.device_put(array, cpu_device(), may_alias=True))
        return self._over(array, jax.dlpack.from_dlpack(array, copy=False))

    def to_device(self, value: Any) -> DeviceArray | None:
        home = next(iter(value.devices()))
        if home.platform != "gpu":
            return None
        gpu = driver.device(home.local_hardware_id)
        return dlpack.imported(value.block_until_ready(), value.dtype, gpu)

    def device_bytes(self, size: int) -> Any:
        # In rows, since a length may have only 32 bits here.
        return jnp.empty((-(-size // 2**12), 2**12), "uint8")

    def to_numpy(self, value: Any) -> Any:
        return np.asarray(value.block_until_ready()) if self.owns(value) else value

    def lacks(self, error: BaseException) -> bool:
        is_refusal = isinstance(error, TypeError | NotImplementedError)
        return is_refusal and bool(_LACKING.search(str(error)))

    def nearest_dtype(self, op: str, dtype: str) -> str:
        with self._own_mode():
            return held_as(parse_dtype(dtype)).name

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        with self._own_mode():
            common = np.dtype(jnp.result_type(*operands))
        return result_dtype(op, common, "float64" if common.itemsize == 8 else "float32")

    def is_out_of_memory(self, error: BaseException) -> bool:
        return super().is_out_of_memory(error) or bool(
            re.search("Out of memory|RESOURCE_EXHAUSTED|_OUT_OF_MEMORY", str(error))
        )


BACKENDS = (JaxBackend("jax"), JaxBackend("jax_x64"))

"""CuPy."""

import contextlib
import re
import sys
from typing import Any

import cupy
import numpy as np

from largetensor.backends.base import Backend, Operand, result_dtype, tf32_is_overridden
from largetensor.backends.errors import Unsupported
from largetensor.backends.operators.cupy import OPERATORS
from largetensor.backends.spelling import EXPAND_BY_COPIES, GpuSpelling, Spelling
from largetensor.memory.cuda import driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import DTYPES, Array, DType, is_numeric
from largetensor.model.tolerance import MATMUL

_LACKING = re.compile(
    r"Wrong type \(.*\) of arguments|only supports .* as data type|[Uu]nsupported d?type"
    r"|is unsupported in linalg|boolean (subtract|negative)|unexpected keyword argument"
    r"|Wrong arguments \{"
)
_COMPUTE_TYPE_TF32 = 7  # cupy/_core/_routines_linalg.pxd
# Where CuPy has no kernel for the catalog's own dtype.
_ATOMIC = {("index_add", "int8"): "int32", ("index_reduce", "int8"): "int32"}


class _CuPy(Backend):
    name = "cupy"
    version = cupy.__version__
    operators = OPERATORS
    devices, device = ("cuda",), "cuda"

    def holds(self, dtype: DType) -> bool:
        has_bfloat16 = int(self.version.partition(".")[0]) >= 14
        return dtype.isnative and dtype.name in (*DTYPES, *["bfloat16"] * has_bfloat16)

    def owns(self, value: Any) -> bool:
        return isinstance(value, cupy.ndarray) and is_numeric(value.dtype)

    def from_numpy(self, array: Array) -> Any:
        return self.shared(array) if is_numeric(array.dtype) else array

    def to_numpy(self, value: Any) -> Any:
        return value.get() if self.owns(value) else value

    def from_device(self, array: DeviceArray) -> Any:
        if not self.holds(array.dtype):
            raise Unsupported(f"CuPy {self.version} has no dtype {array.dtype}")
        low, high = array.span
        memory = cupy.cuda.UnownedMemory(low, high - low, array, array.device.ordinal)
        pointer = cupy.cuda.MemoryPointer(memory, array.address - low)
        return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)

    def to_device(self, value: Any) -> DeviceArray:
        gpu = driver.device(value.device.id)
        return DeviceArray.at(gpu, value.data.ptr, value.shape, value.strides, value.dtype, value)

    def device_bytes(self, size: int) -> Any:
        return cupy.empty(size, "uint8")

    def empty_pools(self) -> None:
        if plans := sys.modules.get("cupy.fft._cache"):  # asking for it would load cuFFT
            plans.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def pool_peak(self) -> int:
        return cupy.get_default_memory_pool().total_bytes()  # it keeps what has been freed

    def lacks(self, error: BaseException) -> bool:
        is_refusal = isinstance(error, TypeError | ValueError) and _LACKING.search(str(error))
        # An import fails where one of CUDA's libraries is not installed.
        return isinstance(error, NotImplementedError | ImportError) or bool(is_refusal)

    def nearest_dtype(self, op: str, dtype: str) -> str:
        return _ATOMIC.get((op, dtype), dtype)

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        return result_dtype(op, cupy.result_type(*operands))

    def is_out_of_memory(self, error: BaseException) -> bool:
        told = re.search("MemoryAllocation|OUT_OF_MEMORY|ALLOC_FAILED|bad_alloc", str(error))
        return super().is_out_of_memory(error) or bool(told)

    def settings(self) -> dict[str, Any]:
        with contextlib.suppress(RuntimeError):  # with CUPY_TF32 set, it asks a device
            return {"compute type": cupy._core.get_compute_type(np.float32)}
        return {}

    def prepare(self, settings: Any) -> None:
        for value in settings.values():
            cupy._core.set_compute_type(np.float32, value)

    def select(self, gpu: driver.Device) -> None:
        cupy.cuda.Device(gpu.ordinal).use()

    def in_tf32(self) -> set[str]:
        is_on = self.settings()["compute type"] == _COMPUTE_TYPE_TF32
        return {MATMUL} if is_on and not tf32_is_overridden() else set()

    def spelling(self, dtype: DType | None = None) -> Spelling:
        return Spelling(
            ("cupy",),
            from_numpy="cupy.asarray({})",
            finish="cupy.cuda.runtime.deviceSynchronize()",
            on_gpu=GpuSpelling(
                EXPAND_BY_COPIES.format(empty="cupy.empty(shape, core.dtype)"),
                "cupy.ndarray({shape}, {root}.dtype, {root}.data + {byte_offset}, {byte_strides})",
            ),
        )

    def spelled(self, value: Any, spell: Any) -> str | None:
        if isinstance(value, cupy.RawKernel):
            listed = ", ".join(map(spell, (value.code, value.name, value.options, value.backend)))
            return f"{spell(cupy)}.RawKernel({listed})"
        return f"{spell(cupy)}.asarray({spell(value.get())})" if self.owns(value) else None


BACKENDS = (_CuPy(),)

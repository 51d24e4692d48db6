"""CuPy."""

import re
import sys
from typing import Any

import cupy

from largetensor.backends.base import Backend
from largetensor.backends.capabilities.catalog import Operand, result_dtype
from largetensor.backends.cupy.operators import OPERATORS
from largetensor.backends.cupy.scripts import CuPyScripts
from largetensor.backends.cupy.settings import CuPySettings
from largetensor.backends.errors import Unsupported
from largetensor.memory.cuda import driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import DTYPES, Array, DType, is_numeric

_LACKING = re.compile(
    r"Wrong type \(.*\) of arguments|only supports .* as data type|[Uu]nsupported d?type"
    r"|is unsupported in linalg|boolean (subtract|negative)|unexpected keyword argument"
    r"|Wrong arguments \{"
)
# Where CuPy has no kernel for the catalog's own dtype.
_ATOMIC = {("index_add", "int8"): "int32", ("index_reduce", "int8"): "int32"}


class CuPyBackend(CuPyScripts, CuPySettings, Backend):
    name = "cupy"
    version = cupy.__version__
    operators = OPERATORS
    devices = ("cuda",)
    device = "cuda"

    def holds(self, dtype: DType) -> bool:
        if dtype.name == "bfloat16":
            major = int(self.version.partition(".")[0])
            return dtype.isnative and major >= 14
        return dtype.isnative and dtype.name in DTYPES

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

    def select(self, gpu: driver.Device) -> None:
        cupy.cuda.Device(gpu.ordinal).use()


BACKENDS = (CuPyBackend(),)

"""PyTorch."""

import contextlib
import re
from typing import Any

import numpy as np
import torch

from largetensor.backends import triton
from largetensor.backends.base import Backend
from largetensor.backends.capabilities.catalog import Operand
from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.backends.core import Trainable
from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.backends.torch.gradients import TorchGradients
from largetensor.backends.torch.operators import OPERATORS
from largetensor.backends.torch.pickling import TorchPickling
from largetensor.backends.torch.precision import TorchPrecision
from largetensor.backends.torch.scripts import TorchScripts
from largetensor.backends.torch.settings import TorchSettings
from largetensor.memory.cuda import dlpack, driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import (
    DTYPES,
    ML_FLOATS,
    Array,
    DType,
    as_bits,
    is_numeric,
    parse_dtype,
)

_NAMES = {getattr(torch, name): name for name in DTYPES + ML_FLOATS if hasattr(torch, name)}
_BITS = {1: torch.int8, 2: torch.int16}
_LACKING = re.compile(
    r"not implemented for '\w+'|not (supported|implemented) (for|on) (complex|bool)"
    r"|operator, (on a|with a|with two) bool tensors? is not supported"
    r"|Could not run '[\w:.]+' with arguments from the '\w+' backend"
    r"|Unsupported dtype (Half|BFloat16)|Low precision dtypes not supported"
    r"|^(index_select|gather) has no mode|Expected (a long tensor|dtype int64) for index"
    r"|only applicable to index tensor of type LongTensor|could not infer output dtype"
    r"|view size is not compatible with input tensor"  # `kron` takes no transposed operand
    r"|derivative for '?[\w:.]+'? is not implemented|unexpected keyword argument 'out'"
    r"|No viable backend for scaled_dot_product_attention|No available kernel\. Aborting"
    r"|input tensor must be either float or double dtype"
)
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|CUDA (error: )?out of memory|_ALLOC_FAILED")


class TorchBackend(
    TorchGradients, TorchScripts, TorchPickling, TorchSettings, TorchPrecision, Backend
):
    name = "torch"
    operators = OPERATORS
    version = str(torch.__version__)
    devices = ("cpu", "cuda", INTERPRETER)

    def on(self, device: str) -> Any:
        if device == INTERPRETER:
            triton.require_installed()
        return super().on(device)

    def holds(self, dtype: DType) -> bool:
        return dtype.name in _NAMES.values() and dtype.isnative

    def owns(self, value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.dtype in _NAMES
            and value.layout == torch.strided
            and not (value.is_nested or value.is_meta)
        )

    def from_numpy(self, array: Array) -> Any:
        if not is_numeric(array.dtype):
            return array
        self._require_shareable(array)
        tensor = torch.from_numpy(as_bits(np.asarray(array)))
        if array.dtype.name in ML_FLOATS:
            tensor = tensor.view(getattr(torch, array.dtype.name))
        return self._over(array, tensor)

    def from_device(self, array: DeviceArray) -> Any:
        self._require_shareable(array.geometry)
        bits = torch.from_dlpack(dlpack.Exported(array.viewed(as_bits)))
        return self._over(array.geometry, bits.view(getattr(torch, array.dtype.name)))

    def _require_shareable(self, array: Array) -> None:
        if not self.holds(array.dtype):
            raise Unsupported(f"PyTorch {self.version} has no dtype {array.dtype}")
        if any(stride < 0 for stride in array.strides):
            raise UnsupportedAnywhere(
                "PyTorch has no negative strides, so it cannot share a reversed view. "
                "`view.astype(view.dtype)` has the same values in a buffer of its own"
            )

    def _over(self, array: Array, tensor: Any) -> Any:
        if array.size and tensor.data_ptr() != array.ctypes.data:
            raise Unsupported(f"PyTorch {self.version} copied an array instead of sharing it")
        return tensor.requires_grad_(isinstance(array, Trainable))

    def to_numpy(self, value: Any) -> Any:
        if not self.owns(value):
            return value
        tensor, name = value.detach().cpu().resolve_conj().resolve_neg(), _NAMES[value.dtype]
        if name in ML_FLOATS:
            return tensor.view(_BITS[tensor.element_size()]).numpy().view(parse_dtype(name))
        return tensor.numpy()

    def to_device(self, value: Any) -> DeviceArray | None:
        if not value.is_cuda:
            return None
        tensor = value.detach().resolve_conj().resolve_neg()
        strides = [step * tensor.element_size() for step in tensor.stride()]
        gpu, dtype = driver.device(tensor.get_device()), parse_dtype(tensor.dtype)
        return DeviceArray.at(gpu, tensor.data_ptr(), tensor.shape, strides, dtype, tensor)

    def device_bytes(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    def creating_on_device(self) -> contextlib.AbstractContextManager[Any]:
        return torch.device("cuda") if self.gpu else contextlib.nullcontext()

    def empty_pools(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def pool_peak(self) -> int:
        return torch.cuda.max_memory_allocated()

    def lacks(self, error: BaseException) -> bool:
        is_refusal = isinstance(error, RuntimeError | TypeError | IndexError)
        return is_refusal and bool(_LACKING.search(str(error)))

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        a, b = (
            torch.empty(1, dtype=getattr(torch, each.name)) if isinstance(each, np.dtype) else each
            for each in operands
        )
        try:
            common = torch.result_type(a, b)
        except RuntimeError:  # it has no rules for its wider unsigned types
            return None
        if op == "divide" and not (common.is_floating_point or common.is_complex):
            common = torch.get_default_dtype()
        return parse_dtype(common) if common in _NAMES else None

    def is_out_of_memory(self, error: BaseException) -> bool:
        return super().is_out_of_memory(error) or bool(_OUT_OF_MEMORY.search(str(error)))

    def select(self, gpu: driver.Device) -> None:
        if not torch.cuda.is_available():
            raise Unsupported(f"PyTorch {self.version} was built without CUDA, or for another")
        torch.cuda.set_device(gpu.ordinal)
        torch.ones(1, device="cuda").add_(1)


BACKENDS = (TorchBackend(),)

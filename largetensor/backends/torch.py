"""PyTorch."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from largetensor.backends import torch_travel, triton
from largetensor.backends.base import (
    INTERPRETER,
    Backend,
    Operand,
    Pullback,
    Trainable,
    call_with,
    tf32_is_overridden,
)
from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.backends.operators.torch import OPERATORS
from largetensor.backends.spelling import EXPAND_BY_COPIES, GpuSpelling, Spelling
from largetensor.backends.torch_settings import SETTINGS, precision
from largetensor.backends.torch_source import spelled_compiled
from largetensor.memory.cuda import dlpack, driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import (
    DTYPES,
    ML_FLOATS,
    Array,
    DType,
    as_bits,
    is_ml_float,
    is_numeric,
    parse_dtype,
)
from largetensor.model.tolerance import CONVOLUTION, MATMUL, PRODUCTS, TRITON_DOT, Arithmetic

_NAMES = {getattr(torch, name): name for name in DTYPES + ML_FLOATS if hasattr(torch, name)}
_BITS = {1: torch.int8, 2: torch.int16}
_LOWERED = ("tf32", "bf16")
_PARALLEL_ELEMENTS = 2**17  # enough for an operator to start its threads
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
_PULL_BACK = """\
def pull_back(function, inputs, cotangents):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs), inputs, cotangents, materialize_grads=True)"""


def _intermediate(leaf: Any) -> Any:
    """The same memory one step into the graph, since autograd forbids overwriting a leaf."""
    methods = {
        "forward": staticmethod(lambda _, tensor: tensor.data),
        "backward": staticmethod(lambda _, gradient: gradient),
    }
    alias: Any = type("Alias", (torch.autograd.Function,), methods)
    return alias.apply(leaf)


def _product_by_convolution(a: Array, b: Array) -> Array:
    images, filters = (torch.from_numpy(each)[:, :, None, None] for each in (a, b.T))
    return torch.nn.functional.conv2d(images, filters)[:, :, 0, 0].numpy()


class _Torch(Backend):
    name = "torch"
    operators = OPERATORS
    version = str(torch.__version__)
    has_gradients = True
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

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        leaves = {id(each): each.detach().requires_grad_() for each in wrt}
        with torch.enable_grad():
            aliases = {key: _intermediate(leaf) for key, leaf in leaves.items()}
            outputs = call_with(fn, inputs, kwargs, wrt, [aliases[id(each)] for each in wrt])

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            pairs = [
                (output, cotangent)
                for output, cotangent in zip(outputs, cotangents, strict=True)
                if cotangent is not None and self.requires_grad(output)
            ]
            found: Sequence[Any] = [None] * len(wrt)
            if pairs and wrt:
                roots, seeds = zip(*pairs, strict=True)
                sources = [leaves[id(each)] for each in wrt]
                found = torch.autograd.grad(roots, sources, seeds, allow_unused=True)
            return [
                each.new_zeros(()).expand(each.shape) if gradient is None else gradient
                for each, gradient in zip(wrt, found, strict=True)
            ]

        return outputs, pullback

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

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def requires_grad(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.requires_grad

    def spelling(self, dtype: DType | None = None) -> Spelling:
        shared = "torch.from_numpy({})"
        if dtype is not None and is_ml_float(dtype):
            bits = f"int{8 * dtype.itemsize}"
            shared = f"torch.from_numpy({{}}.view({bits!r})).view(torch.{dtype.name})"
        if not driver.is_gpu(self.device):
            return Spelling(("torch",), from_numpy=shared, pull_back=_PULL_BACK)
        return Spelling(
            ("torch",),
            setup=() if self.device == "cuda" else (f"torch.cuda.set_device({self.device!r})",),
            from_numpy=f"{shared}.to({self.device!r})",
            finish="torch.cuda.synchronize()",
            pull_back=_PULL_BACK,
            on_gpu=GpuSpelling(
                EXPAND_BY_COPIES.format(empty="core.new_empty(shape)"),
                view="{root}.as_strided({shape}, {strides}, {offset})",
                creating_on_device=f"torch.set_default_device({self.device!r})",
            ),
        )

    def spelled(self, value: Any, spell: Callable[[Any], str]) -> str | None:
        if isinstance(value, torch.dtype):
            return str(value).replace("torch", spell(torch), 1)
        if self.owns(value):
            array = self.to_numpy(value)
            spelling = self.on(str(value.device)).spelling(array.dtype)
            return spelling.from_numpy.format(spell(array)).replace("torch", spell(torch), 1)
        return spelled_compiled(value, spell)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return super().is_out_of_memory(error) or bool(_OUT_OF_MEMORY.search(str(error)))

    def settings(self) -> dict[str, Any]:
        return {name: read() for name, (read, _) in SETTINGS.items()}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            read, write = SETTINGS[name]
            if read() != value:
                write(value)
        torch.ones(_PARALLEL_ELEMENTS).add_(1)
        if self.device == INTERPRETER:
            triton.start_interpreter()

    def select(self, gpu: driver.Device) -> None:
        if not torch.cuda.is_available():
            raise Unsupported(f"PyTorch {self.version} was built without CUDA, or for another")
        torch.cuda.set_device(gpu.ordinal)
        torch.ones(1, device="cuda").add_(1)

    def in_tf32(self) -> set[str]:
        settings, is_allowed = self.settings(), not tf32_is_overridden()
        in_cudnn = "tf32" in (precision("cuda", "conv"), precision("cuda", "rnn"))
        in_triton = os.environ.get("TRITON_F32_DEFAULT", "tf32") == "tf32"
        switches = {
            MATMUL: is_allowed and precision("cuda", "matmul") == "tf32",
            CONVOLUTION: is_allowed and settings["cuDNN"] and in_cudnn,
            TRITON_DOT: in_triton and "triton" in sys.modules,
        }
        return {product for product, is_on in switches.items() if is_on}

    def arithmetic(self, products: Collection[str] = PRODUCTS) -> Arithmetic:
        settings = self.settings()
        if self.gpu and settings["CUDA autocast"] and products:
            return Arithmetic(self.device, _NAMES[settings["CUDA autocast dtype"]])
        if self.gpu or not products:
            return super().arithmetic(products)
        found = Arithmetic()
        if settings["autocast"] or precision("mkldnn", "matmul") in _LOWERED:
            found = self._measured_arithmetic("cpu")
        is_plain = found.products == "float32"
        if is_plain and CONVOLUTION in products and precision("mkldnn", "conv") in _LOWERED:
            found = Arithmetic.measured("cpu", _product_by_convolution)
        return found

    def reduce(self, value: Any) -> Any:
        return torch_travel.reduce(value)


BACKENDS = (_Torch(),)

"""JAX, as the caller has it set up, and in its 64-bit mode."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from largetensor.backends.base import (
    LARGEST_COPY,
    Backend,
    Operand,
    Pullback,
    call_with,
    result_dtype,
)
from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.backends.operators.jax import OPERATORS
from largetensor.backends.spelling import GpuSpelling, Spelling
from largetensor.memory import mocked, physical
from largetensor.memory.cuda import dlpack, driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array, DType, is_inexact, is_ml_float, is_numeric, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.tolerance import CONVOLUTION, MATMUL, PRODUCTS, Arithmetic

_SETTINGS = (
    *("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_jit"),
    *("jax_numpy_dtype_promotion", "jax_numpy_rank_promotion", "jax_debug_nans", "jax_debug_infs"),
    *("jax_default_prng_impl", "jax_threefry_partitionable"),
)
_JIT_OPTIONS = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")
_ENABLE_X64 = 'call jax.config.update("jax_enable_x64", True) first'
_LACKING = re.compile(
    r"does not accept dtype \w+|[Uu]nsupported dtype|'out' argument to [\w.]+ is not supported"
    r"|unexpected keyword argument 'out'|JAX arrays are immutable|out argument of <"
    r"|mode to jnp.take is not supported|take_along_axis has no mode"
    r"|[Dd]ifferentiation rule for '\w+' not implemented|cuDNN's attention needs a GPU"
    r"|translation rule for primitive 'dot_product_attention\w*' not found for platform cpu"
)
_IN_FULL_PRECISION = ("highest", "float32", "F32_F32_F32", "F64_F64_F64")
_PULL_BACK = """\
def pull_back(function, inputs, cotangents):
    return jax.vjp(function, *inputs)[1](cotangents)"""
# An index that is traced has 32 bits. `x[i:j]` traces its own, as does a `slice` without strides.
_EXPAND = '''\
def expand_on_gpu(core, *axes):
    """Repeats a small array. An axis is (length, period, cuts, marks): between two cuts the next
    `period` rows of `core` repeat, and its last rows go to the marks."""

    def rows(x, first, count):
        return jax.lax.slice_in_dim(x, first, first + count, axis=d)

    def repeated(unit, skip, count):
        turns = [(skip + count) // unit.shape[d] + 1 if i == d else 1 for i in range(unit.ndim)]
        return rows(jax.numpy.tile(unit, turns), skip, count)

    for d, (length, period, cuts, marks) in sorted(enumerate(axes), key=lambda each: each[1][0]):
        if period < length:
            pieces, used = [], 0
            for start, stop in zip([0, *cuts], [*cuts, length]):
                unit = rows(core, used, min(period, stop - start))
                used += unit.shape[d]
                inside = [mark for mark in marks if start <= mark < stop]
                for low, high in zip([start, *(mark + 1 for mark in inside)], [*inside, stop]):
                    if low < high:
                        pieces.append(repeated(unit, (low - start) % period, high - low))
                    if high < stop:
                        pieces.append(rows(core, core.shape[d] - len(marks) + marks.index(high), 1))
            core = jax.lax.concatenate(pieces, d)
    return core'''
_ON_GPU = GpuSpelling(
    _EXPAND,
    element="jax.lax.slice(output, index, [i + 1 for i in index], [1] * len(index))",
    doubles=True,
    # As in the worker. JAX's own pool would be limited to three quarters of the GPU.
    environment=(
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
    ),
)


def _held_as(dtype: DType) -> DType:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def _obstacle(array: Array) -> str:
    """Why JAX would copy the array, if it would."""
    by_stride = sorted(range(array.ndim), key=lambda d: -array.strides[d])
    if not array.transpose(by_stride).flags.c_contiguous:
        return "it has gaps or runs backwards, and JAX arrays have no strides"
    if array.ctypes.data % physical.ALIGNMENT:
        return f"it does not start at a multiple of {physical.ALIGNMENT} bytes"
    return ""


def _not_shared(obstacle: str) -> Unsupported:
    return UnsupportedAnywhere(
        f"JAX cannot share this view: {obstacle}. Take the view inside the function; "
        "or pass `view.astype(view.dtype)`, the same values in a buffer of their own"
    )


@functools.cache
def _started(device: Any) -> Any:
    """The first computation loads the compiler and starts the thread pools."""
    jnp.sum(jnp.ones(2**16, "float32", device=device)).block_until_ready()
    return device


def _cpu() -> Any:
    return _started(jax.devices("cpu")[0])


def _own_device(gpu: driver.Device) -> Any:
    try:
        found = jax.devices("cuda")
    except RuntimeError as error:
        raise Unsupported(
            f"JAX cannot use the GPU ({error}). Run `pip install 'jax[cuda13]'`"
        ) from error
    return _started(next(each for each in found if each.local_hardware_id == gpu.ordinal))


class _Jax(Backend):
    library = "jax"
    operator_sets = ("jax", "jax_x64")
    version = jax.__version__
    operators = OPERATORS
    has_gradients = True
    devices = ("cpu", "cuda")
    float64_settings = MappingProxyType({"jax_enable_x64": True})

    def __init__(self, name: str) -> None:
        self.name = name
        if name == "jax_x64":
            self.required_settings = self.float64_settings

    def _own_mode(self) -> contextlib.AbstractContextManager[Any]:
        """For what is asked outside the worker, where the required settings are not in force."""
        if not self.required_settings:
            return contextlib.nullcontext()
        return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)

    def holds(self, dtype: DType) -> bool:
        is_known = dtype.isnative and dtype.type not in (np.longdouble, np.clongdouble)
        with self._own_mode():
            return is_known and _held_as(dtype) == dtype

    def owns(self, value: Any) -> bool:
        is_array = isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype)
        return is_array and is_numeric(value.dtype)

    def from_numpy(self, array: Array) -> Any:
        with self._own_mode():
            return self._shared(array)

    def from_device(self, array: DeviceArray) -> Any:
        with self._own_mode():
            self._require_dtype(array.geometry)
            if not array.size or (obstacle := _obstacle(array.geometry)):
                if array.span[1] - array.span[0] > LARGEST_COPY:
                    raise _not_shared(obstacle)
                return jax.device_put(np.array(array, order="C"), _own_device(array.device))
            return self._over(array.geometry, jax.dlpack.from_dlpack(dlpack.Exported(array)))

    def _over(self, array: Array, shared: Any) -> Any:
        if array.size and shared.unsafe_buffer_pointer() != array.ctypes.data:
            raise Unsupported(f"JAX {self.version} copied an array instead of sharing it")
        return shared

    def _require_dtype(self, array: Array) -> None:
        if not array.dtype.isnative or array.dtype.type in (np.longdouble, np.clongdouble):
            raise Unsupported(f"JAX has no dtype {array.dtype}")
        if (held := _held_as(array.dtype)) != array.dtype:
            raise UsageError(
                f"JAX is in 32-bit mode, and would narrow this {array.dtype} array to {held}. "
                f"Give it as {held}, or {_ENABLE_X64}"
            )

    def _shared(self, array: Array) -> Any:
        if not is_numeric(array.dtype):
            return array
        self._require_dtype(array)
        array = np.asarray(array)
        obstacle = _obstacle(array)
        if not (obstacle or array.flags.c_contiguous) and is_ml_float(array.dtype):
            obstacle = f"it is transposed, and NumPy cannot export {array.dtype} through DLPack"
        if array.size and obstacle:
            if array.nbytes > LARGEST_COPY or mocked.describe(array.ctypes.data):
                raise _not_shared(obstacle)
            return jax.device_put(array.copy(order="C"), _cpu())
        if array.flags.c_contiguous:
            return self._over(array, jax.device_put(array, _cpu(), may_alias=True))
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

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        distinct = {id(each): each for each in wrt}
        primals = list(distinct.values())
        outputs, transposed = jax.vjp(
            lambda *traced: call_with(fn, inputs, kwargs, primals, traced), *primals
        )

        def seed(output: Any, cotangent: Any) -> Any:
            if output is None:
                return None
            if not is_inexact(output.dtype):
                return np.zeros(output.shape, jax.dtypes.float0)
            return jnp.zeros_like(output) if cotangent is None else cotangent

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeds = [seed(*pair) for pair in zip(outputs, cotangents, strict=True)]
            gradients = dict(zip(distinct, jax.block_until_ready(transposed(seeds)), strict=True))
            return [gradients[id(each)] for each in wrt]

        return jax.block_until_ready(outputs), pullback

    def lacks(self, error: BaseException) -> bool:
        is_refusal = isinstance(error, TypeError | NotImplementedError)
        return is_refusal and bool(_LACKING.search(str(error)))

    def nearest_dtype(self, op: str, dtype: str) -> str:
        with self._own_mode():
            return _held_as(parse_dtype(dtype)).name

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        with self._own_mode():
            common = np.dtype(jnp.result_type(*operands))
        return result_dtype(op, common, "float64" if common.itemsize == 8 else "float32")

    def is_out_of_memory(self, error: BaseException) -> bool:
        return super().is_out_of_memory(error) or bool(
            re.search("Out of memory|RESOURCE_EXHAUSTED|_OUT_OF_MEMORY", str(error))
        )

    def settings(self) -> dict[str, Any]:
        return {name: getattr(jax.config, name) for name in _SETTINGS}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        config: Any = jax.config
        for name, value in settings.items():
            config.update(name, value)
        config.update("jax_default_device", _own_device(gpu) if (gpu := self.gpu) else _cpu())

    def in_tf32(self) -> set[str]:
        """Whatever NVIDIA's libraries are told, since XLA writes kernels of its own too."""
        is_full = self.settings()["jax_default_matmul_precision"] in _IN_FULL_PRECISION
        return set() if is_full else {MATMUL, CONVOLUTION}

    def arithmetic(self, products: Collection[str] = PRODUCTS) -> Arithmetic:
        if self.gpu or not products:
            return super().arithmetic(products)
        is_plain = self.settings()["jax_default_matmul_precision"] is None
        return Arithmetic() if is_plain else self._measured_arithmetic("cpu")

    def spelling(self, dtype: DType | None = None) -> Spelling:
        is_wide = self.holds(np.dtype("int64"))
        setup = ['jax.config.update("jax_enable_x64", True)'] if is_wide else []
        platform = "gpu" if driver.is_gpu(self.device) else "cpu"
        setup.append(f'jax.config.update("jax_default_device", "{platform}")')
        return Spelling(
            ("jax",),
            tuple(setup),
            "jax.device_put({})",
            copies=True,
            finish="jax.block_until_ready(result)",
            to_numpy="np.asarray({})",
            pull_back=_PULL_BACK,
            on_gpu=_ON_GPU if platform == "gpu" else None,
        )

    def spelled(self, value: Any, spell: Callable[[Any], str]) -> str | None:
        if self.owns(value):
            return f"{spell(jax)}.device_put({spell(self.to_numpy(value))})"
        if (info := getattr(value, "_jit_info", None)) is None:
            return None
        options = {name: given for name in _JIT_OPTIONS if (given := getattr(info, name))}
        return f"{spell(jax)}.jit({spell(value.__wrapped__)}, **{spell(options)})"

    def caveats(self, got: DType, expected: DType) -> list[str]:
        if not is_numeric(expected) or got == expected or got != _held_as(expected):
            return []
        return [
            f"JAX is in 32-bit mode, where it computes {expected} results as {got}. If the "
            f"kernel is meant for 64-bit mode, {_ENABLE_X64}"
        ]


BACKENDS = (_Jax("jax"), _Jax("jax_x64"))

"""MXNet, with its two sets of operators: `mx.np` and `mx.nd`."""

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from largetensor.backends.base import (
    LARGEST_COPY,
    Backend,
    Operand,
    Pullback,
    call_with,
    limited_pools,
    result_dtype,
)
from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.backends.operators import Operators, mxnet_nd, mxnet_np
from largetensor.backends.spelling import Spelling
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
_PARALLEL_ELEMENTS = 2**20
_ENGINE_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_PULL_BACK = """\
def pull_back(function, inputs, cotangents):
    for x in inputs:
        x.attach_grad()
    with mxnet.autograd.record(train_mode=False):
        outputs = function(*inputs)
    mxnet.autograd.backward(outputs, cotangents, train_mode=False)
    return [x.grad for x in inputs]"""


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


def _on_engine_thread(action: Callable[[], Any]) -> None:
    """Kernels run there, and OpenMP keeps a thread count for each thread."""
    errors: list[Exception] = []

    def run(*_: Any) -> None:
        try:
            action()
        except Exception as error:  # ctypes would only print it
            errors.append(error)

    function, token = _ENGINE_FUNCTION(run), mx.nd.zeros(1)
    cpu, written = (ctypes.c_int * 2)(1, 0), (ctypes.c_void_p * 1)(token.handle)
    push = mx.base._LIB.MXEnginePushSyncND
    mx.base.check_call(push(function, None, None, cpu, None, 0, written, 1, None, 0, None))
    token.wait_to_read()
    if errors:
        raise errors[0]


@functools.cache
def _start_threads() -> None:
    mx.nd.exp(mx.nd.ones(_PARALLEL_ELEMENTS)).wait_to_read()


def _is_recorded(output: Any) -> bool:
    try:
        mx.autograd.get_symbol(output)
    except mx.MXNetError:
        return False
    return True


class _MXNet(Backend):
    library = "mxnet"
    operator_sets = ("mxnet_np", "mxnet_nd")
    version = mx.__version__
    has_gradients = may_copy = True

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

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        leaves = {id(each): each.detach() for each in wrt}
        for leaf in leaves.values():
            leaf.attach_grad()
        is_training = mx.autograd.is_training()  # as in the call whose gradient this is
        with mx.autograd.record(train_mode=is_training):
            outputs = call_with(fn, inputs, kwargs, wrt, [leaves[id(each)] for each in wrt])
            # An input that is handed back as it is has left no record.
            own = set(map(id, leaves.values()))
            outputs = [each.reshape(each.shape) if id(each) in own else each for each in outputs]
        self.finish()

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            pairs = [
                (output, cotangent)
                for output, cotangent in zip(outputs, cotangents, strict=True)
                if cotangent is not None and _is_recorded(output)
            ]
            if pairs and wrt:
                heads, seeds = map(list, zip(*pairs, strict=True))
                mx.autograd.backward(heads, seeds, train_mode=is_training)
            self.finish()
            return [leaves[id(each)].grad for each in wrt]

        return outputs, pullback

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

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        limit = contextlib.ExitStack()
        _on_engine_thread(lambda: limit.enter_context(limited_pools(count)))
        try:
            yield
        finally:
            _on_engine_thread(limit.close)

    def spelling(self, dtype: DType | None = None) -> Spelling:
        return Spelling(
            ("os", "mxnet"),
            ('os.environ.setdefault("MXNET_CPU_MEM_POOL_TYPE", "Unpooled")',),
            f"mxnet.{self.name.removeprefix('mxnet_')}.array({{0}}, dtype={{0}}.dtype)",
            copies=True,
            finish="mxnet.nd.waitall()",
            to_numpy='{0}.asnumpy() if hasattr({0}, "asnumpy") else {0}',
            pull_back=_PULL_BACK,
            copies_back=True,
            stages=self.name == "mxnet_np",
        )

    def spelled(self, value: Any, spell: Callable[[Any], str]) -> str | None:
        # The operators of `mx.nd` are generated: they have no source, and name no real module.
        name = getattr(value, "__name__", "")
        if getattr(mx.nd, name, None) is value:
            return f"{spell(mx)}.nd.{name}"
        return None

    def is_out_of_memory(self, error: BaseException) -> bool:
        told = str(error)
        return super().is_out_of_memory(error) or "Failed to allocate CPU Memory" in told

    def settings(self) -> dict[str, Any]:
        util = mx.util
        modes = util.is_np_shape(), util.is_np_array(), util.is_np_default_dtype()
        return {"NumPy modes": modes, "training": mx.autograd.is_training()}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        if "NumPy modes" in settings:
            mx.npx.set_np(*settings["NumPy modes"])
        if "training" in settings:
            mx.autograd.set_training(settings["training"])
        _start_threads()

    def poison_pool(self, poison: int) -> None:
        _start_threads()  # it has no pool to empty before its first allocation
        mx.cpu().empty_cache()  # where the user has asked for a pool


BACKENDS = (
    _MXNet("mxnet_np", mx.npx, mxnet_np.OPERATORS),
    _MXNet("mxnet_nd", mx.nd, mxnet_nd.OPERATORS),
)

"""What the engine and the catalog need of an array library."""

import abc
import importlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.backends.spelling import Spelling
from largetensor.memory.cuda import arrays, driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array, DType, is_inexact, is_numeric
from largetensor.model.nesting import replaced
from largetensor.model.quantities import MIB
from largetensor.model.tolerance import PRODUCTS, Arithmetic

if TYPE_CHECKING:
    from largetensor.backends.operators import Operators

# An ordinary array up to this size is copied where a library cannot share it.
LARGEST_COPY = 64 * MIB
INTERPRETER = "interpreter"  # the device that is Triton's interpreter, over host memory

Pullback = Callable[[Sequence[Any]], list[Any]]
Operand = DType | bool | int | float | complex  # an array's dtype, or a Python scalar


class Trainable(np.ndarray[Any, Any]):
    """The values of an input that required a gradient, and must do so again in the kernel."""


class Backend(abc.ABC):
    """One set of a library's operators, and the way between its arrays and NumPy's."""

    name: str
    devices: tuple[str, ...] = ("cpu",)  # "cuda" stands for "cuda:1" and so on too
    device = "cpu"  # the one that this object works on
    has_gradients = False
    may_copy = False  # whether `from_numpy` may give a copy, which is then what gets verified
    required_settings: Mapping[str, Any] = MappingProxyType({})  # whatever the caller's are
    float64_settings: Mapping[str, Any] = MappingProxyType({})  # without which it is narrowed

    @property
    def library(self) -> str:
        """What results and known failures go under."""
        return self.name

    @property
    def operator_sets(self) -> tuple[str, ...]:
        """The names of all of its library's backends."""
        return (self.name,)

    def __reduce__(self) -> Any:
        return importlib.import_module("largetensor.backends").get_backend, (self.name, self.device)

    def on(self, device: str) -> "Backend":
        moved = object.__new__(type(self))  # copying would go by name, and give this very one
        vars(moved).update(vars(self), device=device)
        return moved

    @property
    def gpu(self) -> driver.Device | None:
        """Raises `Unavailable` where its device is a GPU that this process cannot reach."""
        return driver.device_named(self.device) if driver.is_gpu(self.device) else None

    @property
    @abc.abstractmethod
    def version(self) -> str: ...

    @property
    def operators(self) -> "Operators":
        """The library's own operators, under the names that the catalog calls."""
        raise Unsupported(
            f"the {self.name} backend has no operators for the catalog. Test a {self.name} "
            f"function with lt.check(..., backend={self.name!r})"
        )

    @abc.abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether it is a dense array of this library, in a dtype that NumPy can hold."""

    @abc.abstractmethod
    def from_numpy(self, array: Array) -> Any:
        """The library's array over the same memory."""

    @abc.abstractmethod
    def to_numpy(self, value: Any) -> Any:
        """A finished result as a NumPy array over the same memory. Other values stay."""

    def from_device(self, array: DeviceArray) -> Any:
        """The library's array over the same GPU memory."""
        raise Unsupported(f"the {self.name} backend has no arrays on a GPU")

    def to_device(self, value: Any) -> DeviceArray | None:
        """An array that it owns, over the same GPU memory. None for one on the host."""
        return None

    def shared(self, array: Array | DeviceArray) -> Any:
        """The library's array on its device. Only a host array for a GPU is copied."""
        if isinstance(array, np.ndarray) and (gpu := self.gpu) and is_numeric(array.dtype):
            array = next(arrays.copies(gpu, [array]))
        return self.from_device(array) if isinstance(array, DeviceArray) else self.from_numpy(array)

    def select(self, gpu: driver.Device) -> None:  # noqa: B027
        """Makes this the library's current device. Only the backend of a case is asked to."""

    def creating_on_device(self) -> AbstractContextManager[Any]:
        """While open, operators that have no array argument work on its device."""
        return nullcontext()

    def empty_pools(self) -> None:  # noqa: B027
        """Gives the GPU back the memory that the library keeps for reuse."""

    def pool_peak(self) -> int:
        """The most GPU memory that its own allocator has had in use since `empty_pools`."""
        return 0

    def holds(self, dtype: DType) -> bool:
        """Whether its arrays can have this dtype."""
        return True

    def finish(self) -> None:  # noqa: B027
        """Waits for the work that is still queued, and raises its errors."""

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        """Calls `fn`, differentiating with respect to `wrt`: arrays found among its arguments.

        Gives the outputs and their pullback, to be called once. That takes a cotangent or None
        for each output, and gives a gradient for each of `wrt`. All are the library's arrays.
        """
        raise Unsupported(
            f"the {self.name} backend computes no gradients; those of torch, jax and mxnet do"
        )

    def lacks(self, error: BaseException) -> bool:
        """Whether a small call raised this for want of an operator, a dtype, a layout or `out=`."""
        return False

    def nearest_dtype(self, op: str, dtype: str) -> str:
        """The dtype in which to run a case by default, where the library lacks the case's own."""
        return dtype

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        """The dtype that the library's published rules give `add`, `multiply` or `divide`."""
        return None

    def threads(self, count: int) -> AbstractContextManager[Any]:
        """While open, its kernels use this many threads."""
        raise Unsupported(f"the {self.name} backend cannot set its library's thread count")

    def requires_grad(self, value: Any) -> bool:
        return False

    def settings(self) -> dict[str, Any]:
        """The library's global state in this thread, as far as it can change a result."""
        return {}

    def prepare(self, settings: Mapping[str, Any]) -> None:  # noqa: B027
        """Takes on a caller's settings, and starts what the library would start on first use."""

    def arithmetic(self, products: Collection[str] = PRODUCTS) -> Arithmetic:
        """How it computes these on its device under the present settings: the tolerance follows."""
        gpu = self.gpu
        if gpu is None:
            return Arithmetic()
        return Arithmetic.on_gpu(self.device, gpu.capability, bool({*products} & self.in_tf32()))

    def in_tf32(self) -> set[str]:
        """The products for which its settings allow TF32 on a GPU."""
        return set()

    def _measured_arithmetic(self, device: str) -> Arithmetic:
        return Arithmetic.measured(
            device, lambda a, b: self.to_numpy(self.from_numpy(a) @ self.from_numpy(b))
        )

    def reduce(self, value: Any) -> Any:
        """How to pickle an object of the library that cannot pickle itself, or None."""
        return None

    def spelling(self, dtype: DType | None = None) -> Spelling | None:
        """For scripts that reproduce a failure, and there for an array of this dtype."""
        return None

    def spelled(self, value: Any, spell: Callable[[Any], str]) -> str | None:
        """An expression for an object of the library, given one that `spell`s other values."""
        return None

    def caveats(self, got: DType, expected: DType) -> list[str]:
        """What besides the kernel may explain a wrong output, by its and the expected dtype."""
        return []

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def poison_pool(self, poison: int) -> None:  # noqa: B027
        """Keeps an old right answer from coming back in a buffer that the library recycles."""

    def device_bytes(self, size: int) -> Any:
        """A fresh array of this many bytes, from the library's own allocator for its GPU."""
        raise Unsupported(f"the {self.name} backend has no arrays on a GPU")


def result_dtype(op: str, common: DType, quotient: str = "float64") -> DType:
    """The operands' common dtype, unless integers are divided."""
    return np.dtype(quotient) if op == "divide" and not is_inexact(common) else common


def tf32_is_overridden() -> bool:
    """NVIDIA's own libraries obey this over any setting."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


def limited_pools(count: int) -> AbstractContextManager[Any]:
    """Sizes the pools of OpenMP and BLAS, from now until it is closed."""
    import threadpoolctl

    controller = threadpoolctl.ThreadpoolController()
    if not controller.lib_controllers:
        raise Unsupported("there is no OpenMP or BLAS thread pool whose size can be set")
    return controller.limit(limits=count)


def call_with(
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    old: Sequence[Any],
    new: Sequence[Any],
) -> list[Any]:
    """The outputs of `fn`, with each of `new` standing in for that very object of `old`."""
    stand_ins = {id(a): b for a, b in zip(old, new, strict=True)}
    arguments, options = replaced(
        (list(inputs), dict(kwargs or {})), lambda leaf: stand_ins.get(id(leaf), leaf)
    )
    result = fn(*arguments, **options)
    if isinstance(result, tuple | list):
        return list(result)
    return [] if result is None else [result]

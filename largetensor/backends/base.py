"""What the engine and the catalog need of an array library."""

import abc
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from largetensor.model.dtypes import Array, DType
from largetensor.model.errors import UsageError
from largetensor.model.nesting import replaced
from largetensor.model.tolerance import Arithmetic

Pullback = Callable[[Sequence[Any]], list[Any]]


class Unsupported(UsageError):
    """The backend lacks an operator, a dtype or a layout."""


class Trainable(np.ndarray[Any, Any]):
    """The values of an input that required a gradient, and must do so again in the kernel."""


class Backend(abc.ABC):
    name: str
    devices: tuple[str, ...] = ("cpu",)
    has_gradients = True
    float64_settings: Mapping[str, Any] = MappingProxyType({})  # without which it is narrowed

    @property
    @abc.abstractmethod
    def version(self) -> str: ...

    @property
    def operators(self) -> Any:
        """The library's own operators, under the names that the catalog calls."""
        raise Unsupported(
            f"the catalog has no cases for {self.name}, only for numpy. Test a {self.name} "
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

    @abc.abstractmethod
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

    def requires_grad(self, value: Any) -> bool:
        return False

    def settings(self) -> dict[str, Any]:
        """The library's global state in this thread, as far as it can change a result."""
        return {}

    def prepare(self, settings: Mapping[str, Any]) -> None:  # noqa: B027
        """Takes on a caller's settings, and starts what the library would start on first use."""

    def arithmetic(self) -> Arithmetic:
        """How it computes on its device under the present settings, which sets the tolerance."""
        return Arithmetic()

    def _measured_arithmetic(self, device: str) -> Arithmetic:
        return Arithmetic.measured(
            device, lambda a, b: self.to_numpy(self.from_numpy(a) @ self.from_numpy(b))
        )

    def reduce(self, value: Any) -> Any:
        """How to pickle an object of the library that cannot pickle itself, or None."""
        return None

    def caveats(self, expected: DType) -> list[str]:
        """What besides the kernel may explain a wrong output that should have this dtype."""
        return []

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def poison_pool(self, poison: int) -> None:  # noqa: B027
        """Keeps an old right answer from coming back in a buffer that the library recycles."""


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

"""What every backend has: a name, and the way between its library's arrays and NumPy's."""

import abc
import importlib
from typing import Any

import numpy as np

from largetensor.model.dtypes import Array, DType
from largetensor.model.quantities import MIB

# An ordinary array up to this size is copied where a library cannot share it.
LARGEST_COPY = 64 * MIB


class Trainable(np.ndarray[Any, Any]):
    """The values of an input that required a gradient, and must do so again in the kernel."""


class BackendCore(abc.ABC):
    name: str
    device = "cpu"  # the one that this object works on
    may_copy = False  # whether `from_numpy` may give a copy, which is then what gets verified

    @property
    def library(self) -> str:
        """What results and known failures go under."""
        return self.name

    @property
    @abc.abstractmethod
    def version(self) -> str: ...

    def __reduce__(self) -> Any:
        return importlib.import_module("largetensor.backends").get_backend, (self.name, self.device)

    @abc.abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether it is a dense array of this library, in a dtype that NumPy can hold."""

    @abc.abstractmethod
    def from_numpy(self, array: Array) -> Any:
        """The library's array over the same memory."""

    @abc.abstractmethod
    def to_numpy(self, value: Any) -> Any:
        """A finished result as a NumPy array over the same memory. Other values stay."""

    def operator_set_of(self, value: Any) -> str:
        """The name of the library's backend that makes arrays like this one, which it owns."""
        return self.name

    def holds(self, dtype: DType) -> bool:
        """Whether its arrays can have this dtype."""
        return True

    def finish(self) -> None:  # noqa: B027
        """Waits for the work that is still queued, and raises its errors."""

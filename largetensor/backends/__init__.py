"""One package for each array library. Nothing is imported until its backend is asked for."""

from collections.abc import Callable
from typing import Any

from largetensor.backends.base import Backend
from largetensor.backends.errors import Unsupported
from largetensor.backends.module import ModuleBackend
from largetensor.backends.operators import Operators
from largetensor.backends.registry import get_backend, imported_backends
from largetensor.memory import mocked, physical
from largetensor.memory.cuda import placing
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array
from largetensor.model.tensor import Tensor

__all__ = [
    "Backend",
    "ModuleBackend",
    "Operators",
    "Unsupported",
    "get_backend",
    "imported_backends",
    "to_library",
    "viewed",
]


def viewed(tensor: Tensor, array_of_root: Callable[[Tensor], Any]) -> Any:
    """The tensor as the strided view that it is of its root's array."""
    if tensor.view_of is None:
        return array_of_root(tensor)
    parent, view = viewed(tensor.view_of.parent, array_of_root), tensor.view_of.apply
    return parent.viewed(view) if isinstance(parent, DeviceArray) else view(parent)


def to_library(tensor: Tensor, name: str, device: str | None) -> Any:
    backend = get_backend(name, device)

    def place(root: Tensor) -> Array | DeviceArray:
        if gpu := backend.gpu:  # it must be writable, so it cannot alias
            return placing.physical(gpu, root)
        return (mocked if root.nbytes >= mocked.LARGE_ALLOCATION else physical).place(root)

    return backend.shared(viewed(tensor, place))

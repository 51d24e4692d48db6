"""One module for each array library. Nothing is imported until its backend is asked for."""

import importlib
from collections.abc import Callable
from typing import Any

from largetensor.backends.base import Backend
from largetensor.memory import mocked, physical
from largetensor.model.dtypes import Array
from largetensor.model.errors import unknown_choice
from largetensor.model.tensor import Tensor

NAMES = ("numpy",)


def get_backend(name: str, device: str | None = None) -> Backend:
    if not isinstance(name, str) or name.lower() not in NAMES:
        raise unknown_choice("backend", name, NAMES)
    backend: Backend = importlib.import_module(f"{__name__}.{name.lower()}").BACKEND
    if device is not None and device not in backend.devices:
        raise unknown_choice(f"{backend.name} device", device, backend.devices)
    return backend


def viewed(tensor: Tensor, array_of_root: Callable[[Tensor], Any]) -> Any:
    """The tensor as the strided view that it is of its root's array."""
    if tensor.view_of is None:
        return array_of_root(tensor)
    return tensor.view_of.apply(viewed(tensor.view_of.parent, array_of_root))


def to_library(tensor: Tensor, name: str, device: str | None) -> Any:
    def place(root: Tensor) -> Array:
        return (mocked if root.nbytes >= mocked.LARGE_ALLOCATION else physical).place(root)

    return get_backend(name, device).from_numpy(viewed(tensor, place))

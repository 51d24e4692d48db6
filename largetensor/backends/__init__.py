"""One module for each array library. Nothing is imported until its backend is asked for."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from largetensor.backends.base import Backend
from largetensor.memory import mocked, physical
from largetensor.model.dtypes import Array
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.tensor import Tensor

NAMES = ("numpy", "torch", "jax")


def get_backend(name: str, device: str | None = None) -> Backend:
    if not isinstance(name, str) or name.lower() not in NAMES:
        raise unknown_choice("backend", name, NAMES)
    name = name.lower()
    try:
        backend: Backend = importlib.import_module(f"{__name__}.{name}").BACKEND
    except (ImportError, AttributeError) as error:  # the latter from too old a version
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
        trouble = "is not installed" if is_absent else f"cannot be used ({error})"
        raise UsageError(
            f"the {name} backend needs {name}, which {trouble}. Run `pip install {name}`, or "
            f"install largetensor with its [{name}] extra"
        ) from error
    if device is not None and device not in backend.devices:
        raise unknown_choice(f"{backend.name} device", device, backend.devices)
    return backend


@functools.cache
def _usable(names: tuple[str, ...]) -> tuple[Backend, ...]:
    found = []
    for name in names:
        with contextlib.suppress(UsageError):  # it matters only to those who ask for it
            found.append(get_backend(name))
    return tuple(found)


def imported_backends() -> tuple[Backend, ...]:
    """Those whose library this process already uses. No other's arrays can be about."""
    return _usable(tuple(name for name in NAMES if sys.modules.get(name)))


def viewed(tensor: Tensor, array_of_root: Callable[[Tensor], Any]) -> Any:
    """The tensor as the strided view that it is of its root's array."""
    if tensor.view_of is None:
        return array_of_root(tensor)
    return tensor.view_of.apply(viewed(tensor.view_of.parent, array_of_root))


def to_library(tensor: Tensor, name: str, device: str | None) -> Any:
    def place(root: Tensor) -> Array:
        return (mocked if root.nbytes >= mocked.LARGE_ALLOCATION else physical).place(root)

    return get_backend(name, device).from_numpy(viewed(tensor, place))

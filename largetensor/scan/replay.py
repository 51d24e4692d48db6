"""From a recorded call back to a function and its arguments."""

import inspect
import os
import pickle
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.backends.triton import start_interpreter
from largetensor.scan.recorder.members import is_torch_module


class LoadedCall(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def prepare_device(device: str | None) -> None:
    """A package for GPUs may look for one as it is imported."""
    if device == INTERPRETER:
        os.environ["TRITON_INTERPRET"] = "1"
        start_interpreter()


def load_call(place: str, arguments: str) -> LoadedCall:
    """A method comes bound, so that its arguments have the places that users know."""
    fn = pkgutil.resolve_name(place)
    args, kwargs = pickle.loads(Path(arguments).read_bytes())
    owner, _, name = place.rpartition(".")
    kind = pkgutil.resolve_name(owner) if ":" in owner else None
    if not isinstance(kind, type) or not args:
        return LoadedCall(fn, args, kwargs)
    first, rest = args[0], args[1:]
    if isinstance(inspect.getattr_static(kind, name), classmethod):
        return LoadedCall(getattr(first, name), rest, kwargs)
    is_its_method = isinstance(first, kind) and getattr(type(first), name, None) is fn
    if not is_its_method or hasattr(kind, "__dlpack__"):  # an array's own method grows with it
        return LoadedCall(fn, args, kwargs)
    if name == "__call__" or (name == "forward" and is_torch_module(kind)):
        return LoadedCall(first, rest, kwargs)
    return LoadedCall(getattr(first, name), rest, kwargs)

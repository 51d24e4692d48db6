"""The handles inside the variables that a loop carries: tensors, tuples and block pointers."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from largetensor.backends.triton.tags import tag_of, tagged

Place = tuple[Any, ...]  # a variable's name, and the way from it to a handle


def copy_of(handle: Any, data: Any = None) -> Any:
    """With its tag, but without its formula."""
    data = handle.data if data is None else data
    return tagged(interpreter.TensorHandle(data, handle.dtype), tag_of(handle))


def _mapped(value: Any, place: Place, change: Callable[[Place, Any], Any]) -> Any:
    if isinstance(value, interpreter.TensorHandle):
        return change(place, value)
    if isinstance(value, list | tuple):
        parts = [_mapped(each, (*place, i), change) for i, each in enumerate(value)]
        if all(a is b for a, b in zip(parts, value, strict=True)):
            return value
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, tl.tensor):
        members = {"handle": value.handle}
    elif callable(value) or isinstance(value, tl.dtype | tl.constexpr):
        return value
    else:
        members = getattr(value, "__dict__", {})
    changed = {name: _mapped(each, (*place, name), change) for name, each in members.items()}
    if all(changed[name] is each for name, each in members.items()):
        return value
    value = copy.copy(value)
    vars(value).update(changed)
    return value


def handles_in(variables: Mapping[str, Any]) -> dict[Place, Any]:
    found: dict[Place, Any] = {}
    for name, value in variables.items():
        _mapped(value, (name,), found.setdefault)
    return found


def with_handles(variables: Mapping[str, Any], handles: Mapping[Place, Any]) -> dict[str, Any]:
    return {name: _mapped(value, (name,), handles.get) for name, value in variables.items()}

"""All that tells one call from another, apart from the values in its arrays and its floats.

Every recorded call pays for this, so a signature is nested tuples of what the arguments already
hold. `as_json` is for the few that are new.
"""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from largetensor.scan.recorder.stand_ins import StandIn

_MOST_MEMBERS = 64
_DEEPEST = 5
_LONGEST_TEXT, _LONGEST_CALL = 60, 200

Describe = Callable[[Any, int], Any]


def _itself(value: Any, depth: int) -> Any:
    return value


def _constant(value: Any, depth: int) -> Any:
    return ("text", repr(value)[:_LONGEST_TEXT])


def _number(value: Any, depth: int) -> Any:
    return ("text", type(value).__name__)


def _function(value: Any, depth: int) -> Any:
    return ("text", getattr(value, "__name__", "a function"))


def _numpy_array(value: Any, depth: int) -> Any:
    return ("array", "numpy", value.dtype, value.shape, value.strides, False, "cpu")


def _torch_tensor(value: Any, depth: int) -> Any:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():  # whatever else is watching must not see this
        if value.layout is not torch.strided or value.is_nested or value.is_meta:
            return ("text", "a tensor that is not dense")
        is_trained = value.requires_grad and torch.is_grad_enabled()
        device = "cuda" if value.is_cuda else "cpu"
        return ("array", "torch", value.dtype, value.shape, value.stride(), is_trained, device)


def _other_array(value: Any, depth: int) -> Any:
    library = type(value).__module__.partition(".")[0].removesuffix("lib")  # as in jaxlib
    device = "cuda" if "cuda" in str(getattr(value, "device", "")).lower() else "cpu"
    return ("array", library, str(value.dtype), tuple(map(int, value.shape)), (), False, device)


def _sequence(value: Any, depth: int) -> Any:
    if len(value) > _MOST_MEMBERS or depth > _DEEPEST:
        return ("long", len(value), describe(value[0], _DEEPEST + 1) if depth <= _DEEPEST else None)
    return ("list", *[describe(each, depth + 1) for each in value])


def _named(members: Any, depth: int) -> Any:
    if len(members) > _MOST_MEMBERS or depth > _DEEPEST:
        return ()
    return [
        (name if type(name) is str else "?", describe(each, depth + 1))
        for name, each in members.items()
        if not (isinstance(each, dict) and not each)  # an nn.Module has a dozen
    ]


def _mapping(value: Any, depth: int) -> Any:
    return ("dict", *_named(value, depth))


def _object(value: Any, depth: int) -> Any:
    return (
        "object",
        type(value).__name__,
        *_named(object.__getattribute__(value, "__dict__"), depth),
    )


def _choose(kind: type) -> Describe:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and issubclass(kind, numpy.ndarray):
        return _numpy_array
    if numpy and issubclass(kind, numpy.generic):
        return (lambda value, _: int(value)) if issubclass(kind, numpy.integer) else _number
    if torch and issubclass(kind, torch.Tensor):
        return _torch_tensor
    if hasattr(kind, "__dlpack__") and hasattr(kind, "shape"):
        return _other_array
    if issubclass(kind, list | tuple):
        return _sequence
    if issubclass(kind, dict):
        return _mapping
    if issubclass(kind, type | FunctionType | BuiltinFunctionType | ModuleType | StandIn):
        return _function
    if issubclass(kind, enum.Enum | str) or kind.__name__.lower().endswith(("dtype", "_format")):
        return _constant
    return _object if kind.__dictoffset__ and kind.__name__ != "ufunc" else _unknown


def _unknown(value: Any, depth: int) -> Any:
    return _function(value, depth) if callable(value) else _number(value, depth)


_BY_TYPE: dict[type, Describe] = {
    **dict.fromkeys([int, type(None)], _itself),
    **dict.fromkeys([bool, str, slice, type(...)], _constant),
    **dict.fromkeys([float, complex], _number),
}


def describe(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if kind not in _BY_TYPE:
        _BY_TYPE[kind] = _choose(kind)
    return _BY_TYPE[kind](value, depth)


def signature_of(args: Any, kwargs: Any) -> Any:
    positional = tuple([describe(each) for each in args])
    if not kwargs:
        return positional, ()
    return positional, tuple([(name, describe(each)) for name, each in kwargs.items()])


def _layout(shape: Any, strides: Any, step: int) -> str:
    """Empty for the usual one. It says nothing of the lengths."""
    axes = [axis for axis, length in enumerate(shape) if length > 1] if strides else []
    order = sorted(axes, key=lambda axis: -abs(strides[axis]))
    words = [] if order == axes else [f"order {''.join(map(str, order))}"]
    for axis in reversed(order):
        if strides[axis] != step:
            kind = "strided" if strides[axis] > 0 else "reversed" if strides[axis] else "broadcast"
            words.append(f"{kind} {axis}")
        step = abs(strides[axis]) * shape[axis] or step
    return ", ".join(words)


def as_json(part: Any) -> Any:
    """With each array as a dict."""
    if not isinstance(part, tuple):
        return part
    if len(part) != 7 or part[0] != "array":
        return [as_json(each) for each in part]
    _, library, dtype, shape, strides, is_trained, device = part
    itemsize = getattr(dtype, "itemsize", 4)
    return {
        "library": library,
        "dtype": str(dtype).removeprefix("torch.")[:_LONGEST_TEXT],
        "itemsize": itemsize,
        "shape": [int(length) for length in shape],
        "layout": _layout(shape, strides, itemsize if library == "numpy" else 1),
        "is_trained": is_trained,
        "device": device,
    }


def arrays_in(part: Any, in_objects: bool = False) -> list[dict[str, Any]]:
    """Of a signature as JSON. Those in an object, such as a layer's weights, do not grow."""
    if isinstance(part, list) and (in_objects or part[:1] != ["object"]):
        return [array for each in part for array in arrays_in(each, in_objects)]
    return [part] if isinstance(part, dict) else []


def bytes_of(signature: Any) -> int:
    arrays = arrays_in(signature, in_objects=True)
    return sum(math.prod(each["shape"]) * each["itemsize"] for each in arrays)


def _shown(value: Any) -> str:
    if isinstance(value, float | complex):
        return f"{value:g}"
    part = as_json(describe(value))
    if isinstance(part, dict):
        layout = f" ({part['layout']})" if part["layout"] else ""
        return f"{part['dtype']}{part['shape']}{layout}"
    if not isinstance(part, list):
        return str(part)
    if part[0] == "list":
        return f"[{', '.join(map(_shown, value))}]"
    return {"long": "[...]", "dict": "{...}"}.get(part[0]) or part[1]


def shown_arguments(args: Any, kwargs: Any) -> str:
    shown = [*map(_shown, args), *(f"{name}={_shown(value)}" for name, value in kwargs.items())]
    return ", ".join(shown)[:_LONGEST_CALL]

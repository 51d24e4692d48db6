"""The map law: an elementwise function of tensors is that function of their aligned cores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, DType, is_float, is_integer, is_ml_float, parse_dtype
from largetensor.model.tensor import Tensor, common_traits
from largetensor.model.traits import moved

_ADDITIVE = (np.add, np.subtract, np.negative, np.positive)


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor.from_array(value)


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    shape = []
    for d in range(-max(map(len, shapes), default=0), 0):
        lengths = {each[d] for each in shapes if len(each) >= -d} - {1}
        if len(lengths) > 1:
            raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
        shape.append(lengths.pop() if lengths else 1)
    return tuple(shape)


def broadcast_to(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if tensor.shape == tuple(shape):
        return tensor
    if broadcast_shape([tensor.shape, shape]) != tuple(shape):
        raise ValueError(f"shape {tensor.shape} does not broadcast to {tuple(shape)}")
    added = len(shape) - tensor.ndim
    axes = [
        tensor.axes[d - added] if d >= added and tensor.shape[d - added] != 1 else Axis(length, 1)
        for d, length in enumerate(shape)
    ]
    origin = np.zeros(1, np.int64)

    def function(*coords: Array) -> Array:
        own = zip(coords[added:], tensor.shape, strict=True)
        return tensor.at(*(origin if length == 1 else c for c, length in own))

    places = {d: d + added for d, length in enumerate(tensor.shape) if length != 1}
    return Tensor(axes, tensor.dtype, function, tensor.traits and moved(tensor.traits, places))


def common_axes(tensors: Sequence[Tensor]) -> list[Axis]:
    return [Axis.common(axes) for axes in zip(*(tensor.axes for tensor in tensors), strict=True)]


def _operand(value: Any) -> Any:
    """Scalars stay scalars, so that NumPy promotes them as it would beside a real array."""
    if isinstance(value, Tensor):
        return value if value.ndim else value.at()
    return value if np.ndim(value) == 0 else Tensor.from_array(value)


def _unpromoted(result: DType, operands: Sequence[Any]) -> DType:
    """NumPy computes what ml_dtypes lacks, such as `clip`, in a wider float. Libraries do not."""
    given = {each.dtype for each in operands if hasattr(each, "dtype")} - {np.dtype(bool)}
    only = given.pop() if len(given) == 1 else result
    return only if is_ml_float(only) and is_float(result) else result


def apply(function: Callable[..., Any], *operands: Any, **options: Any) -> Tensor:
    values = [_operand(each) for each in operands]
    shape = broadcast_shape([each.shape for each in values if isinstance(each, Tensor)])
    values = [broadcast_to(each, shape) if isinstance(each, Tensor) else each for each in values]
    tensors = [each for each in values if isinstance(each, Tensor)]

    def call(read: Callable[[Tensor], Array]) -> Any:
        return function(*(read(v) if isinstance(v, Tensor) else v for v in values), **options)

    with np.errstate(all="ignore"):
        dtype = np.asarray(call(lambda tensor: np.empty(0, tensor.dtype))).dtype
    if options.get("dtype") is None:
        dtype = _unpromoted(dtype, values)
    axes = common_axes(tensors)
    ramps = [tensor for tensor in tensors if tensor.ramps]
    linear = function in _ADDITIVE or (function is np.multiply and len(ramps) == 1)
    if not (linear and is_integer(dtype) and all(ramp.dtype == dtype for ramp in ramps)):
        axes = [axis.without_ramp() for axis in axes]
    traits = common_traits(tensors)
    result = Tensor(axes, dtype, lambda *coords: call(lambda tensor: tensor.at(*coords)), traits)
    if all(tensor.formula for tensor in tensors):
        result.formula = lambda *coords: call(lambda tensor: tensor.by_formula(*coords))
    if tensors and all(tensor.same_stream for tensor in tensors):
        streams = [each.same_stream if isinstance(each, Tensor) else each for each in values]
        if all(each.shape == (result.size,) for each in streams if isinstance(each, Tensor)):
            result.same_stream = apply(function, *streams, **options)
    return result


def astype(tensor: Tensor, dtype: Any) -> Tensor:
    target = parse_dtype(dtype)
    # Narrowing wraps both the values and the step, so a ramp survives it.
    narrows = is_integer(tensor.dtype) and is_integer(target)
    narrows = narrows and target.itemsize <= tensor.dtype.itemsize
    axes = tensor.axes if narrows else [axis.without_ramp() for axis in tensor.axes]
    result = Tensor(axes, target, tensor.at, tensor.traits)
    result.formula = tensor.by_formula if tensor.formula else None
    result.same_stream = astype(tensor.same_stream, target) if tensor.same_stream else None
    return result

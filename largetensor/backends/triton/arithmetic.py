"""Where the interpreter computes otherwise than a GPU: short floats and scalars."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from largetensor.backends.triton.tags import Tag, tag_of, tagged
from largetensor.model.dtypes import Array, DType, float_info, parse_dtype

_BFLOAT16 = parse_dtype("bfloat16")
_FLOAT8 = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}
Handle = interpreter.TensorHandle

# The builder's operations that work out a float. The others only move bits.
COMPUTING = (
    *("fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "fma", "precise_divf", "approx_divf"),
    *("minimumf", "maximumf", "minnumf", "maxnumf", "clampf", "dot", "fcmp", "floor", "ceil"),
    *("exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "precise_sqrt", "rsqrt"),
)
CASTS = ("si_to_fp", "ui_to_fp", "fp_to_si", "fp_to_ui", "fp_ext", "fp_trunc", "fp_to_fp")


def _is_bfloat16(value: Any) -> bool:
    return isinstance(value, Handle) and value.data.dtype == np.uint16 and value.dtype.is_bf16()


def widened(value: Any) -> Any:
    if not _is_bfloat16(value):
        return value
    return Handle(value.data.view(_BFLOAT16).astype(np.float32), tl.float32, dict(value.attr))


def narrowed(handle: Any) -> Any:
    """To the nearest, where Triton's interpreter would cut digits off."""
    return Handle(handle.data.astype(_BFLOAT16).view(np.uint16), tl.bfloat16, dict(handle.attr))


def _saturated(values: Array, dtype: DType) -> Array:
    """The bits of a float8. Triton's interpreter loses the carry when it rounds up."""
    largest = float(float_info(dtype).max)
    return np.clip(values, -largest, largest).astype(dtype).view(np.uint8)


def computing(method: Callable[..., Any]) -> Callable[..., Any]:
    def in_float32(builder: Any, *arguments: Any) -> Any:
        if not any(map(_is_bfloat16, arguments)):
            return method(builder, *arguments)
        result = method(builder, *map(widened, arguments))
        if result.data.dtype == bool:
            return result
        # A product takes its accumulator's type, which comes last.
        last = [each for each in arguments if isinstance(each, Handle)][-1]
        return narrowed(result) if _is_bfloat16(last) else result

    return in_float32


def comparing(method: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter gives the answer its operands' type, so a broadcast would make it numbers."""
    return lambda *arguments: Handle(method(*arguments).data.astype(bool, copy=False), tl.int1)


def casting(method: Callable[..., Any]) -> Callable[..., Any]:
    def through_float32(builder: Any, source: Any, target: Any, *rounding: Any) -> Any:
        is_truncated = any("RTZ" in str(each) for each in rounding)
        if name := _FLOAT8.get(source.dtype.scalar.name):
            values = Handle(source.data.view(parse_dtype(name)).astype(np.float32), tl.float32)
            if not (target.scalar.is_fp8() or target.scalar.is_bf16()):
                return builder.cast_impl(values, target)
            source = values
        if (name := _FLOAT8.get(target.scalar.name)) and not is_truncated:
            return Handle(_saturated(widened(source).data, parse_dtype(name)), target.scalar)
        if target.scalar.is_bf16() and not is_truncated:
            if source.dtype.is_fp8():
                source = method(builder, source, tl.float32, *rounding)
            return narrowed(widened(source))
        if _is_bfloat16(source) and not target.scalar.is_fp8():
            return builder.cast_impl(widened(source), target)
        return method(builder, widened(source), target, *rounding)

    return through_float32


def reducing(apply: Callable[..., Any]) -> Callable[..., Any]:
    """Reductions and scans bypass the builder, so they pass tags on here too."""

    def retyped(tensor: Any, handle: Any) -> Any:
        kind = handle.dtype
        return tl.tensor(handle, tensor.type.with_element_ty(kind) if tensor.shape else kind)

    def in_float32(operation: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple):
            return in_float32(operation, (inputs,))[0]
        narrow = [_is_bfloat16(each.handle) for each in inputs]
        wide = [
            retyped(x, widened(x.handle)) if n else x for x, n in zip(inputs, narrow, strict=True)
        ]
        results = apply(operation, tuple(wide))
        tagged(tuple(each.handle for each in results), tag_of([each.handle for each in inputs]))
        pairs = zip(results, narrow, strict=True)
        return tuple(retyped(x, narrowed(x.handle)) if n else x for x, n in pairs)

    return in_float32


def as_tensor(value: Any) -> Any:
    return interpreter.interpreter_semantic.to_tensor(value)


def create_elementwise(builder: Any, compute: Callable[..., Any], kind: Any, *handles: Any) -> Any:
    """One more of the builder's operations, for what NumPy computes in place of a GPU."""
    inputs = [widened(each).data for each in handles]
    shape = np.broadcast_shapes((1,), *(each.shape for each in inputs))
    data = np.broadcast_to(compute(*inputs), shape)
    if kind.is_bf16():
        return narrowed(Handle(data.astype(np.float32), tl.float32))
    return Handle(data.astype(interpreter._get_np_dtype(kind)), kind)


def elementwise(compute: Callable[..., Any], tensors: Sequence[Any], kind: Any) -> Any:
    builder = interpreter.interpreter_builder
    handle = builder.create_elementwise(compute, kind, *(each.handle for each in tensors))
    shape = np.broadcast_shapes(*(tuple(map(int, each.shape)) for each in tensors))
    return tl.tensor(handle, tl.block_type(kind, list(shape)) if shape else kind)


def scalar(name: str, value: bool | int | float, declared: str) -> Any:
    """Of the type that a GPU gives it: the declared one, or else the first of these that fits."""
    if isinstance(value, bool | float):
        kind = tl.int1 if isinstance(value, bool) else tl.float32
    else:
        kind = tl.int32 if -(2**31) <= value < 2**31 else tl.int64 if value < 2**63 else tl.uint64
    if declared[:1] in ("i", "u", "f") and declared.lstrip("iufp").isdigit():
        kind = tl.str_to_ty(declared, None)
    handle = Handle(np.array([value]).astype(interpreter._get_np_dtype(kind)), kind)
    if kind.is_int() and handle.data[0] != value:
        tagged(handle, Tag(f"the argument `{name}: tl.{kind}`, which cannot hold {value:,}"))
    return tl.tensor(handle, kind)

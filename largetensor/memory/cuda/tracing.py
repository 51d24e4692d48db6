"""Turns NumPy arithmetic into CUDA source, by running it on values that only stand for arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from largetensor.model.dtypes import DType

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}
PRELUDE = """
template <class T> struct Complex {
    T x, y;
    __device__ Complex(T x, T y = 0) : x(x), y(y) {}
    template <class U> __device__ Complex(Complex<U> z) : x(z.x), y(z.y) {}
    __device__ Complex operator+(Complex z) const { return {x + z.x, y + z.y}; }
    __device__ Complex operator-(Complex z) const { return {x - z.x, y - z.y}; }
    __device__ Complex operator*(Complex z) const { return {x * z.x - y * z.y, x * z.y + y * z.x}; }
    __device__ Complex operator-() const { return {-x, -y}; }
    __device__ Complex raised() const { return {T(exp(x) * cos(y)), T(exp(x) * sin(y))}; }
};
"""
_COMPARISONS: dict[Any, str] = {
    np.less: "{0} < {1}",
    np.less_equal: "{0} <= {1}",
    np.greater: "{0} > {1}",
    np.greater_equal: "{0} >= {1}",
    np.equal: "{0} == {1}",
    np.not_equal: "{0} != {1}",
}
_ARITHMETIC: dict[Any, str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.negative: "-{0}",
    np.square: "{0} * {0}",
}
_OF_FLOATS: dict[Any, str] = {
    **_ARITHMETIC,
    **{getattr(np, f): f + "({0})" for f in ("sqrt", "exp", "log", "sin", "cos", "tanh", "floor")},
    np.true_divide: "{0} / {1}",
    np.power: "pow({0}, {1})",
    np.absolute: "fabs({0})",
}
# C leaves a signed overflow undefined, and rounds a quotient toward zero.
_ROUNDS_UP = "({0} % {1} != 0 && ({0} < 0) != ({1} < 0))"
_OF_INTEGERS: dict[Any, str] = {
    **{ufunc: text.replace("{", "(unsigned long long){") for ufunc, text in _ARITHMETIC.items()},
    np.floor_divide: "{1} == 0 ? 0 : {0} / {1} - " + _ROUNDS_UP,
    np.remainder: "{1} == 0 ? 0 : {0} % {1} + {1} * " + _ROUNDS_UP,
    np.absolute: "{0} < 0 ? -(unsigned long long){0} : {0}",
    np.minimum: "{0} < {1} ? {0} : {1}",
    np.maximum: "{0} > {1} ? {0} : {1}",
}
_BITWISE: dict[Any, str] = {np.bitwise_and: "{0} & {1}", np.bitwise_or: "{0} | {1}"}
_BY_KIND = {
    "b": _COMPARISONS | _BITWISE,
    "i": _COMPARISONS | _BITWISE | _OF_INTEGERS,
    "u": _COMPARISONS | _BITWISE | _OF_INTEGERS,
    "f": _COMPARISONS | _OF_FLOATS,
    "c": _ARITHMETIC | {np.exp: "{0}.raised()"},
}


# These differ from NumPy's in the last place.
_APPROXIMATE = (np.exp, np.log, np.sin, np.cos, np.tanh, np.power)


@dataclass
class Trace:
    statements: list[str] = field(default_factory=list)
    is_exact: bool = True  # whether the GPU gives the host's values to the last bit


class Untraceable(TypeError):
    """The function does something that has no counterpart here."""


def _sample(value: Any) -> Any:
    """What NumPy promotes as it would the value."""
    if isinstance(value, Traced):
        return np.ones(1, value.dtype)
    if np.ndim(value):
        raise Untraceable("an array")
    return value


def _c_type(dtype: DType) -> str:
    if dtype.name not in C_TYPES:
        raise Untraceable(dtype.name)
    return C_TYPES[dtype.name]


def _expression(value: Any, dtype: DType) -> str:
    if isinstance(value, Traced):
        if value.dtype.kind == "c" and dtype.kind != "c":
            raise Untraceable("a complex number as a real one")
        return f"(({_c_type(dtype)}){value.name})"
    number = np.asarray(value).astype(dtype).item()
    if dtype.kind == "c":
        parts = (_expression(part, np.dtype(float)) for part in (number.real, number.imag))
        return f"{_c_type(dtype)}({', '.join(parts)})"
    if not math.isfinite(number) or (dtype.kind != "f" and number != value):
        raise Untraceable(repr(value))
    text = number.hex() if dtype.kind == "f" else f"{number % 2**64}ULL"
    return f"(({_c_type(dtype)})({text}))"


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A variable of the kernel, whose statements gather in `trace`."""

    def __init__(self, trace: Trace, expression: str, dtype: DType) -> None:
        self._trace, self.dtype, self.name = trace, dtype, f"v{len(trace.statements)}"
        trace.statements.append(f"const {_c_type(dtype)} {self.name} = {expression};")

    def __bool__(self) -> bool:
        raise Untraceable("a branch")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise Untraceable("its values")

    def astype(self, dtype: Any) -> Traced:
        target = np.dtype(dtype)
        if self.dtype.kind == "f" and target.kind in "iu":  # each has its own way to overflow
            self._trace.is_exact = False
        return Traced(self._trace, _expression(self, target), target)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Traced:
        if method != "__call__" or options or ufunc.nout != 1:
            raise Untraceable(ufunc.__name__)
        samples = [_sample(each) for each in inputs]
        result = ufunc(*samples).dtype
        working = np.result_type(*samples) if ufunc in _COMPARISONS else result
        if (text := _BY_KIND.get(working.kind, {}).get(ufunc)) is None:
            raise Untraceable(f"{ufunc.__name__} of {working}")
        if ufunc in _APPROXIMATE or working.kind == "c":
            self._trace.is_exact = False
        return Traced(self._trace, text.format(*(_expression(e, working) for e in inputs)), result)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Traced:
        if function is not np.where or len(inputs) != 3:
            raise Untraceable(function.__name__)
        result = np.where(*map(_sample, inputs)).dtype
        condition = _expression(inputs[0] != 0, np.dtype(bool))
        chosen, other = (_expression(each, result) for each in inputs[1:])
        return Traced(self._trace, f"{condition} ? {chosen} : {other}", result)

"""CUDA's library of mathematical functions, which the interpreter lacks."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.arithmetic import as_tensor, elementwise
from largetensor.backends.triton.tags import source_line
from largetensor.model.dtypes import Array


def _by_torch(name: str) -> Callable[..., Array]:
    def compute(values: Array) -> Array:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return getattr(torch.special, name)(torch.from_numpy(np.array(values))).numpy()

    return compute


def _half_away(values: Array) -> Array:
    whole = np.trunc(values)
    return whole + np.copysign(np.abs(values - whole) >= 0.5, values)


def _bits(values: Array) -> Array:
    """Along a new last axis, from the highest."""
    places = np.arange(8 * values.itemsize, dtype=values.dtype)[::-1]
    return (values[..., None] >> places) & 1


def _leading_zeros(bits: Array) -> Array:
    return (bits.cumsum(-1) == 0).sum(-1)


_erfinv, _lgamma = _by_torch("erfinv"), _by_torch("gammaln")
# These give the type of their first argument.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint"),
            *("abs", "fmod", "copysign", "nextafter", "ldexp", "add"),
        )
    },
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asinh", "acosh", "atanh")},
    **{name: _by_torch(name) for name in ("erf", "erfc", "erfcx")},
    **{name: _by_torch(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **{f"cyl_bessel_{name}": _by_torch(name) for name in ("i0", "i1")},
    "erfinv": _erfinv,
    "erfcinv": lambda x: _erfinv(1 - x.astype(np.float64)),
    "normcdf": _by_torch("ndtr"),
    "normcdfinv": _by_torch("ndtri"),
    "lgamma": _lgamma,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "divide": np.divide,
    "pow": np.power,
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: np.power(10, x),
    "sinpi": lambda x: np.sin(np.pi * x.astype(np.float64)),
    "cospi": lambda x: np.cos(np.pi * x.astype(np.float64)),
    "nearbyint": np.rint,
    "round": _half_away,
    "scalbn": np.ldexp,
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
}
_WITH_OWN_TYPE: dict[str, tuple[Callable[..., Any], Any]] = {
    "isnan": (np.isnan, tl.int1),
    "isinf": (np.isinf, tl.int1),
    "finitef": (np.isfinite, tl.int1),
    "isfinited": (np.isfinite, tl.int1),
    "signbit": (np.signbit, tl.int32),
    "llrint": (np.rint, tl.int64),
    "llround": (_half_away, tl.int64),
    "popc": (lambda x: _bits(x).sum(-1), tl.int32),
    "clz": (lambda x: _leading_zeros(_bits(x)), tl.int32),
    "ffs": (lambda x: (_leading_zeros(_bits(x)[..., ::-1]) + 1) * (x != 0), tl.int32),
    "float_as_int": (lambda x: x.view(np.int32), tl.int32),
    "float_as_uint": (lambda x: x.view(np.uint32), tl.uint32),
    "int_as_float": (lambda x: x.view(np.float32), tl.float32),
    "uint_as_float": (lambda x: x.view(np.float32), tl.float32),
    **{
        f"{source}2{name}_{mode}": (rounded, kind)
        for source in ("float", "double")
        for name, kind in {"int": tl.int32, "ll": tl.int64}.items()
        for mode, rounded in {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}.items()
    },
}


def _toward(mode: str, exact: Callable[..., Any], *values: Array) -> Array:
    """A float32 that is rounded to zero, down or up. A float64 is rounded to the nearest."""
    wide = exact(*(each.astype(np.float64) for each in values))
    near = wide.astype(values[0].dtype)
    goal = {"rz": 0, "rd": -np.inf, "ru": np.inf}[mode]
    is_past = {"rz": abs(near) > abs(wide), "rd": near > wide, "ru": near < wide}[mode]
    return np.where(is_past, np.nextafter(near, near.dtype.type(goal)), near)


def _function(name: str) -> Callable[..., Any]:
    plain, _, mode = re.sub(r"^fast_(\w+)f$", r"\1", name).partition("_r")
    compute, kind = _WITH_OWN_TYPE.get(name, (FUNCTIONS.get(plain), None))
    if compute and not kind and mode not in ("", "n"):
        compute = functools.partial(_toward, f"r{mode}", compute)

    def call(*arguments: Any, **_: Any) -> Any:
        if compute is None:
            raise Unsupported(f"{source_line()} calls libdevice.{name}, which needs a GPU")
        tensors = [as_tensor(each) for each in arguments]
        return elementwise(compute, tensors, kind or tensors[0].dtype)

    return call


def install() -> None:
    for module in (libdevice, cuda_libdevice):
        for name, _ in inspect.getmembers(module, inspect.isfunction):
            setattr(module, name, _function(name))

"""`Virtual`, the tensor that users hold: a recipe, and its closed form once N is known."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from largetensor.model import sources
from largetensor.model.dtypes import Array, DType, is_integer, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.laws import elementwise, move, patch, weighted
from largetensor.model.laws.selection import in_range
from largetensor.model.nesting import leaves, replaced
from largetensor.model.patterns import Constant, Pattern
from largetensor.model.symbols import Derived, SizeExpression
from largetensor.model.tensor import Tensor


class Source(NamedTuple):
    """The recipe `make(setting, shape, dtype, *arguments)`."""

    make: Callable[..., Tensor]
    shape: tuple[Any, ...]
    dtype: DType
    arguments: tuple[Any, ...]
    seed: int | None = None


class Operation(NamedTuple):
    """The recipe `law(*arguments, **options)`, with tensors for the virtual ones among them."""

    law: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def waits_for_n(value: Any) -> bool:
    if isinstance(value, Pattern | Constant):
        return waits_for_n(list(vars(value).values()))
    if isinstance(value, list | tuple | dict | slice):
        return any(map(waits_for_n, leaves(value)))
    return isinstance(value, SizeExpression | Derived) or (
        isinstance(value, Virtual) and value.pending
    )


def tensors_in(value: Any) -> Any:
    return replaced(value, lambda leaf: leaf.tensor if isinstance(leaf, Virtual) else leaf)


def tensor_of(value: Any) -> Tensor:
    """Of a virtual tensor, an array or a number."""
    return elementwise.as_tensor(tensors_in(value))


def derive(law: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Applies a law to virtual tensors: now, or when N is chosen. No axes left gives a scalar."""
    result = Virtual(Operation(law, arguments, options))
    is_scalar = not result.pending and result.ndim == 0 and law is not elementwise.astype
    return result.tensor.at()[()] if is_scalar else result


def _output_of(position: int, function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    return function(*operands, **options)[position]


def _with_keywords(function: Callable[..., Any], names: list[str], *operands: Any) -> Any:
    split = len(operands) - len(names)
    return function(*operands[:split], **dict(zip(names, operands[split:], strict=True)))


_REDUCTIONS = {
    np.sum: "sum",
    np.mean: "mean",
    np.min: "min",
    np.amin: "min",
    np.max: "max",
    np.amax: "max",
    np.argmin: "argmin",
    np.argmax: "argmax",
}
_ELEMENTWISE = {
    *(np.where, np.clip, np.round, np.around, np.fix, np.real, np.imag, np.angle, np.sinc, np.i0),
    *(np.isclose, np.nan_to_num, np.isposinf, np.isneginf, np.isreal, np.iscomplex),
}


def _no_closed_form(name: str) -> TypeError:
    return TypeError(
        f"{name} has no closed form on a virtual tensor. These have: elementwise functions, "
        "indexing, moving axes, astype, updated, sum, mean, min, max, argmin and argmax. Describe "
        "anything else with lt.formula, or get a real array with .to('numpy')"
    )


class Virtual(np.lib.mixins.NDArrayOperatorsMixin):
    """A procedural tensor. It allocates nothing, and operations on it give another."""

    def __init__(self, recipe: Source | Operation | Tensor) -> None:
        self.recipe = recipe
        self._tensor: Tensor | None = None
        if isinstance(recipe, Tensor):
            self._tensor = recipe
        elif waits_for_n(tuple(recipe)):
            return
        elif isinstance(recipe, Source):
            setting = sources.Setting(sources.period_for([recipe.shape]), recipe.seed or 0)
            self._tensor = recipe.make(setting, recipe.shape, recipe.dtype, *recipe.arguments)
        else:
            self._tensor = recipe.law(*tensors_in(recipe.arguments), **tensors_in(recipe.options))

    def __reduce__(self) -> tuple[Any, ...]:
        return Virtual, (self.recipe,)

    @property
    def pending(self) -> bool:
        """Whether it still waits for N."""
        return self._tensor is None

    @property
    def tensor(self) -> Tensor:
        if self._tensor is None:
            raise UsageError(
                "this tensor depends on lt.N, which has a value only inside lt.check. In `expect`, "
                "use the arguments that it is given; elsewhere, give the length as a number"
            )
        return self._tensor

    @property
    def _known(self) -> Source | Tensor:
        return self.recipe if isinstance(self.recipe, Source) else self.tensor

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._known.shape

    @property
    def dtype(self) -> DType:
        return self._known.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return functools.reduce(lambda a, b: a * b, self.shape or (1,))

    @property
    def nbytes(self) -> Any:
        return self.size * self.dtype.itemsize

    def at(self, *coords: Any) -> Any:
        """The values at integer coordinates, or at arrays of them, which broadcast."""
        if len(coords) != self.ndim:
            raise IndexError(f"shape {self.shape} takes {self.ndim} coordinates, not {len(coords)}")
        arrays = [np.asarray(each) for each in coords]
        if not all(is_integer(each.dtype) or each.size == 0 for each in arrays):
            raise IndexError(f"coordinates must be 64-bit integers, not {coords!r}")
        inside = (in_range(np.atleast_1d(a), self.tensor.shape[d], d) for d, a in enumerate(arrays))
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
        return np.array(self.tensor.at(*inside)).reshape(shape)[()]

    def dense(self) -> Array:
        """An ordinary array of a small tensor."""
        return self.tensor.dense()

    def to(self, backend: str, device: str | None = None) -> Any:
        """That library's own writable array. A large one is on mocked memory, unless on a GPU."""
        from largetensor.backends import to_library

        return to_library(self.tensor, backend, device)

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        return derive(move.transpose, self, order or None)

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        return derive(move.reordered, self, np.swapaxes, axis1, axis2)

    def astype(self, dtype: Any) -> Any:
        return derive(elementwise.astype, self, parse_dtype(dtype))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max)

    def round(self, decimals: int = 0) -> Any:
        return derive(elementwise.apply, np.round, self, decimals=decimals)

    def conj(self) -> Any:
        return derive(elementwise.apply, np.conjugate, self)

    @property
    def real(self) -> Any:
        return derive(elementwise.apply, np.real, self)

    @property
    def imag(self) -> Any:
        return derive(elementwise.apply, np.imag, self)

    def __getitem__(self, key: Any) -> Any:
        return derive(move.index, self, key)

    def updated(self, indices: Any, values: Any) -> Any:
        """What `x[indices] = values` would leave."""
        return derive(patch.updated, self, indices, values)

    def sum(self, axis: weighted.Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return derive(weighted.total, self, axis, dtype, keepdims)

    def mean(self, axis: weighted.Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return derive(weighted.mean, self, axis, dtype, keepdims)

    def min(self, axis: weighted.Axes = None, *, keepdims: bool = False) -> Any:
        return derive(weighted.minimum, self, axis, keepdims)

    def max(self, axis: weighted.Axes = None, *, keepdims: bool = False) -> Any:
        return derive(weighted.maximum, self, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return derive(weighted.argmin, self, axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return derive(weighted.argmax, self, axis, keepdims)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature:
            raise _no_closed_form(f"numpy.{ufunc.__name__}.{method}".removesuffix(".__call__"))
        if {"out", "where"} & options.keys():
            raise _no_closed_form(f"numpy.{ufunc.__name__} with out= or where=")
        if ufunc.nout == 1:
            return derive(elementwise.apply, ufunc, *operands, **options)
        outputs = (functools.partial(_output_of, i, ufunc) for i in range(ufunc.nout))
        return tuple(derive(elementwise.apply, each, *operands, **options) for each in outputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in _REDUCTIONS and arguments:
            return getattr(self, _REDUCTIONS[function])(*arguments[1:], **options)
        if function in (np.transpose, np.swapaxes, np.moveaxis) and arguments:
            return derive(move.reordered, self, function, *arguments[1:], **options)
        finds_indices = function is np.where and len(arguments) == 1
        if function not in _ELEMENTWISE or finds_indices or "out" in options:
            raise _no_closed_form(f"{function.__module__}.{function.__name__}")
        call = functools.partial(_with_keywords, function, list(options))
        return derive(elementwise.apply, call, *arguments, *options.values())

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise _no_closed_form("Conversion to an array")

    def __iter__(self) -> NoReturn:
        raise _no_closed_form("Iteration")

    def __bool__(self) -> NoReturn:
        raise TypeError("a virtual tensor has no truth value; compare with lt.assert_matches")

    def __len__(self) -> int:
        return self.tensor.shape[0]

    def __repr__(self) -> str:
        if self.pending and isinstance(self.recipe, Operation):
            return "Virtual(depends on N)"
        return f"Virtual({self.shape}, {self.dtype})"


# A virtual tensor never changes, so `x += 1` rebinds the name.
for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "xor",
    "or",
):
    setattr(Virtual, f"__i{_name}__", getattr(Virtual, f"__{_name}__"))


def _source(
    make: Callable[..., Tensor], shape: Any, dtype: Any, *arguments: Any, seed: Any = None
) -> Virtual:
    if seed is not None and not isinstance(seed, numbers.Integral):
        raise UsageError(f"a seed must be a whole number, not {seed!r}")
    lengths = sources.checked_shape(shape, symbolic=SizeExpression)
    whole_seed = None if seed is None else int(seed)
    return Virtual(Source(make, lengths, parse_dtype(dtype), arguments, whole_seed))


Shape = int | SizeExpression | Sequence[int | SizeExpression]


def virtual(
    shape: Shape, dtype: Any, pattern: Pattern | Constant | None = None, seed: int | None = None
) -> Virtual:
    """A procedural tensor, whose seeded values cannot hide a wrapped index. It takes no memory.

    Its shape may have `lt.N`, the length that a check chooses. `pattern` keeps the values inside a
    domain: `lt.integers`, `lt.uniform`, `lt.mask` or `lt.constant`.

    >>> import largetensor as lt
    >>> lt.virtual((2**40, 8), "float32").sum(axis=0).shape
    (8,)
    """
    if not isinstance(pattern, Pattern | Constant | None):
        raise UsageError(
            f"{pattern!r} is not a pattern: use lt.integers, lt.uniform, lt.mask or lt.constant"
        )
    if pattern is not None and not waits_for_n(pattern):
        _source(sources.patterned, (), dtype, pattern)  # a misfit is reported here, not in a worker
    return _source(sources.patterned, shape, dtype, pattern, seed=seed)


def indices(
    shape: Shape, dtype: Any, into: int | SizeExpression, seed: int | None = None
) -> Virtual:
    """Distinct indices into an axis of length `into`: its ends, both sides of each boundary, and
    seeded others.

    >>> import largetensor as lt
    >>> ids = lt.indices((64,), "int64", into=2**33).dense()
    >>> int(ids.min()), int(ids.max())
    (0, 8589934591)
    """
    return _source(sources.indices, shape, dtype, into, seed=seed)


def formula(
    shape: Shape,
    dtype: Any,
    fn: Callable[..., Any],
    period: Any = None,
    breaks: Any = None,
    step: Any = None,
) -> Virtual:
    """`fn(*coords)`, evaluated everywhere unless it declares how each axis repeats.

    `period` is after how many indices the values repeat, `breaks` are where they start anew, and
    `step` is what each period adds to them.

    >>> import largetensor as lt
    >>> lt.formula((2**40,), "int8", lambda i: i % 3, period=3)[-4:].dense().tolist()
    [0, 1, 2, 0]
    """
    if not callable(fn):
        raise TypeError(f"lt.formula takes a function of the coordinates, not {fn!r}")
    return _source(sources.formula, shape, dtype, fn, period, breaks, step)


def empty(shape: Shape, dtype: Any) -> Virtual:
    """A poisoned buffer for a kernel to write. `lt.check` treats it as an output.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> x, out = lt.virtual((lt.N,), "int8"), lt.empty((lt.N,), "int8")
    >>> print(lt.check(np.negative, x, out, boundaries=[2**12]).verdict)
    passed
    """
    return _source(sources.empty, shape, dtype)


def with_n(value: Any, n: int) -> Any:
    """`value` with N put into the expressions and patterns inside it."""

    def resolve(leaf: Any) -> Any:
        if isinstance(leaf, Pattern | Constant):
            return dataclasses.replace(leaf, **with_n(vars(leaf), n))  # type: ignore[type-var]
        return leaf.at(n) if isinstance(leaf, SizeExpression) else leaf

    return replaced(value, resolve)

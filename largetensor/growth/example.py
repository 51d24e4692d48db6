"""A small call, taken apart into its arrays and its other values."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends import Backend, get_backend, imported_backends
from largetensor.engine.case import name_of
from largetensor.growth.layout import Strides
from largetensor.model.dtypes import DTYPES, ML_FLOATS, Array
from largetensor.model.errors import UsageError, safe_repr
from largetensor.model.nesting import leaves, replaced
from largetensor.model.quantities import MIB
from largetensor.model.virtual import Virtual, waits_for_n

_MOST_PARAMETERS, _MOST_PARAMETER_BYTES = 8, 16 * MIB


class AxisOf(NamedTuple):
    argument: int | str  # its position, or its keyword
    member: int | None  # which of the arrays in a list, tuple or dict, if it is inside one
    axis: int


@dataclass(frozen=True)
class ArrayPlace:
    """Stands for one of an example's arrays among its arguments."""

    index: int


@dataclass(frozen=True)
class NumberPlace:
    """Stands for a whole number, which may be a length."""

    index: int


@dataclass(frozen=True, eq=False)
class ExampleArray:
    argument: int | str
    member: int | None
    values: Array
    strides: Strides
    requires_grad: bool = False
    is_foreign: bool = False  # a NumPy array in a call of another library

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def _is_dense(value: Any, backend: Backend) -> bool:
    if isinstance(value, np.ndarray):  # a masked array or a matrix is more than its values
        is_plain = type(value) in (np.ndarray, np.memmap) and value.dtype.isnative
        return is_plain and value.dtype.name in DTYPES + ML_FLOATS
    return backend.owns(value)


def _module_backend(value: Any) -> Backend | None:
    """Of an array whose library has no backend of its own."""
    if isinstance(value, type | np.generic) or not hasattr(type(value), "__dlpack__"):
        return None
    parts = type(value).__module__.split(".")
    for count in range(1, len(parts) + 1):
        with contextlib.suppress(UsageError):
            if (backend := get_backend(".".join(parts[:count]))).owns(value):
                return backend
    return None


def _backend_of(values: Sequence[Any]) -> Backend:
    for value in (each for each in values if not isinstance(each, np.ndarray)):
        owner = next((each for each in imported_backends() if each.owns(value)), None)
        if owner := owner or _module_backend(value):
            return get_backend(owner.operator_set_of(value))
    return get_backend("numpy")


def _is_whole_number(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _plain(value: Any) -> Any:
    """A shape's own class, such as `torch.Size`, cannot hold `lt.N`."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()} if type(value) is dict else value
    if type(value) is list:
        return [_plain(each) for each in value]
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(_plain(each) for each in value)
    return value


def _takes_a_context(owner: Any) -> bool:
    """An autograd function's `forward` does, unless its class has a `setup_context`."""
    classes = owner.__mro__ if isinstance(owner, type) else ()
    return sum("setup_context" in vars(each) for each in classes) == 1


def _parameter_names(fn: Callable[..., Any]) -> list[str]:
    """Of a module, and of an autograd function's `apply`, they are those of `forward`."""
    owner = getattr(fn, "__self__", None) if name_of(fn) == "apply" else fn
    with contextlib.suppress(TypeError, ValueError):
        forward = getattr(owner, "forward", None)
        found = inspect.signature(forward if callable(forward) else fn).parameters.values()
        names = [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        return names[1:] if _takes_a_context(owner) else names
    return []


def _parameters(fn: Any, backend: Backend, arguments: Mapping[Any, Any]) -> dict[str, Any]:
    """A layer's arrays count as arguments, so that they can grow and their gradients are checked.
    Those of a whole model stay inside it."""
    found = backend.parameters_of(fn)
    if len(found) > _MOST_PARAMETERS or found.keys() & arguments.keys():
        return {}
    is_small = all(map(backend.owns, found.values())) and (
        sum(each.nbytes for each in found.values()) <= _MOST_PARAMETER_BYTES
    )
    return found if is_small else {}


def _described(value: Any) -> str:
    """The same in every process."""
    if value is None or isinstance(value, numbers.Number | str | bytes | np.dtype | type):
        return repr(value)
    if inspect.isroutine(value):
        return name_of(value)
    return re.sub(r" at 0x[0-9a-f]+", "", safe_repr(value))[:400]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Example:
    fn: Callable[..., Any]
    args: tuple[Any, ...]  # with places for the arrays and the whole numbers
    kwargs: dict[str, Any]
    arrays: tuple[ExampleArray, ...]
    numbers: tuple[Any, ...]
    backend: str
    device: str | None
    names: tuple[str, ...]  # of the positional parameters, as far as they are known
    parameters: tuple[str, ...] = ()  # those of `kwargs` that are a layer's own arrays

    @staticmethod
    def of(
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        backend: str | None = None,
    ) -> Example:
        """It copies the arrays. With `backend`, NumPy's arrays stand for that library's."""
        if not callable(fn):
            raise TypeError(f"fn must be a function, not {fn!r}")
        keyed = _plain({**dict(enumerate(args)), **(kwargs or {})})
        if waits_for_n(keyed) or any(isinstance(each, Virtual) for each in leaves(keyed)):
            raise UsageError("an example has ordinary small arrays: lt.N is for lt.check")
        taken = _Taken(_backend_of(leaves(keyed)))
        parameters = _parameters(fn, taken.backend, keyed)
        keyed |= parameters
        places = {key: taken.apart(key, argument) for key, argument in keyed.items()}
        if not any(each.shape for each in taken.arrays):
            raise UsageError(
                "no argument holds a dense array with an axis, so nothing can grow. Sparse and "
                "masked arrays, and those of text, dates or objects, do not count"
            )
        return Example(
            fn,
            tuple(places[i] for i in range(len(args))),
            {key: places[key] for key in (*(kwargs or {}), *parameters)},
            tuple(taken.arrays),
            tuple(taken.numbers),
            backend or taken.backend.name,
            taken.device,
            tuple(_parameter_names(fn)),
            tuple(parameters),
        )

    @property
    def nbytes(self) -> int:
        return sum(each.values.nbytes for each in self.arrays)

    @property
    def axes(self) -> list[AxisOf]:
        """Of a layer's own arrays, only the rows of a table or a weight matrix."""
        found = []
        for array in self.arrays:
            count = len(array.shape)
            count = int(count == 2) if array.argument in self.parameters else count
            found += [AxisOf(array.argument, array.member, d) for d in range(count)]
        return found

    def axis_named(self, given: Any) -> AxisOf:
        """From a user's `(position, axis)`. It may be another name of an array passed twice."""
        if not (isinstance(given, tuple | list) and len(given) in (2, 3)):
            raise UsageError(f"`axes` takes (argument position, axis) pairs, not {given!r}")
        key, axis = given[0], given[-1]
        keyed: dict[Any, Any] = {**dict(enumerate(self.args)), **self.kwargs}
        if key not in keyed and key in self.names[: len(self.args)]:
            key = self.names.index(key)
        places = [each for each in leaves(keyed.get(key)) if isinstance(each, ArrayPlace)]
        member = (given[1] if len(given) == 3 else None) or 0
        if member >= len(places):
            raise UsageError(f"`axes` has {tuple(given)}, but argument {key!r} holds no such array")
        array = self.arrays[places[member].index]
        if axis not in range(-len(array.shape), len(array.shape)):
            raise UsageError(f"`axes` has {tuple(given)}, but that array's shape is {array.shape}")
        return AxisOf(array.argument, array.member, axis % len(array.shape))

    def index_of(self, axis: AxisOf) -> int:
        """Among the arrays."""
        return [(each.argument, each.member) for each in self.arrays].index(axis[:2])

    def length(self, axis: AxisOf) -> int:
        return self.arrays[self.index_of(axis)].shape[axis.axis]

    def name_of_argument(self, key: int | str) -> str:
        """Empty for a position that has no name."""
        return key if isinstance(key, str) else self.names[key] if key < len(self.names) else ""

    def label_of_array(self, index: int) -> str:
        array = self.arrays[index]
        name = self.name_of_argument(array.argument)
        whole = f"`{name}`" if name else f"argument {array.argument}"
        return whole if array.member is None else f"array {array.member} in {whole}"

    def label(self, axis: AxisOf) -> str:
        return f"axis {axis.axis} of {self.label_of_array(self.index_of(axis))}"

    @property
    def key(self) -> str:
        """Equal for calls that differ only in their arrays' values."""
        return digest(self.text(None, {}, {}))

    def key_along(self, axis: AxisOf) -> str:
        """Equal too for calls that differ in this axis's length, and in lengths equal to it."""
        index = self.index_of(axis)
        length = self.arrays[index].shape[axis.axis]
        axes = {
            i: each.shape.index(length)
            for i, each in enumerate(self.arrays)
            if length in each.shape and length > 1
        }
        same = {i: "N" for i, each in enumerate(self.numbers) if each == length > 2}
        return digest(self.text(axis, {**axes, index: axis.axis}, same))

    def text(self, axis: AxisOf | None, grown: Mapping[int, int], tied: Mapping[int, str]) -> str:
        """All of it but its values, the `grown` axes' lengths and the `tied` numbers."""

        def describe(leaf: Any) -> str:
            if isinstance(leaf, NumberPlace):
                return tied.get(leaf.index, str(self.numbers[leaf.index]))
            if not isinstance(leaf, ArrayPlace):
                return _described(leaf)
            array = self.arrays[leaf.index]
            shape = ["N" if d == grown.get(leaf.index) else n for d, n in enumerate(array.shape)]
            return f"{leaf.index}{array.values.dtype}{shape}{array.strides}{array.requires_grad}"

        call = replaced((self.args, sorted(self.kwargs.items())), describe)
        return repr((call, axis, self.backend, self.device))

    def places(self) -> Iterator[tuple[int | str, Any]]:
        """Each argument by its position or keyword."""
        yield from enumerate(self.args)
        yield from self.kwargs.items()


class _Taken:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.device: str | None = None
        self.arrays: list[ExampleArray] = []
        self.numbers: list[Any] = []
        self._places: dict[int, ArrayPlace] = {}

    def apart(self, key: int | str, argument: Any) -> Any:
        dense = [id(each) for each in leaves(argument) if _is_dense(each, self.backend)]

        def place_of(leaf: Any) -> Any:
            if _is_whole_number(leaf):
                self.numbers.append(leaf)
                return NumberPlace(len(self.numbers) - 1)
            if id(leaf) in dense and id(leaf) not in self._places:
                self._places[id(leaf)] = ArrayPlace(len(self.arrays))
                self._add(key, None if leaf is argument else dense.index(id(leaf)), leaf)
            return self._places.get(id(leaf), leaf)

        return replaced(argument, place_of)

    def _add(self, key: int | str, member: int | None, value: Any) -> None:
        backend = self.backend
        is_foreign = not backend.owns(value)
        on_gpu = None if is_foreign else backend.to_device(value)
        if on_gpu is not None:
            self.device = f"cuda:{on_gpu.device.ordinal}" if on_gpu.device.ordinal else "cuda"
        values = np.asarray(value if is_foreign else backend.to_numpy(value))
        strides = Strides.of(values if on_gpu is None else on_gpu.geometry)
        requires_grad = backend.requires_grad(value)
        self.arrays.append(
            ExampleArray(key, member, values.copy(), strides, requires_grad, is_foreign)
        )

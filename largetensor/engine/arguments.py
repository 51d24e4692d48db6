"""The arguments of one call, placed in memory, and the call itself."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends import get_backend, viewed
from largetensor.backends.conversion import as_array
from largetensor.engine.case import Case, is_tensor, several
from largetensor.engine.target import Placed
from largetensor.memory.cuda.arrays import address_of, geometry_of
from largetensor.model.dtypes import Array
from largetensor.model.errors import safe_repr
from largetensor.model.nesting import leaves, replaced
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

_LONGEST_SHOWN = 120

Resolved = tuple[Sequence[Any], dict[str, Any]]  # the inputs and the keywords, at one N


@dataclass(frozen=True, eq=False)
class Argument:
    key: int | str  # its position, or its keyword
    member: int | None  # which of the tensors in a list, tuple or dict, if it is inside one
    value: Virtual | Array

    @property
    def name(self) -> str:
        inside = "" if self.member is None else f" (tensor {self.member})"
        return f"input {self.key}{inside}"

    @property
    def position(self) -> int | None:
        return self.key if isinstance(self.key, int) else None

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.value, Virtual) and self.value.tensor.root.uninitialised


class KernelOutput(NamedTuple):
    name: str
    value: Any
    argument: Argument | None  # that it was written into


class NamedBuffer(NamedTuple):
    name: str
    address: int | None  # None for one that the kernel allocates
    size: int
    itemsize: int


def tensor_arguments(resolved: Resolved) -> Iterator[Argument]:
    keyed: list[tuple[int | str, Any]] = [*enumerate(resolved[0]), *resolved[1].items()]
    for key, argument in keyed:
        tensors = [leaf for leaf in leaves(argument) if is_tensor(leaf)]
        for i, tensor in enumerate(tensors):
            yield Argument(key, None if tensor is argument else i, tensor)


def virtuals_of(resolved: Resolved) -> list[tuple[str, Virtual]]:
    return [(a.name, a.value) for a in tensor_arguments(resolved) if isinstance(a.value, Virtual)]


def with_roots(resolved: Resolved, others: Mapping[Tensor, Tensor]) -> Resolved:
    """With other values for some of the inputs' buffers, and the same views of them."""

    def swapped(leaf: Any) -> Any:
        if not isinstance(leaf, Virtual) or leaf.tensor.root not in others:
            return leaf
        return viewed(leaf.tensor, lambda root: Virtual(others[root]))

    return replaced(resolved, swapped)


def writable_roots(case: Case, resolved: Resolved) -> set[Tensor]:
    return {
        each.value.tensor.root
        for each in tensor_arguments(resolved)
        if isinstance(each.value, Virtual)
        and (each.is_buffer or each.position in (*case.mutates, *case.scratch))
    }


def written_arguments(case: Case, resolved: Resolved) -> list[Argument]:
    """The arguments that are outputs, each once."""
    chosen = (
        each
        for each in tensor_arguments(resolved)
        if each.position in case.mutates or (each.is_buffer and each.position not in case.scratch)
    )
    return list({id(each.value): each for each in chosen}.values())


def _place_of(value: Any) -> Any:
    return getattr(geometry_of(value), "__array_interface__", None)


class _Unquoted(str):
    __repr__ = str.__str__


def described_call(name: str, resolved: Resolved) -> str:
    def short(leaf: Any) -> Any:
        return _Unquoted(f"{leaf.dtype}{list(leaf.shape)}") if is_tensor(leaf) else leaf

    inputs, kwargs = replaced(resolved, short)
    shown = [*map(safe_repr, inputs), *(f"{key}={safe_repr(each)}" for key, each in kwargs.items())]
    clipped = (s if len(s) <= _LONGEST_SHOWN else s[: _LONGEST_SHOWN - 3] + "..." for s in shown)
    return f"{name}({', '.join(clipped)})"


class Arguments:
    def __init__(self, case: Case, resolved: Resolved, poison: int, is_small: bool = False) -> None:
        """`is_small` is for an oracle's call, whose arguments lie in real memory on any tier."""
        self.case, self.resolved, self.poison = case, resolved, poison
        self.backend = get_backend(case.settings.backend, case.settings.device)
        self.tensors = list(tensor_arguments(resolved))
        self.written = written_arguments(case, resolved)
        self._target, self._is_small = case.settings.target, is_small
        self._roots: dict[Tensor, Placed] = {}
        # The kernel gets copies, so the expectation and the check for changes keep the originals.
        dense = [each.value for each in self.tensors if isinstance(each.value, np.ndarray)]
        self._copies = dict(zip(map(id, dense), self._target.copies(dense), strict=True))
        self._given: dict[int, Any] = {}  # the library's array for each argument
        self._finished: dict[int, Any] = {}  # the engine's array for each of the library's

    def _place(self, root: Tensor) -> Placed:
        if self._is_small:
            return self._target.place_small(root, self.poison)
        is_written = root in writable_roots(self.case, self.resolved)
        return self._target.place(root, self.poison, is_written)

    def root_array(self, root: Tensor) -> Placed:
        if root not in self._roots:
            self._roots[root] = self._place(root)
        return self._roots[root]

    def array(self, value: Virtual | Array) -> Placed:
        if isinstance(value, Virtual):
            return viewed(value.tensor, self.root_array)
        return self._copies[id(value)]

    def buffers(self) -> Iterator[NamedBuffer]:
        for argument in self.tensors:
            value = argument.value
            whole = self.array(Virtual(value.tensor.root) if isinstance(value, Virtual) else value)
            yield NamedBuffer(argument.name, address_of(whole), whole.nbytes, whole.itemsize)

    def for_kernel(self) -> Resolved:
        converted = {id(each.value): each.value for each in self.tensors}
        converted = {key: self.backend.shared(self.array(v)) for key, v in converted.items()}
        self._given = converted if self.backend.may_copy else {}
        return replaced(self.resolved, lambda leaf: converted.get(id(leaf), leaf))

    def capturing(self) -> contextlib.AbstractContextManager[None]:
        return self._target.capturing(self.case.settings.budget, self.case.limits[0], self.poison)

    def call(self, fn: Callable[..., Any], given: Resolved) -> list[Any]:
        """What `fn` returns for `for_kernel()`, finished, in the library's own types."""
        with self.capturing():
            with self._target.calling():
                returned = several(fn(*given[0], **given[1]))
            self.backend.finish()
            self._target.synchronize()
            # Here, since a lazy library computes them only now, and may give a copy each time.
            self._finished = {id(e): as_array(e) for e in (*returned, *self._given.values())}
        return returned

    def after_call(self, value: Virtual | Array) -> Placed:
        """An argument as the kernel left it. That is the library's own copy, if it made one."""
        if id(value) in self._given:
            return self._finished[id(self._given[id(value)])]
        return self.array(value)

    def outputs(self, returned: Sequence[Any], count: int | None = None) -> list[KernelOutput]:
        """Like NumPy's `out=`, a kernel may return a buffer that it was given. That is one output,
        unless `count` says that there are two."""
        given = [(self.after_call(each.value), each) for each in self.written]
        values = [self._finished.get(id(each), each) for each in returned]
        if len(values) + len(given) != count:
            places = [_place_of(array) for array, _ in given]
            values = [v for v in values if _place_of(v) not in places]
        outputs = [KernelOutput(f"output {i}", value, None) for i, value in enumerate(values)]
        for value, argument in given:
            outputs.append(
                KernelOutput(f"output {len(outputs)} ({argument.name})", value, argument)
            )
        return outputs

"""What follows a kernel as the interpreter runs it: a trace of its formulas, or a program."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from triton.runtime import interpreter

from largetensor.backends.triton.tags import Tag, tag_of_all, tagged
from largetensor.model.dtypes import Array, DType


class Access(NamedTuple):
    kind: str  # "read", "write" or "atomic"
    pointers: Any
    mask: Any  # None for every lane
    value: Any  # that is stored, or that a load gives in masked lanes
    tag: Tag  # of the pointers and the mask
    dtype: DType
    perform: Callable[[Array, Array], Any]  # makes it, at these addresses and under this mask


def counter_for(bounds: Sequence[Any], value: int) -> Any:
    """A loop's variable has the widest of its bounds' types."""
    promote = interpreter.interpreter_semantic.integer_promote_impl
    kind = functools.reduce(promote, (each.dtype for each in bounds))
    data = np.array([value]).astype(interpreter._get_np_dtype(kind))
    return tagged(interpreter.TensorHandle(data, kind), tag_of_all(bounds))


class Loop:
    """Gives the counter's handle for each iteration. `variables` are those that it carries."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def goes_on(self, test: Any) -> bool:
        """Of a `while`."""
        raise NotImplementedError

    def enter(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """At the start of each iteration. It returns the variables that are to change."""
        raise NotImplementedError

    def leave(self, variables: Mapping[str, Any], under_if: Sequence[str]) -> dict[str, Any]:
        """After the last. `under_if` are assigned under a condition."""
        raise NotImplementedError


class Watcher:
    def __init__(self) -> None:
        self.cost = 0.0  # in operations on small blocks

    def computed(self, operation: str, arguments: Sequence[Any], result: Any) -> None:
        """After any operation that is no access."""

    def has_true_values(self, tag: Tag) -> bool:
        """Whether an assertion on such a value means anything."""
        return False

    def access(self, access: Access) -> Any:
        raise NotImplementedError

    def through_block(self, operation: str, arguments: Sequence[Any] | None) -> None:
        """Before an access through a descriptor or a block pointer, and with None after it."""

    def branch(self, handle: Any) -> bool:
        raise NotImplementedError

    def index_by(self, handle: Any) -> None:
        """It becomes a Python integer."""

    def loop(self, number: int, bounds: Sequence[Any] | None) -> Loop:
        """`bounds` are the handles of a range's start, stop and step. A `while` has none."""
        raise NotImplementedError


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watched_by(own: Watcher) -> Iterator[None]:
    token = watcher.set(own)
    try:
        yield
    finally:
        watcher.reset(token)

"""A library's own operators, under the names and signatures with which the catalog calls them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from largetensor.backends.errors import Unsupported
from largetensor.backends.operators.names import names_of

Table = Mapping[str, Callable[..., Any] | None]


class Operators:
    """`table` adapts the operators that the library calls in its own way, and has None for a name
    that it uses for something else. All others are looked up in `modules` at each call."""

    def __init__(
        self,
        library: str,
        modules: Sequence[Any],
        table: Table,
        without_gradients: Collection[str] = (),
        in_float32: Collection[str] = (),
        in_bfloat16: Collection[str] | None = None,
        forward_forms: Collection[str] = (),
    ) -> None:
        self._library, self._modules, self._table = library, modules, table
        self.without_gradients = without_gradients  # theirs are zero, or wrong at any size
        self.in_float32 = in_float32  # they return doubles, but compute in float32 at any size
        self._in_bfloat16 = in_bfloat16  # those that have kernels for it, if not all
        self.forward_forms = forward_forms  # it has no backward pass for their model forms

    def takes_bfloat16(self, op: str) -> bool:
        return self._in_bfloat16 is None or op in self._in_bfloat16

    def _find(self, op: str) -> Callable[..., Any] | None:
        if op in self._table:
            return self._table[op]
        return getattr(*home) if (home := self.home_of(op)) else None

    def home_of(self, op: str) -> tuple[Any, str] | None:
        """The module and the name under which the library has it, if it needs no adapter."""
        places = ((module, name) for name in names_of(op) for module in self._modules)
        found = (place for place in places if callable(getattr(*place, None)))
        return None if op in self._table else next(found, None)

    def __contains__(self, op: str) -> bool:
        return self._find(op) is not None

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        if (function := self._find(op)) is None:
            raise Unsupported(f"{self._library} has no operator {op}")
        return function

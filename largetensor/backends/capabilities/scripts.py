"""Source text for the stand-alone script that reproduces a failure."""

from collections.abc import Callable
from typing import Any, NamedTuple

from largetensor.backends.core import BackendCore
from largetensor.backends.spelling import Spelling
from largetensor.model.dtypes import DType


class Decorated(NamedTuple):
    function: Any
    decorators: list[str]  # from the outermost

    def under(self, decorator: str) -> "Decorated":
        return self._replace(decorators=[decorator, *self.decorators])


class ScriptSupport(BackendCore):
    def spelling(self, dtype: DType | None = None) -> Spelling | None:
        """For scripts that reproduce a failure, and there for an array of this dtype."""
        return None

    def expression_for(self, value: Any, to_source: Callable[[Any], str]) -> str | None:
        """An expression for an object of the library, where `to_source` writes other values."""
        return None

    def decorated(self, value: Any, to_source: Callable[[Any], str]) -> Decorated | None:
        """For a kernel whose decorators read its source, so that it needs a `def` of its own."""
        return None

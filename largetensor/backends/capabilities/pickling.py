"""Sending a library's own objects, such as compiled functions, to the worker."""

from typing import Any

from largetensor.backends.core import BackendCore


class PicklingSupport(BackendCore):
    def reduce(self, value: Any) -> Any:
        """How to pickle an object of the library that cannot pickle itself, or None."""
        return None

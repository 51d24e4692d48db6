"""What the engine and the catalog need of an array library."""

import abc
from typing import Any

from largetensor.model.dtypes import Array


class Unsupported(Exception):
    """The backend lacks an operator or a dtype."""


class Backend(abc.ABC):
    name: str
    devices: tuple[str, ...] = ("cpu",)

    @property
    @abc.abstractmethod
    def version(self) -> str: ...

    @property
    @abc.abstractmethod
    def operators(self) -> Any:
        """The library's own operators, under the names that the catalog calls."""

    @abc.abstractmethod
    def from_numpy(self, array: Array) -> Any:
        """The library's array over the same memory."""

    @abc.abstractmethod
    def to_numpy(self, value: Any) -> Any:
        """A result as a NumPy array over the same memory. Other values stay as they are."""

    @abc.abstractmethod
    def poison_pool(self, poison: int) -> None:
        """Keeps an old right answer from coming back in a buffer that the library recycles."""

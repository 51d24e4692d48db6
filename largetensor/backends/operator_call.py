"""A call that is written once, bound to one backend's operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from largetensor.backends import get_backend


@dataclass(frozen=True)
class OperatorCall:
    call: Callable[..., Any]  # takes the backend's operators, then the inputs
    backend: str

    @property
    def operators(self) -> Any:
        return get_backend(self.backend).operators

    def __call__(self, *inputs: Any) -> Any:
        return self.call(self.operators, *inputs)

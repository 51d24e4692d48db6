"""A call that is written once, bound to one backend's operators."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from largetensor.backends import Backend, Unsupported, get_backend


@contextlib.contextmanager
def lacks_as_unsupported(backend: Backend) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if backend.lacks(error):
            raise Unsupported(f"{type(error).__name__}: {error}") from error
        raise


@dataclass(frozen=True)
class OperatorCall:
    call: Callable[..., Any]  # takes the backend's operators, then the inputs
    backend: str
    threads: int | None = None
    device: str | None = None

    @property
    def operators(self) -> Any:
        return get_backend(self.backend).operators

    def __call__(self, *inputs: Any) -> Any:
        backend = get_backend(self.backend, self.device)
        with (
            lacks_as_unsupported(backend),
            backend.threads(self.threads) if self.threads else contextlib.nullcontext(),
            backend.creating_on_device(),
        ):
            result = self.call(self.operators, *inputs)
            backend.finish()
        return result

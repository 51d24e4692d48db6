"""Calls a function of any array library on NumPy arrays."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from largetensor.backends import Backend
from largetensor.backends.conversion import as_numpy
from largetensor.engine.case import several
from largetensor.model.dtypes import DType
from largetensor.model.nesting import replaced


@contextlib.contextmanager
def configured(backend: Backend, settings: Mapping[str, Any]) -> Iterator[None]:
    before = {name: value for name, value in backend.settings().items() if name in settings}
    if before == settings:
        yield
        return
    backend.prepare(settings)
    try:
        yield
    finally:
        backend.prepare(before)


def _on_host(leaf: Any) -> Any:
    """As a reference, it may be given the slices of a variant on a GPU."""
    return leaf if isinstance(leaf, np.ndarray) else as_numpy(leaf)


@dataclass(frozen=True)
class NumpyAdapter:
    """A function of any library, as a function of NumPy arrays. Only a cast copies one."""

    fn: Callable[..., Any]
    backend: Backend
    settings: Mapping[str, Any] = field(default_factory=dict)
    casts: Mapping[int, DType] = field(default_factory=dict)  # by place among the leaves
    finish: Callable[[Any], Any] | None = None  # applied to each output
    is_native: bool = False  # it takes and gives the library's own arrays, which stay on their GPU

    def __call__(self, *inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        places, converted = itertools.count(), dict[int, Any]()

        def convert(leaf: Any) -> Any:
            place = next(places)
            if id(leaf) not in converted and isinstance(array := _on_host(leaf), np.ndarray):
                cast = array.astype(self.casts.get(place, array.dtype), copy=False)
                converted[id(leaf)] = self.backend.shared(cast)
            return converted.get(id(leaf), leaf)

        with configured(self.backend, self.settings):
            if self.is_native:
                return tuple(several(self.fn(*inputs, **kwargs)))
            arguments, options = replaced((inputs, kwargs), convert)
            results = tuple(map(as_numpy, several(self.fn(*arguments, **options))))
            self.backend.finish()
        return tuple(map(self.finish, results)) if self.finish else results

"""One implementation of an operator, with the library, the dtype and the settings it runs under."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from largetensor.backends import get_backend
from largetensor.backends.base import INTERPRETER, Backend
from largetensor.backends.foreign import as_numpy
from largetensor.engine.case import several
from largetensor.model.dtypes import DType, is_float, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.nesting import replaced
from largetensor.model.symbols import positive_integer


@dataclass(frozen=True)
class Variant:
    """`dtype` is that of its float inputs. What is left as None stays as the caller has it."""

    fn: Callable[..., Any]
    _: KW_ONLY
    backend: str | None = None
    device: str | None = None
    dtype: Any = None
    threads: int | None = None
    onednn: bool | None = None
    cudnn: bool | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"a variant must be a function or an lt.Variant, not {self.fn!r}")
        if self.dtype is not None and not is_float(parse_dtype(self.dtype)):
            raise UsageError(f"a variant's dtype is that of its floats, so not {self.dtype}")
        if self.threads is not None:
            positive_integer(self.threads, "a thread count")

    def settings(self, backend: Backend) -> dict[str, Any]:
        given = {"threads": self.threads, "oneDNN": self.onednn, "cuDNN": self.cudnn}
        chosen = {name: value for name, value in given.items() if value is not None}
        if lacking := chosen.keys() - backend.settings().keys():
            raise UsageError(f"the {backend.name} backend cannot set {min(lacking)} for a variant")
        is_double = self.dtype is not None and parse_dtype(self.dtype) == np.float64
        wide = backend.float64_settings if is_double else {}
        return {**chosen, **wide, **backend.required_settings}

    def adapted(self, backend: str, device: str | None) -> "NumpyAdapter":
        library = get_backend(self.backend or backend, self.device or device)
        if library.device == INTERPRETER:
            raise UsageError(
                "a variant cannot run in Triton's interpreter. Use lt.check, with the other "
                "variant as its `reference`"
            )
        return NumpyAdapter(self.fn, library, self.settings(library))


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

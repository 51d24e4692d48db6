"""One implementation of an operator, with the library, the dtype and the settings it runs under."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from largetensor.backends import get_backend
from largetensor.backends.base import Backend
from largetensor.engine.adapter import NumpyAdapter
from largetensor.engine.targets.choose import choose_target
from largetensor.model.dtypes import is_float, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.symbols import positive_integer


@dataclass(frozen=True)
class Variant:
    """One implementation of an operator, for `lt.check_consistency`.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> lt.Variant(np.tanh, dtype="float16", name="half").name
    'half'

    Attributes:
        fn: The function, which takes the arrays of `backend` on `device`.
        dtype: What its float inputs are cast to.
        threads: How many threads its library may use.
        onednn: Whether its library may use oneDNN.
        cudnn: Whether its library may use cuDNN.
        name: What a failure calls it.

    What is left as None stays as the caller has it.
    """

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

    def adapted(self, backend: str, device: str | None) -> NumpyAdapter:
        library = get_backend(self.backend or backend, self.device or device)
        if choose_target(device=library.device).samples_programs:
            raise UsageError(
                "a variant cannot run in Triton's interpreter. Use lt.check, with the other "
                "variant as its `reference`"
            )
        return NumpyAdapter(self.fn, library, self.settings(library))

"""NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from largetensor.backends.base import Backend, Pullback, Trainable, Unsupported
from largetensor.model.dtypes import Array

_LARGEST_POOLED, _POOL_DEPTH = 1024, 8


class _Operators:
    concat = staticmethod(np.concatenate)

    @staticmethod
    def astype(x: Array, dtype: str) -> Array:
        return x.astype(dtype)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(np, name) and not name.startswith("_"):
            raise Unsupported(f"NumPy {np.__version__} has no operator {name}")
        return getattr(np, name)

    @staticmethod
    def pick(
        x: Array, indices: Array, axis: int = -1, keepdims: bool = False, mode: str = "clip"
    ) -> Array:
        length = x.shape[axis]
        inside = np.clip(indices, 0, length - 1) if mode == "clip" else np.mod(indices, length)
        picked = np.take_along_axis(x, np.expand_dims(inside, axis), axis)
        return picked if keepdims else picked.squeeze(axis)


class _NumPy(Backend):
    name = "numpy"
    version = np.__version__
    operators = _Operators()
    has_gradients = False

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def from_numpy(self, array: Array) -> Array:
        return np.asarray(array) if isinstance(array, Trainable) else array

    def to_numpy(self, value: Any) -> Any:
        return value

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        raise Unsupported(
            "NumPy computes no gradients. Check them with backend='torch' or backend='jax'"
        )

    def poison_pool(self, poison: int) -> None:
        for size in range(1, _LARGEST_POOLED):
            for buffer in [np.empty(size, np.uint8) for _ in range(_POOL_DEPTH)]:
                buffer.fill(poison)


BACKEND = _NumPy()

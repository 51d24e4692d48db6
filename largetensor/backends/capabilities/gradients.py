"""Automatic differentiation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from largetensor.backends.core import BackendCore
from largetensor.backends.errors import Unsupported
from largetensor.model.nesting import replaced

Pullback = Callable[[Sequence[Any]], list[Any]]


def call_with(
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    old: Sequence[Any],
    new: Sequence[Any],
) -> list[Any]:
    """The outputs of `fn`, with each of `new` standing in for that very object of `old`."""
    stand_ins = {id(a): b for a, b in zip(old, new, strict=True)}
    arguments, options = replaced(
        (list(inputs), dict(kwargs or {})), lambda leaf: stand_ins.get(id(leaf), leaf)
    )
    result = fn(*arguments, **options)
    if isinstance(result, tuple | list):
        return list(result)
    return [] if result is None else [result]


class GradientSupport(BackendCore):
    has_gradients = False
    # Source that calls `{fn}` with others in place of its parameters.
    call_with_parameters = ""

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        """Calls `fn`, differentiating with respect to `wrt`: arrays found among its arguments.

        Gives the outputs and their pullback, to be called once. That takes a cotangent or None
        for each output, and gives a gradient for each of `wrt`. All are the library's arrays.
        """
        raise Unsupported(
            f"the {self.name} backend computes no gradients; those of torch, jax and mxnet do"
        )

    def parameters_of(self, fn: Any) -> dict[str, Any]:
        """The arrays that a layer holds, by name, if `call_with_parameters` can replace them."""
        return {}

    def requiring_grad(self, value: Any) -> Any:
        """The same memory, marked so, where a kernel can see the mark and choose its code by it."""
        return value

    def requires_grad(self, value: Any) -> bool:
        return False

"""Gradients by `jax.vjp`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from largetensor.backends.capabilities.gradients import GradientSupport, Pullback, call_with
from largetensor.model.dtypes import is_inexact


class JaxGradients(GradientSupport):
    has_gradients = True

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        distinct = {id(each): each for each in wrt}
        primals = list(distinct.values())
        outputs, transposed = jax.vjp(
            lambda *traced: call_with(fn, inputs, kwargs, primals, traced), *primals
        )

        def seed(output: Any, cotangent: Any) -> Any:
            if output is None:
                return None
            if not is_inexact(output.dtype):
                return np.zeros(output.shape, jax.dtypes.float0)
            return jnp.zeros_like(output) if cotangent is None else cotangent

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeds = [seed(*pair) for pair in zip(outputs, cotangents, strict=True)]
            gradients = dict(zip(distinct, jax.block_until_ready(transposed(seeds)), strict=True))
            return [gradients[id(each)] for each in wrt]

        return jax.block_until_ready(outputs), pullback

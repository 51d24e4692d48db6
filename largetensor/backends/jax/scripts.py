"""How a script that reproduces a failure makes and reads JAX's arrays."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from largetensor.backends.capabilities.scripts import ScriptSupport
from largetensor.backends.spelling import GpuSpelling, Spelling
from largetensor.memory.cuda import driver
from largetensor.model.dtypes import DType

_JIT_OPTIONS = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")
_PULL_BACK = """\
def pull_back(function, inputs, cotangents):
    return jax.vjp(function, *inputs)[1](cotangents)"""
# An index that is traced has 32 bits. `x[i:j]` traces its own, as does a `slice` without strides.
_EXPAND = '''\
def expand_on_gpu(core, *axes):
    """Repeats a small array. An axis is (length, period, cuts, marks): between two cuts the next
    `period` rows of `core` repeat, and its last rows go to the marks."""

    def rows(x, first, count):
        return jax.lax.slice_in_dim(x, first, first + count, axis=d)

    def repeated(unit, skip, count):
        turns = [(skip + count) // unit.shape[d] + 1 if i == d else 1 for i in range(unit.ndim)]
        return rows(jax.numpy.tile(unit, turns), skip, count)

    for d, (length, period, cuts, marks) in sorted(enumerate(axes), key=lambda each: each[1][0]):
        if period < length:
            pieces, used = [], 0
            for start, stop in zip([0, *cuts], [*cuts, length]):
                unit = rows(core, used, min(period, stop - start))
                used += unit.shape[d]
                inside = [mark for mark in marks if start <= mark < stop]
                for low, high in zip([start, *(mark + 1 for mark in inside)], [*inside, stop]):
                    if low < high:
                        pieces.append(repeated(unit, (low - start) % period, high - low))
                    if high < stop:
                        pieces.append(rows(core, core.shape[d] - len(marks) + marks.index(high), 1))
            core = jax.lax.concatenate(pieces, d)
    return core'''
_ON_GPU = GpuSpelling(
    _EXPAND,
    element="jax.lax.slice(output, index, [i + 1 for i in index], [1] * len(index))",
    doubles=True,
    # As in the worker. JAX's own pool would be limited to three quarters of the GPU.
    environment=(
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
    ),
)


class JaxScripts(ScriptSupport):
    def spelling(self, dtype: DType | None = None) -> Spelling:
        is_wide = self.holds(np.dtype("int64"))
        setup = ['jax.config.update("jax_enable_x64", True)'] if is_wide else []
        platform = "gpu" if driver.is_gpu(self.device) else "cpu"
        setup.append(f'jax.config.update("jax_default_device", "{platform}")')
        return Spelling(
            ("jax",),
            tuple(setup),
            "jax.device_put({})",
            copies=True,
            finish="jax.block_until_ready(result)",
            to_numpy="np.asarray({})",
            pull_back=_PULL_BACK,
            on_gpu=_ON_GPU if platform == "gpu" else None,
        )

    def expression_for(self, value: Any, to_source: Callable[[Any], str]) -> str | None:
        if self.owns(value):
            return f"{to_source(jax)}.device_put({to_source(self.to_numpy(value))})"
        if (info := getattr(value, "_jit_info", None)) is None:
            return None
        options = {name: given for name in _JIT_OPTIONS if (given := getattr(info, name))}
        return f"{to_source(jax)}.jit({to_source(value.__wrapped__)}, **{to_source(options)})"

"""JAX's configuration and default device, and the precision that follows from them."""

import contextlib
import functools
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from largetensor.backends.capabilities.precision import PrecisionSupport
from largetensor.backends.capabilities.settings import SettingsSupport
from largetensor.backends.errors import Unsupported
from largetensor.memory.cuda import driver
from largetensor.model.dtypes import DType, is_numeric
from largetensor.model.tolerance import CONVOLUTION, MATMUL, PRODUCTS, Arithmetic

_SETTINGS = (
    *("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_jit"),
    *("jax_numpy_dtype_promotion", "jax_numpy_rank_promotion", "jax_debug_nans", "jax_debug_infs"),
    *("jax_default_prng_impl", "jax_threefry_partitionable"),
)
ENABLE_X64 = 'call jax.config.update("jax_enable_x64", True) first'
_IN_FULL_PRECISION = ("highest", "float32", "F32_F32_F32", "F64_F64_F64")


def held_as(dtype: DType) -> DType:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


@functools.cache
def _started(device: Any) -> Any:
    """The first computation loads the compiler and starts the thread pools."""
    jnp.sum(jnp.ones(2**16, "float32", device=device)).block_until_ready()
    return device


def cpu_device() -> Any:
    return _started(jax.devices("cpu")[0])


def gpu_device(gpu: driver.Device) -> Any:
    try:
        found = jax.devices("cuda")
    except RuntimeError as error:
        raise Unsupported(
            f"JAX cannot use the GPU ({error}). Run `pip install 'jax[cuda13]'`"
        ) from error
    return _started(next(each for each in found if each.local_hardware_id == gpu.ordinal))


class JaxSettings(SettingsSupport, PrecisionSupport):
    float64_settings = MappingProxyType({"jax_enable_x64": True})

    def _own_mode(self) -> contextlib.AbstractContextManager[Any]:
        """For what is asked outside the worker, where the required settings are not in force."""
        if not self.required_settings:
            return contextlib.nullcontext()
        return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)

    def settings(self) -> dict[str, Any]:
        return {name: getattr(jax.config, name) for name in _SETTINGS}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        config: Any = jax.config
        for name, value in settings.items():
            config.update(name, value)
        config.update("jax_default_device", gpu_device(gpu) if (gpu := self.gpu) else cpu_device())

    def in_tf32(self) -> set[str]:
        """Whatever NVIDIA's libraries are told, since XLA writes kernels of its own too."""
        is_full = self.settings()["jax_default_matmul_precision"] in _IN_FULL_PRECISION
        return set() if is_full else {MATMUL, CONVOLUTION}

    def arithmetic(self, products: Collection[str] = PRODUCTS) -> Arithmetic:
        if self.gpu or not products:
            return super().arithmetic(products)
        is_plain = self.settings()["jax_default_matmul_precision"] is None
        return Arithmetic() if is_plain else self._measured_arithmetic("cpu")

    def caveats(self, got: DType, expected: DType) -> list[str]:
        if not is_numeric(expected) or got == expected or got != held_as(expected):
            return []
        return [
            f"JAX is in 32-bit mode, where it computes {expected} results as {got}. If the "
            f"kernel is meant for 64-bit mode, {ENABLE_X64}"
        ]

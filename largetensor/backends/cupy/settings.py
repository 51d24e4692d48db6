"""CuPy's compute type for float32, which may allow TF32."""

import contextlib
from typing import Any

import cupy
import numpy as np

from largetensor.backends.capabilities.precision import PrecisionSupport, tf32_is_overridden
from largetensor.backends.capabilities.settings import SettingsSupport
from largetensor.model.tolerance import MATMUL

_COMPUTE_TYPE_TF32 = 7  # cupy/_core/_routines_linalg.pxd


class CuPySettings(SettingsSupport, PrecisionSupport):
    def settings(self) -> dict[str, Any]:
        with contextlib.suppress(RuntimeError):  # with CUPY_TF32 set, it asks a device
            return {"compute type": cupy._core.get_compute_type(np.float32)}
        return {}

    def prepare(self, settings: Any) -> None:
        for value in settings.values():
            cupy._core.set_compute_type(np.float32, value)

    def in_tf32(self) -> set[str]:
        is_on = self.settings()["compute type"] == _COMPUTE_TYPE_TF32
        return {MATMUL} if is_on and not tf32_is_overridden() else set()

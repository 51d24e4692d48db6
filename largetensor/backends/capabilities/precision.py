"""The precision in which a library computes, which tolerances follow."""

import os
from collections.abc import Collection

from largetensor.backends.capabilities.devices import DeviceSupport
from largetensor.model.dtypes import DType
from largetensor.model.tolerance import PRODUCTS, Arithmetic


def tf32_is_overridden() -> bool:
    """NVIDIA's own libraries obey this over any setting."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


class PrecisionSupport(DeviceSupport):
    def arithmetic(self, products: Collection[str] = PRODUCTS) -> Arithmetic:
        """How it computes these on its device under the present settings: the tolerance follows."""
        gpu = self.gpu
        if gpu is None:
            return Arithmetic()
        return Arithmetic.on_gpu(self.device, gpu.capability, bool({*products} & self.in_tf32()))

    def in_tf32(self) -> set[str]:
        """The products for which its settings allow TF32 on a GPU."""
        return set()

    def _measured_arithmetic(self, device: str) -> Arithmetic:
        return Arithmetic.measured(
            device, lambda a, b: self.to_numpy(self.from_numpy(a) @ self.from_numpy(b))
        )

    def caveats(self, got: DType, expected: DType) -> list[str]:
        """What besides the kernel may explain a wrong output, by its and the expected dtype."""
        return []

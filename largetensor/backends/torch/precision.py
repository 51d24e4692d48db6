"""The precision in which PyTorch multiplies under its present settings."""

import os
import sys
from collections.abc import Collection

import torch

from largetensor.backends.capabilities.precision import PrecisionSupport, tf32_is_overridden
from largetensor.backends.capabilities.settings import SettingsSupport
from largetensor.backends.torch.settings import precision
from largetensor.model.dtypes import (
    Array,
    parse_dtype,
)
from largetensor.model.tolerance import CONVOLUTION, MATMUL, PRODUCTS, TRITON_DOT, Arithmetic

_LOWERED = ("tf32", "bf16")


def _product_by_convolution(a: Array, b: Array) -> Array:
    images, filters = (torch.from_numpy(each)[:, :, None, None] for each in (a, b.T))
    return torch.nn.functional.conv2d(images, filters)[:, :, 0, 0].numpy()


class TorchPrecision(SettingsSupport, PrecisionSupport):
    def in_tf32(self) -> set[str]:
        settings, is_allowed = self.settings(), not tf32_is_overridden()
        in_cudnn = "tf32" in (precision("cuda", "conv"), precision("cuda", "rnn"))
        in_triton = os.environ.get("TRITON_F32_DEFAULT", "tf32") == "tf32"
        switches = {
            MATMUL: is_allowed and precision("cuda", "matmul") == "tf32",
            CONVOLUTION: is_allowed and settings["cuDNN"] and in_cudnn,
            TRITON_DOT: in_triton and "triton" in sys.modules,
        }
        return {product for product, is_on in switches.items() if is_on}

    def arithmetic(self, products: Collection[str] = PRODUCTS) -> Arithmetic:
        settings = self.settings()
        if self.gpu and settings["CUDA autocast"] and products:
            return Arithmetic(self.device, parse_dtype(settings["CUDA autocast dtype"]).name)
        if self.gpu or not products:
            return super().arithmetic(products)
        found = Arithmetic()
        if settings["autocast"] or precision("mkldnn", "matmul") in _LOWERED:
            found = self._measured_arithmetic("cpu")
        is_plain = found.products == "float32"
        if is_plain and CONVOLUTION in products and precision("mkldnn", "conv") in _LOWERED:
            found = Arithmetic.measured("cpu", _product_by_convolution)
        return found

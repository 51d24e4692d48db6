"""How a script that reproduces a failure makes and reads PyTorch's arrays."""

from collections.abc import Callable
from typing import Any

import torch

from largetensor.backends import triton
from largetensor.backends.capabilities.devices import INTERPRETER, DeviceSupport
from largetensor.backends.capabilities.scripts import Decorated, ScriptSupport
from largetensor.backends.spelling import EXPAND_BY_COPIES, GpuSpelling, Spelling
from largetensor.backends.torch.compiled_source import compiled_expression, function_expression
from largetensor.backends.torch.pickling import registrars_of
from largetensor.memory.cuda import driver
from largetensor.model.dtypes import (
    DType,
    is_ml_float,
)

_PULL_BACK = """\
def pull_back(function, inputs, cotangents):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs), inputs, cotangents, materialize_grads=True)"""


class TorchScripts(ScriptSupport, DeviceSupport):
    def spelling(self, dtype: DType | None = None) -> Spelling:
        if self.device == INTERPRETER:  # which would take days over every program
            return self.on("cuda").spelling(dtype)
        shared = "torch.from_numpy({})"
        if dtype is not None and is_ml_float(dtype):
            bits = f"int{8 * dtype.itemsize}"
            shared = f"torch.from_numpy({{}}.view({bits!r})).view(torch.{dtype.name})"
        if not driver.is_gpu(self.device):
            return Spelling(("torch",), from_numpy=shared, pull_back=_PULL_BACK)
        return Spelling(
            ("torch",),
            setup=() if self.device == "cuda" else (f"torch.cuda.set_device({self.device!r})",),
            from_numpy=f"{shared}.to({self.device!r})",
            finish="torch.cuda.synchronize()",
            pull_back=_PULL_BACK,
            on_gpu=GpuSpelling(
                EXPAND_BY_COPIES.format(empty="core.new_empty(shape)"),
                view="{root}.as_strided({shape}, {strides}, {offset})",
                creating_on_device=f"torch.set_default_device({self.device!r})",
            ),
        )

    def expression_for(self, value: Any, to_source: Callable[[Any], str]) -> str | None:
        if isinstance(value, torch.dtype):
            return str(value).replace("torch", to_source(torch), 1)
        if self.owns(value):
            array = self.to_numpy(value)
            home = self if self.device == INTERPRETER else self.on(str(value.device))
            spelling = home.spelling(array.dtype)
            return spelling.from_numpy.format(to_source(array)).replace(
                "torch", to_source(torch), 1
            )
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            for registrar in registrars_of(value):
                to_source(registrar)  # which imports it
            return f"{to_source(torch)}.ops.{value}"
        if (scripts := triton.script_writer()) and (
            own := scripts.expression_for(value, to_source)
        ):
            return own
        return function_expression(value, to_source) or compiled_expression(value, to_source)

    def decorated(self, value: Any, to_source: Callable[[Any], str]) -> Decorated | None:
        scripts = triton.script_writer()
        return scripts.decorated(value, to_source) if scripts else None

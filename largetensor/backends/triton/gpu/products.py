"""Matrix products with an `out_dtype`, which PyTorch has for CUDA alone."""

import functools
from typing import Any

import torch

from largetensor.backends.triton.gpu.disguise import undoing


def _product(name: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    *tensors, dtype = inputs
    result = getattr(torch, name)(*(each.float() for each in tensors), **options).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def install() -> None:
    library = torch.library.Library("aten", "IMPL")
    undoing.callback(library._destroy)
    for name in ("mm", "addmm", "bmm", "baddbmm"):
        for overload in {"dtype", "dtype_out"} & {*getattr(torch.ops.aten, name).overloads()}:
            if not torch._C._dispatch_has_kernel_for_dispatch_key(
                f"aten::{name}.{overload}", "CPU"
            ):
                library.impl(f"{name}.{overload}", functools.partial(_product, name), "CPU")

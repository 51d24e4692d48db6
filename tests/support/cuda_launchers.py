"""A library as it is written for CUDA."""

import torch
import triton
import triton.language as tl


@triton.jit
def _double(x, y, WIDTH: tl.constexpr, INDEX: tl.constexpr):
    at = tl.program_id(0).to(INDEX) * WIDTH + tl.arange(0, WIDTH)
    tl.store(y + at, 2 * tl.load(x + at))


def double(x, wide=True, wrap=lambda kernel: kernel):
    assert x.is_cuda
    assert x.device == torch.device("cuda:0")
    y, side = torch.empty(x.shape, dtype=x.dtype, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream(x.device))
    with torch.cuda.device(x.device.index), torch.cuda.stream(side):
        wrap(_double)[(len(x),)](x.to("cuda"), y, x.shape[1], tl.int64 if wide else tl.int32)
    side.record_event().synchronize()
    return y


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(context, x, wide):
        context.wide = wide
        return double(x)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        return double(gradient.contiguous(), context.wide), None


@torch.library.custom_op("cuda_launchers::custom", mutates_args=(), device_types="cuda")
def custom(x: torch.Tensor, wide: bool) -> torch.Tensor:
    return double(x, wide)


custom.register_kernel("cpu", lambda x, wide: 2 * x)  # which would hide the overflow


@torch.library.triton_op("cuda_launchers::traceable", mutates_args=())
def traceable(x: torch.Tensor, wide: bool) -> torch.Tensor:
    return double(x, wide, torch.library.wrap_triton)


_LIBRARY = torch.library.Library("cuda_launchers", "FRAGMENT")
_LIBRARY.define("plain(Tensor x, bool wide) -> Tensor")
_LIBRARY.impl("plain", lambda x, wide: 2 * x, "CPU")
_LIBRARY.impl("plain", double, "CUDA")


def overriding(x, wide, name):
    """As FlagGems does. PyTorch's own `name` gives something else."""
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, lambda y: double(y, wide), "CUDA")
    try:
        return getattr(torch, name)(x)
    finally:
        library._destroy()

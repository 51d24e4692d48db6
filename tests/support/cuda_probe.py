"""A library that cannot even be imported without a GPU."""

import cuda_launchers
import fused_scan_cuda  # noqa: F401
import torch
import triton
from torch.utils._triton import has_triton

try:
    import optional_cuda
except ImportError:
    optional_cuda = None

assert torch.cuda.is_available()
assert has_triton()
assert torch.version.cuda
assert triton.runtime.driver.active.get_current_target().arch == 90
ZERO = torch.zeros((), device="cuda")


def double(x, wide):
    return cuda_launchers.double(x, wide)

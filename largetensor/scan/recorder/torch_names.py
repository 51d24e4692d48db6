"""The names of PyTorch's operators."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

# These compute nothing from a tensor's elements, or hand them to Python one by one.
_NOT_OPERATORS = re.compile(
    r"is_\w+|has_\w+|\w+_hook|\w*storage\w*|\w*_dtype|\w*_type|\w*_ptr|\w*(empty|rand)\w*_like|new\w*"
    r"|size|dim|dim_order|ndimension|numel|nelement|stride|element_size|get_device|item|tolist|numpy"
    r"|backward|retain_grad|requires_grad_|detach_?|share_memory_|pin_memory|record_stream|set_"
    r"|cpu|cuda|xpu|ipu|mtia|module_load|apply_|map2?_|_(?!foreach|fused|_)\w+"
    r"|__(?!r?(add|sub|mul|(true|floor)?div|mod|pow|matmul|and|x?or|[lr]shift)__"
    r"|i(add|sub|mul|(true|floor)?div|mod|pow|and|x?or|[lr]shift)__"
    r"|(eq|ne|lt|le|gt|ge|neg|abs|invert|[gs]etitem)__)\w+"
)


@functools.cache
def public_operators() -> dict[Any, str]:
    """With the place of each, as `pkgutil.resolve_name` reads it."""
    homes = {
        "torch:Tensor.": torch.Tensor,
        "torch:": torch,
        "torch.fft:": torch.fft,
        "torch.linalg:": torch.linalg,
        "torch.special:": torch.special,
        "torch.nn.init:": torch.nn.init,
        "torch.nn.functional:": torch.nn.functional,  # last, as models call `conv2d` from here
    }
    with torch._C.DisableTorchFunction():
        ignored, found = torch.overrides.get_ignored_functions(), {}
    for prefix, home in homes.items():
        members = (
            vars(home) if home is not torch.Tensor else {n: getattr(home, n) for n in dir(home)}
        )
        # Of two names for one operator, the plain one counts.
        for name, fn in sorted(members.items(), key=lambda member: not member[0].startswith("_")):
            is_function = type(fn).__name__.endswith(("function", "method", "_descriptor"))
            is_operator = is_function and callable(fn) and not _NOT_OPERATORS.fullmatch(name)
            if is_operator and fn not in ignored:
                found[fn] = prefix + name
    return found


def place_of(fn: Any) -> str | None:
    if isinstance(fn, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return None if str(fn).startswith("profiler.") else f"torch:ops.{fn}"
    return public_operators().get(fn)

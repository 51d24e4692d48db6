"""PyTorch's global state, as a way to read and a way to write each setting."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _matmul_precision() -> str:
    """It cannot be read once one of the newer settings for a single library has been used."""
    with contextlib.suppress(RuntimeError):
        return torch.get_float32_matmul_precision()
    return "highest"


def _tf32(owner: Any, part: str | None = None) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """By the newer name where there is one, since that reads true whichever was set."""
    if not hasattr(torch.backends, "fp32_precision"):
        return _attribute(owner, "allow_tf32")
    read, write = _attribute(getattr(owner, part) if part else owner, "fp32_precision")
    return lambda: read() == "tf32", lambda is_on: write("tf32" if is_on else "ieee")


def _autocast(device: str, prefix: str) -> dict[str, Any]:
    pairs = {
        "autocast": (torch.is_autocast_enabled, torch.set_autocast_enabled),
        "autocast dtype": (torch.get_autocast_dtype, torch.set_autocast_dtype),
    }
    return {prefix + k: tuple(functools.partial(f, device) for f in v) for k, v in pairs.items()}


SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "matmul precision": (_matmul_precision, torch.set_float32_matmul_precision),
    "oneDNN": _attribute(torch.backends.mkldnn, "enabled"),
    "cuDNN": _attribute(torch.backends.cudnn, "enabled"),
    "TF32 products": _tf32(torch.backends.cuda.matmul),
    "TF32 convolutions": _tf32(torch.backends.cudnn, "conv"),
    "TF32 recurrences": _tf32(torch.backends.cudnn, "rnn"),
    **_autocast("cpu", ""),
    **_autocast("cuda", "CUDA "),
}

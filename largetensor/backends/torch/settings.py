"""PyTorch's global state, as a way to read and a way to write each setting."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from largetensor.backends import triton
from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.backends.capabilities.settings import SettingsSupport

_Setting = tuple[Callable[[], Any], Callable[[Any], Any]]

_HAS_PRECISIONS = hasattr(torch.backends, "fp32_precision")
_OPERATIONS = ("all", "matmul", "conv", "rnn")
# Each inherits from its library's "all", and that from the generic one, so those come first.
_PRECISIONS = [("generic", "all"), *itertools.product(("cuda", "mkldnn"), _OPERATIONS)]


def _attribute(owner: Any, name: str) -> _Setting:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def precision(library: str, operation: str) -> str:
    """What float32 is multiplied in: "tf32", "bf16", or in full as "ieee" or "none"."""
    if _HAS_PRECISIONS:
        return str(torch._C._get_fp32_precision_getter(library, operation))
    if operation != "matmul":
        return "tf32" if library == "cuda" and torch.backends.cudnn.allow_tf32 else "ieee"
    lowest = "tf32" if library == "cuda" else "bf16"
    return {"highest": "ieee", "high": "tf32"}.get(torch.get_float32_matmul_precision(), lowest)


def _set_precision(library: str, operation: str, value: str) -> None:
    """It is left to inherit where that gives the value, since a read does not tell the two apart.
    The public setter for all of oneDNN sets the generic precision instead."""
    torch._C._set_fp32_precision_setter(library, operation, "none")
    if precision(library, operation) != value:
        torch._C._set_fp32_precision_setter(library, operation, value)


def _precisions() -> dict[str, _Setting]:
    return {
        f"{library} {operation} precision": (
            functools.partial(precision, library, operation),
            functools.partial(_set_precision, library, operation),
        )
        for library, operation in _PRECISIONS
    }


# PyTorch keeps the older flags beside the precisions. A read of one raises while the two disagree,
# which still tells what the flag holds.


def _matmul_precision() -> str:
    with contextlib.suppress(RuntimeError):
        return torch.get_float32_matmul_precision()
    try:
        is_lowered = torch.backends.cuda.matmul.allow_tf32
    except RuntimeError:
        is_lowered = precision("cuda", "matmul") != "tf32"
    if not is_lowered:
        return "highest"
    return "medium" if precision("mkldnn", "matmul") == "tf32" else "high"


def _cudnn_tf32() -> bool | None:
    """None where a read would raise whatever it holds."""
    with contextlib.suppress(RuntimeError):
        return torch.backends.cudnn.allow_tf32
    in_conv, in_rnn = (precision("cuda", each) == "tf32" for each in ("conv", "rnn"))
    return not in_conv if in_conv == in_rnn else None


def _set_cudnn_tf32(is_allowed: bool | None) -> None:
    if is_allowed is not None:
        torch._C._set_cudnn_allow_tf32(is_allowed)


def _autocast(device: str, prefix: str) -> dict[str, Any]:
    pairs = {
        "autocast": (torch.is_autocast_enabled, torch.set_autocast_enabled),
        "autocast dtype": (torch.get_autocast_dtype, torch.set_autocast_dtype),
    }
    return {prefix + k: tuple(functools.partial(f, device) for f in v) for k, v in pairs.items()}


SETTINGS: dict[str, _Setting] = {
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "oneDNN": _attribute(torch.backends.mkldnn, "enabled"),
    "cuDNN": _attribute(torch.backends.cudnn, "enabled"),
    # These two overwrite some of the precisions, so they are set before them.
    "matmul precision": (_matmul_precision, torch.set_float32_matmul_precision),
    "cuDNN TF32": (_cudnn_tf32, _set_cudnn_tf32),
    **(_precisions() if _HAS_PRECISIONS else {}),
    **_autocast("cpu", ""),
    **_autocast("cuda", "CUDA "),
}

_PARALLEL_ELEMENTS = 2**17  # enough for an operator to start its threads


class TorchSettings(SettingsSupport):
    def settings(self) -> dict[str, Any]:
        return {name: read() for name, (read, _) in SETTINGS.items()}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            read, write = SETTINGS[name]
            if read() != value:
                write(value)
        torch.ones(_PARALLEL_ELEMENTS).add_(1)
        if self.device == INTERPRETER:
            triton.start_interpreter()

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)

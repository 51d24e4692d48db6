"""CUDA's autocast does not touch the host's tensors, so the CPU's is switched along with it."""

from collections.abc import Callable
from typing import Any

import torch

from largetensor.backends.triton.gpu.disguise import replace

_HALVES = (torch.float16, torch.bfloat16)


def _entering(enter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def with_twin(region: Any) -> Any:
        if region.device == "cuda":
            is_on = region._enabled and region.fast_dtype in _HALVES
            twin = torch.autocast("cpu", region.fast_dtype if is_on else None, is_on)
            vars(region).setdefault("_twins", []).append(twin)
            enter(twin)
        return enter(region)

    return with_twin


def _leaving(leave: Callable[..., Any]) -> Callable[..., Any]:
    def with_twin(region: Any, *error: Any) -> Any:
        answer = leave(region, *error)
        if twins := vars(region).get("_twins"):
            leave(twins.pop(), *error)
        return answer

    return with_twin


def _for_cpu_too(register: Callable[..., Any]) -> Callable[..., Any]:
    def registered(operator: Any, device_type: str, cast_inputs: Any) -> Any:
        if device_type == "cuda":
            register(operator, "cpu", cast_inputs)
        return register(operator, device_type, cast_inputs)

    return registered


def install() -> None:
    replace(torch.autocast, "__enter__", _entering(torch.autocast.__enter__))
    replace(torch.autocast, "__exit__", _leaving(torch.autocast.__exit__))
    definition = torch.library.CustomOpDef
    if hasattr(definition, "register_autocast"):
        replace(definition, "register_autocast", _for_cpu_too(definition.register_autocast))

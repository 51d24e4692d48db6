"""The interpreter for a command whose calls are only being recorded."""

import math
import sys
from collections.abc import Callable
from typing import Any

import psutil

from largetensor.backends.triton import sampled, start_interpreter
from largetensor.backends.triton.gpu import card
from largetensor.backends.triton.sampling import Sampling

# A small launch runs in full, so that the command goes on with right values. Of a larger one,
# only the first program runs.
_MOST_PROGRAMS = 32


def _programs(kernel: Any, inputs: Any, options: dict[str, Any]) -> float:
    grid = options["grid"]
    try:
        if callable(grid):
            grid = grid({**dict(zip(kernel.arg_names, inputs, strict=False)), **options})
        return math.prod(map(int, grid))
    except KeyError:  # it reads a parameter that has its default
        return math.inf


def _briefly(run: Callable[..., Any]) -> Callable[..., Any]:
    def launch(kernel: Any, *inputs: Any, **options: Any) -> Any:
        is_small = _programs(kernel, inputs, options) <= _MOST_PROGRAMS
        return (run if is_small else sampled(run, Sampling()))(kernel, *inputs, **options)

    return launch


def _limit_memory(more_bytes: int) -> None:
    """A tensor that the GPU has no room for is then refused, as it would be there."""
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = psutil.Process().memory_info().data + more_bytes
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def start(gpu_bytes: int) -> None:
    """For good, in a process that had TRITON_INTERPRET set before it imported Triton."""
    vars(card.H100)["total_memory"] = gpu_bytes  # so that tests for a larger one skip themselves
    start_interpreter()
    _limit_memory(gpu_bytes)
    from triton.runtime.interpreter import InterpretedFunction

    InterpretedFunction.run = _briefly(InterpretedFunction.run)

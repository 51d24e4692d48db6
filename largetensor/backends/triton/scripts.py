"""A kernel's decorators, for a script that defines it again."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics

from largetensor.backends.capabilities.scripts import Decorated
from largetensor.backends.triton.pickling import decoration

ToSource = Callable[[Any], str]


def _call(name: str, to_source: ToSource, *inputs: Any, **options: Any) -> str:
    given = [*map(to_source, inputs), *(f"{k}={to_source(v)}" for k, v in options.items() if v)]
    return f"{to_source(triton)}.{name}" + (f"({', '.join(given)})" if given else "")


def _autotune(tuner: Any, to_source: ToSource) -> str:
    pruning = {"early_config_prune": tuner.early_config_prune, "perf_model": tuner.perf_model}
    return _call(
        "autotune",
        to_source,
        list(tuner.configs),
        list(tuner.keys),
        prune_configs_by=any(pruning.values()) and pruning | {"top_k": tuner.configs_top_k},
        reset_to_zero=tuner.reset_to_zero,
        restore_value=tuner.restore_value,
        pre_hook=tuner.user_defined_pre_hook and tuner.pre_hook,
        post_hook=tuner.user_defined_post_hook and tuner.post_hook,
    )


def decorated(value: Any, to_source: ToSource) -> Decorated | None:
    if found := decoration(value):
        return Decorated(value.fn, [_call(found[0], to_source, **found[1])])
    if not isinstance(value, Autotuner | Heuristics):
        return None
    if not (inner := decorated(value.fn, to_source)):
        return None
    if isinstance(value, Autotuner):
        return inner.under(_autotune(value, to_source))
    return inner.under(_call("heuristics", to_source, value.values))


def expression_for(value: Any, to_source: ToSource) -> str | None:
    if isinstance(value, triton.Config):
        names = list(inspect.signature(triton.Config).parameters)[1:]
        return _call("Config", to_source, value.kwargs, **{k: getattr(value, k) for k in names})
    if isinstance(value, tl.constexpr):
        return f"{to_source(tl)}.constexpr({to_source(value.value)})"
    if isinstance(value, tl.dtype):
        names = [name for name, each in vars(tl).items() if each is value]
        return f"{to_source(tl)}.{names[0]}" if names else None
    return None

"""How PyTorch's objects that cannot pickle themselves reach the worker."""

import importlib
import inspect
import pkgutil
import sys
from typing import Any

import torch

from largetensor.backends import triton


def dynamo_context(value: Any) -> Any:
    """What `torch.compile` wrapped a function or a module in, if this is such a wrapper."""
    if isinstance(value, torch.nn.Module):
        return vars(value).get("dynamo_ctx")
    # functools.wraps copies the attributes to a user's own wrapper, but not the code.
    if inspect.isfunction(value) and "torch/_dynamo/" in value.__code__.co_filename:
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        if "self" in cells and hasattr(value, "get_compiler_config"):
            return cells["self"].cell_contents
    return None


def compile_options(context: Any) -> dict[str, Any]:
    compiler = context.callback
    while inner := getattr(compiler, "_torchdynamo_orig_backend", None):
        compiler = inner
    options = {"fullgraph": context.fullgraph, "dynamic": compiler.dynamic}
    if hasattr(compiler, "config"):
        return {**options, "options": compiler.config or None}
    is_named = compiler.compiler_name in torch.compiler.list_backends(exclude_tags=())
    backend = compiler.compiler_name if is_named else compiler.compiler_fn
    return {**options, **compiler.kwargs, "backend": backend}


def _compiled(fn: Any, options: dict[str, Any]) -> Any:
    if "backend" not in options:
        # Before the budget counts: Inductor probes the CPU in subprocesses that import torch.
        importlib.import_module("torch._inductor.compile_fx")
        importlib.import_module("torch._inductor.cpu_vec_isa").pick_vec_isa()
    return torch.compile(fn, **options)


def _by_name(value: Any, fn: Any) -> Any:
    """An operator is registered when its module is imported, and cannot travel otherwise."""
    module = sys.modules.get(fn.__module__)
    if fn.__module__ == "__main__" or getattr(module, fn.__name__, None) is not value:
        return None
    return pkgutil.resolve_name, (f"{fn.__module__}:{fn.__name__}",)


def reduce(value: Any) -> Any:
    """A compiled function travels as its source, and is compiled again with its options."""
    if value is torch._C._functions:  # `once_differentiable` uses it, and it has no import name
        return getattr, (torch._C, "_functions")
    if isinstance(value, torch.library.CustomOpDef):
        return _by_name(value, value._init_fn)
    if (context := dynamo_context(value)) is None:
        return triton.reduce(value)
    is_module = isinstance(value, torch.nn.Module)
    source = value._orig_mod if is_module else value._torchdynamo_orig_callable
    return _compiled, (source, compile_options(context))

"""What `torch.compile` was given, read back from its result, so that it can be called again.

PyTorch has no public way to ask, and its private names differ between releases.
"""

import importlib
import inspect
from typing import Any, NamedTuple

import torch

# From each of Dynamo's wrappers to the next one in: the name from PyTorch 2.9, and that before.
_LINKS = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable")
_RECOMPILE_LIMITS = (
    *("recompile_limit", "accumulated_recompile_limit"),
    *("cache_size_limit", "accumulated_cache_size_limit"),  # their older names
)
_MANY_RECOMPILES = 2**16


class Compilation(NamedTuple):
    source: Any  # the function or module
    options: dict[str, Any]  # keywords of `torch.compile`


def _is_dynamos(value: Any) -> bool:
    """functools.wraps copies the attributes to a user's own wrapper, but not the code."""
    return inspect.isfunction(value) and "torch/_dynamo/" in value.__code__.co_filename


def _source(value: Any) -> Any:
    """What one of Dynamo's wrappers wraps, or None for any other value."""
    if isinstance(value, torch.nn.Module):
        return value._orig_mod if "dynamo_ctx" in vars(value) else None
    source: Any = vars(value).get("_torchdynamo_orig_callable") if _is_dynamos(value) else None
    if _is_dynamos(source) and source.__code__.co_name == "inner":
        return source.__wrapped__  # an operator, which Dynamo gave a frame to trace
    return source


def _context(wrapper: Any) -> Any:
    if isinstance(wrapper, torch.nn.Module):
        return wrapper.dynamo_ctx
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
    return cells["self"].cell_contents if "self" in cells else None


def compilation_of(value: Any) -> Compilation | None:
    """None for anything but what `torch.compile` returned."""
    source = _source(value)
    if source is None or type(context := _context(value)).__name__ != "OptimizeContext":
        return None
    return Compilation(source, _options(context))


def kept_from_compiler(value: Any) -> Any:
    """What `torch.compiler.disable` was given, if this is what it returned."""
    if (source := _source(value)) is None:
        return None
    if (context := _context(value)) is not None:
        return source if type(context).__name__ == "DisableContext" else None
    is_recursive = getattr(value, "_torchdynamo_disable_recursive", True)
    return source if is_recursive and hasattr(value, "_torchdynamo_disable") else None


def options_in_place(value: Any) -> dict[str, Any] | None:
    """Those of `module.compile()`, if that was called. Pickling a module forgets it."""
    if not isinstance(value, torch.nn.Module):
        return None
    compilation = compilation_of(vars(value).get("_compiled_call_impl"))
    return compilation.options if compilation else None


def _inner(wrapper: Any) -> Any:
    return next((getattr(wrapper, link) for link in _LINKS if hasattr(wrapper, link)), None)


def _options(context: Any) -> dict[str, Any]:
    compiler = converter = _inner(context.callback)
    while (inner := _inner(compiler)) is not None:
        compiler = inner
    is_whole = getattr(context, "fullgraph", False) or getattr(converter, "_one_graph", False)
    options = {"fullgraph": is_whole, "dynamic": context._dynamic, **_backend_options(compiler)}
    if guard_filter := getattr(context.callback.hooks, "guard_filter_fn", None):
        options["options"] = {**options.get("options", {}), "guard_filter_fn": guard_filter}
    return options


def _backend_options(compiler: Any) -> dict[str, Any]:
    if isinstance(compiler, torch._TorchCompileInductorWrapper):
        config = dict(compiler.config)  # a `mode` has become the options that it stands for
        if compiler.compiler_name == "aotinductor":
            config["use_aoti"] = True
        return {"backend": "inductor", **({"options": config} if config else {})}
    if not isinstance(compiler, torch._TorchCompileWrapper):  # from `torch._dynamo.optimize`
        return {"backend": compiler}
    name, function = compiler.compiler_name, compiler.compiler_fn
    # A user's own function may bear a built-in name, or one that only this process registered.
    is_own = inspect.isfunction(function) and not function.__module__.startswith("torch.")
    is_named = not is_own and name in torch.compiler.list_backends(exclude_tags=())
    return {"backend": name if is_named else function, **compiler.kwargs}


def prepare_compiler(options: dict[str, Any]) -> None:
    """In the worker, before the budget counts."""
    # A check calls a kernel in many shapes. Past a limit, Dynamo would run it uncompiled.
    config = importlib.import_module("torch._dynamo.config")
    for name in _RECOMPILE_LIMITS:
        if hasattr(config, name):
            setattr(config, name, _MANY_RECOMPILES)
    if options["backend"] == "inductor":
        # Inductor probes the CPU in subprocesses that import torch.
        importlib.import_module("torch._inductor.compile_fx")
        home = "codecache" if torch.__version__.startswith("2.4.") else "cpu_vec_isa"
        importlib.import_module(f"torch._inductor.{home}").pick_vec_isa()

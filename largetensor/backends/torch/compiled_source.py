"""Source text for compiled functions, modules and autograd functions, in a failure's script."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from largetensor.backends.torch.compile import compilation_of, kept_from_compiler, options_in_place

ToSource = Callable[[Any], str]

_MEMBERS = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _NoSource(Exception):
    pass


def module_with(
    kind: Any, attributes: Any, parameters: Any, buffers: Any, modules: Any, options: Any
) -> Any:
    """A module with this state, and with `options` compiled in place."""
    module = kind.__new__(kind)
    torch.nn.Module.__init__(module)
    vars(module).update(attributes)
    module._parameters.update(parameters)
    module._buffers.update(buffers)
    module._modules.update(modules)
    if options:
        module.compile(**options)
    return module


def compiled_expression(value: Any, to_source: ToSource) -> str | None:
    """None for what is not compiled, and for a module that cannot be written out."""
    if not (compilation_of(value) or options_in_place(value) or kept_from_compiler(value)):
        return None
    try:
        return _expression(value, to_source)
    except _NoSource:
        return None


def function_expression(value: Any, to_source: ToSource) -> str | None:
    """A subclass of `torch.autograd.Function`, made again."""
    if not (isinstance(value, type) and issubclass(value, torch.autograd.Function)):
        return None
    if value is torch.autograd.Function:
        return f"{to_source(torch)}.autograd.Function"
    bases = "".join(f"{to_source(base)}, " for base in value.__bases__)
    members = {name: each for name, each in vars(value).items() if not name.startswith("_")}
    return f"type({value.__name__!r}, ({bases}), {to_source(members)})"


def _expression(value: Any, to_source: ToSource) -> str:
    if compilation := compilation_of(value):
        source = _expression(compilation.source, to_source)
        return f"{to_source(torch)}.compile({source}, **{to_source(compilation.options)})"
    if (source := kept_from_compiler(value)) is not None:
        return f"{to_source(torch)}.compiler.disable({_expression(source, to_source)})"
    if isinstance(value, torch.nn.Module):
        return _module(value, to_source)
    if isinstance(value, torch.nn.Parameter):
        return (
            f"{to_source(torch)}.nn.Parameter({to_source(value.detach())}, {value.requires_grad})"
        )
    return to_source(value)


def _table(values: dict[str, Any], to_source: ToSource) -> str:
    return (
        "{"
        + ", ".join(f"{k!r}: {_expression(each, to_source)}" for k, each in values.items())
        + "}"
    )


def _module(module: Any, to_source: ToSource) -> str:
    state, blank = vars(module), vars(torch.nn.Module())
    if any(state[name] for name in _HOOKS):
        raise _NoSource
    attributes = {name: each for name, each in state.items() if name not in blank}
    attributes.pop("_compiled_call_impl", None)
    attributes["training"] = module.training
    tables = [_table(each, to_source) for each in (attributes, *(state[name] for name in _MEMBERS))]
    arguments = [_class(type(module), to_source), *tables, to_source(options_in_place(module))]
    return f"{to_source(module_with)}({', '.join(arguments)})"


def _class(kind: type, to_source: ToSource) -> str:
    """PyTorch's own goes by its name. Another is made again, without its `__init__`."""
    if kind.__module__.startswith("torch.nn.modules."):
        return to_source(kind)
    members = {}
    for name, member in vars(kind).items():
        is_method = inspect.isfunction(member)
        if name == "__init__" or (name.startswith("__") and not is_method):
            continue
        if is_method and "__class__" in member.__code__.co_freevars:  # it calls `super()`
            raise _NoSource
        members[name] = member
    bases = "".join(f"{_class(base, to_source)}, " for base in kind.__bases__)
    return f"type({kind.__name__!r}, ({bases}), {_table(members, to_source)})"

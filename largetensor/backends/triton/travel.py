"""A kernel travels as its Python function, and is decorated again: the worker may interpret it."""

import linecache
import pkgutil
import sys
from typing import Any

import cloudpickle
import triton
import triton.language as tl

_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def _rebuilt(decorator: str, fn: Any, options: dict[str, Any], lines: list[str]) -> Any:
    """Triton reads the source, which a notebook's cell has in no file."""
    file = fn.__code__.co_filename
    linecache.cache[file] = (0, None, lines, file)
    fn.__globals__.setdefault("tl", tl)  # the interpreter looks for it, used or not
    return getattr(triton, decorator)(fn, **options)


def reduce(value: Any) -> Any:
    kind = type(value).__name__
    if kind not in ("JITFunction", "InterpretedFunction", "ConstexprFunction"):
        return None
    fn = value.fn
    home = fn.__module__
    is_importable = home != "__main__" and home not in cloudpickle.list_registry_pickle_by_value()
    if is_importable and getattr(sys.modules.get(home), fn.__name__, None) is value:
        return pkgutil.resolve_name, (f"{home}:{fn.__name__}",)
    lines = linecache.getlines(fn.__code__.co_filename, fn.__globals__)
    if kind == "ConstexprFunction":
        return _rebuilt, ("constexpr_function", fn, {}, lines)
    given = value.kwargs if kind == "InterpretedFunction" else vars(value)
    return _rebuilt, ("jit", fn, {name: given.get(name) for name in _OPTIONS}, lines)

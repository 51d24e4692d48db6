"""A kernel is sent as its Python function, and is decorated again: the worker may interpret it."""

import inspect
import linecache
from typing import Any

import triton
import triton.language as tl

from largetensor.backends.pickle_by_name import by_import

_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def _rebuilt(decorator: str, fn: Any, options: dict[str, Any], lines: list[str]) -> Any:
    """Triton reads the source, which a notebook's cell has in no file."""
    file = fn.__code__.co_filename
    linecache.cache[file] = (0, None, lines, file)
    fn.__globals__.setdefault("tl", tl)  # the interpreter looks for it, used or not
    return getattr(triton, decorator)(fn, **options)


def decoration(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The name of Triton's decorator that made this of a function, and its options."""
    kind = type(value).__name__
    if kind == "ConstexprFunction":
        return "constexpr_function", {}
    if kind not in ("JITFunction", "InterpretedFunction"):
        return None
    given = value.rewriter.kwargs if kind == "InterpretedFunction" else vars(value)
    # On a GPU, the Triton that an older PyTorch brings will do, and it has fewer options.
    known = inspect.signature(triton.jit).parameters
    return "jit", {name: given.get(name) for name in _OPTIONS if name in known}


def reduce(value: Any) -> Any:
    if not (found := decoration(value)):
        return None
    fn, (decorator, options) = value.fn, found
    if reduced := by_import(value, fn):
        return reduced
    lines = linecache.getlines(fn.__code__.co_filename, fn.__globals__)
    return _rebuilt, (decorator, fn, options, lines)

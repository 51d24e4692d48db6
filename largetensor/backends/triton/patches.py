"""Replaces the parts of Triton's interpreter that must watch, choose or compute otherwise."""

import dataclasses
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import _normalize_ty

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton import (
    arithmetic,
    assembly,
    folding,
    kernels,
    libdevice,
    logic,
    rewriting,
    tracing,
    type_caches,
)
from largetensor.backends.triton.addresses.search import Index
from largetensor.backends.triton.sampling import (
    LARGEST_GRID,
    GridRefused,
    Sampling,
    current_sampling,
)
from largetensor.backends.triton.starting import start_launch
from largetensor.backends.triton.tags import Tag, source_line, tagged
from largetensor.backends.triton.traced_launch import run_program
from largetensor.backends.triton.watching import watcher
from largetensor.memory import mocked

_TRITONS_OWN = ("triton.language.semantic", "triton.language.core")


class _StaticAssertion(AssertionError):
    """An autotuner leaves out a configuration that fails one."""


class _Arguments:
    """What the kernel's function is called with, and the tensors among them."""

    def __init__(self, fn: Any, given: dict[str, Any]) -> None:
        self.tensors: dict[str, Any] = {}
        self.forms: list[Any] = []  # all about them but where the tensors lie, and what they hold
        declared = {name: _normalize_ty(kind) for name, kind in fn.__annotations__.items()}
        self.values = {
            name: self._converted(name, value, declared.get(name, ""))
            for name, value in given.items()
        }

    def _converted(self, name: str, value: Any, declared: str = "") -> Any:
        if isinstance(value, torch.Tensor):
            self.forms.append((value.dtype, value.shape, value.stride()))
        elif not isinstance(value, tuple) or "constexpr" in declared:
            is_plain = isinstance(value, bool | int | float | str | tuple | tl.dtype | None)
            self.forms.append(value if is_plain else id(value))
        if "constexpr" in declared:
            return value
        if isinstance(value, bool | int | float):
            return arithmetic.scalar(name, value, declared)
        if isinstance(value, tuple):
            parts = [self._converted(f"{name}[{i}]", each) for i, each in enumerate(value)]
            return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
        converted = interpreter._implicit_cvt(value)
        tensor = getattr(value, "base", value)  # of a descriptor, or of a reinterpreted tensor
        if hasattr(tensor, "untyped_storage"):
            self.tensors[name] = tensor
            tagged(getattr(converted.handle, "base", converted.handle), Tag(base=name))
        return converted


def _grid_of(grid: Any, given: dict[str, Any], sampling: Sampling | None) -> Index:
    lengths = tuple(map(int, grid(given) if callable(grid) else grid))
    padded = (*lengths, 1, 1)[:3]
    is_valid = all(0 <= n <= most for n, most in zip(padded, LARGEST_GRID, strict=True))
    if len(lengths) > 3 or not (is_valid or (sampling and not sampling.refuses_grids)):
        raise GridRefused(lengths)
    return padded


def _launch(kernel: Any, *inputs: Any, grid: Any, warmup: bool, **options: Any) -> None:
    if warmup:
        return
    fn, signature = kernel.rewrite(), inspect.signature(kernel.fn)
    bound = signature.bind(
        *inputs, **{k: v for k, v in options.items() if k in signature.parameters}
    )
    bound.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*inputs, **options)
    arguments, sampling = _Arguments(kernel.fn, bound.arguments), current_sampling.get()
    shape, run = (
        _grid_of(grid, bound.arguments, sampling),
        functools.partial(fn, **arguments.values),
    )
    # The interpreter's own arrays stand for registers, which are nobody's memory.
    with mocked.not_capturing():
        if sampling is None:
            for index in itertools.product(*map(range, shape)):
                run_program(run, shape, index)
        elif all(shape):
            form = kernel.fn, shape, repr(arguments.forms)
            start_launch(sampling, kernel.fn.__name__, shape, arguments.tensors, run, form)


def _tuned(run: Callable[..., Any]) -> Callable[..., Any]:
    """There is nothing to time, so the sampling says which configuration wins."""

    def with_chosen_config(tuner: Any, *inputs: Any, **options: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, inputs, strict=False))
        configs = list(tuner.prune_configs(options)) if len(tuner.configs) > 1 else tuner.configs
        # The number of warps and of stages means nothing to the interpreter.
        configs = list({repr(each.kwargs): each for each in configs}.values())
        first = 0
        if sampling := current_sampling.get():
            sampling.configs = max(sampling.configs, len(configs))
            first = sampling.config % len(configs)
        own, ordered = tuner.configs, configs[first:] + configs[:first]
        try:
            for config in ordered:
                tuner.configs = [config]
                try:
                    return run(tuner, *inputs, **options)
                except _StaticAssertion:
                    if config is ordered[-1]:
                        raise
        finally:
            tuner.configs = own
        return None

    return with_chosen_config


def _choose_configs_of(tuner: Any) -> None:
    """A library's own autotuner may have its own `run`."""
    if "run" in vars(tuner):
        tuner.run = _tuned(tuner.run)


def _uncompiled(model: Any = None, **_: Any) -> Any:
    """For `torch.compile`, which would write C++ for these tensors and cannot trace a launch."""
    return _uncompiled if model is None else model


def _with_closure(rewrite: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The interpreter compiles a kernel again at the top level, where its closure is lost."""

    def rewritten(rewriter: Any) -> Any:
        fn = rewriter.fn
        cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        if (made := rewrite(rewriter)) is fn:  # its loops and variables would be Python's
            raise Unsupported(f"Triton cannot read the source of {fn.__name__}. Put it in a file")
        if not cells:
            return made
        names = made.__globals__ | {name: cell.cell_contents for name, cell in cells.items()}
        return types.FunctionType(made.__code__, names, made.__name__, made.__defaults__)

    return rewritten


def _static_assert(condition: Any, msg: str = "") -> None:
    if not condition:
        raise _StaticAssertion(msg)


def _branch(tensor: Any) -> bool:
    # Triton's own `if other` asks whether an argument was given, and is no branch of the kernel.
    if sys._getframe(1).f_globals.get("__name__") in _TRITONS_OWN:
        return True
    own = watcher.get()
    return own.branch(tensor.handle) if own else bool(tensor.handle.data.flat[0])


def _last_two_swapped(tensor: Any) -> list[int]:
    *leading, rows, columns = range(len(tensor.shape))
    return [*leading, columns, rows]


def _index(tensor: Any) -> int:
    if own := watcher.get():
        own.index_by(tensor.handle)
    return int(tensor.handle.data.flat[0])


def _needs_a_gpu(*_: Any) -> None:
    raise Unsupported(f"{source_line()} has assembly or an external call, which needs a GPU")


def install() -> None:
    builder = interpreter.InterpreterBuilder
    builder.get_bf16 = lambda self, value: arithmetic.narrowed(self.get_fp32(value))
    builder.create_inline_asm = builder.create_extern_elementwise = _needs_a_gpu
    builder.create_elementwise = arithmetic.create_elementwise
    for name, method in list(vars(builder).items()):
        if (operation := name.removeprefix("create_")) == name:
            continue
        if operation.startswith(("icmp", "fcmp")):
            method = arithmetic.comparing(method)
        if operation in arithmetic.CASTS:
            method = arithmetic.casting(method)
        elif operation.rstrip("OULTGENQ") in arithmetic.COMPUTING:
            method = arithmetic.computing(method)
        setattr(builder, name, tracing.traced(operation, method))
    options = interpreter.interpreter_builder.options
    interpreter.interpreter_builder.options = dataclasses.replace(options, sanitize_overflow=False)
    operations = interpreter.ReduceScanOpInterface
    operations.apply = arithmetic.reducing(operations.apply)

    # Triton would patch its language again at each call, which takes most of its time.
    interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.static_assert = _static_assert
    tl.tensor.__bool__, tl.tensor.__index__ = _branch, _index
    tl.tensor.T = property(lambda tensor: tl.permute(tensor, _last_two_swapped(tensor)))
    # A kernel's globals gain this module's.
    vars(interpreter).update(rewriting.GLOBALS | logic.GLOBALS)
    rewriter = interpreter.FunctionRewriter
    rewriter.ast_transformer = logic.Rewriter(rewriting.LoopRewriter())
    rewriter.rewrite_ast = _with_closure(rewriter.rewrite_ast)
    interpreter.InterpretedFunction.run = _launch
    interpreter.InterpretedFunction.__call__ = lambda self, *a, **k: self.rewrite()(*a, **k)
    for part in (assembly, folding, kernels, libdevice, type_caches):
        part.install()
    _choose_configs_of(Autotuner)
    Autotuner.__init_subclass__ = classmethod(_choose_configs_of)
    torch.compile = _uncompiled

"""Brings the interpreters of Triton 3.3 to 3.5 up to that of 3.6, which the patches expect."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import triton
import triton.language as tl
from packaging.version import Version
from triton.runtime import interpreter, jit

_RELEASE = Version(triton.__version__).release[:2]


def _in_own_type(operation: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy widens some results, as when it shifts a signed number by an unsigned one."""

    def narrowed(*arguments: Any) -> Any:
        result = operation(*arguments)
        if result.data.itemsize > (kind := interpreter._get_np_dtype(result.dtype)).itemsize:
            result.data = result.data.astype(kind)
        return result

    return narrowed


def _with_builder(fn: Callable[..., Any]) -> Callable[..., Any]:
    if "builder" not in inspect.signature(fn).parameters:
        return fn
    return functools.partial(fn, builder=interpreter.interpreter_builder)


def _before_3_6() -> None:
    kernel, builder = interpreter.InterpretedFunction, interpreter.InterpreterBuilder
    start = kernel.__init__

    def init(self: Any, fn: Any, **options: Any) -> None:
        start(self, fn, **options)
        del self.run
        self.pre_run_hooks = []

    kernel.__init__ = init
    del kernel.__getitem__
    builder.binary_op, builder.ternary_op = map(
        _in_own_type, (builder.binary_op, builder.ternary_op)
    )


def _before_3_5() -> None:
    by_name, extreme = tl.str_to_ty, interpreter.ReduceOps.min_max
    tl.str_to_ty = lambda name, _=None: by_name(name)

    def min_max(self: Any, values: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        if idx_reduce_op is None:  # a GPU passes over NaN
            val_reduce_op = np.nanmax if val_reduce_op is np.max else np.nanmin
        return extreme(self, values, val_reduce_op, idx_reduce_op)

    interpreter.ReduceOps.min_max = min_max


def _before_3_4() -> None:
    def init(self: Any, data: Any, dtype: Any, attr: Any = None) -> None:
        self.data, self.dtype, self.attr = data, dtype, attr or {}

    def apply(self: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple):
            return self.apply((inputs,))[0]
        self.check_tensor(inputs)
        results = self.apply_impl(inputs)
        return tuple(results) if isinstance(results, list | tuple) else (results,)

    def field(self: Any, name: str) -> Any:
        if name not in (self.type.fields or ()):
            raise AttributeError(name)
        return self.values[self.type.fields.index(name)]

    tl.tuple.__getattr__ = field
    interpreter.TensorHandle.__init__ = init
    interpreter.ReduceScanOpInterface.apply = apply
    builder = interpreter.InterpreterBuilder
    builder.get_int1_ty = lambda _: tl.int1
    builder.get_all_ones_value = lambda _, kind: interpreter.TensorHandle(
        ~np.zeros(1, interpreter._get_np_dtype(kind)), kind.scalar
    )
    functions = inspect.getmembers(tl.semantic, inspect.isfunction)
    interpreter.interpreter_semantic = types.SimpleNamespace(
        builder=interpreter.interpreter_builder, **{k: _with_builder(v) for k, v in functions}
    )
    spelt, short = jit._normalize_ty, jit.type_canonicalisation_dict
    jit._normalize_ty = lambda kind: short.get(name := spelt(kind).rpartition(".")[2], name)
    tl.block_type.with_element_ty = lambda self, kind: tl.block_type(kind, self.shape)


def install() -> None:
    for release, mend in {(3, 6): _before_3_6, (3, 5): _before_3_5, (3, 4): _before_3_4}.items():
        if release > _RELEASE:
            mend()

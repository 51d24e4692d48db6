"""Brings the interpreter of an older Triton up to what the patches expect."""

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

from largetensor.model.dtypes import Array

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


def _with_mask_handle(materialize: Callable[..., Any]) -> Callable[..., Any]:
    def with_handle(*arguments: Any) -> Any:
        pointers, mask = materialize(*arguments)
        return pointers, interpreter.TensorHandle(mask, tl.int1)

    return with_handle


def _high_half(left: Array, right: Array) -> Array:
    """Of the product of their bits as unsigned numbers."""
    unsigned, wide = f"u{left.itemsize}", object if left.itemsize == 8 else np.uint64
    product = left.view(unsigned).astype(wide) * right.view(unsigned).astype(wide)
    return (product >> 8 * left.itemsize).astype(unsigned).view(left.dtype)


def _before_3_9() -> None:
    """These computed otherwise than a GPU, or not at all."""
    builder, scans = interpreter.InterpreterBuilder, interpreter.ScanOps
    scan = scans.apply_impl

    def all_ones(_: Any, kind: Any) -> Any:
        return interpreter.TensorHandle(~np.zeros(1, interpreter._get_np_dtype(kind)), kind.scalar)

    def clamp(self: Any, values: Any, low: Any, high: Any, nans: Any) -> Any:
        if nans == tl.PropagateNan.ALL:
            return self.ternary_op(values, low, high, np.clip)
        return self.binary_op(self.binary_op(values, low, np.fmax), high, np.fmin)

    def contiguous_scan(self: Any, inputs: Any) -> Any:
        """A store ignores the strides of what was scanned in reverse."""
        results = scan(self, inputs)
        for each in results if isinstance(results, list | tuple) else (results,):
            each.handle.data = np.ascontiguousarray(each.handle.data)
        return results

    builder.get_all_ones_value, builder.create_clampf = all_ones, clamp
    builder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    builder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)
    builder.create_umulhi = lambda self, a, b: self.binary_op(a, b, _high_half)
    scans.apply_impl = contiguous_scan
    descriptor = interpreter.TensorDescHandle
    descriptor.materialize_pointers = _with_mask_handle(descriptor.materialize_pointers)


def _before_3_8() -> None:
    """Block pointers copied their offsets, and so lost what is known of them."""
    builder, block = interpreter.InterpreterBuilder, interpreter.BlockPointerHandle

    def advance(self: Any, old: Any, steps: Any) -> Any:
        offsets = [self.create_add(*each) for each in zip(old.offsets, steps, strict=True)]
        return block(old.base, old.shape, old.strides, offsets, old.block_shape, old.order)

    builder.create_make_block_ptr = lambda _, *parts: block(*parts)
    builder.create_advance = advance
    block.materialize_pointers = _with_mask_handle(block.materialize_pointers)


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
    interpreter.InterpreterBuilder.get_int1_ty = lambda _: tl.int1
    functions = inspect.getmembers(tl.semantic, inspect.isfunction)
    interpreter.interpreter_semantic = types.SimpleNamespace(
        builder=interpreter.interpreter_builder, **{k: _with_builder(v) for k, v in functions}
    )
    spelt, short = jit._normalize_ty, jit.type_canonicalisation_dict
    jit._normalize_ty = lambda kind: short.get(name := spelt(kind).rpartition(".")[2], name)
    tl.block_type.with_element_ty = lambda self, kind: tl.block_type(kind, self.shape)


def install() -> None:
    mends = {9: _before_3_9, 8: _before_3_8, 6: _before_3_6, 5: _before_3_5, 4: _before_3_4}
    for minor, mend in mends.items():
        if (3, minor) > _RELEASE:
            mend()

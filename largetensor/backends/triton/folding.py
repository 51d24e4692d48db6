"""Reductions and scans by a kernel's own function. The interpreter calls it for each element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from largetensor.model.dtypes import Array


class _Branched(Exception):
    pass


def _combined(
    fold: Any, kinds: Sequence[Any], left: list[Array], right: list[Array]
) -> list[Array]:
    operands = map(fold.to_tensor, (each.ravel() for each in (*left, *right)), (*kinds, *kinds))
    results = fold.combine_fn(*operands)
    results = results if isinstance(results, tuple | tl.tuple) else (results,)
    tensors = map(interpreter.interpreter_semantic.to_tensor, results)
    return [
        np.broadcast_to(new.handle.data, old.size).reshape(old.shape).astype(old.dtype)
        for new, old in zip(tensors, left, strict=True)
    ]


def _reduce(fold: Any, inputs: Any) -> list[Any]:
    """Neighbours in pairs, since the lengths of blocks are powers of two."""
    kinds, shape, axis = [x.dtype for x in inputs], inputs[0].handle.data.shape, fold.axis
    blocks = (each.handle.data for each in inputs)
    parts = [each.ravel() if axis is None else np.moveaxis(each, axis, 0) for each in blocks]
    while len(parts[0]) > 1:
        parts = _combined(fold, kinds, [x[::2] for x in parts], [x[1::2] for x in parts])
    kept = np.zeros(shape, bool).any(axis, keepdims=bool(fold.keep_dims)).shape
    return [fold.to_tensor(x.reshape(kept)[()], kind) for x, kind in zip(parts, kinds, strict=True)]


def _scan(fold: Any, inputs: Any) -> list[Any]:
    kinds, step = [each.dtype for each in inputs], 1
    results = [each.handle.data.copy() for each in inputs]
    parts = [np.moveaxis(each, fold.axis, 0) for each in results]
    while step < len(parts[0]):
        combined = _combined(fold, kinds, [np.roll(each, step, 0) for each in parts], parts)
        for old, new in zip(parts, combined, strict=True):
            old[step:] = new[step:]
        step *= 2
    return [*map(fold.to_tensor, results, kinds)]


def _by_blocks(quick: Callable[..., Any], slow: Callable[..., Any]) -> Callable[..., Any]:
    def folded(fold: Any, inputs: Any) -> Any:
        branch = tl.tensor.__bool__

        def only_on_scalars(tensor: Any) -> bool:
            if tensor.shape:
                raise _Branched
            return branch(tensor)

        tl.tensor.__bool__ = only_on_scalars
        try:
            return quick(fold, inputs)
        except _Branched:  # it is written for scalars, so it may
            return slow(fold, inputs)
        finally:
            tl.tensor.__bool__ = branch

    return folded


def install() -> None:
    reductions, scans = interpreter.ReduceOps, interpreter.ScanOps
    reductions.generic_reduce = _by_blocks(_reduce, reductions.generic_reduce)
    scans.generic_scan = _by_blocks(_scan, scans.generic_scan)

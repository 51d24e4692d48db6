"""Triton's interpreter spends a quarter of its time describing the same few types again."""

from collections.abc import Hashable
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def _cache_block_types() -> None:
    init, made = tl.block_type.__init__, dict[Hashable, dict[str, Any]]()

    def cached(self: Any, element_ty: Any, shape: Any) -> None:
        lengths = [getattr(each, "value", each) for each in shape]
        key = (element_ty.name, *lengths) if all(type(n) is int for n in lengths) else None
        if key in made:
            vars(self).update(made[key], element_ty=element_ty)
            return
        init(self, element_ty, shape)
        if key:
            made[key] = dict(vars(self))

    tl.block_type.__init__ = cached


def _cache_tensor_shapes() -> None:
    init, made = tl.tensor.__init__, dict[str, dict[str, Any]]()

    def cached(self: Any, handle: Any, type: Any) -> None:
        if type.name in made:
            vars(self).update(made[type.name], handle=handle, type=type, dtype=type.scalar)
            return
        init(self, handle, type)
        made[type.name] = {**vars(self), "handle": None}

    tl.tensor.__init__ = cached


def _cache_numpy_dtypes() -> None:
    find, found = interpreter._get_np_dtype, dict[str, Any]()

    def cached(kind: Any) -> Any:
        if kind.name not in found:
            found[kind.name] = find(kind)
        return found[kind.name]

    interpreter._get_np_dtype = cached


def install() -> None:
    _cache_block_types()
    _cache_tensor_shapes()
    _cache_numpy_dtypes()

"""Shows each operation of the interpreter to its watcher, and notes integers that overflow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from largetensor.backends.triton.tags import PLAIN, Tag, source_line, tag_of, tag_of_all, tagged
from largetensor.backends.triton.watching import Access, Watcher, watcher
from largetensor.model.dtypes import Array

Method = Callable[..., Any]

_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "shl": np.left_shift,
    "int_cast": lambda values, **options: values,
}
_INDEX_TYPES = tuple(map(np.dtype, ("int16", "uint16", "int32", "uint32")))
# Each access's kind, and the places of its pointers, its mask and its value among the arguments.
_ACCESSES = {
    "masked_load": ("read", 0, 1, 2),
    "masked_store": ("write", 0, 2, 1),
    "atomic_rmw": ("atomic", 1, 3, 2),
    "atomic_cas": ("atomic", 0, None, 2),
}
# These work out their pointers themselves, and then make a masked access.
_THROUGH_BLOCKS = ("tensor_pointer_", "descriptor_")
_block_tags = [PLAIN]
_ELEMENTS_PER_OPERATION = 8000
_ASSERTIONS = ("assert", "assume", "print")


def _overflow(operation: str, arguments: tuple[Any, ...], result: Any) -> Tag:
    if result.data.dtype not in _INDEX_TYPES:
        return PLAIN
    operands = arguments[: 1 if operation == "int_cast" else 2]
    exact = _EXACT[operation](*(each.data for each in operands), dtype=np.int64)
    if (exact == result.data).all() or not (line := source_line()):
        return PLAIN
    return Tag(f"{result.data.dtype} overflow at {line}")


def _access(
    own: Watcher, operation: str, method: Method, builder: Any, arguments: list[Any]
) -> Any:
    kind, pointers_at, mask_at, value_at = _ACCESSES[operation]
    pointers, mask = arguments[pointers_at], None if mask_at is None else arguments[mask_at]

    def perform(addresses: Array, active: Array) -> Any:
        arguments[pointers_at] = interpreter.TensorHandle(addresses.view(np.uint64), pointers.dtype)
        if mask_at is not None:
            arguments[mask_at] = interpreter.TensorHandle(active, tl.int1)
        elif not active.all():
            return arguments[1].clone()  # what it compares with, so that a lock is taken
        return method(builder, *arguments)

    own.cost += 4 + 4 * pointers.data.size / _ELEMENTS_PER_OPERATION
    tag = tag_of_all((pointers, mask)).merged(_block_tags[-1])
    dtype = interpreter._get_np_dtype(pointers.get_element_ty())
    return own.access(Access(kind, pointers, mask, arguments[value_at], tag, dtype, perform))


def _outer(own: Watcher, operation: str, run: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
    if not operation.startswith(_THROUGH_BLOCKS) or _block_tags[-1] is not PLAIN:
        return run()
    _block_tags.append(tag_of_all(arguments))
    own.through_block(operation, arguments)
    try:
        return run()
    finally:
        own.through_block(operation, None)
        _block_tags.pop()


def traced(operation: str, method: Method) -> Method:
    is_access, may_overflow = operation in _ACCESSES, operation in _EXACT
    # These make an access of their own, whose result has the right tag.
    is_outer = operation.startswith(_THROUGH_BLOCKS) or operation in (
        *("load", "store", "atomic_load", "atomic_store"),
    )

    def watched(builder: Any, *arguments: Any, **options: Any) -> Any:
        if (own := watcher.get()) is None:
            return method(builder, *arguments, **options)
        if is_access:
            return _access(own, operation, method, builder, [*arguments, *options.values()])
        if is_outer:
            return _outer(own, operation, lambda: method(builder, *arguments, **options), arguments)
        tag = tag_of_all(arguments)
        if operation in _ASSERTIONS and not own.has_true_values(tag):
            return None
        result = method(builder, *arguments, **options)
        own.cost += 1 + getattr(getattr(result, "data", None), "size", 0) / _ELEMENTS_PER_OPERATION
        if (
            operation == "select"
            and tag.base
            and len({tag_of(each).base for each in arguments[1:]}) > 1
        ):
            tag = tag._replace(base="")  # it may point into either
        if may_overflow and not tag.overflow:
            tag = tag.merged(_overflow(operation, arguments, result))
        own.computed(operation, arguments, tagged(result, tag))
        return result

    return watched

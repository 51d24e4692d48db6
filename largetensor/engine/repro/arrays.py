"""Python expressions that build arrays."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from largetensor.backends import viewed
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_ml_float, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.tensor import Tensor, strides_of

_MOST_MARKS = 2**16  # which are listed
_MOST_VALUES = 2**25  # which may be packed
WIDTH = 96
_NUMPY_VIEW = (
    "np.ndarray({shape}, {root}.dtype, {root}, offset={byte_offset}, strides={byte_strides})"
)

EXPAND = '''\
def expand(core, *axes):
    """Repeats a small array. An axis is (length, period, cuts, marks): between two cuts the next
    `period` rows of `core` repeat, and its last rows go to the marks."""
    for d, (length, period, cuts, marks) in sorted(enumerate(axes), key=lambda each: each[1][0]):
        if period < length:
            rows = core.swapaxes(0, d)
            core = np.empty((*core.shape[:d], length, *core.shape[d + 1 :]), core.dtype)
            target = core.swapaxes(0, d)
            for start, stop in zip([0, *cuts], [*cuts, length]):
                tile, rows = rows[: min(period, stop - start)], rows[min(period, stop - start) :]
                tile = tile[np.arange(len(tile) * (1 + 2**18 // tile.size)) % len(tile)]
                for i in range(start, stop, len(tile)):
                    target[i : min(i + len(tile), stop)] = tile[: stop - i]
            target[marks] = rows
    return core'''


class NotPortable(UsageError):
    """Something in the case cannot be written as a stand-alone script."""


def number(value: Any) -> str:
    """Exact, for a Python number or a NumPy scalar."""
    if isinstance(value, complex | np.complexfloating):
        return f"complex({number(value.real)},{number(value.imag)})"
    text = str(value)
    return {"nan": "np.nan", "inf": "np.inf", "-inf": "-np.inf"}.get(text, text)


def require_few(count: int, shape: tuple[int, ...], most: int = _MOST_VALUES) -> None:
    if count > most:
        raise NotPortable(
            f"an array of shape {shape} would take {count:,} literal values; the most is {most:,}"
        )


def literal(array: Array) -> str:
    if not is_numeric(array.dtype):
        raise NotPortable(f"an array of dtype {array.dtype} has no literal")
    flat = array.reshape(-1)
    if is_ml_float(flat.dtype) or flat.dtype == bool:
        flat = flat.astype(np.uint8 if flat.dtype == bool else np.float32)
    texts = (text if text == "-0.0" else text.removesuffix(".0") for text in map(number, flat))
    lines = [""]
    for text in texts:
        if len(lines[-1]) + len(text) >= WIDTH:
            lines.append("")
        lines[-1] += text + ","
    values = lines[0].rstrip(",")
    if len(lines) > 1:
        values = "\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
    shaped = "" if array.ndim == 1 else f".reshape({array.shape})"
    return f'np.array([{values}], "{array.dtype.name}"){shaped}'


def held_values(tensor: Tensor) -> tuple[Array, tuple[Axis, ...]]:
    """What a script must hold, and the axes to expand it along: none, if that would save little.

    Either way the result has the tensor's elements in order, but it may have another shape.
    """
    stream = tensor.same_stream
    if stream and stream.size == tensor.size and stream.cells < tensor.cells and not stream.ramps:
        tensor = stream
    if tensor.size <= 2 * tensor.cells or tensor.ramps:
        require_few(tensor.size, tensor.shape)
        return tensor.dense(), ()
    require_few(tensor.cells, tensor.shape)
    require_few(
        sum(len(axis.marks) + len(axis.cuts) for axis in tensor.axes), tensor.shape, _MOST_MARKS
    )
    return tensor.core(), tensor.axes


def expansion(function: str, core: str, axes: Sequence[Axis]) -> str:
    """A call of `EXPAND`, or of a function like it."""
    listed = (
        f"    {(axis.length, axis.period, axis.cuts.tolist(), axis.marks.tolist())},\n"
        for axis in axes
    )
    return f"{function}({core},\n{''.join(listed)})"


def view(tensor: Tensor, root_name: str, template: str = _NUMPY_VIEW) -> str:
    """The template is like a `GpuSpelling.view`."""
    root, itemsize = tensor.root, tensor.dtype.itemsize
    strides = [stride * itemsize for stride in strides_of(root.shape)]
    # Only its addresses are looked at, so it needs no memory behind it.
    whole = np.lib.stride_tricks.as_strided(np.empty(1, f"V{itemsize}"), root.shape, strides)
    part = viewed(tensor, lambda _: whole)
    offset = part.ctypes.data - whole.ctypes.data
    return template.format(
        root=root_name,
        shape=tensor.shape,
        offset=offset // itemsize,
        strides=tuple(stride // itemsize for stride in part.strides),
        byte_offset=offset,
        byte_strides=part.strides,
    )

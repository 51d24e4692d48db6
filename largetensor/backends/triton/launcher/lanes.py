"""Along which axes an operator of PyTorch's can be computed for a few places at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

OVERWRITING = ("fill", "zero", "copy")
_ELEMENTWISE = (*OVERWRITING, "clone", "_to_copy", "where", "masked_fill", "softplus_backward")
REDUCTIONS = (
    *("sum", "nansum", "mean", "prod", "amax", "amin", "aminmax", "max", "min", "argmax", "argmin"),
    *("any", "all", "var", "std", "var_mean", "logsumexp", "linalg_vector_norm", "count_nonzero"),
)
_ALONG_AXES = (
    *("sort", "topk", "cumsum", "cumprod", "logcumsumexp", "flip", "roll", "gather", "scatter"),
    *("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"),
    *("index_select", "index_fill", "index_copy", "index_add", "scatter_add", "scatter_reduce"),
    *("glu", "cummax", "cummin", "kthvalue", "median", "mode"),
)
# The arguments whose first axis is the result's. The others are needed whole.
_ROW_BY_ROW = {
    "mm": ("self",),
    "mv": ("self",),
    "addmm": ("self", "mat1"),
    "bmm": ("self", "mat2"),
    "baddbmm": ("self", "batch1", "batch2"),
    "embedding": ("indices",),
    "convolution": ("input",),
    "native_layer_norm": ("input",),
    **dict.fromkeys(("avg_pool2d", "max_pool2d_with_indices", "upsample_nearest2d"), ("self",)),
}
PRODUCTS = {"mm": "self", "addmm": "mat1", "bmm": "self", "baddbmm": "batch1"}  # the left factors


class Lanes(NamedTuple):
    """Each place on these axes of the results depends on one place on those of an argument."""

    axes: tuple[int, ...] = ()
    of_arguments: Mapping[str, tuple[int, ...]] = {}  # those left out are needed whole
    is_elementwise: bool = False  # arguments may lack leading axes


def name_of(func: Any) -> str:
    """Without the mark of an operator that works in place."""
    return str(func.overloadpacket.__name__).removesuffix("_")


def is_elementwise(func: Any) -> bool:
    return torch.Tag.pointwise in func.tags or name_of(func) in _ELEMENTWISE


def _spared_axes(func: Any, arguments: Mapping[str, Any], ndim: int) -> tuple[int, ...]:
    defaults = {each.name: each.default_value for each in func._schema.arguments}
    given = arguments.get("dim", arguments.get("dims", defaults.get("dim")))
    if given is None or given in ([], ()):
        return ()
    used = {axis % ndim for axis in ([given] if isinstance(given, int) else given)}
    return tuple(axis for axis in range(ndim) if axis not in used)


def lanes_of(func: Any, arguments: Mapping[str, Any], result: Any) -> Lanes:
    """`result` is the first, and may hold no data."""
    name, every = name_of(func), tuple(range(result.ndim))
    tensors = {key: x for key, x in arguments.items() if isinstance(x, torch.Tensor) and x.ndim}
    if func.namespace != "aten" or not result.ndim:
        return Lanes()
    if is_elementwise(func):
        return Lanes(every, dict.fromkeys(tensors, every), is_elementwise=True)
    if name in ("tril", "triu"):
        return Lanes(every[:-2], {"self": every[:-2]})
    if name in _ROW_BY_ROW:
        rows = [key for key in _ROW_BY_ROW[name] if key in tensors]
        rows = [key for key in rows if name != "addmm" or tensors[key].ndim == result.ndim]
        return Lanes((0,), dict.fromkeys(rows, (0,)))
    if name not in (*REDUCTIONS, *_ALONG_AXES) or not tensors:
        return Lanes()
    first = next(iter(tensors.values()))
    spared = _spared_axes(func, arguments, first.ndim)
    alike = [key for key, x in tensors.items() if x.ndim == first.ndim]
    if name.startswith("scatter"):  # whose index may be shorter than the result
        spared = tuple(i for i in spared if len({tensors[key].shape[i] for key in alike}) == 1)
    own = spared if result.ndim == first.ndim else every
    return Lanes(own, dict.fromkeys(alike, spared)) if spared else Lanes()

"""The operators of any library that follows the array API standard or imitates NumPy."""

from collections.abc import Callable
from typing import Any

from largetensor.backends.operators import Operators
from largetensor.backends.operators.updates import assign

Function = Callable[..., Any]
# Many libraries have these names, each with arguments or a meaning of its own.
_UNSETTLED = """load save topk gather_nd slice fill copyto shares_memory to_dlpack lstsq lu
    solve_triangular addmm kthvalue index_put index_add index_copy index_fill index_reduce put
    put_along_axis scatter_add masked_fill masked_scatter fill_diagonal one_hot histogram
    cummax cummin gelu layer_norm rms_norm conv conv_transpose interpolate dropout"""


def _adapters(xp: Any, own: Operators) -> dict[str, Function]:
    """For the operators whose arguments the standard orders otherwise than the catalog."""

    def take(x: Any, indices: Any, axis: int | None, **options: Any) -> Any:
        if options:
            raise NotImplementedError(f"the standard's take has no {', '.join(options)}")
        return xp.take(xp.reshape(x, (-1,)) if axis is None else x, indices, axis=axis or 0)

    def pick(x: Any, indices: Any, axis: int = -1, keepdims: bool = False, mode: str = "") -> Any:
        if mode:
            raise NotImplementedError("take_along_axis has no mode")
        picked = xp.take_along_axis(x, xp.expand_dims(indices, axis=axis), axis=axis)
        return picked if keepdims else xp.squeeze(picked, axis=axis)

    def made(name: str) -> Function:
        return lambda *sizes, dtype: getattr(xp, name)(*sizes, dtype=getattr(xp, dtype))

    def ordering(name: str) -> Function:
        # The standard's is stable by default, and NumPy's only on request.
        if hasattr(xp, "__array_api_version__") and not hasattr(xp, "eval"):
            return lambda x, axis, stable=False: getattr(xp, name)(x, axis=axis, stable=stable)
        return lambda x, axis, stable=False: getattr(xp, name)(x, axis=axis)

    own_diagonal, own_vecdot = (
        getattr(own, op) if op in own else xp for op in ("diagonal", "vecdot")
    )
    found: dict[str, Function] = {"take": take}
    found |= {op: made(op) for op in "arange linspace zeros ones full empty eye identity".split()}  # noqa: SIM905
    found |= {op: ordering(op) for op in ("sort", "argsort")}
    found["clip"] = lambda x, min, max: xp.clip(x, min, max)
    found["diagonal"] = lambda x, k: own_diagonal(x, offset=k)
    found["vecdot"] = lambda x, y, axis: own_vecdot(x, y, axis=axis - x.ndim)
    found["tensordot"] = lambda x, y, axes: xp.tensordot(x, y, axes=axes)
    found["tril"] = lambda x, k=0: xp.tril(x, k=k)
    found["triu"] = lambda x, k=0: xp.triu(x, k=k)
    found = {op: function for op, function in found.items() if op in own}
    if hasattr(xp, "take_along_axis"):
        found["pick"] = pick
    if hasattr(xp, "unique_values"):  # which need not sort them
        found["unique"] = lambda x: xp.sort(xp.unique_values(x))
    if hasattr(xp, "astype"):
        found["astype"] = lambda x, dtype: xp.astype(x, getattr(xp, dtype))
    else:
        found["astype"] = lambda x, dtype: x.astype(getattr(xp, dtype))
    if "ascontiguousarray" not in own:
        found["ascontiguousarray"] = lambda x: xp.reshape(xp.reshape(x, (-1,)), x.shape)
    return found


def operators_of(name: str, xp: Any) -> Operators:
    modules = [xp, *(getattr(xp, each) for each in ("linalg", "fft") if hasattr(xp, each))]
    table = {
        **dict.fromkeys(_UNSETTLED.split()),
        "advanced_index": lambda x, key: x[key],
        "slice": lambda x, key: x[key],
        "slice_assign": assign,
        **_adapters(xp, Operators(name, modules, {})),
    }
    return Operators(name, modules, table)

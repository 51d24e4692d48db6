"""PyTorch's operators, where their names or signatures are not the catalog's."""

from typing import Any

import torch
from torch.nn import functional

from largetensor.backends.operators import Operators, Table
from largetensor.backends.operators.updates import assign
from largetensor.backends.torch.nn_operators import TABLE as _NETWORKS


def _take(x: Any, indices: Any, axis: int | None, mode: str = "", **options: Any) -> Any:
    if axis is None:
        return torch.take(x, indices)
    if mode == "raise" and x.is_cuda:
        raise NotImplementedError(
            "index_select has no mode raise on a GPU, where a bad index ends the process"
        )
    if mode not in ("", "raise"):
        raise NotImplementedError(f"index_select has no mode {mode}")
    return torch.index_select(x, axis, indices, **options)


def _pick(x: Any, indices: Any, axis: int = -1, keepdims: bool = False, mode: str = "") -> Any:
    if mode:
        raise NotImplementedError(f"gather has no mode {mode}")
    picked = torch.gather(x, axis, indices.unsqueeze(axis))
    return picked if keepdims else picked.squeeze(axis)


def _pad(x: Any, widths: Any, constant_values: int = 0, mode: str = "constant") -> Any:
    flat = [width for ends in widths[::-1] for width in ends]
    if mode == "constant":
        return functional.pad(x, flat, value=constant_values)
    mode = "replicate" if mode == "edge" else mode
    if x.ndim > 2:  # it takes no widths for the batch and the channels
        return functional.pad(x, flat[:-4], mode)
    return functional.pad(x[None], flat, mode)[0]


def _made(name: str) -> Any:
    return lambda *sizes, dtype: getattr(torch, name)(*sizes, dtype=getattr(torch, dtype))


def _window(name: str) -> Any:
    return lambda n: getattr(torch, name)(n, periodic=False, dtype=torch.float64)


def _over(name: str, **fixed: Any) -> Any:
    return lambda x, *more, axis, **options: getattr(torch, name)(
        x, *more, dim=axis, **fixed, **options
    )


def _transform(name: str) -> Any:
    return lambda x, axis=None, axes=None: getattr(torch.fft, name)(
        x, dim=axes if axis is None else axis
    )


def _drawn(method: str, dtype: str = "float32") -> Any:
    return lambda n, *parameters: getattr(torch.empty(n, dtype=getattr(torch, dtype)), method)(
        *parameters
    )


def _coo(rows: Any, columns: Any, values: Any, shape: Any) -> Any:
    return torch.sparse_coo_tensor(
        torch.stack([rows, columns]), values, shape, check_invariants=False
    )


def _coo_parts(matrix: Any) -> tuple[Any, ...]:
    return (*matrix.indices(), matrix.values())


def _csr_parts(x: Any) -> tuple[Any, ...]:
    matrix = x.to_sparse_csr()
    return matrix.crow_indices(), matrix.col_indices(), matrix.values()


def _csc_parts(x: Any) -> tuple[Any, ...]:
    matrix = x.to_sparse_csc()
    return matrix.ccol_indices(), matrix.row_indices(), matrix.values()


_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn fftshift ifftshift"
_TABLE: Table = {
    **{op: _made(op) for op in ("arange", "linspace", "logspace", "zeros", "ones", "full")},
    **{op: _made(op) for op in ("empty", "eye")},
    "hanning": _window("hann_window"),
    **{op: _window(f"{op}_window") for op in ("hamming", "blackman", "bartlett")},
    "unravel_index": lambda offsets, shape: torch.unravel_index(offsets, shape),
    "take": _take,
    "pick": _pick,
    "advanced_index": lambda x, key: x[key],
    "slice": lambda x, key: x[key].clone(),
    "extract": lambda chosen, x: torch.masked_select(x, chosen),
    "index_put": assign,
    "slice_assign": assign,
    "index_copy": lambda x, indices, values: x.index_copy_(0, indices, values),
    "index_add": lambda x, indices, values: x.index_add_(0, indices, values),
    "index_reduce": lambda x, indices, values: x.index_reduce_(0, indices, values, "amax"),
    "index_fill": lambda x, indices, value: x.index_fill_(0, indices, value),
    "put": lambda x, offsets, values: x.put_(offsets, values),
    "put_along_axis": lambda x, indices, values, axis: x.scatter_(axis, indices, values),
    "scatter_add": lambda x, indices, values, axis: x.scatter_add_(axis, indices, values),
    "fill": lambda x, value: x.fill_(value),
    "fill_diagonal": lambda x, value: x.fill_diagonal_(value),
    "equal": lambda x, y, **options: torch.eq(x, y, **options),
    "conj": lambda x: torch.conj_physical(x),
    "max": lambda x, axis: torch.amax(x, () if axis is None else axis),
    "min": lambda x, axis: torch.amin(x, () if axis is None else axis),
    **{op: _over(op, correction=0) for op in ("var", "std")},
    **{op: _over(op) for op in ("quantile", "trapezoid", "count_nonzero", "any", "all")},
    "prod": lambda x, axis: torch.prod(x) if axis is None else torch.prod(x, axis),
    "median": lambda x, axis: torch.median(x, axis).values,
    "histogram": lambda x, bins, range: torch.histogram(x, bins, range=range).hist,
    "cumsum": _over("cumsum"),
    "cummax": lambda x, axis: torch.cummax(x, axis).values,
    "cummin": lambda x, axis: torch.cummin(x, axis).values,
    "gradient": lambda x, axis: torch.gradient(x, dim=axis)[0],
    "sort": lambda x, axis, stable=False: torch.sort(x, dim=axis, stable=stable).values,
    "argsort": _over("argsort"),
    "kthvalue": lambda x, k, axis: torch.kthvalue(x, k + 1, axis).values,
    "unique_counts": lambda x: torch.unique(x, return_counts=True),
    "unique_inverse": lambda x: torch.unique(x, return_inverse=True),
    "nonzero": lambda x: torch.nonzero(x, as_tuple=True),
    "digitize": lambda x, edges: torch.bucketize(x, edges, right=True),
    "tril_indices": lambda rows, k, columns: tuple(torch.tril_indices(rows, columns, k)),
    "triu_indices": lambda rows, k, columns: tuple(torch.triu_indices(rows, columns, k)),
    "ascontiguousarray": lambda x: x.contiguous(),
    "flip": lambda x, axis: torch.flip(x, [axis]),
    "permute_dims": lambda x, order: torch.permute(x, order),
    "matrix_transpose": lambda x: x.mT,
    "roll": lambda x, shift, axis: torch.roll(x, shift, axis),
    "reshape_like": lambda x, like: x.reshape_as(like),
    "broadcast_like": lambda x, like: x.expand_as(like),
    "broadcast_arrays": lambda *arrays: torch.broadcast_tensors(*arrays),
    "batch_flatten": lambda x: torch.flatten(x, 1),
    "expand_dims": lambda x, axis: torch.unsqueeze(x, axis),
    "depth_to_space": lambda x, block: functional.pixel_shuffle(x, block),
    "space_to_depth": lambda x, block: functional.pixel_unshuffle(x, block),
    "shape": lambda x: x.shape,
    "size": lambda x: torch.numel(x),
    "pad": _pad,
    "repeat": _over("repeat_interleave"),
    "split": lambda x, cuts, axis: torch.split(
        x, [b - a for a, b in zip([0, *cuts], [*cuts, x.shape[axis]], strict=True)], axis
    ),
    "array_split": _over("tensor_split"),
    "unstack": _over("unbind"),
    "matvec": lambda x, y: torch.mv(x, y),
    "cross": lambda x, y: torch.linalg.cross(x, y),
    "vecdot": lambda x, y, axis: torch.linalg.vecdot(x, y, dim=axis),
    "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
    "cholesky": lambda x: torch.linalg.cholesky(x),
    "solve": lambda a, b: torch.linalg.solve(a, b),
    "solve_triangular": lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
    "lstsq": lambda a, b: torch.linalg.lstsq(a, b).solution,
    "qr": lambda x: torch.linalg.qr(x),
    "lu": lambda x: torch.linalg.lu_factor(x),
    "svd": lambda x, **options: torch.linalg.svd(x, **options),
    "eig": lambda x: torch.linalg.eig(x),
    "matrix_rank": lambda x: torch.linalg.matrix_rank(x),
    **{op: _transform(op) for op in _TRANSFORMS.split()},
    "fftfreq": lambda n: torch.fft.fftfreq(n, dtype=torch.float64),
    "rfftfreq": lambda n: torch.fft.rfftfreq(n, dtype=torch.float64),
    "random_uniform": lambda n: torch.rand(n),
    "random_normal": lambda n: torch.randn(n),
    "random_cauchy": _drawn("cauchy_"),
    "random_lognormal": lambda n: torch.empty(n).log_normal_(0, 1),
    "random_exponential": _drawn("exponential_"),
    "random_bernoulli": _drawn("bernoulli_", "int8"),
    "random_geometric": _drawn("geometric_", "int8"),
    "random_randint": lambda n, low, high: torch.randint(low, high, (n,), dtype=torch.int8),
    "random_poisson": lambda n, rate: torch.poisson(torch.tensor(rate).expand(n)),
    "random_multinomial": lambda n, p: torch.multinomial(torch.tensor(p), n, replacement=True),
    "sparse_from_dense": lambda x: _coo_parts(x.to_sparse()),
    "sparse_csr_matrix": _csr_parts,
    "sparse_to_csc": _csc_parts,
    "sparse_to_dense": lambda *parts: _coo(*parts).to_dense(),
    "sparse_coalesce": lambda *parts: _coo_parts(_coo(*parts).coalesce()),
    "sparse_dot": lambda *parts: torch.sparse.mm(_coo(*parts[:-1]), parts[-1]),
    "astype": lambda x, dtype: x.to(getattr(torch, dtype)),
    "copy": lambda x: torch.clone(x),
    "copyto": lambda target, x: target.copy_(x),
    "asarray": lambda x: torch.asarray(x, copy=True),
    "to_dlpack": lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)),
    "save": lambda file, x: torch.save(x, file),
    **_NETWORKS,
}

OPERATORS = Operators(
    f"PyTorch {torch.__version__}", [torch, torch.linalg, torch.special, functional], _TABLE
)

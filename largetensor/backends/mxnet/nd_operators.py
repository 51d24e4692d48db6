"""The operators of `mx.nd`, where their names or signatures are not the catalog's."""

from typing import Any

import mxnet as mx

from largetensor.backends.operators import Operators, Table
from largetensor.backends.operators.updates import assign

_EPSILON = 1e-5


def _without_axes(result: Any) -> Any:
    """`mx.nd` gives one element the shape (1,)."""
    return result.as_np_ndarray().reshape(())


def _reduction(name: str) -> Any:
    def reduce(x: Any, axis: Any, **options: Any) -> Any:
        if x.dtype == mx.np.bool or (name == "mean" and "int" in str(x.dtype)):
            raise NotImplementedError(f"mx.nd.{name} gives its result in the dtype of its input")
        result = getattr(mx.nd, name)(x, axis=axis, **options)
        return _without_axes(result) if axis is None or x.ndim == 1 else result

    return reduce


def _named(name: str) -> Any:
    return lambda *inputs, **options: getattr(mx.nd, name)(*inputs, **options)


def _arithmetic(name: str, broadcasting: str) -> Any:
    def apply(x: Any, y: Any, **options: Any) -> Any:
        if (
            not (isinstance(x, mx.nd.NDArray) and isinstance(y, mx.nd.NDArray))
            or x.dtype != y.dtype
        ):
            raise NotImplementedError("mx.nd does not promote operands of different types")
        if name == "elemwise_div" and "float" not in str(x.dtype):
            raise NotImplementedError("mx.nd has no true division of integers")
        return getattr(mx.nd, name if x.shape == y.shape else broadcasting)(x, y, **options)

    return apply


def checked(taken: Any) -> Any:
    """An index that is out of range raises only when the result is awaited."""
    try:
        taken.wait_to_read()
    except mx.MXNetError as error:
        if "indices out of bound" not in str(error):
            raise
        raise IndexError(error) from error
    return taken


def unstable(argsort: Any) -> Any:
    def order(x: Any, axis: int, stable: bool = False) -> Any:
        if stable:
            raise NotImplementedError("MXNet has no stable sort")
        return argsort(x, axis)

    return order


def _take(x: Any, indices: Any, axis: int | None, **options: Any) -> Any:
    if axis is None:
        raise NotImplementedError("mx.nd.take needs an axis")
    return checked(mx.nd.take(x, indices, axis=axis, **options))


def _read(x: Any, key: Any) -> Any:
    if isinstance(key, mx.nd.NDArray) and key.dtype == mx.np.bool:
        return mx.nd.contrib.boolean_mask(x, key)
    return x[key]


def _slice(x: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return x[key]
    begin, end, step = zip(*((each.start, each.stop, each.step) for each in key), strict=True)
    return mx.nd.slice(x, begin, end, step)


def _pad(x: Any, widths: Any, constant_values: int = 0, mode: str = "constant") -> Any:
    """It pads only the last two axes of four, or the last three of five."""
    widths = [(0, 0)] * (4 - x.ndim) + list(widths)
    images = x.reshape((1,) * (4 - x.ndim) + x.shape)
    padded = mx.nd.pad(images, mode, sum(widths, ()), constant_values)
    return padded.reshape(padded.shape[-x.ndim :])


def _matmul(x: Any, y: Any, **options: Any) -> Any:
    return (mx.nd.batch_dot if x.ndim == 3 else mx.nd.dot)(x, y, **options)


def _unit(x: Any, axis: int, dtype: Any = None) -> tuple[Any, Any]:
    """The scale and the shift with which a normalisation does nothing more."""
    dtype = dtype or x.dtype
    return mx.nd.ones(x.shape[axis], dtype=dtype), mx.nd.zeros(x.shape[axis], dtype=dtype)


def _batch_norm(x: Any, mean: Any, var: Any) -> Any:
    with mx.autograd.train_mode() if mean is None else mx.autograd.predict_mode():
        dtype = "float32" if "float16" in str(x.dtype) else None
        running = _unit(x, 1, dtype)[::-1] if mean is None else (mean, var)
        return mx.nd.BatchNorm(x, *_unit(x, 1, dtype), *running, eps=_EPSILON)


def pooling(pool: Any, kind: str) -> Any:
    return lambda x, size: pool(
        x, kernel=(size,) * (x.ndim - 2), stride=(size,) * (x.ndim - 2), pool_type=kind
    )


def convolution(convolve: Any, filters: int) -> Any:
    return lambda x, kernel: convolve(
        x, kernel, kernel=kernel.shape[2:], num_filter=kernel.shape[filters], no_bias=True
    )


def _adaptive_pool(x: Any, side: int) -> Any:
    if x.ndim != 4:
        raise NotImplementedError("mx.nd pools only images adaptively")
    return mx.nd.contrib.AdaptiveAvgPooling2D(x, kernel=(1, 1), output_size=(side, side))


def _interpolate(x: Any, scale: int, mode: str) -> Any:
    if x.ndim != 4:
        raise NotImplementedError("mx.nd resamples only images")
    if mode == "nearest":
        return mx.nd.UpSampling(x, scale=scale, sample_type="nearest")
    height, width = (scale * length for length in x.shape[2:])
    return mx.nd.contrib.BilinearResize2D(x, height=height, width=width, align_corners=False)


def _recurrent(mode: str) -> Any:
    def layer(x: Any, from_input: Any, from_state: Any) -> Any:
        """It takes time first, and the weights and two biases in one vector."""
        gates, hidden = from_state.shape
        parts = (
            from_input.reshape(-1),
            from_state.reshape(-1),
            mx.nd.zeros(2 * gates, dtype=x.dtype),
        )
        blank = mx.nd.zeros((1, len(x), hidden), dtype=x.dtype)
        states = [blank, blank] if mode == "lstm" else [blank]  # an LSTM has a cell state too
        weights, steps = mx.nd.concat(*parts, dim=0), x.swapaxes(0, 1)
        result = mx.nd.RNN(steps, weights, *states, state_size=hidden, num_layers=1, mode=mode)
        return result.swapaxes(0, 1)

    return layer


def ragged(module: Any, name: str) -> Any:
    return lambda x, lengths: getattr(module, name)(x, lengths, use_sequence_length=True)


def _drawing(name: str) -> Any:
    return lambda n, *parameters: getattr(mx.nd.random, name)(*parameters, shape=(n,))


def _csr_parts(x: Any) -> tuple[Any, ...]:
    matrix = x.tostype("csr")
    return matrix.indptr, matrix.indices, matrix.data


def _csr(rows: Any, columns: Any, values: Any, shape: Any) -> Any:
    """Of one value in each row, in order."""
    assert len(rows) == shape[0]
    pointers = mx.nd.arange(shape[0] + 1, dtype="int64")
    return mx.nd.sparse.csr_matrix((values, columns, pointers), shape=shape)


_BROADCASTING = {
    **{op: op for op in ("equal", "not_equal", "greater", "greater_equal", "maximum", "minimum")},
    **{op: op for op in ("logical_and", "logical_or", "logical_xor", "hypot")},
    "less": "lesser",
    "less_equal": "lesser_equal",
    "pow": "power",
    "remainder": "mod",
}
_OF_SEQUENCES = ("Last", "Mask", "Reverse")
_DRAWN = "uniform normal exponential gamma poisson randint negative_binomial"
_TABLE: Table = {
    "ravel_multi_index": lambda coordinates, shape: mx.nd.ravel_multi_index(
        mx.nd.stack(*coordinates), shape=shape
    ),
    "unravel_index": lambda offsets, shape: tuple(mx.nd.unravel_index(offsets, shape=shape)),
    "where": lambda chosen, x, y: mx.nd.where(mx.nd.cast(chosen, x.dtype), x, y),
    "take": _take,
    "advanced_index": _read,
    "slice": _slice,
    "compress": lambda chosen, x, axis: mx.nd.contrib.boolean_mask(x, chosen, axis=axis),
    "index_put": assign,
    "slice_assign": assign,
    "index_copy": lambda x, indices, values: mx.nd.contrib.index_copy(x, indices, values),
    "fill": lambda x, value: assign(x, slice(None), value),
    "arange_like": lambda x: mx.nd.contrib.arange_like(x),
    "identity": None,  # it copies
    "clip": lambda x, min, max, **options: mx.nd.clip(x, min, max, **options),
    **{op: _named(f"broadcast_{name}") for op, name in _BROADCASTING.items()},
    **{
        op: _arithmetic(f"elemwise_{name}", f"broadcast_{name}")
        for op, name in dict(add="add", subtract="sub", multiply="mul", divide="div").items()  # noqa: C408
    },
    **{op: _reduction(op) for op in ("sum", "mean", "prod", "nansum", "norm", "min", "max")},
    **{op: _reduction(op) for op in ("argmin", "argmax")},
    "histogram": lambda x, **options: mx.nd.histogram(x, **options)[0],
    "sort": lambda x, axis, stable=False: mx.nd.sort(x, axis),
    "argsort": unstable(lambda x, axis: mx.nd.argsort(x, axis, dtype="int64")),
    "topk": lambda x, k, axis: mx.nd.topk(x, axis, k, ret_typ="both", dtype="int64"),
    "ascontiguousarray": lambda x: x,  # its arrays have no other layout
    "batch_flatten": lambda x: mx.nd.flatten(x),
    "shape": lambda x: mx.nd.shape_array(x).asnumpy(),
    "size": lambda x: _without_axes(mx.nd.size_array(x)),
    "concat": lambda parts, axis, **options: mx.nd.concat(*parts, dim=axis, **options),
    "stack": lambda parts, axis: mx.nd.stack(*parts, axis=axis),
    "split": lambda x, cuts, axis: mx.nd.split_v2(x, tuple(cuts), axis),
    "unstack": lambda x, axis: mx.nd.split(x, x.shape[axis], axis, squeeze_axis=True),
    "pad": _pad,
    "matmul": _matmul,
    "dot": lambda x, y: _without_axes(mx.nd.dot(x, y)),
    "det": lambda x: mx.nd.linalg.det(x),
    "slogdet": lambda x: mx.nd.linalg.slogdet(x),
    "inv": lambda x: mx.nd.linalg.inverse(x),
    "cholesky": lambda x: mx.nd.linalg.potrf(x),
    "solve_triangular": lambda a, b: mx.nd.linalg.trsm(a, b, lower=False),
    "eigh": lambda x: mx.nd.linalg.syevd(x)[::-1],
    "leaky_relu": lambda x: mx.nd.LeakyReLU(x, slope=0.01),
    "rrelu": lambda x: mx.nd.LeakyReLU(x, act_type="rrelu", lower_bound=1 / 8, upper_bound=1 / 3)[
        0
    ],
    "elu": lambda x: mx.nd.LeakyReLU(x, act_type="elu", slope=1),
    "selu": lambda x: mx.nd.LeakyReLU(x, act_type="selu"),
    "gelu": lambda x: mx.nd.LeakyReLU(x, act_type="gelu"),
    "prelu": lambda x, slopes: mx.nd.LeakyReLU(x, slopes, act_type="prelu"),
    "softplus": lambda x: mx.nd.Activation(x, act_type="softrelu"),
    "hardsigmoid": lambda x: mx.nd.hard_sigmoid(x, alpha=1 / 6),
    "smooth_l1": lambda x, target: mx.nd.smooth_l1(x - target, scalar=1),
    "optimizer_step": lambda weights, gradients, lr: mx.nd.sgd_update(weights, gradients, lr=lr),
    "layer_norm": lambda x: mx.nd.LayerNorm(x, *_unit(x, -1), eps=_EPSILON),
    "instance_norm": lambda x: mx.nd.InstanceNorm(x, *_unit(x, 1), eps=_EPSILON),
    "group_norm": lambda x, groups: mx.nd.GroupNorm(x, *_unit(x, 1), groups, _EPSILON),
    "batch_norm": _batch_norm,
    "l2_normalize": lambda x, axis: mx.nd.L2Normalization(x),
    "dropout": lambda x, share: mx.nd.Dropout(x, p=share, mode="always"),
    "pool": pooling(mx.nd.Pooling, "max"),
    "avg_pool": pooling(mx.nd.Pooling, "avg"),
    "adaptive_pool": _adaptive_pool,
    "roi_pool": lambda x, regions, side: mx.nd.ROIPooling(x, regions, (side, side), 1),
    "conv": convolution(mx.nd.Convolution, 0),
    "conv_transpose": convolution(mx.nd.Deconvolution, 1),
    "interpolate": _interpolate,
    "grid_sample": lambda x, grid: mx.nd.BilinearSampler(x, grid.transpose((0, 3, 1, 2))),
    "affine_grid": lambda theta, size: mx.nd.GridGenerator(theta.flatten(), "affine", size),
    "spatial_transformer": lambda x, theta, size: mx.nd.SpatialTransformer(
        x, theta, size, "affine", "bilinear"
    ),
    "im2col": lambda x, size: mx.nd.im2col(x, (size, size), (size, size)),
    "col2im": lambda x, shape, size: mx.nd.col2im(x, shape, (size, size), (size, size)),
    "linear": lambda x, weight, bias: mx.nd.FullyConnected(x, weight, bias, len(weight)),
    "embedding": lambda ids, table: mx.nd.Embedding(ids, table, *table.shape, table.dtype),
    "rnn": _recurrent("rnn_tanh"),
    "gru": _recurrent("gru"),
    "lstm": _recurrent("lstm"),
    "ctc_loss": lambda scores, targets: mx.nd.ctc_loss(scores.swapaxes(0, 1), targets),
    **{f"sequence_{op.lower()}": ragged(mx.nd, f"Sequence{op}") for op in _OF_SEQUENCES},
    **{f"random_{name}": _drawing(name) for name in _DRAWN.split()},
    "random_generalized_negative_binomial": _drawing("generalized_negative_binomial"),
    "random_multinomial": lambda n, p: mx.nd.random.categorical(mx.nd.array(p), shape=(n,)),
    "random_shuffle": lambda x: mx.nd.shuffle(x),
    "sparse_csr_matrix": _csr_parts,
    "sparse_dot": lambda *parts: mx.nd.sparse.dot(_csr(*parts[:-1]), parts[-1]),
    "sparse_where": lambda chosen, x, y: mx.nd.sparse.where(chosen.tostype("csr"), x, y),
    "astype": lambda x, dtype: mx.nd.cast(x, dtype),
    "copy": lambda x: x.copy(),
    "copyto": lambda target, x: x.copyto(target),
    "to_dlpack": lambda x: mx.nd.from_dlpack(mx.nd.to_dlpack_for_read(x)),
    "from_dlpack": lambda x: mx.nd.from_dlpack(x.as_np_ndarray()),
    "save": lambda file, x: mx.nd.save(f"/dev/fd/{file.fileno()}", x),
    "load": lambda file: mx.nd.load(f"/dev/fd/{file.fileno()}")[0],
}

OPERATORS = Operators(
    f"mx.nd {mx.__version__}",
    [mx.nd],
    _TABLE,
    ("pool", "rrelu", "selu"),
    forward_forms=("index_put", "batch_norm", "adaptive_pool"),
)

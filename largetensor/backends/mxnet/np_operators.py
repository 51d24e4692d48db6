"""The operators of `mx.np` and `mx.npx`, where their names or signatures are not the catalog's."""

from typing import Any

import mxnet as mx
from mxnet.numpy import fallback, fallback_linalg

from largetensor.backends.mxnet.nd_operators import checked, convolution, pooling, ragged, unstable
from largetensor.backends.operators import Operators, Table
from largetensor.backends.operators.updates import assign, in_place

_EPSILON = 1e-5
# These copy their inputs to NumPy and call its function, so they are not MXNet's to answer for.
_BORROWED = (*fallback.__all__, *fallback_linalg.__all__, "trapezoid")


def _take(x: Any, indices: Any, **options: Any) -> Any:
    return checked(mx.np.take(x, indices, **options))


def _unit(x: Any, axis: int, dtype: Any = None) -> tuple[Any, Any]:
    """The scale and the shift with which a normalisation does nothing more."""
    dtype = dtype or x.dtype
    return mx.np.ones(x.shape[axis], dtype), mx.np.zeros(x.shape[axis], dtype)


def _batch_norm(x: Any, mean: Any, var: Any) -> Any:
    with mx.autograd.train_mode() if mean is None else mx.autograd.predict_mode():
        dtype = "float32" if x.dtype == "float16" else None
        running = _unit(x, 1, dtype)[::-1] if mean is None else (mean, var)
        return mx.npx.batch_norm(x, *_unit(x, 1, dtype), *running, eps=_EPSILON)


def _activation(name: str, kind: str) -> Any:
    return lambda x: getattr(mx.npx, name)(x, act_type=kind)


def _drawing(name: str) -> Any:
    return lambda n, *parameters: getattr(mx.np.random, name)(*parameters, size=(n,))


_WITHOUT_GRADIENTS = "var std repeat atleast_1d atleast_2d atleast_3d pool rot90 selu"
# It records no assignment, and lacks the others' gradients in float16, in training or by a mode.
_FORWARD_FORMS = "index_put masked_fill norm batch_norm pad"
_DRAWN = "uniform normal laplace logistic gumbel lognormal exponential gamma pareto power rayleigh"
_TABLE: Table = {
    **dict.fromkeys(_BORROWED),
    "positive": lambda x: mx.np.positive(x),
    "ldexp": lambda x, y, **options: mx.np.ldexp(x, y.astype(x.dtype), **options),
    "vecdot": None,  # it is `tensordot` under that name
    "insert": lambda x, i, value, axis: mx.np.insert(x, i, mx.np.array([value], x.dtype), axis),
    "take": _take,
    "pick": lambda x, indices, axis=-1, **options: mx.npx.pick(x, indices, axis, **options),
    "advanced_index": lambda x, key: x[key],
    "slice": lambda x, key: x[key],
    "index_put": assign,
    "slice_assign": assign,
    "index_copy": lambda x, indices, values: mx.npx.index_update(x, indices[None], values),
    "index_add": lambda x, indices, values: mx.npx.index_add(x, indices[None], values),
    "masked_fill": assign,
    "fill": lambda x, value: assign(x, slice(None), value),
    "fill_diagonal": in_place(mx.np, "fill_diagonal"),
    "clip": lambda x, min, max, **options: mx.np.clip(x, min, max, **options),
    "average": lambda x, weights, axis: mx.np.average(x, axis, weights),
    "histogram": lambda x, bins, range: mx.np.histogram(x, bins, tuple(map(float, range)))[0],
    "argsort": unstable(lambda x, axis: mx.np.argsort(x, axis)),
    "topk": lambda x, k, axis: mx.npx.topk(x, axis, k, ret_typ="both", dtype="int64"),
    "unique_counts": lambda x: mx.np.unique(x, return_counts=True),
    "ascontiguousarray": lambda x: x,  # its arrays have no other layout
    "shape": lambda x: mx.npx.shape_array(x),
    "norm": lambda x, axis: mx.np.linalg.norm(x, axis=axis),
    "svd": lambda x, full_matrices: mx.np.linalg.svd(x.swapaxes(1, 2)),  # it takes no tall matrix
    "svdvals": lambda x: mx.np.linalg.svdvals(x.swapaxes(1, 2)),
    "pinv": lambda x: mx.np.linalg.pinv(x, mx.np.array(1e-6, x.dtype)),  # the default crashes it
    "lstsq": None,  # it takes no batch
    **{op: _activation("leaky_relu", op) for op in ("selu", "gelu")},
    "elu": lambda x: mx.npx.leaky_relu(x, act_type="elu", slope=1),
    "leaky_relu": lambda x: mx.npx.leaky_relu(x, slope=0.01),
    "prelu": lambda x, slopes: mx.npx.leaky_relu(x, slopes, act_type="prelu"),
    "softplus": _activation("activation", "softrelu"),
    **{op: _activation("activation", op) for op in ("log_sigmoid", "mish")},
    "smooth_l1": lambda x, target: mx.npx.smooth_l1(x - target, scalar=1),
    "layer_norm": lambda x: mx.npx.layer_norm(x, *_unit(x, -1), axis=-1, eps=_EPSILON),
    "instance_norm": lambda x: mx.npx.instance_norm(x, *_unit(x, 1), eps=_EPSILON),
    "group_norm": lambda x, groups: mx.npx.group_norm(x, *_unit(x, 1), groups, _EPSILON),
    "batch_norm": _batch_norm,
    "dropout": lambda x, share: mx.npx.dropout(x, p=share, mode="always"),
    "pool": pooling(mx.npx.pooling, "max"),
    "avg_pool": pooling(mx.npx.pooling, "avg"),
    "roi_pool": lambda x, regions, side: mx.npx.roi_pooling(
        x, regions, pooled_size=(side, side), spatial_scale=1
    ),
    "conv": convolution(mx.npx.convolution, 0),
    "conv_transpose": convolution(mx.npx.deconvolution, 1),
    "linear": lambda x, weight, bias: mx.npx.fully_connected(x, weight, bias, len(weight), False),
    "embedding": lambda ids, table: mx.npx.embedding(ids, table, *table.shape, table.dtype.name),
    "rnn": None,  # these are the operators of `mx.nd`
    "ctc_loss": None,
    **{f"sequence_{op}": ragged(mx.npx, f"sequence_{op}") for op in ("last", "mask", "reverse")},
    **{f"random_{name}": _drawing(name) for name in (*_DRAWN.split(), "weibull", "choice")},
    "random_randint": _drawing("randint"),
    "random_bernoulli": lambda n, p: mx.npx.random.bernoulli(p, size=(n,)),
    "random_shuffle": in_place(mx.np.random, "shuffle"),
    "astype": lambda x, dtype: x.astype(dtype),
    "copyto": lambda target, x: x.copyto(target),
    "to_dlpack": lambda x: mx.npx.from_dlpack(mx.npx.to_dlpack_for_read(x)),
    "save": lambda file, x: mx.npx.save(f"/dev/fd/{file.fileno()}", x),
    "load": lambda file: mx.npx.load(f"/dev/fd/{file.fileno()}"),
}

OPERATORS = Operators(
    f"mx.np {mx.__version__}",
    [mx.np, mx.np.linalg, mx.npx],
    _TABLE,
    _WITHOUT_GRADIENTS.split(),
    forward_forms=_FORWARD_FORMS.split(),
)

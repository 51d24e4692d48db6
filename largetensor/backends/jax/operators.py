"""JAX's operators, where their names or signatures are not the catalog's."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
from jax import lax

from largetensor.backends.operators import Operators, Table
from largetensor.backends.operators.sparse import sorted_parts

try:
    from jax.experimental import sparse
except ModuleNotFoundError:  # it needs SciPy, which the newest JAX does not bring
    sparse = None


def _pick(x: Any, indices: Any, axis: int = -1, keepdims: bool = False, mode: str = "") -> Any:
    if mode:  # its "clip" counts negative indices from the end
        raise NotImplementedError(f"take_along_axis has no mode {mode}")
    picked = jnp.take_along_axis(x, jnp.expand_dims(indices, axis), axis)
    return picked if keepdims else picked.squeeze(axis)


def _copying(name: str) -> Any:
    return lambda *inputs, **options: getattr(jnp, name)(*inputs, **options, inplace=False)


def _updated(how: str) -> Any:
    return lambda x, key, values: getattr(x.at[key], how)(values)


def _top(x: Any, k: int, axis: int) -> Any:
    if axis == x.ndim - 1:
        return tuple(lax.top_k(x, k))
    return tuple(each.swapaxes(axis, -1) for each in lax.top_k(x.swapaxes(axis, -1), k))


def _pool(x: Any, size: int) -> Any:
    window = (1, 1, *[size] * (x.ndim - 2))
    return lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")


def _conv_transpose(x: Any, kernel: Any) -> Any:
    axes = "HWD"[: x.ndim - 2]
    layout = (f"NC{axes}", f"OI{axes}", f"NC{axes}")
    return lax.conv_transpose(x, kernel, [1] * len(axes), "VALID", None, layout, True)


def _im2col(x: Any, size: int) -> Any:
    patches = lax.conv_general_dilated_patches(x, (size, size), (size, size), "VALID")
    return patches.reshape(*patches.shape[:2], -1)


def _attention(*operands: Any) -> Any:
    """It takes the heads after the positions."""
    return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in operands)).swapaxes(1, 2)


def _attend_to_itself(x: Any, implementation: Any) -> Any:
    """Reads the same memory in its own order, the heads after the positions. Copies in that order
    would leave a GPU no room for the backward pass."""
    batch, heads, positions, features = x.shape
    y = x.reshape(batch, positions, heads, features)
    attended = jax.nn.dot_product_attention(y, y, y, is_causal=True, implementation=implementation)
    return attended.reshape(x.shape)


def _self_attention(x: Any, implementation: str) -> Any:
    if implementation == "cudnn" and jax.default_backend() != "gpu":
        raise NotImplementedError("cuDNN's attention needs a GPU")
    return jax.jit(_attend_to_itself, static_argnums=1)(x, implementation)


def _between_moves(function: Any, x: Any, *more: Any, **options: Any) -> Any:
    return jnp.moveaxis(function(jnp.moveaxis(x, -1, 1), *more, **options), 1, -1)


def _channels_last(*inputs: Any, **options: Any) -> Any:
    """Compiled whole, so that XLA folds both moves into the operator."""
    static = [i for i, each in enumerate(inputs) if not isinstance(each, jax.Array)]
    compiled = jax.jit(_between_moves, static_argnums=static, static_argnames=tuple(options))
    return compiled(*inputs, **options)


def _drawing(name: str) -> Any:
    return lambda n, *parameters: getattr(jax.random, name)(
        jax.random.key(n % 2**31), *parameters, shape=(n,)
    )


def _coo(rows: Any, columns: Any, values: Any, shape: Any) -> Any:
    return sparse.BCOO((values, jnp.stack([rows, columns], axis=1)), shape=shape)


def _coo_parts(matrix: Any) -> tuple[Any, ...]:
    return (*matrix.indices.T, matrix.data)


_DRAWN = "uniform normal laplace logistic cauchy gumbel lognormal exponential gamma bernoulli"
_TABLE: Table = {
    "pick": _pick,
    "advanced_index": lambda x, key: x[key],
    "slice": lambda x, key: x[key],
    "index_put": _updated("set"),
    "slice_assign": _updated("set"),
    "index_add": _updated("add"),
    "index_reduce": _updated("max"),
    "masked_scatter": _copying("place"),
    **{op: _copying(op) for op in ("put", "put_along_axis", "fill_diagonal")},
    "rsqrt": lambda x: lax.rsqrt(x),
    "average": lambda x, weights, axis: jnp.average(x, axis, weights),
    "histogram": lambda x, **options: jnp.histogram(x, **options)[0],
    "kl_div": None,  # it is SciPy's, and no loss
    "cumprod": lambda x, **options: jnp.cumprod(x, **options),
    # Compiled whole, as `jnp.cumsum` is: step by step, a gradient keeps 250 MiB of code a shape.
    "cummax": lambda x, axis: jax.jit(lax.cummax, static_argnums=1)(x, axis),
    "cummin": lambda x, axis: jax.jit(lax.cummin, static_argnums=1)(x, axis),
    "logcumsumexp": lambda x, axis: jax.jit(lax.cumlogsumexp, static_argnums=1)(x, axis),
    "topk": _top,
    "kthvalue": lambda x, k, axis: jnp.partition(x, k, axis).take(k, axis),
    "ascontiguousarray": lambda x: x,  # its arrays have no other layout
    "solve_triangular": lambda a, b: jax.scipy.linalg.solve_triangular(a, b),
    "lu": lambda x: jax.scipy.linalg.lu_factor(x),
    "lstsq": None,  # it takes no batch
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "softsign": lambda x: jax.nn.soft_sign(x),
    "hardtanh": lambda x: jax.nn.hard_tanh(x),
    "hardsigmoid": lambda x: jax.nn.hard_sigmoid(x),
    "hardswish": lambda x: jax.nn.hard_swish(x),
    "stop_gradient": lambda x: lax.stop_gradient(x),
    "layer_norm": lambda x: jax.nn.standardize(x),
    "pool": _pool,
    "conv": lambda x, kernel: lax.conv(x, kernel, [1] * (x.ndim - 2), "VALID"),
    "conv_transpose": _conv_transpose,
    "interpolate": lambda x, scale, mode: jax.image.resize(
        x, (*x.shape[:2], *(scale * length for length in x.shape[2:])), mode
    ),
    "im2col": _im2col,
    "scaled_dot_product_attention": _attention,
    "cudnn_attention": lambda x: _self_attention(x, "cudnn"),
    "math_attention": lambda x: _self_attention(x, "xla"),
    "channels_last": _channels_last,
    "depthwise_conv": lambda x, kernel: lax.conv_general_dilated(
        x, kernel, (1, 1), "VALID", feature_group_count=x.shape[1]
    ),
    **{f"random_{name}": _drawing(name) for name in (*_DRAWN.split(), "poisson", "geometric")},
    "random_choice": _drawing("choice"),
    "random_rayleigh": lambda n: jax.random.rayleigh(jax.random.key(0), 1.0, (n,)),
    "random_weibull": lambda n, k: jax.random.weibull_min(jax.random.key(0), 1.0, k, (n,)),
    "random_randint": lambda n, low, high: jax.random.randint(
        jax.random.key(0), (n,), low, high, "int8"
    ),
    "random_multinomial": lambda n, p: jax.random.categorical(
        jax.random.key(0), jnp.log(jnp.array(p)), shape=(n,)
    ),
    "random_shuffle": lambda x: jax.random.permutation(jax.random.key(0), x),
    "sparse_from_dense": lambda x: _coo_parts(sparse.BCOO.fromdense(x)),
    "sparse_csr_matrix": lambda x: sorted_parts(jnp, sparse.BCSR.fromdense(x)),
    "sparse_to_csc": lambda x: sorted_parts(jnp, sparse.CSC.fromdense(x)),
    "sparse_to_dense": lambda *parts: _coo(*parts).todense(),
    "sparse_coalesce": lambda *parts: _coo_parts(_coo(*parts).sum_duplicates()),
    "sparse_dot": lambda *parts: _coo(*parts[:-1]) @ parts[-1],
    "save": None,  # these are NumPy's
    "load": None,
}
if sparse is None:
    _TABLE = {op: None if op.startswith("sparse_") else each for op, each in _TABLE.items()}

OPERATORS = Operators(
    f"JAX {jax.__version__}", [jnp, jnp.linalg, jnp.fft, jax.nn, jax.scipy.special], _TABLE
)

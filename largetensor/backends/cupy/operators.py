"""CuPy's operators, where their names or signatures are not the catalog's."""

import importlib
from typing import Any

import cupy
import cupyx.scipy.special

from largetensor.backends.numpy.operators import shared_with_imitators
from largetensor.backends.operators import Operators, Table
from largetensor.backends.operators.sparse import sorted_parts
from largetensor.backends.operators.updates import in_place


def _take(x: Any, indices: Any, axis: int | None, mode: str = "wrap", **options: Any) -> Any:
    if mode != "wrap":
        raise NotImplementedError(f"take always wraps, and has no mode {mode}")
    return cupy.take(x, indices, axis, **options)


def _pick(x: Any, indices: Any, axis: int = -1, keepdims: bool = False, mode: str = "wrap") -> Any:
    if mode != "wrap":
        raise NotImplementedError(f"take_along_axis always wraps, and has no mode {mode}")
    picked = cupy.take_along_axis(x, cupy.expand_dims(indices, axis), axis)
    return picked if keepdims else picked.squeeze(axis)


def _drawing(name: str, **options: Any) -> Any:
    return lambda n, *parameters: getattr(cupy.random, name)(*parameters, size=n, **options)


def _scipy(part: str) -> Any:
    """On demand, since these load cuBLAS and cuSPARSE."""
    return importlib.import_module(f"cupyx.scipy.{part}")


def _coo(rows: Any, columns: Any, values: Any, shape: Any) -> Any:
    return _scipy("sparse").coo_matrix((values, (rows, columns)), shape=shape)


def _coo_parts(matrix: Any) -> tuple[Any, ...]:
    matrix.sum_duplicates()
    return matrix.row, matrix.col, matrix.data


def _compressed(kind: str) -> Any:
    return lambda x: sorted_parts(cupy, getattr(_scipy("sparse"), f"{kind}_matrix")(x))


_AS_NAMED = "laplace logistic gumbel lognormal pareto power rayleigh weibull choice poisson"
_TABLE: Table = {
    **shared_with_imitators(cupy),
    "take": _take,
    "pick": _pick,
    "choose": lambda which, choices: cupy.choose(which, cupy.stack(choices)),  # it takes no list
    "asarray": lambda x: cupy.array(x),
    "sort": lambda x, axis, stable=False: cupy.sort(x, axis),  # it is always stable
    "argsort": lambda x, axis, stable=False: cupy.argsort(x, axis),
    "rsqrt": lambda x: cupyx.rsqrt(x),
    "sigmoid": lambda x: cupyx.scipy.special.expit(x),
    "log_sigmoid": lambda x: cupyx.scipy.special.log_expit(x),
    "solve_triangular": lambda a, b: _scipy("linalg").solve_triangular(a, b),
    "kl_div": None,  # it is SciPy's, and no loss
    # These pass through the host, whole.
    "save": None,
    "load": None,
    "random_uniform": _drawing("random", dtype="float32"),
    "random_normal": _drawing("standard_normal", dtype="float32"),
    "random_exponential": _drawing("standard_exponential", dtype="float32"),
    "random_gamma": _drawing("standard_gamma", dtype="float32"),
    "random_cauchy": _drawing("standard_cauchy", dtype="float32"),
    "random_randint": _drawing("randint", dtype="int8"),
    "random_bernoulli": lambda n, p: cupy.random.binomial(1, p, n),
    "random_multinomial": lambda n, p: cupy.random.choice(len(p), n, p=p),
    **{
        f"random_{name}": _drawing(name)
        for name in (*_AS_NAMED.split(), "geometric", "negative_binomial")
    },
    "random_shuffle": in_place(cupy.random, "shuffle"),
    "sparse_from_dense": lambda x: _coo_parts(_scipy("sparse").coo_matrix(x)),
    "sparse_csr_matrix": _compressed("csr"),
    "sparse_to_csc": _compressed("csc"),
    "sparse_to_dense": lambda *parts: _coo(*parts).toarray(),
    "sparse_coalesce": lambda *parts: _coo_parts(_coo(*parts)),
    "sparse_dot": lambda *parts: _coo(*parts[:-1]) @ parts[-1],
}

# It has kernels for these in bfloat16. Most others convert their operands, or raise.
_IN_BFLOAT16 = """
    negative positive abs sign square ceil floor rint trunc exp exp2 expm1 sin cos tan sinh cosh
    tanh asin acos atan asinh acosh atanh deg2rad rad2deg log log2 log10 log1p sqrt cbrt reciprocal
    add subtract multiply divide pow maximum minimum fmax fmin atan2 hypot logaddexp logaddexp2
    copysign floor_divide remainder fmod equal not_equal greater greater_equal less less_equal
    fix sinc frexp modf nextafter heaviside ldexp logical_and logical_or
    isnan isinf isfinite signbit sum mean nansum prod min max argmin argmax nanmin nanmax softmax
    copy copyto astype take pick advanced_index slice index_put flip fliplr roll permute_dims
    swapaxes moveaxis rollaxis matrix_transpose rot90 concat stack append hstack column_stack dstack
    split array_split tile repeat
"""

OPERATORS = Operators(
    f"CuPy {cupy.__version__}",
    [cupy, cupy.linalg, cupy.fft, cupyx.scipy.special],
    _TABLE,
    in_float32=["bartlett"],
    in_bfloat16=_IN_BFLOAT16.split(),
)

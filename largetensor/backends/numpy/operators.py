"""NumPy's operators, where their names or signatures are not the catalog's."""

from typing import Any

import numpy as np

from largetensor.backends.operators import Operators, Table
from largetensor.backends.operators.updates import updates_of


def _pick(x: Any, indices: Any, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Any:
    length = x.shape[axis]
    inside = np.clip(indices, 0, length - 1) if mode == "clip" else np.mod(indices, length)
    picked = np.take_along_axis(x, np.expand_dims(inside, axis), axis)
    return picked if keepdims else picked.squeeze(axis)


def shared_with_imitators(xp: Any) -> Table:
    """The adapters that serve CuPy too."""
    return {
        **updates_of(xp),
        "advanced_index": lambda x, key: x[key],
        "slice": lambda x, key: x[key].copy(),
        "astype": lambda x, dtype: x.astype(dtype),
        "clip": lambda x, min, max, **options: xp.clip(x, min, max, **options),
        "cumsum": lambda x, **options: xp.cumsum(x, **options),
        "cumprod": lambda x, **options: xp.cumprod(x, **options),
        "kthvalue": lambda x, k, axis: xp.partition(x, k, axis).take(k, axis),
        "average": lambda x, weights, axis: xp.average(x, axis, weights),
        "histogram": lambda x, **options: xp.histogram(x, **options)[0],
        "lstsq": None,  # it takes no batch
    }


def _shuffle(x: Any) -> Any:
    np.random.default_rng().shuffle(x)
    return x


def _drawing(name: str, **options: Any) -> Any:
    return lambda n, *parameters: getattr(np.random.default_rng(), name)(
        *parameters, size=n, **options
    )


def _kind(stable: bool) -> Any:
    return "stable" if stable else None


_AS_NAMED = "laplace logistic gumbel lognormal pareto power rayleigh weibull choice poisson"
_TABLE: Table = {
    **shared_with_imitators(np),
    "pick": _pick,
    "asarray": lambda x: np.asarray(memoryview(x)),
    "cummax": lambda x, axis: np.maximum.accumulate(x, axis),
    "cummin": lambda x, axis: np.minimum.accumulate(x, axis),
    "logcumsumexp": lambda x, axis: np.logaddexp.accumulate(x, axis),
    "sort": lambda x, axis, stable=False: np.sort(x, axis, _kind(stable)),
    "argsort": lambda x, axis, stable=False: np.argsort(x, axis, _kind(stable)),
    "random_uniform": _drawing("random", dtype="float32"),
    "random_normal": _drawing("standard_normal", dtype="float32"),
    "random_exponential": _drawing("standard_exponential", dtype="float32"),
    "random_gamma": _drawing("standard_gamma", dtype="float32"),
    "random_cauchy": _drawing("standard_cauchy"),
    "random_randint": _drawing("integers", dtype="int8"),
    "random_bernoulli": lambda n, p: np.random.default_rng().binomial(1, p, n),
    "random_multinomial": lambda n, p: np.random.default_rng().choice(len(p), n, p=p),
    **{
        f"random_{name}": _drawing(name)
        for name in (*_AS_NAMED.split(), "geometric", "negative_binomial")
    },
    "random_shuffle": _shuffle,
}

# Its loops for bfloat16 come from ml_dtypes, and are not NumPy's to answer for.
OPERATORS = Operators(f"NumPy {np.__version__}", [np, np.linalg, np.fft], _TABLE, in_bfloat16=())

"""Functions of one element."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.catalog.entry import COMPLEX, INTEGERS, NUMBERS, SIGNED, Entry, Trait
from largetensor.catalog.ops.forms import (
    Operand,
    Reference,
    all_pointwise,
    on_short_rows,
    pointwise,
)
from largetensor.catalog.ops.values import holding
from largetensor.model.patterns import integers, uniform
from largetensor.model.virtual import virtual

UFUNC = Trait.OUT | Trait.IN_PLACE | Trait.BROADCASTS
SMOOTH = UFUNC | Trait.ROUNDS | Trait.GRADIENTS
POSITIVE, FRACTION, UNIT = uniform(0.25, 4), uniform(0.05, 0.95), uniform(-0.9, 0.9)
SPREAD = uniform(-4, 4)


def each(function: Callable[[float], float]) -> Reference:
    return np.vectorize(function, otypes=[float])


def _between_ties(shape: Any, dtype: str) -> Any:
    return virtual(shape, dtype, integers(-200, 200)) * 0.5 + 0.25


def _digamma(x: float) -> float:
    return (math.lgamma(x + 1e-5) - math.lgamma(x - 1e-5)) / 2e-5


def _erfinv(x: float) -> float:
    return statistics.NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)


def _special(op: str, domain: Operand, reference: Reference | None = None) -> list[Entry]:
    traits = Trait.BROADCASTS | Trait.APPROXIMATES | Trait.GRADIENTS
    return pointwise(op, domain, reference=reference, traits=traits)


_NEGATIVE, *_OTHER_NEGATIVES = pointwise(
    "negative", None, dtypes=NUMBERS, traits=UFUNC | Trait.GRADIENTS
)

ENTRIES = [
    _NEGATIVE.but(Trait.QUICK),
    *_OTHER_NEGATIVES,
    *on_short_rows(_NEGATIVE),
    *pointwise("positive", None, dtypes=NUMBERS, traits=Trait.BROADCASTS | Trait.GRADIENTS),
    *pointwise("abs", None, dtypes=SIGNED, traits=UFUNC | Trait.GRADIENTS),
    *pointwise("sign", None, dtypes=SIGNED, traits=UFUNC),
    *pointwise("square", integers(-11, 12), dtypes=SIGNED, traits=SMOOTH),
    *pointwise("bitwise_invert", None, dtypes=("bool", *INTEGERS), traits=UFUNC),
    *pointwise("bitwise_count", integers(1, 128), dtypes=INTEGERS, traits=Trait.BROADCASTS),
    *pointwise(
        "clip",
        integers(-60, 60),
        reference=lambda x, min, max: np.clip(x, min, max),
        dtypes=SIGNED,
        traits=UFUNC,
        min=-20,
        max=30,
    ),
    *all_pointwise("ceil floor fix rint round trunc", _between_ties, traits=UFUNC),
    *all_pointwise("exp exp2 expm1 sin cos sinh cosh tanh", SPREAD, traits=SMOOTH),
    *all_pointwise("atan asinh deg2rad rad2deg", SPREAD, traits=SMOOTH),
    *all_pointwise("log log2 log10 log1p sqrt cbrt reciprocal", POSITIVE, traits=SMOOTH),
    *all_pointwise("acos asin atanh tan", UNIT, traits=SMOOTH),
    *all_pointwise("acosh", uniform(1.1, 8), traits=SMOOTH),
    *_special("rsqrt", POSITIVE, lambda x: x**-0.5),
    *_special("rcbrt", POSITIVE, lambda x: 1 / np.cbrt(x)),
    *_special("erf", uniform(-2, 2), each(math.erf)),
    *_special("erfc", uniform(-2, 2), each(math.erfc)),
    *_special("erfinv", UNIT, each(_erfinv)),
    *_special("gamma", POSITIVE, each(lambda x: math.gamma(x) if x else math.inf)),
    *_special("gammaln", uniform(3, 9), each(lambda x: math.lgamma(x) if x else math.inf)),
    *_special("digamma", uniform(2, 9), each(_digamma)),
    *_special("logit", FRACTION, lambda x: np.log(x / (1 - x))),
    *_special("sinc", UNIT),
    *pointwise("frexp", SPREAD, expect=np.frexp, traits=Trait.BROADCASTS),
    *pointwise("modf", _between_ties, expect=np.modf, traits=Trait.BROADCASTS),
    *pointwise("spacing", POSITIVE, expect=np.spacing, traits=Trait.BROADCASTS),
    *pointwise("nan_to_num", holding(np.nan), traits=Trait.BROADCASTS),
    *all_pointwise("real imag conj", None, dtypes=COMPLEX),
    *pointwise("angle", None, dtypes=COMPLEX, traits=Trait.ROUNDS),
]

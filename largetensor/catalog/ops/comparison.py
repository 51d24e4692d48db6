"""Operators that answer yes or no for each element."""

import numpy as np

from largetensor.catalog.entry import ORDERED, REALS, Trait
from largetensor.catalog.ops.forms import all_pointwise, pointwise
from largetensor.catalog.ops.values import holding
from largetensor.model.patterns import integers, mask

_PREDICATE = Trait.OUT | Trait.BROADCASTS
_FEW = integers(0, 3)  # so that operands are often equal
_RELATIONS = "equal not_equal greater greater_equal less less_equal"
_CONNECTIVES = "logical_and logical_or logical_xor"
_SPECIALS = {
    "isnan": np.nan,
    "isfinite": np.nan,
    "isinf": np.inf,
    "isposinf": np.inf,
    "isneginf": -np.inf,
}

ENTRIES = [
    *all_pointwise(_RELATIONS, _FEW, _FEW, dtypes=ORDERED, traits=_PREDICATE),
    *all_pointwise(_CONNECTIVES, mask(0.5), mask(0.5), dtypes=REALS, traits=_PREDICATE),
    *pointwise("logical_not", mask(0.5), dtypes=REALS, traits=_PREDICATE),
    *(
        entry
        for op, special in _SPECIALS.items()
        for entry in pointwise(op, holding(special), traits=Trait.BROADCASTS)
    ),
    *pointwise("signbit", None, traits=_PREDICATE),
    *pointwise("isclose", _FEW, _FEW, traits=Trait.BROADCASTS),
]

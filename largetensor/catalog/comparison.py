"""Operators that answer yes or no for each element."""

import numpy as np

from largetensor.catalog.entry import ORDERED, REALS, Trait
from largetensor.catalog.forms import pointwise
from largetensor.catalog.values import holding
from largetensor.model.patterns import integers, mask

_PREDICATE = Trait.OUT | Trait.BROADCASTS
_FEW = integers(0, 3)  # so that operands are often equal
_SPECIALS = {
    "isnan": np.nan,
    "isfinite": np.nan,
    "isinf": np.inf,
    "isposinf": np.inf,
    "isneginf": -np.inf,
}

ENTRIES = [
    *(
        entry
        for op in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
        for entry in pointwise(op, _FEW, _FEW, dtypes=ORDERED, traits=_PREDICATE)
    ),
    *(
        entry
        for op in ("logical_and", "logical_or", "logical_xor")
        for entry in pointwise(op, mask(0.5), mask(0.5), dtypes=REALS, traits=_PREDICATE)
    ),
    *pointwise("logical_not", mask(0.5), dtypes=REALS, traits=_PREDICATE),
    *(
        entry
        for op, special in _SPECIALS.items()
        for entry in pointwise(op, holding(special), traits=Trait.BROADCASTS)
    ),
    *pointwise("signbit", None, traits=_PREDICATE),
    *pointwise("isclose", _FEW, _FEW, traits=Trait.BROADCASTS),
]

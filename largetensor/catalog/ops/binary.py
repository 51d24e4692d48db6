"""Functions of two elements or more."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import INTEGERS, NUMBERS, ORDERED, SIGNED, Trait
from largetensor.catalog.ops.forms import all_pointwise, on_short_rows, pointwise, smooth_rows
from largetensor.catalog.ops.unary import FRACTION, POSITIVE, SMOOTH, SPREAD, UFUNC
from largetensor.catalog.ops.values import holding, weights
from largetensor.model.dtypes import DTYPES
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_DIVIDEND, _DIVISOR, _SHIFT = integers(1, 128), integers(2, 12), integers(0, 4)
_FACTOR = integers(1, 12)  # no product overflows int8


def _exponents(shape: Any, _: str) -> Any:
    return virtual(shape, "int32", integers(-4, 5))


_QUICK_ADDS = ("flat", "broadcast_row", "broadcast_both")
_ADDS = pointwise("add", None, None, dtypes=DTYPES, traits=SMOOTH)

ENTRIES = [
    *(entry.but(Trait.QUICK) if entry.variant in _QUICK_ADDS else entry for entry in _ADDS),
    *on_short_rows(_ADDS[0]),
    *all_pointwise("subtract", None, None, dtypes=NUMBERS, traits=SMOOTH),
    *all_pointwise("multiply", _FACTOR, _FACTOR, dtypes=NUMBERS, traits=SMOOTH),
    *all_pointwise("maximum minimum", None, None, dtypes=ORDERED, traits=UFUNC | Trait.GRADIENTS),
    *all_pointwise("fmax fmin", holding(np.nan), None, traits=UFUNC),
    *all_pointwise("divide atan2 hypot logaddexp logaddexp2", SPREAD, POSITIVE, traits=SMOOTH),
    *all_pointwise("pow", POSITIVE, SPREAD, traits=SMOOTH),
    *all_pointwise("float_power", _FACTOR, _SHIFT, dtypes=("float64",), traits=Trait.ROUNDS),
    *all_pointwise(
        "floor_divide remainder fmod", _DIVIDEND, _DIVISOR, dtypes=ORDERED, traits=UFUNC
    ),
    *all_pointwise("divmod", _DIVIDEND, _DIVISOR, expect=np.divmod, dtypes=ORDERED),
    *all_pointwise("gcd lcm", _FACTOR, _FACTOR, dtypes=INTEGERS, traits=UFUNC),
    *all_pointwise("bitwise_and bitwise_or bitwise_xor", None, None, dtypes=INTEGERS, traits=UFUNC),
    *all_pointwise("bitwise_left_shift", _FACTOR, _SHIFT, dtypes=INTEGERS, traits=UFUNC),
    *all_pointwise("bitwise_right_shift", _DIVIDEND, _SHIFT, dtypes=INTEGERS, traits=UFUNC),
    *all_pointwise("copysign", None, None, traits=UFUNC),
    *all_pointwise("nextafter", None, None, expect=np.nextafter, traits=UFUNC),
    *all_pointwise("heaviside", integers(-1, 2), POSITIVE, traits=UFUNC),
    *all_pointwise("ldexp", SPREAD, _exponents, traits=UFUNC | Trait.ROUNDS),
    *all_pointwise(
        "xlogy",
        SPREAD,
        POSITIVE,
        reference=lambda x, y: x * np.log(y),
        traits=Trait.APPROXIMATES | Trait.GRADIENTS | Trait.BROADCASTS,
    ),
    *all_pointwise(
        "lerp",
        SPREAD,
        SPREAD,
        FRACTION,
        reference=lambda a, b, weight: a + weight * (b - a),
        traits=Trait.APPROXIMATES | Trait.GRADIENTS,
    ),
    *all_pointwise("addcmul", None, None, None, reference=lambda a, b, c: a + b * c, traits=SMOOTH),
    *all_pointwise(
        "addcdiv", None, None, POSITIVE, reference=lambda a, b, c: a + b / c, traits=SMOOTH
    ),
    *all_pointwise("add_n", *[integers(-40, 40)] * 3, reference=lambda *x: sum(x), dtypes=SIGNED),
    smooth_rows("polyval", lambda d: (weights(3, d), virtual((N,), d)), variant="flat"),
]

"""Functions of two elements or more."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import INTEGERS, NUMBERS, ORDERED, SIGNED, Entry, Trait
from largetensor.catalog.forms import Operand, pointwise, smooth_rows
from largetensor.catalog.unary import FRACTION, POSITIVE, SMOOTH, SPREAD, UFUNC
from largetensor.catalog.values import holding, weights
from largetensor.model.dtypes import DTYPES
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_DIVIDEND, _DIVISOR, _SHIFT = integers(1, 128), integers(2, 12), integers(0, 4)
_FACTOR = integers(1, 12)  # no product overflows int8


def _all(ops: str, *operands: Operand, **how: Any) -> list[Entry]:
    return [entry for op in ops.split() for entry in pointwise(op, *operands, **how)]


def _exponents(shape: Any, _: str) -> Any:
    return virtual(shape, "int32", integers(-4, 5))


_QUICK_ADDS = ("flat", "broadcast_row", "broadcast_both")

ENTRIES = [
    *(
        entry.but(Trait.QUICK) if entry.variant in _QUICK_ADDS else entry
        for entry in pointwise("add", None, None, dtypes=DTYPES, traits=SMOOTH)
    ),
    *_all("subtract", None, None, dtypes=NUMBERS, traits=SMOOTH),
    *_all("multiply", _FACTOR, _FACTOR, dtypes=NUMBERS, traits=SMOOTH),
    *_all("maximum minimum", None, None, dtypes=ORDERED, traits=UFUNC | Trait.GRADIENTS),
    *_all("fmax fmin", holding(np.nan), None, traits=UFUNC),
    *_all("divide atan2 hypot logaddexp logaddexp2", SPREAD, POSITIVE, traits=SMOOTH),
    *_all("pow", POSITIVE, SPREAD, traits=SMOOTH),
    *_all("float_power", _FACTOR, _SHIFT, dtypes=("float64",), traits=Trait.ROUNDS),
    *_all("floor_divide remainder fmod", _DIVIDEND, _DIVISOR, dtypes=ORDERED, traits=UFUNC),
    *_all("divmod", _DIVIDEND, _DIVISOR, expect=np.divmod, dtypes=ORDERED),
    *_all("gcd lcm", _FACTOR, _FACTOR, dtypes=INTEGERS, traits=UFUNC),
    *_all("bitwise_and bitwise_or bitwise_xor", None, None, dtypes=INTEGERS, traits=UFUNC),
    *_all("bitwise_left_shift", _FACTOR, _SHIFT, dtypes=INTEGERS, traits=UFUNC),
    *_all("bitwise_right_shift", _DIVIDEND, _SHIFT, dtypes=INTEGERS, traits=UFUNC),
    *_all("copysign", None, None, traits=UFUNC),
    *_all("nextafter", None, None, expect=np.nextafter, traits=UFUNC),
    *_all("heaviside", integers(-1, 2), POSITIVE, traits=UFUNC),
    *_all("ldexp", SPREAD, _exponents, traits=UFUNC | Trait.ROUNDS),
    *_all(
        "xlogy",
        SPREAD,
        POSITIVE,
        reference=lambda x, y: x * np.log(y),
        traits=Trait.APPROXIMATES | Trait.GRADIENTS | Trait.BROADCASTS,
    ),
    *_all(
        "lerp",
        SPREAD,
        SPREAD,
        FRACTION,
        reference=lambda a, b, weight: a + weight * (b - a),
        traits=Trait.APPROXIMATES | Trait.GRADIENTS,
    ),
    *_all("addcmul", None, None, None, reference=lambda a, b, c: a + b * c, traits=SMOOTH),
    *_all("addcdiv", None, None, POSITIVE, reference=lambda a, b, c: a + b / c, traits=SMOOTH),
    *_all("add_n", *[integers(-40, 40)] * 3, reference=lambda *x: sum(x), dtypes=SIGNED),
    smooth_rows("polyval", lambda d: (weights(3, d), virtual((N,), d)), variant="flat"),
]

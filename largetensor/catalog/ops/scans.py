"""Running totals and differences."""

import numpy as np

from largetensor.catalog.entry import FLOATS, NUMBERS, ORDERED, SIGNED, Entry, Trait
from largetensor.catalog.ops.forms import WIDTH, rows, sliding, smooth_rows
from largetensor.catalog.ops.reductions import factors, signs
from largetensor.catalog.ops.values import one
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers, mask
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_SETTLED = 128  # places after which a running extreme or a product of signs repeats
_DIFFERING = integers(-60, 60)

ENTRIES = [
    Entry(
        "cumsum",
        "flat",
        # An integer total should pass 2^32 too. A float one stays exact only if it stays small.
        lambda d: (virtual((N,), d, integers(1, 100) if "int" in d else None),),
        closed.cumsum,
        {"axis": 0},
        traits=Trait.ROUNDS | Trait.QUICK | Trait.HEAVY,
    ),
    smooth_rows("cumsum", one(N, WIDTH), axis=1).but(Trait.OUT),
    Entry("cumsum", "columns", one(N, 50), closed.cumsum, {"axis": 0}).of_floats(Trait.ROUNDS),
    Entry(
        "cumsum",
        "count",
        one(N, pattern=mask(0.99)),
        closed.cumsum,
        {"axis": 0},
        "bool",
        ("bool",),
        Trait.FAR,
    ),
    sliding("cumprod", factors, halo=_SETTLED, every=2, axis=0).of_floats(Trait.ROUNDS),
    smooth_rows("cumprod", lambda d: (signs(d, 50),), axis=1),
    *(
        entry.but(dtypes=ORDERED)
        for op, ufunc in (("cummax", np.maximum), ("cummin", np.minimum))
        for entry in (
            sliding(op, one(N), ufunc.accumulate, halo=_SETTLED, axis=0),
            rows(op, one(N, WIDTH), ufunc.accumulate, axis=1),
        )
    ),
    smooth_rows("logcumsumexp", one(N, 50), np.logaddexp.accumulate, axis=1).but(Trait.SLOW),
    sliding("diff", one(N, pattern=_DIFFERING), axis=0).but(dtypes=SIGNED),
    rows("diff", one(N, WIDTH, pattern=_DIFFERING), axis=1).but(Trait.GRADIENTS, dtypes=SIGNED),
    sliding("ediff1d", one(N)).but(Trait.ROUNDS, dtypes=NUMBERS),
    sliding("gradient", one(N), axis=0).but(Trait.ROUNDS, dtype="float32", dtypes=FLOATS),
    smooth_rows("gradient", one(N, WIDTH), axis=1),
]

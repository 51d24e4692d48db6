"""Operators whose output counts upwards."""

from largetensor.catalog.entry import Entry
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers, mask
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

ENTRIES = [
    Entry(
        "arange",
        "flat",
        lambda d: (N, d),
        lambda xp, n, dtype: xp.arange(3, n, dtype=dtype),
        lambda n, dtype: closed.arange(3, n, dtype=dtype),
        dtype="int64",
        dtypes=("int64", "uint64", "float64"),
    ),
    Entry(
        "cumsum",
        "flat",
        # An integer total should pass 2^32 too. A float one stays exact only if it stays small.
        lambda d: (virtual((N,), d, integers(1, 100) if "int" in d else None),),
        lambda xp, x: xp.cumsum(x, axis=0),
        closed.cumsum,
        rounds=True,
    ),
    Entry(
        "nonzero",
        "flat",
        lambda d: (virtual((N,), d, mask(0.07)),),
        lambda xp, x: xp.nonzero(x),
        closed.nonzero,
        dtype="bool",
    ),
]

"""Operators that map each element by itself."""

from functools import partial

import numpy as np

from largetensor.catalog.entry import NUMBERS, REALS, Entry
from largetensor.model.patterns import mask
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_add = partial(Entry, "add", call=lambda xp, x, y: xp.add(x, y), expect=np.add, rounds=True)

ENTRIES = [
    Entry(
        "negative",
        "flat",
        lambda d: (virtual((N,), d),),
        lambda xp, x: xp.negative(x),
        np.negative,
        dtypes=NUMBERS,
    ),
    _add("flat", lambda d: (virtual((N,), d), virtual((N,), d))),
    _add("broadcast_row", lambda d: (virtual((N, 1001), d), virtual((1001,), d))),
    _add("broadcast_both", lambda d: (virtual((N, 1), d), virtual((1, N), d))),
    Entry(
        "astype",
        "to_float32",
        lambda d: (virtual((N,), d),),
        lambda xp, x: xp.astype(x, "float32"),
        lambda x: x.astype("float32"),
        dtypes=REALS,
    ),
    Entry(
        "where",
        "flat",
        lambda d: (virtual((N,), "bool", mask(0.4)), virtual((N,), d), virtual((N,), d)),
        lambda xp, condition, x, y: xp.where(condition, x, y),
        np.where,
    ),
]

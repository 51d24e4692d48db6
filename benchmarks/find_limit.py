"""How many large runs `lt.find_limit` takes, for real overflows at the known boundaries."""

import sys

import numpy as np
from measuring import Targets

import largetensor as lt


def last_element_through(index_type, unit=1):
    """Reads the last element, with an offset that passes through a narrow type."""

    def kernel(x):
        offset = np.array((x.size - 1) * unit).astype(index_type)
        return x.reshape(-1)[int(offset) // unit]

    return kernel


def signed_length(x):
    """Takes a negative length for an empty tensor, and so is right again from 2^32."""
    return x.dtype.type(0) if np.array(x.size).astype(np.int32) < 0 else x.reshape(-1)[-1]


FLAT, ROWS = lt.virtual((lt.N,), "int8"), lt.virtual((lt.N, 4096), "float32")
FAULTS = [
    ("float32 index", last_element_through(np.float32), FLAT, 2**24 + 2),
    ("int32 length", signed_length, FLAT, 2**31),
    ("uint32 index", last_element_through(np.uint32), FLAT, 2**32 + 1),
    ("uint32 byte offset, in rows", last_element_through(np.uint32, 4), ROWS, 2**18 + 1),
    ("uint32 index, in rows", last_element_through(np.uint32), ROWS, 2**20 + 1),
]

if __name__ == "__main__":
    targets = Targets()
    for name, kernel, x, exact in FAULTS:
        limit = lt.find_limit(kernel, x, expect=lambda x: x.at(*(n - 1 for n in x.shape)))
        if limit != exact:
            sys.exit(f"{name}: found {limit}, but the limit is {exact}")
        runs = limit.outcome.large_sizes
        detail = f"{limit.meaning}; {limit.outcome.seconds:.0f} s"
        targets.at_most(name, len(runs), 12, " large runs", detail)
    sys.exit(targets.missed > 0)

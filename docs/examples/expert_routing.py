"""Rows are grouped by expert, scored with its weights, and put back in their order.

The twin keeps row numbers as uint32. They fit, but `row * WIDTH` does not.
"""

import numpy as np

import largetensor as lt

EXPERTS, WIDTH, BATCH = 4, 4096, 32
WEIGHTS = np.random.default_rng(0).integers(-4, 5, (EXPERTS, WIDTH)).astype(np.float32)


def route(tokens, experts, weights, row_dtype=np.int64):
    out = np.empty(len(tokens), np.float32)
    row_at = np.lib.stride_tricks.sliding_window_view(tokens.reshape(-1), WIDTH)
    for expert, weight in enumerate(weights):
        routed = np.flatnonzero(experts == expert).astype(row_dtype)
        for first in range(0, len(routed), BATCH):
            rows = routed[first : first + BATCH]
            out[rows] = np.einsum("rw,w->r", row_at[rows * WIDTH].astype(np.float32), weight)
    return out


def faulty_route(tokens, experts, weights):
    return route(tokens, experts, weights, np.uint32)


def check(kernel, **options):
    tokens = lt.virtual((lt.N, WIDTH), "int8")
    experts = lt.virtual((lt.N,), "int8", lt.integers(0, EXPERTS))
    return lt.check(kernel, tokens, experts, WEIGHTS, **options)


if __name__ == "__main__":
    print(check(route).verdict)
    try:
        check(faulty_route)
    except lt.CheckFailed as failure:
        print(failure)

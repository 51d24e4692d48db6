"""Block-wise quantisation to int8, and back.

The twin keeps byte offsets as uint32, so on float32 it goes wrong from 2^30 elements.
"""

import numpy as np

import largetensor as lt

BLOCK, BATCH = 1024, 64  # values that share a scale, and blocks that are converted at once


def quantise(x, offset_dtype):
    blocks = len(x) // BLOCK
    codes, scales = np.empty((blocks, BLOCK), np.int8), np.empty((blocks, 1), np.float32)
    byte_offsets = np.arange(blocks, dtype=offset_dtype) * (BLOCK * x.itemsize)
    for first in range(0, blocks, BATCH):
        batch = slice(first, first + BATCH)
        values = np.ndarray(codes[batch].shape, x.dtype, x, int(byte_offsets[first]))
        scales[batch] = np.abs(values).max(axis=1, keepdims=True, initial=1e-30) / 127
        codes[batch] = np.rint(values / scales[batch])
    return codes, scales


def dequantise(codes, scales):
    return (codes * scales).reshape(-1)


def round_trip(x, offset_dtype=np.int64):
    codes, scales = quantise(x, offset_dtype)
    return dequantise(codes, scales), codes, scales


def faulty_round_trip(x):
    return round_trip(x, np.uint32)


def check(kernel, **options):
    return lt.check(kernel, lt.virtual((lt.N * BLOCK,), "float32"), **options)


if __name__ == "__main__":
    print(check(round_trip).verdict)
    try:
        check(faulty_round_trip)
    except lt.CheckFailed as failure:
        print(failure)

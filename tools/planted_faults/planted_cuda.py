"""CUDA kernels with a fault at 16 or 32 bits and their twins, and what must be said of each."""

from typing import NamedTuple

import cupy
import numpy as np

import largetensor as lt

SOURCE = """
typedef long long i64;

extern "C" __global__ void negate(const signed char *x, signed char *out, i64 count) {
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < (LENGTH)count)
        out[(WRITE)i] = -x[(READ)i];
}

extern "C" __global__ void last_element(const signed char *x, signed char *out, i64 count) {
    // A compiler may drop a loop that does nothing, even an endless one, so each turn stores.
    for (COUNTER i = 0; i < count - STEP; i += STEP)
        *(volatile signed char *)out = x[i];
    *out = x[count - 1];
}
"""
_SIGNED = {16: "short", 32: "int"}


def source(bits, narrow=None, unsigned=True):
    """`narrow` names the one type that has too few bits."""
    types = dict.fromkeys(("LENGTH", "READ", "WRITE", "COUNTER"), "i64")
    if narrow:
        types[narrow] = "unsigned " * unsigned + _SIGNED[bits]
    defined = {**types, "STEP": 2 ** (bits - 8)}
    return "".join(f"#define {name} {value}\n" for name, value in defined.items()) + SOURCE


def negate(x, code):
    out = cupy.empty_like(x)
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(code, "negate")((-(-x.size // 256),), (256,), (x, out, np.int64(x.size)))
    return out


def last_element(x, code):
    out = cupy.empty(1, x.dtype)
    cupy.RawKernel(code, "last_element")((1,), (1,), (x, out, np.int64(x.size)))
    return out


class Planted(NamedTuple):
    narrow: str
    unsigned: bool
    verdicts: str  # past the signed boundary, and past the unsigned one
    cause: str

    def check(self, is_twin, bits=32, **options):
        hangs = self.narrow == "COUNTER"
        return lt.check(
            last_element if hangs else negate,
            lt.virtual((lt.N,), "int8"),
            expect=(lambda x: x[-1:]) if hangs else (lambda x: -x),
            kwargs={"code": source(bits, None if is_twin else self.narrow, self.unsigned)},
            backend="cupy",
            boundaries=[2 ** (bits - 1), 2**bits],
            # On a real GPU, the first call compiles too.
            timeout={16: 4, 32: 10}[bits] if hangs and not is_twin else None,
            **options,
        )


PLANTED = {
    "signed_read": Planted("READ", False, "crashed crashed", "an illegal address"),
    "wrapped_read": Planted("READ", True, "passed wrong", "reads wrap at 2^{bits} elements"),
    "wrapped_write": Planted("WRITE", True, "passed wrong", "writes wrap at 2^{bits} elements"),
    "truncated_length": Planted("LENGTH", True, "passed wrong", "length truncated to {bits} bits"),
    "endless_loop": Planted("COUNTER", True, "passed timeout", "a loop that never ends"),
}

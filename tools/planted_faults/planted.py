"""The planted faults: how each kernel in planted.c is checked, and what must be said of it."""

import ctypes
import functools
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import largetensor as lt
from largetensor.engine.agreement import compare_all
from largetensor.engine.case import Case
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.quantities import parse_bytes


def build(folder, bits):
    target = Path(folder, f"planted{bits}.so")
    source = Path(__file__).with_name("planted.c")
    flags = ["-O3", "-fwrapv", "-shared", "-fPIC", f"-DBITS={bits}"]
    subprocess.run(["cc", *flags, source, "-o", target], check=True)
    return ctypes.CDLL(str(target))


def _pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def _negation(shape, dtype="int8"):
    def check(kernel):
        def call(x):
            out = np.empty(x.shape, np.int8)
            kernel(_pointer(x), _pointer(out), ctypes.c_int64(len(x)))
            return out

        return call, (lt.virtual(shape, dtype),), lambda x: (-x).astype("int8")

    return check


def _one_hot(kernel):
    def call(out, at):
        kernel(_pointer(out), ctypes.c_int64(out.size), ctypes.c_int64(at))

    def expect(out, at):
        return lt.virtual(out.shape, "int8", lt.constant(0)).updated(at, 1)

    return call, (lt.empty((lt.N,), "int8"), lt.N - 100), expect


def _argmax(kernel):
    def call(x):
        return kernel(_pointer(x), ctypes.c_int64(x.size))

    return call, (lt.virtual((lt.N,), "int8"),), lambda x: x.argmax()


def ragged_verdicts(outcome):
    """Those of the one size that runs at each boundary, whatever becomes of the others."""
    return [size.verdict for size in outcome.sizes if size.label.startswith("past")]


class Fault(NamedTuple):
    name: str
    check: Callable
    verdicts: str  # past the signed boundary, and past the unsigned one
    cause: str  # with the boundaries and the width left open

    def arguments(self, library, bits, twin=False):
        """The function, its inputs and its expectation."""
        kernel = library[self.name + "_twin" * twin]
        is_narrow = self.name == "returned_index" and not twin
        kernel.restype = getattr(ctypes, f"c_int{bits if is_narrow else 64}")
        return self.check(kernel)

    def cause_at(self, bits):
        return self.cause.format(signed=f"2^{bits - 1}", unsigned=f"2^{bits}", bits=bits)


_flat = _negation((lt.N,))

FAULTS = [
    Fault("signed_counter", _flat, "crashed crashed", "access {signed} elements below input 0"),
    Fault("unsigned_counter", _flat, "passed wrong", "reads wrap at {unsigned} elements"),
    Fault("truncated_length", _flat, "passed wrong", "length truncated to {bits} bits"),
    Fault(
        "row_stride",
        _negation((lt.N, 50)),
        "passed wrong",
        "reads wrap at {unsigned} elements: the row offset (row * stride) overflows",
    ),
    Fault(
        "byte_offset",
        _negation((lt.N,), "int16"),
        "wrong wrong",
        "reads wrap at {signed} elements ({unsigned} bytes)",
    ),
    Fault("wrapped_write", _flat, "passed wrong", "writes wrap at {unsigned} elements"),
    Fault(
        "returned_index", _argmax, "wrong wrong", "returned index or count truncated to {bits} bits"
    ),
    Fault("float_index", _argmax, "wrong wrong", "index passed through float32"),
    Fault("dropped_block", _flat, "passed wrong", "last block dropped"),
    Fault("lost_write", _one_hot, "wrong wrong", "lost write"),
    Fault("endless_loop", _flat, "passed timeout", "a loop that never ends"),
]


def compare_tiers_at_full_size(max_memory):
    """Each 32-bit fault and its twin, on both tiers. True when they all agree."""
    with tempfile.TemporaryDirectory() as folder:
        library, cases = build(folder, 32), {}
        for fault, twin in itertools.product(FAULTS, (False, True)):
            fn, inputs, expect = fault.arguments(library, 32, twin)
            settings = parse_settings(max_memory=parse_bytes(max_memory), timeout=30)
            cases[fault.name + "_twin" * twin] = Case(fn, inputs, expect, settings=settings)
        compared, differing = compare_all(cases, functools.partial(print, flush=True))
    return compared == len(cases) and not differing


if __name__ == "__main__":
    sys.exit(not compare_tiers_at_full_size(sys.argv[1]))

"""Products, norms and triangles of matrices."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.forms import WIDTH, Reference, rows, sliding, smooth_rows
from largetensor.catalog.ops.values import (
    dense,
    dense_powers,
    filled,
    followed,
    one,
    peaked,
    small,
    some,
    towering,
    two,
    weights,
)
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_MATRICES = (N, 32, 32)


def _times(*shape: int) -> Inputs:
    return lambda d: (virtual((N, 64), d), weights(shape, d))


def long_vectors(d: str) -> tuple[Any, Any]:
    """Their product still sums to zero over each period, so its total is exact."""
    return virtual((N,), d), filled((N,), d, 1).updated(some(N, 16), np.arange(2, 18))


def _dot(x: Any, y: Any, *_: Any, **__: Any) -> Any:
    return (x * y).sum()


def _contraction(op: str, *more: Any, **options: Any) -> list[Entry]:
    def entry(variant: str, inputs: Inputs) -> Entry:
        return Entry(op, variant, followed(inputs, *more), _dot, options).of_floats()

    return [
        entry("long_axis", long_vectors),
        entry("long_axis_dense", lambda d: (dense(d), dense(d))),
    ]


def _row_by_column(d: str) -> tuple[Any, Any]:
    x, y = long_vectors(d)
    return closed.concat([x[None], -x[None]]), y[:, None] * np.array([1, 2], d)


def length(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sqrt(np.square(x.astype("float64")).sum(axis, keepdims=keepdims)).astype(x.dtype)


def _far_apart(d: str) -> tuple[Any, ...]:
    return (closed.concat([peaked(d, 2**26 * i, 2**22 * i)[None] for i in (1, 2, 3)]),)


def _pairs(x: Any) -> Any:
    return np.array([length(x[i] - x[j]) for i, j in zip(*np.triu_indices(len(x), 1), strict=True)])


def _long(op: str, inputs: Inputs, expect: Reference, **options: Any) -> Entry:
    return Entry(op, "long_axis", inputs, expect, options).of_floats()


ENTRIES = [
    smooth_rows("matmul", _times(64, 8)).but(Trait.OUT),
    smooth_rows("matmul", two(*_MATRICES), variant="batched"),
    smooth_rows(
        "matmul",
        lambda d: (weights((64, 8), d), virtual((8, N), d)),
        variant="large_output",
        along=1,
    ),
    _long("matmul", _row_by_column, lambda a, b: (a[:, :, None] * b).sum(axis=1)),
    rows("matmul", _times(64, 1), variant="integers").but(
        Trait.FAR, dtype="int32", dtypes=("int32", "int64")
    ),
    *_contraction("dot"),
    *_contraction("vdot"),
    *_contraction("inner"),
    smooth_rows("inner", _times(8, 64)),
    *_contraction("vecdot", axis=0),
    smooth_rows("vecdot", two(N, WIDTH), lambda x, y, axis: (x * y).sum(axis), axis=1),
    smooth_rows("tensordot", followed(_times(64, 8), 1)),
    *_contraction("tensordot", 1),
    smooth_rows("matvec", _times(64), np.matmul),
    smooth_rows("vecmat", lambda d: (weights(32, d), virtual(_MATRICES, d)), np.matmul),
    smooth_rows("einsum", lambda d: ("ij,j->i", *_times(64)(d))),
    _long("einsum", lambda d: ("i,i->", *long_vectors(d)), lambda _, x, y: _dot(x, y)),
    smooth_rows(
        "addmm", lambda d: (weights(8, d, 2), *_times(64, 8)(d)), lambda c, a, b: c + a @ b
    ),
    smooth_rows("outer", lambda d: (virtual((N,), d), weights(WIDTH, d))),
    smooth_rows("kron", lambda d: (virtual((N, 2), d), weights((2, 256), d))),
    smooth_rows("cross", two(N, 3)),
    smooth_rows("matrix_power", followed(one(*_MATRICES), 2)),
    _long("norm", lambda d: (towering(d),), length, axis=0),
    _long("norm", lambda d: (dense_powers(d),), length, axis=0).but(variant="long_axis_dense"),
    smooth_rows("norm", one(N, WIDTH), length, axis=1),
    smooth_rows("matrix_norm", one(*_MATRICES), lambda x: length(x, (1, 2))),
    _long("pdist", _far_apart, _pairs),
    smooth_rows(
        "cdist",
        lambda d: (virtual((N, 64), d), small((4, 64), d) + 2),
        lambda a, b: length(a[:, None] - b, 2),
    ),
    Entry("trace", "wide", one(101, N + 101), lambda x: closed.diag(x).sum()).of_floats(
        Trait.ROUNDS
    ),
    *(rows(op, one(*_MATRICES)).but(Trait.GRADIENTS) for op in ("tril", "triu")),
    Entry(
        "tril",
        "tall",
        followed(one(N, 50), 50 - N),
        lambda x, k: closed.concat([filled((-k, 50), x.dtype, 0), np.tril(x[-k:].dense())]),
    ),
    Entry(
        "triu",
        "tall",
        followed(one(N, 50), 50 - N),
        lambda x, k: closed.concat([x[:-k], np.triu(x[-k:].dense())]),
    ),
    *(
        sliding(op, lambda d: (virtual((N,), d), np.array([1, -2, 3], d)), mode="valid").of_floats()
        for op in ("convolve", "correlate")
    ),
]

"""Solvers and factorisations, over a long batch of small, well-conditioned matrices."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.forms import Reference, own_rows, rows
from largetensor.model.patterns import mask
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

# A call costs about a microsecond before it computes, so smaller matrices take longer in all.
_SIDE = 16
_NARROW, _TALL = 4, 256


def _dominant(d: str, height: int = _SIDE, width: int = _SIDE) -> Any:
    """Its eigenvalues and singular values lie far apart, so that their vectors are stable."""
    diagonal = np.eye(height, width) * (1 + np.arange(width) / 4)
    return virtual((N, height, width), d) / 64 + diagonal.astype(d)


def _square(d: str) -> tuple[Any, ...]:
    return (_dominant(d),)


def _triangular(d: str) -> tuple[Any, ...]:
    """An eigensolver reads it all, but has nothing to iterate on."""
    return (_dominant(d) * np.tri(_SIDE, dtype=d).T,)


def _tall(d: str) -> tuple[Any, ...]:
    return (_dominant(d, _TALL, _NARROW),)


def _symmetric(d: str) -> tuple[Any, ...]:
    x = _dominant(d)
    return (x + x.transpose(0, 2, 1),)


def _in_blocks(d: str) -> tuple[Any, ...]:
    """Of two rows each, which an eigensolver finishes in one rotation."""
    return (_symmetric(d)[0] * np.kron(np.eye(_SIDE // 2), np.ones((2, 2))).astype(d),)


def _system(d: str) -> tuple[Any, ...]:
    return _dominant(d, _NARROW, _NARROW), virtual((N, _NARROW, _TALL), d)


def _deficient(d: str) -> tuple[Any, ...]:
    return (_tall(d)[0] * virtual((N, 1, _NARROW), d, mask(0.7)),)


def _unique(op: str, inputs: Inputs, reference: Reference | None = None) -> Entry:
    return rows(op, inputs, reference).of_floats(Trait.APPROXIMATES | Trait.SLOW)


def _up_to_signs(op: str, inputs: Inputs, **options: Any) -> Entry:
    return own_rows(op, inputs, **options).but(Trait.SLOW)


ENTRIES = [
    *(_unique(op, _square).but(Trait.GRADIENTS) for op in ("det", "inv")),
    _unique("slogdet", _square),
    _unique("cholesky", _symmetric),
    _unique("eigvalsh", _in_blocks),
    _unique("solve", _system).but(Trait.GRADIENTS),
    _unique("solve_triangular", _system, lambda a, b: np.linalg.solve(np.triu(a), b)),
    _unique(
        "lstsq",
        lambda d: (*_tall(d), virtual((N, _TALL, 1), d)),
        lambda a, b: np.linalg.pinv(a) @ b,
    ),
    _unique("pinv", _tall),
    _unique("svdvals", _tall, lambda x: np.linalg.svd(x, compute_uv=False)).but(Trait.GRADIENTS),
    _unique("matrix_rank", _deficient),
    _up_to_signs("qr", _tall),
    _up_to_signs("svd", _tall, full_matrices=False),
    _up_to_signs("lu", _tall),
    _up_to_signs("eigh", _in_blocks),
    *(_up_to_signs(op, _triangular) for op in ("eig", "eigvals")),
]

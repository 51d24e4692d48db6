"""Solvers and factorisations, over a long batch of small, well-conditioned matrices."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.forms import Reference, own_rows, rows
from largetensor.model.patterns import mask
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_SIDE = 4
_TALL = 256  # the cost of an element falls with the height


def _dominant(d: str, height: int = _SIDE) -> Any:
    """Its eigenvalues and singular values lie far apart, so that their vectors are stable."""
    return virtual((N, height, _SIDE), d) + np.eye(height, _SIDE, dtype=d) * (
        32 * np.arange(1, _SIDE + 1)
    ).astype(d)


def _square(d: str) -> tuple[Any, ...]:
    return (_dominant(d),)


def _tall(d: str) -> tuple[Any, ...]:
    return (_dominant(d, _TALL),)


def _symmetric(d: str) -> tuple[Any, ...]:
    x = _dominant(d)
    return (x + x.transpose(0, 2, 1),)


def _system(d: str) -> tuple[Any, ...]:
    return _dominant(d), virtual((N, _SIDE, _TALL), d)


def _deficient(d: str) -> tuple[Any, ...]:
    return (_dominant(d, _TALL) * virtual((N, 1, _SIDE), d, mask(0.7)),)


def _unique(op: str, inputs: Inputs, reference: Reference | None = None) -> Entry:
    return rows(op, inputs, reference).of_floats(Trait.APPROXIMATES | Trait.SLOW)


def _up_to_signs(op: str, inputs: Inputs, **options: Any) -> Entry:
    return own_rows(op, inputs, **options).but(Trait.SLOW)


ENTRIES = [
    *(_unique(op, _square).but(Trait.GRADIENTS) for op in ("det", "inv")),
    _unique("slogdet", _square),
    _unique("cholesky", _symmetric),
    _unique("eigvalsh", _symmetric),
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
    _up_to_signs("eigh", _symmetric),
    *(_up_to_signs(op, _square) for op in ("eig", "eigvals")),
]

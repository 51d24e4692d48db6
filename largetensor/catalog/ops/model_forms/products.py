"""Products of matrices whose sides are multiples of 8, as tensor cores need."""

from typing import Any

from largetensor.catalog.entry import Entry, Inputs
from largetensor.catalog.ops import products
from largetensor.catalog.ops.model_forms.form import halved, in_bfloat16, rounding
from largetensor.catalog.ops.model_forms.inputs import (
    MATRICES,
    NARROW,
    NARROW_WIDTH,
    ROWS,
    WIDE,
    WIDE_WIDTH,
    Shape,
    scaled,
)
from largetensor.catalog.ops.values import followed, one, two, weights
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_SQUARE = (NARROW_WIDTH, NARROW_WIDTH)


def _times(shape: Shape, *others: Any) -> Inputs:
    """Rows, then parameters of these shapes."""

    def inputs(d: str) -> tuple[Any, ...]:
        parameters = [weights(each, d, seed) for seed, each in enumerate(others, 1)]
        return virtual(shape, d), *parameters

    return inputs


def _product(op: str, name: str, inputs: Inputs, rows: int = 0) -> Entry:
    """The parameters' gradients would take a stage of their own, so only the rows have one."""
    return rounding(op, name, inputs).but(differentiated=[rows])


def _scaled_pair(shape: Shape) -> Inputs:
    return lambda d: (*scaled(shape)(d), virtual(shape, d))


FORMS = [
    _product("matmul", "narrow", _times(NARROW, _SQUARE)),
    _product("matmul", "wide", _times(WIDE, (WIDE_WIDTH, 8))),
    rounding("matmul", "batched", two(*MATRICES)),
    in_bfloat16(_product("linear", "narrow", _times(NARROW, _SQUARE, NARROW_WIDTH))),
    _product("linear", "wide", _times(WIDE, (8, WIDE_WIDTH), 8)),
    rounding("linear", "weights", _times(NARROW, _SQUARE, NARROW_WIDTH)).but(differentiated=[1, 2]),
    _product("addmm", "narrow", lambda d: (weights(64, d, 2), *_times(NARROW, _SQUARE)(d)), 1),
    _product("inner", "narrow", _times(NARROW, _SQUARE)),
    _product("tensordot", "narrow", followed(_times(NARROW, _SQUARE), 1)),
    _product("einsum", "narrow", lambda d: ("ij,jk->ik", *_times(NARROW, _SQUARE)(d)), 1),
    _product("matvec", "wide", _times(WIDE, WIDE_WIDTH)),
    _product("vecmat", "matrices", lambda d: (weights(64, d), virtual(MATRICES, d)), 1),
    *(rounding("vecdot", name, _scaled_pair(shape), axis=1) for name, shape in ROWS.items()),
    _product("outer", "narrow", _times((N,), NARROW_WIDTH)),
    _product("kron", "narrow", _times((N, 8), (2, 32))),
    halved(products.ENTRIES, "cross", "rows", expect=None),
    rounding("matrix_power", "matrices", followed(one(N, 32, 32), 2)),
    rounding("matrix_norm", "matrices", scaled(MATRICES)),
]

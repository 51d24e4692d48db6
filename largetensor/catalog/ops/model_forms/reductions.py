"""Reductions, scans and sorts within rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs
from largetensor.catalog.ops import reductions
from largetensor.catalog.ops.model_forms.form import (
    exact,
    forward_only,
    halved,
    rounding,
    without_bfloat16,
)
from largetensor.catalog.ops.model_forms.inputs import (
    MIDDLE,
    NARROW,
    ROWS,
    WIDE,
    Shape,
    distinct,
    each_row,
    scaled,
    shifted,
)
from largetensor.catalog.ops.reductions import signs
from largetensor.catalog.ops.values import followed, one
from largetensor.model.patterns import integers, mask
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

Values = Callable[[Shape], Inputs]

# No block size divides it, and CuPy scans such a row in several blocks.
_PADDED = (N, 1500)
# PyTorch scans a longer row by a tree that depends on the number of rows.
_ONE_BLOCK = (N, 32)


def _on_each_axis(
    declare: Callable[..., Entry], ops: str, values: Values, *more: Any
) -> list[Entry]:
    return [
        declare(op, name, followed(values(shape), *more), axis=1)
        for op in ops.split()
        for name, shape in ROWS.items()
    ]


def _plain(shape: Shape) -> Inputs:
    return one(*shape)


def _signs(shape: Shape) -> Inputs:
    return lambda d: (signs(d, *shape[1:]),)


def _along_axis(flags: Any, shape: Shape) -> Any:
    return flags.reshape(-1, *[1] * (len(shape) - 2))


def _factors(shape: Shape) -> Inputs:
    """Signs, after one whole number: no product rounds or overflows."""
    is_first = _along_axis(np.arange(shape[1]) == 0, shape)
    return lambda d: (np.where(is_first, each_row(shape, d, 2, 100), signs(d, *shape[1:])),)


def _with_nans(values: Values) -> Values:
    """Rows have them in different places, since a gradient may depend on nothing else."""

    def inputs(shape: Shape) -> Inputs:
        is_nan = _along_axis(np.arange(shape[1]) % 7, shape) == each_row(shape, "int64", 0, 7)
        return lambda d: (np.where(is_nan, np.array(np.nan, d), *values(shape)(d)),)

    return inputs


def _weighted(shape: Shape) -> Inputs:
    return lambda d: (*shifted(shape)(d), virtual(shape, d, integers(1, 4)) / 16)


def _sparse(shape: Shape) -> Inputs:
    """Some rows are all zeros, since every long row of one pattern has about the same count."""
    return lambda d: (virtual(shape, d, mask(0.5)) * each_row(shape, d, 0, 2),)


_REDUCTIONS = [
    *_on_each_axis(rounding, "sum mean trapezoid", _plain),
    *_on_each_axis(rounding, "nansum nanmean", _with_nans(_plain)),
    *_on_each_axis(rounding, "var std norm", scaled),
    *_on_each_axis(rounding, "logsumexp", shifted),
    # JAX takes long to compile the gradient of a wide product.
    rounding("prod", "narrow", _factors(NARROW), axis=1),
    rounding("prod", "wide", _factors(WIDE), axis=1),
    rounding("prod", "middle_axis", _factors(MIDDLE), axis=1),
    *(form.but(differentiated=[0]) for form in _on_each_axis(rounding, "average", _weighted)),
    *_on_each_axis(exact, "min max ptp", distinct),
    *_on_each_axis(exact, "nanmin nanmax", _with_nans(distinct)),
    *map(forward_only, _on_each_axis(exact, "argmin argmax", distinct)),
    *map(forward_only, _on_each_axis(exact, "nanargmin nanargmax", _with_nans(distinct))),
    *map(forward_only, _on_each_axis(exact, "count_nonzero", _sparse)),
    *(halved(reductions.ENTRIES, op, "rows") for op in ("any", "all")),
]

# Libraries keep a running total in the dtype itself. Along a middle axis its order is fixed.
_SCANS = [
    *(
        without_bfloat16(rounding("cumsum", name, one(*shape), axis=1))
        for name, shape in (("padded", _PADDED), ("wide", WIDE), ("narrow", NARROW))
    ),
    rounding("cumsum", "middle_axis", one(*MIDDLE), axis=1),
    without_bfloat16(rounding("cumprod", "narrow", _signs(NARROW), axis=1)),
    forward_only(exact("cumprod", "wide", _signs(WIDE), axis=1)),
    rounding("cumprod", "middle_axis", _signs(MIDDLE), axis=1),
    # Along a wide row, the gradient of a running extreme adds thousands of terms in any order.
    *(forward_only(exact(op, "wide", distinct(WIDE), axis=1)) for op in ("cummax", "cummin")),
    *(
        without_bfloat16(rounding(op, name, distinct(shape), axis=1))
        for op in ("cummax", "cummin")
        for name, shape in (("narrow", NARROW), ("middle_axis", MIDDLE))
    ),
    rounding("logcumsumexp", "middle_axis", one(*MIDDLE), axis=1),
    without_bfloat16(rounding("logcumsumexp", "narrow", one(*_ONE_BLOCK), axis=1)),
    *_on_each_axis(rounding, "diff gradient", _plain),
]

_SORTS = [
    *_on_each_axis(exact, "sort", distinct),
    *map(forward_only, _on_each_axis(exact, "argsort", distinct)),
    *_on_each_axis(exact, "topk kthvalue", distinct, 2),
    *_on_each_axis(rounding, "median", distinct),
    *_on_each_axis(rounding, "quantile", distinct, 0.5),
    *_on_each_axis(rounding, "percentile", distinct, 50),
]

FORMS = [*_REDUCTIONS, *_SCANS, *_SORTS]

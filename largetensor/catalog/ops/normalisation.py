"""Softmax, normalisations and the losses built on them. One closed form serves every axis."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, quick
from largetensor.catalog.ops.forms import WIDTH, Reference, smooth_rows
from largetensor.catalog.ops.products import length
from largetensor.catalog.ops.statistics import variance
from largetensor.catalog.ops.unary import POSITIVE, SPREAD
from largetensor.catalog.ops.values import (
    cancelling,
    dense,
    followed,
    labels,
    one,
    peaked,
    small,
    towering,
    two,
)
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

EPSILON = 1e-5


def _logsumexp(x: Any, axis: int, keepdims: bool = False) -> Any:
    total = np.exp(x - x.max(axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return np.log(total) + x.max(axis, keepdims=keepdims)


def _log_softmax(x: Any, axis: int) -> Any:
    return x - _logsumexp(x, axis, keepdims=True)


def softmax(x: Any, axis: int) -> Any:
    return np.exp(_log_softmax(x, axis))


def standardised(x: Any, axis: Any = -1) -> Any:
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(variance(x, axis, keepdims=True) + EPSILON)


def _rms_norm(x: Any) -> Any:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + EPSILON)


def _cosine(x: Any, y: Any, axis: int) -> Any:
    return (x * y).sum(axis) / (length(x, axis) * length(y, axis))


def _long(
    op: str, inputs: Inputs, reference: Reference, variant: str = "long_axis", **options: Any
) -> Entry:
    def expect(x: Any, *rest: Any, **given: Any) -> Any:
        return reference(x.astype("float64"), *rest, **given).astype(x.dtype)

    return Entry(op, variant, inputs, expect, options).of_floats()


def _logits(d: str) -> Any:
    """The peaks' exponentials leave nothing of the others'."""
    return peaked(d, 200, 0.25)


def _each_axis(op: str, reference: Reference, peaks: Any, **options: Any) -> list[Entry]:
    return [
        smooth_rows(op, one(N, WIDTH, pattern=SPREAD), reference, **options),
        _long(op, lambda d: (peaks(d)[None],), reference, **options),
        _long(op, lambda d: (dense(d)[None],), reference, "long_axis_dense", **options),
    ]


def _picked_loss(x: Any, targets: Any) -> Any:
    return -np.take_along_axis(x, targets[:, None], 1)[:, 0]


def _classified(d: str) -> tuple[Any, ...]:
    return virtual((N, WIDTH), d, SPREAD), labels(WIDTH, N)


def _last_class(d: str) -> tuple[Any, ...]:
    return _logits(d)[None], closed.arange(N - 1, N)


def _running(d: str) -> tuple[Any, ...]:
    return virtual((N, 4, 256), d), small(4, d), small(4, d, POSITIVE)


_SOFTMAX = _each_axis("softmax", softmax, _logits, axis=1)
_LAYER_NORM = _each_axis("layer_norm", standardised, cancelling)

ENTRIES = [
    *quick(_SOFTMAX[0], _LAYER_NORM[0]),
    *_SOFTMAX[1:],
    *_LAYER_NORM[1:],
    _long(
        "softmax",
        lambda d: (_logits(d)[:, None] + np.arange(16, dtype=d),),
        softmax,
        "columns",
        axis=0,
    ),
    *_each_axis("log_softmax", _log_softmax, _logits, axis=1),
    *_each_axis("logsumexp", _logsumexp, _logits, axis=1),
    *_each_axis("rms_norm", _rms_norm, towering),
    *_each_axis("l2_normalize", lambda x, axis: x / length(x, axis, True), towering, axis=1),
    smooth_rows("instance_norm", one(N, 4, 256), standardised),
    _long("instance_norm", lambda d: (cancelling(d)[None, None],), standardised),
    smooth_rows("group_norm", followed(one(N, 4, 256), 1), lambda x, _: standardised(x, (1, 2))),
    _long("group_norm", lambda d: (cancelling(d)[None, None], 1), lambda x, _: standardised(x)),
    smooth_rows(
        "batch_norm",
        _running,
        lambda x, mean, var: (x - mean[:, None]) / np.sqrt(var[:, None] + EPSILON),
    ).but(differentiated=[0]),
    _long(
        "batch_norm",
        lambda d: (cancelling(d)[None, None], None, None),
        lambda x, *_: standardised(x),
    ),
    smooth_rows("cosine_similarity", two(N, WIDTH), _cosine, axis=1),
    smooth_rows("nll_loss", _classified, _picked_loss),
    _long("nll_loss", _last_class, lambda x, target: -closed.pick(x, target)),
    smooth_rows(
        "cross_entropy", _classified, lambda x, targets: _picked_loss(_log_softmax(x, 1), targets)
    ),
    _long("cross_entropy", _last_class, lambda x, target: -closed.pick(_log_softmax(x, 1), target)),
]

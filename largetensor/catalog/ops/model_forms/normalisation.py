"""Softmax, normalisations and the losses built on them."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.model_forms.form import (
    channels_last,
    exact,
    in_bfloat16,
    rounding,
    through,
)
from largetensor.catalog.ops.model_forms.inputs import (
    CHANNELS,
    IMAGES,
    NARROW,
    ROWS,
    VOCABULARY,
    VOLUMES,
    WIDE,
    WIDE_WIDTH,
    Shape,
    last,
    shifted,
)
from largetensor.catalog.ops.normalisation import EPSILON, standardised
from largetensor.catalog.ops.statistics import variance
from largetensor.catalog.ops.unary import POSITIVE, SPREAD
from largetensor.catalog.ops.values import filled, followed, labels, one, small, some
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, virtual

_LOGITS = (N, VOCABULARY)


def _softmax(op: str) -> list[Entry]:
    return [
        rounding(op, "channels", one(*IMAGES), axis=1),
        in_bfloat16(rounding(op, "wide", one(*WIDE), axis=1)),
        rounding(op, "narrow", one(*NARROW), axis=1),
        in_bfloat16(rounding(op, "vocabulary", one(*_LOGITS), axis=1)),
    ]


def _layer_norm(op: str, parameters: int) -> list[Entry]:
    def weighted(d: str) -> tuple[Any, ...]:
        vectors = [small(WIDE_WIDTH, d, POSITIVE, seed) for seed in range(parameters)]
        return virtual(WIDE, d), *vectors

    return [
        in_bfloat16(rounding(op, "wide", one(*WIDE))),
        rounding(op, "narrow", one(*NARROW)),
        through(f"weighted_{op}", rounding(op, "weights", weighted)),
    ]


def _of_images(op: str, *more: Any) -> list[Entry]:
    return [
        rounding(op, "images", followed(one(*IMAGES), *more)),
        channels_last(rounding(op, "images", followed(one(*last(IMAGES)), *more))),
        rounding(op, "volumes", followed(one(*VOLUMES), *more)),
        channels_last(rounding(op, "volumes", followed(one(*last(VOLUMES)), *more))),
    ]


def _training(shape: Shape, channel_axis: int) -> Entry:
    """The statistics are the batch's own, so slices are no oracle."""
    axes = tuple(d for d in range(len(shape)) if d != channel_axis)

    def expect(x: Virtual, *_: None) -> Any:
        return standardised(x.astype("float64"), axes).astype(x.dtype)

    def expect_gradients(x: Virtual, _: None, __: None, cotangent: Virtual) -> Any:
        y, g = standardised(x.astype("float64"), axes), cotangent.astype("float64")
        centred = g - g.mean(axes, keepdims=True) - y * (g * y).mean(axes, keepdims=True)
        return (centred / np.sqrt(variance(x, axes, keepdims=True) + EPSILON)).astype(x.dtype)

    form = rounding("batch_norm", "training", followed(one(*shape), None, None))
    return form.but(expect=expect, expect_gradients=expect_gradients)


def _classified(shape: Shape) -> Inputs:
    return lambda d: (virtual(shape, d, SPREAD), labels(shape[1], N, *shape[2:]))


def _losses(op: str, declare: Any) -> list[Entry]:
    forms = [
        in_bfloat16(declare(op, "wide", _classified(WIDE))),
        declare(op, "narrow", _classified(NARROW)),
        in_bfloat16(declare(op, "vocabulary", _classified(_LOGITS))),
        declare(op, "channels", _classified(IMAGES)),
    ]
    return [form.but(Trait.INDEXED) for form in forms]


def _few_losses(d: str) -> tuple[Any, ...]:
    """Zeros, but for 8 rows of powers of two: the total is exact in any order."""
    heights = (2 ** np.arange(8)).astype(d).reshape(8, 1, 1, 1)
    scores = filled((*WIDE, 1, 1), d, 0).updated(some(N, 8), heights)
    return scores, labels(WIDE_WIDTH, N, 1, 1)


def _at_targets(scores: Virtual, targets: Virtual, cotangent: Any) -> Any:
    is_target = targets[:, None] == np.arange(WIDE_WIDTH)[:, None, None]
    return np.where(is_target, -cotangent, np.zeros((), scores.dtype))


def _alike(shape: Shape) -> Inputs:
    """Each pair of rows has an angle of its own."""
    return lambda d: (*shifted(shape)(d), virtual(shape, d, POSITIVE) / 4)


# As in mixed precision, the running statistics stay in float32.
_RUNNING = small(CHANNELS, "float32"), small(CHANNELS, "float32", POSITIVE)

FORMS = [
    *_softmax("softmax"),
    *_softmax("log_softmax"),
    *_layer_norm("layer_norm", 2),
    *_layer_norm("rms_norm", 1),
    *(rounding("l2_normalize", name, one(*shape), axis=1) for name, shape in ROWS.items()),
    *(rounding("cosine_similarity", name, _alike(shape), axis=1) for name, shape in ROWS.items()),
    *_of_images("instance_norm"),
    *_of_images("group_norm", 4),
    *(form.but(differentiated=[0]) for form in _of_images("batch_norm", *_RUNNING)),
    _training(IMAGES, 1),
    channels_last(_training(last(IMAGES), 3)),
    # A summed loss over images has a backward kernel of its own.
    through("summed_nll_loss", exact("nll_loss", "summed_images", _few_losses)).but(
        expect=lambda scores, _: -scores[:, 0].astype("float64").sum().astype(scores.dtype),
        expect_gradients=_at_targets,
    ),
    *_losses("nll_loss", exact),
    *_losses("cross_entropy", rounding),
]

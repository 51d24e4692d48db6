"""Convolution, pooling and resampling of images and volumes, with channels first and last."""

from collections.abc import Callable
from typing import Any

from largetensor.catalog.entry import Entry, Inputs
from largetensor.catalog.ops.model_forms.form import (
    channels_last,
    exact,
    rounding,
    through,
    without_bfloat16,
)
from largetensor.catalog.ops.model_forms.inputs import (
    CHANNELS,
    IMAGES,
    SIGNALS,
    VOLUMES,
    Shape,
    distinct,
    last,
)
from largetensor.catalog.ops.unary import FRACTION
from largetensor.catalog.ops.values import followed, one, weights
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

# PyTorch launches some kernels once for each sample, and gives others a thread for each place in
# one sample. Both are slow on many small samples.
_LARGE_IMAGES, _LARGE_VOLUMES = (N, 2, 128, 128), (N, 1, 16, 16, 32)
_SMALL_IMAGES, _SMALL_VOLUMES = (N, CHANNELS, 8, 8), (N, CHANNELS, 4, 4, 4)


def _in_each_layout(declare: Callable[[str, Shape], Entry]) -> list[Entry]:
    return [
        declare("images", IMAGES),
        channels_last(declare("images", last(IMAGES))),
        declare("volumes", VOLUMES),
        channels_last(declare("volumes", last(VOLUMES))),
        declare("signals", SIGNALS),
    ]


def _average_pool(op: str, size: int) -> list[Entry]:
    return _in_each_layout(lambda name, shape: rounding(op, name, followed(one(*shape), size)))


def _max_pool(op: str, size: int) -> list[Entry]:
    return _in_each_layout(lambda name, shape: exact(op, name, followed(distinct(shape), size)))


def _filtered(shape: Shape, inputs_each: int = CHANNELS) -> Inputs:
    sides = (2, 2, 2) if len(shape) == 5 else (3,) * (len(shape) - 2)
    return lambda d: (virtual(shape, d), weights((CHANNELS, inputs_each, *sides), d))


def _convolution(op: str) -> list[Entry]:
    first, second, *others = _in_each_layout(
        lambda name, shape: rounding(op, name, _filtered(shape))
    )
    forms = [
        form.but(differentiated=[0]) for form in (second, first, *others)
    ]  # tensor cores first
    return [*forms, rounding(op, "weights", _filtered(IMAGES)).but(differentiated=[1])]


def _interpolations(mode: str) -> list[Entry]:
    def doubled(name: str, shape: Shape) -> Entry:
        form = rounding("interpolate", f"{mode}_{name}", followed(one(*shape), 2), mode=mode)
        return without_bfloat16(form) if mode == "linear" else form

    return [
        channels_last(doubled("images", last(_SMALL_IMAGES))),
        doubled("images", (N, 2, 64, 64)),
        channels_last(doubled("volumes", last(_SMALL_VOLUMES))),
        doubled("volumes", _LARGE_VOLUMES),
    ]


def _sampled(d: str) -> tuple[Any, ...]:
    """The places are odd eighths, so that no kernel rounds one onto another pixel."""
    return virtual(_SMALL_IMAGES, d), virtual((N, 8, 8, 2), d, integers(-4, 4)) / 4 + 1 / 8


def _fractional(d: str) -> tuple[Any, ...]:
    return *distinct(IMAGES)(d), virtual((N, CHANNELS, 2), d, FRACTION), 2, 4


FORMS = [
    # With a window of 2, the output passes the boundary too.
    *_average_pool("avg_pool", 2),
    *_average_pool("adaptive_pool", 2),
    # These keep an int64 index beside each output, which so has to stay small.
    *_max_pool("pool", 4),
    *_max_pool("adaptive_max_pool", 2),
    exact("fractional_max_pool", "images", _fractional).but(differentiated=[0]),
    *_convolution("conv"),
    through("depthwise_conv", rounding("conv", "depthwise", _filtered(IMAGES, 1))).but(
        differentiated=[0]
    ),
    *_convolution("conv_transpose"),
    *_interpolations("linear"),
    *_interpolations("nearest"),
    without_bfloat16(rounding("grid_sample", "images", _sampled)).but(differentiated=[0]),
    rounding("affine_grid", "images", lambda d: (virtual((N, 2, 3), d), (16, 32))),
    exact("im2col", "images", followed(one(*_LARGE_IMAGES), 2)),
    exact("col2im", "images", followed(one(N, 8, 64 * 64), (128, 128), 2)),
]

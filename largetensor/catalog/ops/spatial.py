"""Convolution, pooling and resampling: of many small images, and of one long signal."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from largetensor.catalog.entry import Entry, Inputs, Trait, quick
from largetensor.catalog.ops.forms import Reference, own_rows, sliding, smooth_rows
from largetensor.catalog.ops.unary import FRACTION, UNIT
from largetensor.catalog.ops.values import followed, one, some, weights
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_IMAGES, _SIGNAL = (N, 16, 8, 8), (1, 1, N)


def _spatial(x: Any) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _windows(x: Any, size: Any, stride: int = 1) -> Any:
    """By batch, channel, place and then place within the window."""
    found = sliding_window_view(x, np.broadcast_to(size, x.ndim - 2), _spatial(x))
    return found[(slice(None), slice(None), *[slice(None, None, stride)] * (x.ndim - 2))]


def _pooling(merge: Reference) -> Reference:
    return lambda x, size: merge(_windows(x, size, size), tuple(range(2 - x.ndim, 0)))


def _conv(x: Any, kernel: Any) -> Any:
    summed = ((1, *range(2 - x.ndim, 0)), range(1, kernel.ndim))
    return np.moveaxis(np.tensordot(_windows(x, kernel.shape[2:]), kernel, summed), -1, 1)


def _conv_transpose(x: Any, kernel: Any) -> Any:
    padded = np.pad(x, [(0, 0), (0, 0), *((side - 1, side - 1) for side in kernel.shape[2:])])
    return _conv(padded, np.flip(kernel, _spatial(kernel)).swapaxes(0, 1))


def _nearest(x: Any, scale: int, mode: str) -> Any:
    for axis in _spatial(x):
        x = np.repeat(x, scale, axis)
    return x


def _linear(x: Any, scale: int, mode: str) -> Any:
    """Samples lie at the centres of the pixels."""
    for axis in _spatial(x):
        last = x.shape[axis] - 1
        places = np.clip((np.arange(x.shape[axis] * scale) + 0.5) / scale - 0.5, 0, last)
        before, after = (x.take(np.minimum(places.astype(int) + i, last), axis) for i in (0, 1))
        x = before + (after - before) * (places % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return x


def _im2col(x: Any, size: int) -> Any:
    return (
        _windows(x, size, size)
        .transpose(0, 1, 4, 5, 2, 3)
        .reshape(len(x), x.shape[1] * size**2, -1)
    )


def _col2im(columns: Any, shape: tuple[int, int], size: int) -> Any:
    blocks = columns.reshape(len(columns), -1, size, size, shape[0] // size, shape[1] // size)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(len(columns), -1, *shape)


def _long(op: str, inputs: Inputs, reference: Reference, **how: Any) -> Entry:
    return sliding(op, inputs, reference, along=2, **how).of_floats()


def _pool(op: str, merge: Reference) -> list[Entry]:
    return [
        smooth_rows(op, followed(one(*_IMAGES), 4), _pooling(merge)),
        _long(op, followed(one(*_SIGNAL), 2), _pooling(merge), every=2),
    ]


def _convolution(op: str, reference: Reference) -> list[Entry]:
    return [
        smooth_rows(op, lambda d: (virtual(_IMAGES, d), weights((16, 16, 1, 2), d)), reference),
        _long(op, lambda d: (virtual(_SIGNAL, d), weights((1, 1, 3), d)), reference),
    ]


def _regions(d: str) -> tuple[Any, ...]:
    """Each is an image's number, and then the corners of all of it."""
    numbers = some(N, 16)[:, None].astype(d)
    return (
        virtual(_IMAGES, d),
        closed.concat([numbers, np.tile(np.array([0, 0, 7, 7], d), (16, 1))], 1),
        4,
    )


_MAX_POOLS = _pool("pool", np.max)

ENTRIES = [
    *quick(_MAX_POOLS[0]),
    *_MAX_POOLS[1:],
    *_pool("avg_pool", np.mean),
    smooth_rows("adaptive_pool", followed(one(*_IMAGES), 2), lambda x, _: _pooling(np.mean)(x, 4)),
    smooth_rows(
        "adaptive_max_pool", followed(one(*_IMAGES), 2), lambda x, _: _pooling(np.max)(x, 4)
    ),
    own_rows(
        "fractional_max_pool",
        lambda d: (virtual(_IMAGES, d), virtual((N, 16, 2), d, FRACTION), 2, 3),
    ),
    Entry(
        "roi_pool",
        "rows",
        _regions,
        lambda x, regions, _: _pooling(np.max)(x[regions[:, 0].astype("int64")].dense(), 2),
    ).of_floats(Trait.NONE),
    *_convolution("conv", _conv),
    *_convolution("conv_transpose", _conv_transpose),
    smooth_rows("interpolate", followed(one(N, 1, 8, 32), 4), _nearest, mode="nearest"),
    smooth_rows(
        "interpolate", followed(one(N, 1, 8, 32), 4), _linear, variant="rows_linear", mode="linear"
    ),
    _long("interpolate", followed(one(*_SIGNAL), 2), _nearest, mode="nearest"),
    _long("interpolate", followed(one(*_SIGNAL), 2), _linear, mode="linear").but(
        variant="long_axis_linear"
    ),
    own_rows("grid_sample", lambda d: (virtual(_IMAGES, d), virtual((N, 2, 4, 2), d, UNIT))),
    own_rows("affine_grid", lambda d: (virtual((N, 2, 3), d), (16, 32))),
    own_rows(
        "spatial_transformer", lambda d: (virtual(_IMAGES, d), virtual((N, 6), d, UNIT), (2, 4))
    ),
    smooth_rows("im2col", followed(one(N, 1, 16, 64), 2), _im2col),
    smooth_rows("col2im", followed(one(N, 4, 256), (16, 64), 2), _col2im),
]

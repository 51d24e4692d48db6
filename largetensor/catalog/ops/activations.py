"""The elementwise functions of neural networks, and their elementwise losses."""

import math
from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Trait
from largetensor.catalog.ops.forms import Operand, Reference, pointwise, smooth_rows
from largetensor.catalog.ops.unary import FRACTION, POSITIVE, SPREAD, each
from largetensor.catalog.ops.values import small
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_TRAITS = Trait.APPROXIMATES | Trait.GRADIENTS
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_RRELU_SLOPE = (1 / 8 + 1 / 3) / 2  # outside training, the middle of its range


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def _leaky(x: Any, slope: Any) -> Any:
    return np.where(x > 0, x, slope * x)


def _elu(x: Any, alpha: float = 1) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _huber(x: Any, y: Any) -> Any:
    return np.where(np.abs(x - y) < 1, (x - y) ** 2 / 2, np.abs(x - y) - 0.5)


def _log_loss(p: Any, target: Any) -> Any:
    return -target * np.log(p) - (1 - target) * np.log1p(-p)


_ACTIVATIONS: dict[str, Reference] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: _leaky(x, 0.01),
    "rrelu": lambda x: _leaky(x, _RRELU_SLOPE),
    "elu": _elu,
    "selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "gelu": lambda x: x * (1 + each(math.erf)(x / math.sqrt(2))) / 2,
    "sigmoid": _sigmoid,
    "log_sigmoid": lambda x: -_softplus(-x),
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hardshrink": lambda x: np.where(np.abs(x) > 0.5, x, 0),
    "softshrink": lambda x: x - np.clip(x, -0.5, 0.5),
}


def _loss(op: str, reference: Reference, *domains: Operand) -> list[Entry]:
    return pointwise(op, *(domains or (SPREAD, SPREAD)), reference=reference, traits=_TRAITS)


def _lars(rate: Any, weights: Any, gradients: Any, decay: Any, eta: float, eps: float) -> Any:
    return rate * eta * np.sqrt(weights) / (np.sqrt(gradients) + decay * np.sqrt(weights) + eps)


ENTRIES = [
    *(
        entry
        for op, reference in _ACTIVATIONS.items()
        for entry in pointwise(op, SPREAD, reference=reference, traits=_TRAITS | Trait.BROADCASTS)
    ),
    smooth_rows(
        "prelu",
        lambda d: (virtual((N, 4, 256), d), small(4, d, FRACTION)),
        lambda x, slopes: _leaky(x, slopes[:, None]),
    ),
    *pointwise("stop_gradient", None, reference=np.positive),
    *_loss("mse_loss", lambda x, y: (x - y) ** 2),
    *_loss("l1_loss", lambda x, y: np.abs(x - y)),
    *_loss("smooth_l1", _huber),
    *_loss("kl_div", lambda log_q, p: p * (np.log(p) - log_q), SPREAD, FRACTION),
    *_loss("binary_cross_entropy", _log_loss, FRACTION, FRACTION),
    *_loss(
        "binary_cross_entropy_with_logits", lambda x, y: _log_loss(_sigmoid(x), y), SPREAD, FRACTION
    ),
    *(
        entry.but(scratch=[0])
        for entry in pointwise(
            "optimizer_step",
            None,
            None,
            reference=lambda w, g, lr: w - lr * g,
            traits=Trait.ROUNDS,
            lr=0.5,
        )
    ),
    *pointwise(
        "multi_lars",
        *[POSITIVE] * 4,
        reference=_lars,
        traits=Trait.APPROXIMATES,
        eta=0.5,
        eps=0.125,
    )[:1],
]

"""PyTorch's neural-network operators, where their names or signatures are not the catalog's."""

from typing import Any

import torch
from torch.nn import attention, functional

from largetensor.backends.operators import Table

_EPSILON = 1e-5


def _unreduced(name: str) -> Any:
    return lambda x, target: getattr(functional, name)(x, target, reduction="none")


def _spatial(name: str) -> Any:
    return lambda x, *more: getattr(functional, f"{name}{x.ndim - 2}d")(x, *more)


def _interpolate(x: Any, scale: int, mode: str) -> Any:
    if mode == "linear":
        mode = {3: "linear", 4: "bilinear", 5: "trilinear"}[x.ndim]
    return functional.interpolate(x, [scale * length for length in x.shape[2:]], mode=mode)


def _channels_last(function: Any, x: Any, *more: Any, **options: Any) -> Any:
    """Both moves are views."""
    return function(x.movedim(-1, 1), *more, **options).movedim(1, -1)


def _self_attention(name: str) -> Any:
    def attend(x: Any) -> Any:
        with attention.sdpa_kernel(getattr(attention.SDPBackend, name)):
            return functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    return attend


def _sgd(weights: Any, gradients: Any, lr: float) -> Any:
    weights.grad = torch.empty_like(weights).copy_(gradients)
    torch.optim.SGD([weights], lr).step()
    return weights


def _recurrent(name: str) -> Any:
    def layer(x: Any, *weights: Any) -> Any:
        state = x.new_zeros(1, len(x), weights[1].shape[1])
        states = (state, state) if name == "lstm" else state
        # No biases, one layer, no dropout, training, one direction, the batch first.
        return getattr(torch, name)(x, states, weights, False, 1, 0.0, True, False, True)[0]

    return layer


def _ctc_loss(scores: Any, targets: Any) -> Any:
    lengths = (torch.full((len(x),), x.shape[1]) for x in (scores, targets))
    return functional.ctc_loss(scores.transpose(0, 1), targets, *lengths, reduction="none")


_LOSSES = "mse_loss l1_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits nll_loss"

TABLE: Table = {
    **{op: _unreduced(op) for op in (*_LOSSES.split(), "cross_entropy")},
    "smooth_l1": _unreduced("smooth_l1_loss"),
    "log_sigmoid": lambda x: functional.logsigmoid(x),
    "stop_gradient": lambda x: x.detach(),
    "optimizer_step": _sgd,
    "dropout": lambda x, share: functional.dropout(x, share),
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], eps=_EPSILON),
    "l2_normalize": lambda x, axis: functional.normalize(x, dim=axis),
    "instance_norm": lambda x: functional.instance_norm(x),
    "group_norm": lambda x, groups: functional.group_norm(x, groups),
    "batch_norm": lambda x, mean, var: functional.batch_norm(x, mean, var, training=mean is None),
    "pool": _spatial("max_pool"),
    "avg_pool": _spatial("avg_pool"),
    "adaptive_pool": _spatial("adaptive_avg_pool"),
    "adaptive_max_pool": _spatial("adaptive_max_pool"),
    "fractional_max_pool": lambda x, samples, size, side: functional.fractional_max_pool2d(
        x, size, side, _random_samples=samples
    ),
    "conv": _spatial("conv"),
    "conv_transpose": _spatial("conv_transpose"),
    "interpolate": _interpolate,
    "grid_sample": lambda x, grid: functional.grid_sample(x, grid, align_corners=True),
    "affine_grid": lambda theta, size: functional.affine_grid(theta, [len(theta), 1, *size], True),
    "im2col": lambda x, size: functional.unfold(x, size, stride=size),
    "col2im": lambda x, shape, size: functional.fold(x, shape, size, stride=size),
    "embedding": lambda ids, table: functional.embedding(ids, table),
    "embedding_bag": lambda ids, table: functional.embedding_bag(ids, table, mode="sum"),
    "rnn": _recurrent("rnn_tanh"),
    "gru": _recurrent("gru"),
    "lstm": _recurrent("lstm"),
    "ctc_loss": _ctc_loss,
    # The model forms call these.
    "channels_last": _channels_last,
    "depthwise_conv": lambda x, kernel: functional.conv2d(x, kernel, groups=x.shape[1]),
    "weighted_layer_norm": lambda x, weight, bias: functional.layer_norm(
        x, weight.shape, weight, bias
    ),
    "weighted_rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, _EPSILON),
    "summed_nll_loss": lambda x, target: functional.nll_loss(x, target, reduction="sum"),
    "max_embedding_bag": lambda ids, table: functional.embedding_bag(ids, table, mode="max"),
    **{
        f"{name.lower()}_attention": _self_attention(f"{name}_ATTENTION")
        for name in ("CUDNN", "FLASH", "EFFICIENT")
    },
    "math_attention": _self_attention("MATH"),
}

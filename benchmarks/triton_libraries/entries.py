"""The calls, at the widths of real models. The batch is the axis that grows."""

import torch

import largetensor as lt

from .entry import entry, inference, rows, weight

F32 = "float32"
X, W, B = rows(4096), weight(4096), weight(4096, within=(-1, 1))
LOGITS, LABELS = rows(32000), rows(dtype="int64", within=(0, 32000))
LOG_P, P = rows(32000, dtype=F32, within=(-12, -9)), rows(32000, dtype=F32, within=(1e-5, 5e-5))
MEAN = {"combine": "mean"}


def _grid(axis, n):
    return f"the grid's {axis} axis is past 65,535 from N = {n:,}"


_LIGER = "liger_kernel.transformers.functional:liger_"
_ANGLES = weight(1, 16, 128, within=(-1, 1))
LIGER = {
    "rms_norm": entry(_LIGER + "rms_norm", X, W, 1e-6, gpu=True),
    "layer_norm": entry(_LIGER + "layer_norm", X, W, B, 1e-6, gpu=True),
    "swiglu": entry(_LIGER + "swiglu", X, rows(4096), gpu=True),
    "softmax": entry(_LIGER + "softmax", X, gpu=True),
    "dyt": entry(_LIGER + "dyt", X, weight(1), W, B, gpu=True),
    "cross_entropy": entry(_LIGER + "cross_entropy", LOGITS, LABELS, **MEAN, gpu=True),
    "jsd": entry(_LIGER + "jsd", LOG_P, rows(32000, dtype=F32, within=(-12, -9)), **MEAN, gpu=True),
    "group_norm": entry(
        _LIGER + "group_norm",
        *(rows(32, 1024, dtype=F32), weight(32, dtype=F32), weight(32, dtype=F32), 32, 8, 1e-6),
        forward="group_norm.py:56",
        gpu=True,
    ),
    "neighborhood_attention": entry(
        _LIGER + "fused_neighborhood_attention",
        *(rows(4, 64, 64) for _ in range(3)),
        forward="fused_neighborhood_attention.py:158",
        gpu=True,
    ),
    "sparsemax": entry(_LIGER + "sparsemax", rows(4096, dtype=F32), gpu=True),
    "geglu": entry(_LIGER + "geglu", X, rows(4096)),
    "relu_squared": entry(_LIGER + "relu_squared", X),
    "poly_norm": entry(_LIGER + "poly_norm", X, weight(3), weight()),
    "fused_add_rms_norm": entry(_LIGER + "fused_add_rms_norm", X, rows(4096), W, 1e-6),
    "kl_div": entry(_LIGER + "kl_div", LOG_P, P, kwargs={"reduction": "batchmean"}, **MEAN),
    "tvd": entry(_LIGER + "tvd", P, rows(32000, dtype=F32, within=(1e-5, 5e-5)), None, "none"),
    "rope": entry(
        _LIGER + "rope", rows(32, 16, 128), rows(8, 16, 128), _ANGLES, _ANGLES, scratch=[0, 1]
    ),
    "fused_linear_cross_entropy": entry(
        _LIGER + "fused_linear_cross_entropy",
        *(rows(64), weight(32000, 64, within=(-0.1, 0.1)), LABELS),
        **MEAN,
    ),
    "multi_token_attention": entry(
        _LIGER + "multi_token_attention",
        rows(4, 64, 64),
        weight(4, 4, 1, 1, within=(0, 0.5)),
        forward=_grid("third", 16384),
    ),
    "multi_token_attention_long": entry(
        _LIGER + "multi_token_attention",
        rows(1, 256, 256),
        weight(1, 1, 1, 1),
        forward="multi_token_attention.py:36",
    ),
}


def _heads(count, length=512, width=128):
    return [rows(length, 2, width, within=(-0.5, 0.5)) for _ in range(count)]


def _decay(*row):
    return rows(*row, dtype=F32, within=(-0.5, -0.01))


_NORM, _OPS = "fla.modules.norm.", "fla.ops."
_HALF_ANGLES = weight(64, 64, within=(-1, 1))
FLA = {
    "rms_norm": entry(_NORM + "layernorm:rms_norm", X, W, None, gpu=True),
    "swiglu": entry("fla.modules.activations:swiglu", X, rows(4096), gpu=True),
    "layer_norm": entry(_NORM + "layernorm:layer_norm", X, W, B),
    "l2norm": entry(_NORM + "l2norm:l2norm", rows(32, 128)),
    "rms_norm_gated": entry(_NORM + "fused_norm_gate:rms_norm_gated", X, rows(4096), W, None),
    "swish": entry("fla.modules.activations:swish", X),
    "cross_entropy": entry("fla.modules.fused_cross_entropy:cross_entropy_loss", LOGITS, LABELS),
    "rotary": entry(
        "fla.modules.rotary:rotary_embedding", rows(64, 8, 128), _HALF_ANGLES, _HALF_ANGLES
    ),
    "token_shift": entry("fla.modules.token_shift:token_shift", rows(32, 2048)),
    "causal_conv1d": entry(
        "fla.modules.causal_conv1d:causal_conv1d", rows(256, 256), weight(256, 4)
    ),
    "local_cumsum": inference(_OPS + "utils:chunk_local_cumsum", _decay(512, 2, 128), 64),
    "mean_pooling": entry(_OPS + "utils:mean_pooling", *_heads(1), 64),
    "chunk_simple_gla": entry(_OPS + "simple_gla:chunk_simple_gla", *_heads(3), _decay(512, 2)),
    "chunk_hgrn": entry(_OPS + "hgrn:chunk_hgrn", rows(256, 256), _decay(256, 256)),
    "recurrent_hgrn": entry(_OPS + "hgrn:fused_recurrent_hgrn", rows(64, 1024), _decay(64, 1024)),
    "recurrent_gla": entry(_OPS + "gla:fused_recurrent_gla", *_heads(3, 32, 64), _decay(32, 2, 64)),
    "parallel_attn": entry(_OPS + "attn:parallel_attn", *_heads(3)),
}

_BLOCKWISE = "torchao.kernel.blockwise_quantization:fp8_blockwise_"
_TRAINING = "torchao.prototype.blockwise_fp8_training.kernels:triton_fp8_blockwise_"
_ROWWISE = "torchao.prototype.moe_training.kernels.float8_rowwise:triton_fp8_rowwise_"
_ATTENTION = "torchao.prototype.attention.quantization."
_TILES = lt.virtual((128 * lt.N, 1024), "bfloat16")
TORCHAO = {
    "act_quant": inference(
        _BLOCKWISE + "act_quant", X, forward="blockwise_quantization.py:160", gpu=True
    ),
    "act_quant_lhs": inference(_TRAINING + "act_quant_lhs", X, forward="kernels.py:504"),
    "rowwise_2d": inference(_ROWWISE + "2d_scale_and_cast", X),
    "rowwise_3d": inference(_ROWWISE + "3d_transpose_rhs", rows(256, 256)),
    "sdpa_quantize": inference(
        _ATTENTION + "triton_qkv_quantization:triton_fp8_sdpa_quantize",
        *(rows(2, 256, 128) for _ in range(3)),
        forward="triton_qkv_quantization.py:71",
    ),
    "inverse_hadamard": inference(
        _ATTENTION + "triton_hadamard_utils:inverse_hadamard_transform",
        rows(2, 16, 128),
        forward="triton_hadamard_utils.py:163",
    ),
    "weight_quant": inference(
        _BLOCKWISE + "weight_quant", _TILES, forward="blockwise_quantization.py:188"
    ),
    "weight_quant_rhs": inference(_TRAINING + "weight_quant_rhs", _TILES, forward="kernels.py:796"),
    "act_quant_rhs": inference(_TRAINING + "act_quant_rhs", _TILES, forward="kernels.py:599"),
    "scaled_int8_mm": inference(
        "torchao.prototype.quantized_training.int8_mm:scaled_int8_mm",
        *(rows(256, dtype="int8"), weight(256, 256, dtype="int8", within=(-8, 8))),
        *(rows(1, within=(0.01, 0.02)), weight(1, 256)),
        forward="int8_mm.py:103",
    ),
}

_MAMBA = "mamba_ssm.ops.triton."
_A = weight(4, dtype=F32, within=(-1, -0.5))
MAMBA = {
    "layer_norm": entry(_MAMBA + "layer_norm:layer_norm_fn", X, W, B, forward="layer_norm.py:221"),
    "rms_norm": entry(
        _MAMBA + "layer_norm:rms_norm_fn", X, W, None, rows(4096), forward="layer_norm.py:221"
    ),
    "rms_norm_gated": entry(
        _MAMBA + "layernorm_gated:rmsnorm_fn",
        X,
        W,
        None,
        rows(4096),
        forward="layernorm_gated.py:68",
    ),
    "swiglu": entry(_MAMBA + "k_activations:swiglu", rows(8192), forward="k_activations.py:36"),
    "state_update": inference(
        _MAMBA + "selective_state_update:selective_state_update",
        *(rows(4096, 16), X, rows(4096, within=(0.01, 0.1))),
        *(weight(4096, 16, dtype=F32, within=(-1, -0.5)), rows(16), rows(16), W),
        kwargs={"dt_bias": weight(4096, within=(0, 0.1))},
        mutates=[0],
        forward="selective_state_update.py:67",
    ),
    "state_passing": entry(
        _MAMBA + "ssd_state_passing:state_passing",
        *(rows(4, 4, 4096, dtype=F32), _decay(4, 4), rows(4, 4096, dtype=F32)),
        forward="ssd_state_passing.py:52",
    ),
    "chunk_state": entry(
        _MAMBA + "ssd_chunk_state:chunk_state",
        *(rows(256, 1, 64), rows(256, 4, 64), rows(4, 4, 64, dtype=F32, within=(0.01, 0.1))),
        _decay(4, 4, 64),
        forward=_grid("second", 16384),
    ),
    "chunk_scan_combined": entry(
        _MAMBA + "ssd_combined:mamba_chunk_scan_combined",
        *(rows(256, 4, 64), rows(256, 4, within=(0.01, 0.1)), _A),
        *(rows(256, 1, 64), rows(256, 1, 64), 64),
        forward=_grid("second", 16384),
    ),
    "chunk_scan_combined_wide": entry(
        _MAMBA + "ssd_combined:mamba_chunk_scan_combined",
        *(
            rows(128, 16, 64),
            rows(128, 16, within=(0.01, 0.1)),
            weight(16, dtype=F32, within=(-1, -0.5)),
        ),
        *(rows(128, 1, 64), rows(128, 1, 64), 64),
        forward="ssd_chunk_state.py:217",
    ),
}

_GEMS = "flag_gems:"
FLAG_GEMS = {
    "add": inference(_GEMS + "add", X, rows(4096)),
    "gelu": inference(_GEMS + "gelu", X),
    "gelu_backward": inference(_GEMS + "gelu_backward", X, rows(4096)),
    "softmax": inference(_GEMS + "softmax", X, 1),
    "softmax_backward": inference(_GEMS + "softmax_backward", X, rows(4096), 1, torch.bfloat16),
    "log_softmax": inference(_GEMS + "log_softmax", X, 1),
    "layer_norm": inference(_GEMS + "layer_norm", X, [4096], W, B),
    "rms_norm": entry(_GEMS + "rms_norm", X, [4096], W, forward="rms_norm.py:45"),
    "skip_layer_norm": inference(_GEMS + "skip_layer_norm", X, rows(4096), [4096], W, B),
    "silu_and_mul": entry(_GEMS + "silu_and_mul", X, rows(4096)),
    "cross_entropy": entry(
        _GEMS + "cross_entropy_loss", LOGITS, LABELS, None, "none", forward=_grid("second", 65536)
    ),
    "sum": inference(_GEMS + "sum_dim", X, [1]),
    "amax": inference(_GEMS + "amax", X, [1]),
    "argmax": inference(_GEMS + "argmax", X, 1),
    "cumsum": inference(_GEMS + "cumsum", rows(4096, dtype=F32), 1),
    "flip": inference(_GEMS + "flip", X, [1]),
    "triu": inference(_GEMS + "triu", rows(64, 64)),
    "embedding": inference(
        _GEMS + "embedding", weight(256, 4096), rows(dtype="int64", within=(0, 256))
    ),
    "mm": inference(_GEMS + "mm", rows(256), weight(256, 256, within=(-0.1, 0.1))),
    "max_pool2d": inference(
        _GEMS + "max_pool2d_with_indices",
        rows(16, 64, 64),
        [2, 2],
        [2, 2],
        forward="max_pool2d_with_indices.py:97",
    ),
}

_LIBRARIES = {"liger": LIGER, "fla": FLA, "torchao": TORCHAO, "mamba": MAMBA, "gems": FLAG_GEMS}
ENTRIES = {
    f"{library}-{name}": each
    for library, entries in _LIBRARIES.items()
    for name, each in entries.items()
}

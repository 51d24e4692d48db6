"""Attention by each of its kernels, and recurrent layers."""

from typing import Any

from largetensor.catalog.entry import Entry
from largetensor.catalog.ops.model_forms.form import (
    in_bfloat16,
    rounding,
    through,
    without_bfloat16,
)
from largetensor.catalog.ops.values import one, small
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual

_HEAD, _STEPS, _FEATURES, _HIDDEN = 64, 4, 256, 8


def _attention(kernel: str, heads: int, positions: int) -> Entry:
    """Causal, of a sequence with itself."""
    form = rounding("scaled_dot_product_attention", kernel, one(N, heads, positions, _HEAD))
    return in_bfloat16(through(f"{kernel}_attention", form))


def _recurrent(op: str, gates: int) -> Entry:
    def inputs(d: str) -> tuple[Any, ...]:
        """Weights so small that no gate saturates."""
        from_input = small((gates * _HIDDEN, _FEATURES), "float32") / 32
        from_state = small((gates * _HIDDEN, _HIDDEN), "float32", seed=2) / 8
        return virtual((N, _STEPS, _FEATURES), d), from_input.astype(d), from_state.astype(d)

    return without_bfloat16(rounding(op, "sequences", inputs)).but(differentiated=[0])


FORMS = [
    # The fused kernels launch a block for each sequence along an axis of the grid that ends at
    # 65,535. Sequences of 2^17 elements stay below that, so that a refusal hides no other fault.
    _attention("cudnn", 4, 512),
    _attention("flash", 16, 128),
    _attention("efficient", 16, 128),
    _attention("math", 2, 32),  # it holds all the scores
    _recurrent("rnn", 1),
    _recurrent("gru", 3),
    _recurrent("lstm", 4),
]

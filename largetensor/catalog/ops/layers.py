"""Embeddings, attention and recurrent layers, and the other operators on sequences."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.forms import own_rows, rows, smooth_rows
from largetensor.catalog.ops.normalisation import softmax
from largetensor.catalog.ops.values import labels, small, some, weights
from largetensor.model.patterns import integers
from largetensor.model.symbols import N
from largetensor.model.virtual import indices, virtual

_STEPS, _FEATURES, _HIDDEN = 4, 256, 4


def _attention(queries: Any, keys: Any, values: Any) -> Any:
    return softmax(queries @ keys.swapaxes(-1, -2) / np.sqrt(queries.shape[-1]), -1) @ values


def _long_keys(d: str) -> tuple[Any, ...]:
    """A few keys draw all the attention."""
    peaks = (40 + np.arange(16)[:, None] / 8 + np.zeros(64)).astype(d)
    keys = virtual((N, 64), d).updated(some(N, 16), peaks)
    return np.full((1, 1, 1, 64), 0.5, d), keys[None, None], virtual((1, 1, N, 64), d)


def _attended(query: Any, keys: Any, values: Any) -> Any:
    scores = (keys.astype("float64") * query).sum(-1, keepdims=True) / 8
    return (softmax(scores, 2) * values).sum(2, keepdims=True).astype(values.dtype)


def _recurrent(gates: int) -> Inputs:
    return lambda d: (
        virtual((N, _STEPS, _FEATURES), d),
        small((gates * _HIDDEN, _FEATURES), d) / 4,
        small((gates * _HIDDEN, _HIDDEN), d, seed=2),
    )


def _ragged(op: str, reference: Any) -> Entry:
    """Time is the first axis, and each sequence has a length of its own."""
    return rows(
        op,
        lambda d: (
            virtual((_STEPS, N, _FEATURES), d),
            virtual((N,), "int32", integers(1, _STEPS + 1)),
        ),
        reference,
        along=(1, 0),
    ).of_floats(Trait.NONE)


def _reversed(x: Any, lengths: Any) -> Any:
    steps = np.arange(_STEPS)[:, None]
    return x[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(len(lengths))]


ENTRIES = [
    smooth_rows(
        "linear",
        lambda d: (virtual((N, 64), d), weights((8, 64), d), weights(8, d, 2)),
        lambda x, weight, bias: x @ weight.T + bias,
    ),
    Entry(
        "embedding",
        "large_table",
        lambda d: (some(N), virtual((N, 512), d)),
        lambda ids, table: table[ids],
    ).of_floats(Trait.INDEXED),
    rows(
        "embedding", lambda d: (labels(20, N), small((20, 512), d)), lambda ids, table: table[ids]
    ).of_floats(Trait.INDEXED | Trait.GRADIENTS),
    Entry(
        "embedding_bag",
        "large_table",
        lambda d: (indices((16, 4), "int64", into=N), virtual((N, 512), d)),
        lambda ids, table: table[ids].sum(axis=1),
    ).of_floats(Trait.INDEXED | Trait.ROUNDS),
    smooth_rows(
        "scaled_dot_product_attention",
        lambda d: tuple(virtual((N, 1, 8, 128), d) for _ in range(3)),
        _attention,
    ),
    Entry("scaled_dot_product_attention", "long_axis", _long_keys, _attended).of_floats(),
    *(
        own_rows(op, _recurrent(gates)).but(Trait.GRADIENTS)
        for op, gates in (("rnn", 1), ("gru", 3), ("lstm", 4))
    ),
    own_rows(
        "ctc_loss",
        lambda d: (
            virtual((N, _STEPS, _FEATURES), d),
            virtual((N, 2), "int32", integers(1, _FEATURES)),
        ),
    ),
    _ragged("sequence_last", lambda x, lengths: x[lengths - 1, np.arange(len(lengths))]),
    _ragged(
        "sequence_mask", lambda x, lengths: x * (np.arange(_STEPS)[:, None] < lengths)[..., None]
    ),
    _ragged("sequence_reverse", _reversed),
]

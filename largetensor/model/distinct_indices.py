"""Draws many distinct indices at once, just as `between` and `shuffled` would one by one."""

import random
from collections.abc import Sequence

import numpy as np

from largetensor.model.dtypes import Array


def _fractions(rng: random.Random, count: int) -> Array:
    """What `rng.random()` would give next. NumPy's frozen generator is the same Twister."""
    *key, position = rng.getstate()[1]
    twin = np.random.RandomState()
    twin.set_state(("MT19937", np.array(key, np.uint32), position, 0, 0.0))
    return twin.random_sample(count)


def _below(into: int, fractions: Array) -> Array:
    """Exactly: in two halves, whose products fit 64 bits unless the axis is very long."""
    whole = (fractions * 2**53).astype(np.uint64).astype(np.uint64 if into < 2**37 else object)
    high, low = whole >> 26, whole & (2**26 - 1)
    indices: Array = ((high * into + (low * into >> 26)) >> 27).astype(np.int64)
    return indices


def _first_places(values: Array, into: int) -> Array:
    """Where each value first stands, in order."""
    if into > len(values):
        return np.sort(np.unique(values, return_index=True)[1])
    places = np.full(into, len(values))  # far quicker than sorting
    np.minimum.at(places, values, np.arange(len(values)))
    return np.sort(places[places < len(values)])


def distinct_indices(count: int, into: int, given: Sequence[int], rng: random.Random) -> Array:
    """The `given` ones and others below `into`, shuffled. It leaves `rng` as it is."""
    draws = count + count // 2
    while True:
        fractions = _fractions(rng, draws + count)
        drawn = np.concatenate((np.array(given, np.int64), _below(into, fractions[:draws])))
        places = _first_places(drawn, into)[:count]
        if len(places) == count:
            break
        draws *= 3
    used = int(places.max(initial=-1)) + 1 - len(given)
    indices: Array = drawn[places][np.argsort(fractions[used : used + count], kind="stable")]
    return indices

"""A seed gives the same indices in every release."""

import random

import pytest

from largetensor.model.distinct_indices import distinct_indices
from largetensor.model.palette import between, generator, shuffled


@pytest.mark.parametrize("count", [0, 1, 2, 64, 999])
def test_they_are_those_of_one_draw_after_another(count):
    draw = random.Random(count)
    lengths = [count + 1, 2 * count + 1, 2**37 - 1, 2**37, 2**63, count or 1]
    for into in lengths + [count + draw.getrandbits(bits) + 1 for bits in range(1, 62, 3)]:
        given = list(dict.fromkeys([into - 1, 0]))[:count]
        rng, chosen = generator(into, "indices"), dict.fromkeys(given)
        found = distinct_indices(count, into, given, rng)
        while len(chosen) < count:
            chosen[between(0, into, rng)] = None
        assert found.tolist() == shuffled(chosen, rng), into

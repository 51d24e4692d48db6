"""`lt.check_example` on arrays of a model's real shapes."""

import functools
import random

import numpy as np
import pytest
from small_checks import outcome_of

import largetensor as lt
from largetensor.growth.corner import corner_of
from largetensor.growth.example import Example

LIMIT = 2**27
checked = functools.partial(outcome_of, check=lt.check_example, boundaries=[LIMIT], axes=[(0, 0)])


def numbers(*shape):
    return np.resize(np.arange(-50, 51, dtype="int8"), shape)


def by_heads(x):
    """It takes no other rows than its own."""
    return -x.reshape(len(x), 2048, 8, -1)[..., :512].reshape(len(x), -1, 4096)


def test_it_is_checked_at_its_own_shapes_within_a_small_budget():
    outcome = checked(np.negative, numbers(9, 2048, 4096), budget="128MiB")
    assert outcome.verdict == "passed", outcome.diagnosis
    assert "(lt.N, 2048, 4096)" in outcome.source


def test_a_fault_that_only_its_own_rows_reach_is_found():
    def negative(x):
        result = -x
        if x.shape[1:] == (1024, 2048):
            result.reshape(-1)[LIMIT:] = 0
        return result

    assert checked(negative, numbers(3, 1024, 2048)).verdict == "wrong"


def test_one_that_cannot_be_cut_gets_advice_that_works():
    with pytest.raises(lt.CheckFailed, match="smaller arrays, or pass a larger budget="):
        lt.check_example(by_heads, numbers(4, 2048, 4096), axes=[(0, 0)], budget="64MiB")
    assert checked(by_heads, numbers(4, 2048, 4096), budget="512MiB").verdict == "passed"


@pytest.mark.slow
def test_the_default_budget_makes_room_for_one_that_cannot_be_cut():
    outcome = checked(by_heads, numbers(20, 2048, 4096), boundaries=[2**30])
    assert outcome.verdict == "passed", outcome.diagnosis


@pytest.mark.parametrize(
    ("other", "kept"),
    [(4096, 4096), ((4096,), 4096), (np.array([0, 4000, 17]), 4096), (5, None), (2048, 2048)],
    ids=["a length", "a shape", "indices", "a small count", "another length"],
)
def test_a_length_that_a_number_may_refer_to_is_not_cut(other, kept):
    corner = corner_of(Example.of(max, [numbers(3, 2048, 4096), other]))
    assert {2048, 4096} & set(corner.arrays[0].shape) == {kept} - {None}


@pytest.mark.parametrize("seed", range(8))
def test_a_corner_keeps_equal_lengths_equal_and_others_apart(seed):
    draw = random.Random(seed)
    a, b = (draw.choice([1024, 1500, 2001, 2048, 2064]) for _ in range(2))
    arrays = [numbers(5, a, b), numbers(b, a), numbers(b), numbers(a, 7)]
    corner = corner_of(Example.of(max, arrays))
    pairs = {
        pair
        for whole, part in zip(arrays, corner.arrays, strict=True)
        for pair in zip(whole.shape, part.shape, strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
    assert all(np.gcd(long, 16) == np.gcd(short, 16) for long, short in pairs)
    assert corner.nbytes < 2**19

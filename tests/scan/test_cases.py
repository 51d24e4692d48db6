"""Which recorded calls are one case, and the order of the cases."""

import numpy as np
import pytest

from largetensor.scan.cases import MOST_CASES, cases_of
from largetensor.scan.recorder.signatures import as_json, signature_of
from largetensor.scan.recording import RecordedCall


def call(*args, place="f", seconds=1.0, **kwargs):
    arrays = [np.ones(each) if isinstance(each, tuple) else each for each in args]
    return RecordedCall(place, "", as_json(signature_of(arrays, kwargs)), "", seconds, "")


def cases(*calls):
    return cases_of(calls, {each.place: each.place for each in calls})[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (call((4, 8)), call((5, 8))),
        (call((4, 8)), call((1, 8))),
        (call((4, 8), eps=0.1), call(np.zeros((4, 8)), eps=0.2)),
        (call((4, 8), (4,), (8,)), call((6, 8), (6,), (8,))),
        (call((4, 8), 4, axis=1), call((6, 8), 6, axis=1)),
        (call((4, 8), (8, 8)), call((6, 8), (12, 8))),
    ],
)
def test_calls_that_differ_in_values_or_the_grown_length_are_one_case(one, other):
    assert len(cases(one, other)) == 1
    assert cases(one)[0].id == cases(other)[0].id


@pytest.mark.parametrize(
    "other",
    [
        call((4, 16), (4, 16), axis=0),
        call((4, 8), (4, 8), axis=1),
        call((4, 8), (1, 8), axis=0),
        call((4, 8), np.ones((4, 8), "float32"), axis=0),
        call((4, 8), np.ones((8, 4)).T, axis=0),
        call((4, 8), np.ones((4, 16))[:, ::2], axis=0),
        call((4, 8), (4, 8), axis=0, mode="wrap"),
    ],
)
def test_what_may_choose_another_kernel_makes_another_case(other):
    assert len({each.id for each in cases(call((4, 8), (4, 8), axis=0), other)}) == 2


def test_every_function_has_a_turn_before_any_has_two_and_the_cheapest_leads():
    calls = [call((4, 8), order, place="slow", seconds=9) for order in (10, 11, 12)]
    calls += [call((4, 8), place="quick"), call(np.ones((4, 8), "int8"), place="quick")]
    found = cases(*calls)
    assert [each.name.op for each in found] == ["quick", "slow", "quick", "slow", "slow"]
    assert found[0].name.dtype == "int8"
    assert cases(*reversed(calls)) == found  # so that every shard has the same


def test_a_flat_call_has_the_second_turn():
    calls = [call((4, 8), mode=mode, order=mode) for mode in "abc"]
    calls += [call(np.ones((4, 8), "int8"), mode="a", order="a"), call((64,), mode="a", order="a")]
    assert [len(each.name.variant.split("x")) for each in cases(*calls)] == [2, 1, 2, 2, 2]


def test_of_too_many_calls_those_that_differ_most_are_kept():
    calls = [call((4, 8), order) for order in range(10, 110)]
    calls.append(call(np.ones((4, 8), "complex128"), 999))
    found, beyond = cases_of(calls, {"f": "f"})
    assert (len(found), beyond) == (MOST_CASES, {"f": len(calls) - MOST_CASES})
    assert found[1].name.dtype == "complex128"

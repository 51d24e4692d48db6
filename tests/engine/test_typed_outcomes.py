"""What a size was run for is a field of its outcome, which reports go by."""

import json

import numpy as np
import pytest
from made_up import result
from small_checks import SMALL, outcome_of

import largetensor as lt
from largetensor.api.keywords import case_of
from largetensor.engine.listeners import FinishedCheck
from largetensor.model.outcome import SizeKind
from largetensor.plugin.sender import check_result
from largetensor.report.json_format import result_from_json, result_line, size_outcome
from largetensor.report.terminal import status_word

pytestmark = pytest.mark.usefixtures("in_process")

X = lt.virtual((lt.N, 64), "float32")
TWO = {"a": np.negative, "b": lambda x: -x}


def stored(outcome):
    made = check_result(FinishedCheck(case_of(abs, X), outcome, False, dict))
    return result_from_json(json.loads(result_line(made)))


@pytest.mark.parametrize(("check", "fn"), [(lt.check, np.negative), (lt.check_consistency, TWO)])
def test_control_sizes_are_no_sign_that_anything_large_ran(check, fn, own_ledger):
    options = {"tier": "physical", "max_memory": "600MiB", "boundaries": [2**32]}
    outcome = outcome_of(fn, X, check=check, **options)
    assert {size.verdict for size in outcome.large_sizes} == {"no_room"}
    assert outcome.control.verdict == "passed"
    assert not stored(outcome).ran_large
    assert status_word(stored(outcome)) == "no_room"


def test_sizes_name_their_variant_and_come_back_from_a_file_as_they_were():
    outcome = lt.check_consistency(TWO, X, boundaries=SMALL)
    controls = [size for size in outcome.sizes if size.kind is SizeKind.CONTROL]
    assert [size.variant for size in controls] == ["a", "b"]
    assert len(stored(outcome).large_sizes) == len(outcome.sizes) - 2
    for size, read in zip(outcome.sizes, map(size_outcome, stored(outcome).sizes), strict=True):
        assert (read.kind, read.variant, read.n) == (size.kind, size.variant, size.n)


def test_the_dtype_of_a_result_is_that_of_its_first_input_with_an_axis():
    def scale(factor, text, x):
        return x * factor

    outcome = lt.check(scale, np.array(2, "int8"), "int64[3]", X, boundaries=SMALL)
    assert stored(outcome).dtype == "float32"


def test_a_file_from_before_sizes_had_kinds_is_read_by_its_labels():
    labels = ["control", "past 2^31", "control, gradient of input 0, input 1"]
    sizes = [{"label": each, "n": 1, "elements": 1, "verdict": "passed"} for each in labels]
    read = result("a", sizes=sizes)
    assert [size.label for size in read.large_sizes] == ["past 2^31"]
    assert [size.gradient_of for size in map(size_outcome, read.sizes)] == [
        [],
        [],
        ["input 0", "input 1"],
    ]


def into_buffer(x, out):
    out[:] = x
    out[2**12 :] = 0


def changes_input(inputs):
    inputs[0][2**12 :] = 0
    return np.int8(1)


def second_is_wrong(x):
    return x.copy(), np.resize(x[: 2**12], x.shape)


FLAT = lt.virtual((lt.N,), "int8", lt.integers(1, 99))
WRONG_TENSORS = [
    (second_is_wrong, [FLAT], lambda x: (x, x), {"returned": 1}),
    (into_buffer, [FLAT, lt.empty((lt.N,), "int8")], lambda x, _: x, {"argument": "input 1"}),
    (changes_input, [[FLAT]], lambda _: 1, {"argument": "input 0 (tensor 0)"}),
    (changes_input, [[FLAT[1:]]], lambda _: 1, {"is_parent": True}),
]


@pytest.mark.parametrize(("fn", "inputs", "expect", "fields"), WRONG_TENSORS)
def test_the_wrong_tensor_has_fields_that_a_released_file_gets_back(fn, inputs, expect, fields):
    outcome = outcome_of(fn, *inputs, expect=expect, boundaries=[2**12])
    mismatch = next(size.mismatch for size in outcome.large_sizes if size.mismatch)
    assert fields.items() <= mismatch.items()
    released = {k: v for k, v in mismatch.items() if k not in ("returned", "argument", "is_parent")}
    size = {"label": "past", "n": 1, "elements": 1, "verdict": "wrong", "mismatch": released}
    assert size_outcome(result("a", sizes=[size]).sizes[0]).mismatch == mismatch

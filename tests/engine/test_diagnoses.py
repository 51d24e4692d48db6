"""What the engine finds and says of rarer outputs, limits and disagreements."""

import sys

import numpy as np
import pytest
from small_checks import SMALL, outcome_of

import largetensor as lt
from largetensor.api.keywords import case_of
from largetensor.engine import agreement
from largetensor.engine.planning import sizer
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.model import closed_forms as closed
from largetensor.model import runs
from largetensor.model.outcome import SizeKind, SizeOutcome
from largetensor.model.sources import POISON
from largetensor.model.tolerance import Arithmetic

pytestmark = pytest.mark.usefixtures("in_process")

X = lt.virtual((lt.N,), "int8")


def test_damage_is_counted_in_rows_too_wide_for_a_flat_tile(monkeypatch):
    monkeypatch.setattr(runs, "_LARGEST_FLAT_TILE", 2**12)
    x = lt.virtual((70, 2500), "int8")
    assert any(isinstance(run.tile, runs.Nested) for run in runs.runs(x.tensor))
    array = x.dense()
    array[40:42, 7::100] += 1
    damage = Comparison(array, x, Rules()).damage
    assert (damage.count, damage.edges[0], damage.edges[-1]) == (50, 100_007, 104_907)


def test_a_ramp_on_mocked_memory_is_judged_in_any_view_and_dtype():
    count = 2**21
    array = closed.arange(0, count).to("numpy")
    halves = lt.formula((2 * count,), "int32", lambda i: (1 - i % 2) * (i // 2))
    assert Comparison(array.view("int32"), halves, Rules()).damage.count == 0
    shifted = closed.arange(0, count).updated(count // 2, 0)
    assert Comparison(array, shifted, Rules(atol=1)).damage.edges == [count // 2] * 2


def test_a_widened_tolerance_is_explained():
    rules = Rules(arithmetic=Arithmetic("cuda", "tfloat32"))
    report = Comparison(np.full(3, 2, "f4"), np.ones(3, "f4"), rules).report()
    assert report[-1] == "tolerance: rtol 0.01, atol 0.1 (products on cuda are in tfloat32)"


def test_a_hole_in_an_output_is_a_lost_write():
    x = lt.virtual((9000,), "int8")
    array = x.dense()
    array[100:200] = POISON
    with pytest.raises(AssertionError, match="cause: lost write: 100 of the elements never"):
        lt.assert_matches(array, x)


def test_an_empty_output_and_an_input_of_text_are_no_obstacle():
    def kernel(x, label):
        return -x, x[:0], x[:, None][:, :0]

    for options in ({}, {"expect": kernel}):
        outcome = outcome_of(kernel, X, np.array(["label"]), boundaries=SMALL, **options)
        assert outcome.verdict == "passed", outcome.diagnosis


def test_a_script_is_repeated_by_its_command_line(monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    monkeypatch.setattr(sys, "orig_argv", ["python3", "my check.py", "-v"])
    monkeypatch.setattr(sys.modules["__main__"], "__file__", __file__, raising=False)
    assert case_of(abs, X).command == "python 'my check.py' -v"


def test_rounding_within_tolerance_is_not_taken_for_a_wrap():
    def nearly_constant(x):
        return 100 + x / 4096 + np.float32(2**-14 * (len(x) > 2**12))

    x = lt.virtual((lt.N,), "float32", lt.uniform(-2, 2))
    for options in ({}, {"rtol": 1e-3}):
        assert outcome_of(nearly_constant, x, boundaries=SMALL, **options).verdict == "passed"


def test_a_tensor_that_stops_growing_reaches_no_boundary():
    with pytest.raises(lt.UsageError, match=r"no N makes a tensor reach 2\^31 elements"):
        sizer.first_reaching(lambda n: min(n, 10**6), 2**31, 131)


def refusing(most):
    def kernel(x, *_):
        if x.size > most:
            raise OverflowError
        return x.copy()

    return kernel


@pytest.mark.parametrize(
    ("x", "most", "meaning"),
    [
        (lt.virtual((lt.N, 8), "int8")[:, 0], 2**9, "2^12 + 8 elements of the parent of input 0"),
        (lt.virtual((lt.N,), "int16"), 2**12, "2^12 + 1 elements of input 0 (2^13 + 2 bytes)"),
    ],
)
def test_a_limit_is_named_for_what_overflows(x, most, meaning, tmp_path):
    options = {"expect": lambda x: x, "boundaries": [2**12, 2**13], "dump": tmp_path}
    limit = lt.find_limit(refusing(most), x, **options)
    assert (limit, limit.meaning) == (most + 1, f"fails from {meaning}")
    assert f"stand-alone script: {tmp_path}" in limit.outcome.diagnosis


def test_an_index_space_can_be_what_overflows():
    def truncated(ids):
        return ids % 2**12

    ids = lt.indices((8,), "int64", into=lt.N)
    limit = lt.find_limit(truncated, ids, expect=lambda ids: ids, boundaries=SMALL)
    assert limit.meaning == "fails from 2^12 + 1 elements of index space 0"


def test_a_search_that_meets_an_error_says_how_far_it_came():
    def expect(x):
        assert not 3000 < len(x) < 3500, "no closed form here"
        return x

    with pytest.raises(
        lt.CheckFailed, match=r"stopped after N = 2,\d+ passed and N = [34],\d+ fail"
    ):
        lt.find_limit(refusing(3200), X, expect=expect, boundaries=SMALL)


def test_only_a_pass_on_one_tier_and_a_failure_on_the_other_is_a_disagreement(monkeypatch):
    verdicts = {
        "same": {"mocked": "crashed", "physical": "wrong"},
        "apart": {"mocked": "passed", "physical": "wrong"},
        "large": {"physical": "no_room"},
    }

    def run_case(case):
        tier = case.settings.tier
        verdict = lt.Verdict(verdicts[case.name][tier])
        sizes = [
            SizeOutcome("control", 9, 9, lt.Verdict.PASSED, kind=SizeKind.CONTROL),
            SizeOutcome("past", 9, 9, verdict),
        ]
        return lt.Outcome(verdict, f"{case.name} on {tier}", sizes=sizes)

    monkeypatch.setattr(agreement, "run_case", run_case)
    cases, said = {name: case_of(abs, X) for name in verdicts}, []
    for name, case in cases.items():
        case.name = name
    assert agreement.compare_all(cases, said.append) == (2, 1)
    assert said == [
        "same agrees: past crashed/wrong",
        "apart DIFFERS: past passed on mocked, wrong on physical",
        "large not compared: mocked not_run, physical no_room",
        "apart on mocked",
        "apart on physical",
        "2 of 3 cases compared, at 2 large sizes; 1 differ\n  apart",
    ]

"""What `lt.check_consistency` makes of each kind of input and output."""

import functools
import json
import zipfile

import numpy as np
import pytest
import small_checks
from small_checks import SMALL

import largetensor as lt

pytestmark = pytest.mark.usefixtures("in_process")

X, ROWS = lt.virtual((12,), "float32"), lt.virtual((lt.N, 4), "float32")
compared = functools.partial(small_checks.outcome_of, check=lt.check_consistency)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (lambda x: x.argmax().astype("i4"), lambda x: x.argmax(), ""),
        (lambda x: x.argmax().astype("i4"), lambda x: x.argmin(), "got 10, expected 11"),
        (lambda x: x > 0, lambda x: x >= 0, ""),
        (lambda x: x > 0, lambda x: x < 0, "12 of 12 elements wrong"),
        (lambda x: x * np.complex64(1j), lambda x: x.astype("f8") * 1j, ""),
        (lambda x: x * np.complex64(1j), lambda x: x.astype("f8") * -1j, "12 of 12"),
        (lambda x: [x, -x], lambda x: (x, -x), ""),
        (lambda x: x, lambda x: (x, x), "it has ['output 0', 'output 1'], but 'a' has"),
        (lambda x: x, lambda x: x[1:], "shape is (11,), expected (12,)"),
        (lambda x: x, lambda x: "text", "must return arrays or numbers"),
    ],
)
def test_outputs_of_each_kind(first, second, words):
    outcome = compared({"a": first, "b": second}, X)
    assert (outcome.verdict == "passed") == (not words)
    assert words in outcome.diagnosis


def test_every_float_input_is_cast_and_one_passed_twice_stays_one():
    seen = set()

    def kernel(x, again, derived, dense, count, power):
        seen.add((x is again, x.dtype.name, derived.dtype.name, dense.dtype.name, count.dtype.name))
        return (x * derived * dense * count) ** power

    one = np.ones(1, "f4")
    variants = [lt.Variant(kernel, dtype=each) for each in ("float16", "float64")]
    for x, derived, options in ((X, one, {}), (ROWS, lt.derived(lambda n: +one), {"n": [999]})):
        outcome = compared(variants, x, x, derived, one, np.ones(1, "i1"), 2, **options)
        assert outcome.verdict == "passed", outcome.diagnosis
        assert seen == {(True, each, each, each, "int8") for each in ("float16", "float64")}


def test_large_variants_may_differ_in_their_type_of_index():
    def variant(dtype, find=np.argmax):
        return lambda x: (find(x, axis=1).astype(dtype), 0)

    assert compared([variant("i4"), variant("i8")], ROWS, boundaries=SMALL).verdict == "passed"
    other = compared([variant("i4"), variant("i8", np.argmin)], ROWS, boundaries=SMALL)
    assert "variant '1: <lambda>' against '0: <lambda>'" in other.diagnosis


def test_a_reference_that_fails_is_named_and_judges_nothing():
    variants = {"broken": lambda x: x[len(x)], "fine": abs}
    small = compared(variants, X).diagnosis
    assert "variant 'broken', as the reference of 'fine': error" in small
    large = compared(variants, ROWS, boundaries=SMALL)
    assert (large.verdict, "variant 'fine'" in large.diagnosis) == ("error", False)


def test_variants_without_a_float_output_pass_unless_gradients_are_required():
    pytest.importorskip("torch")
    variants = [lambda x: x > 0, lambda x: -x < 0]
    assert compared(variants, X, backend="torch").verdict == "passed"
    assert compared(variants, ROWS, backend="torch", boundaries=SMALL).verdict == "passed"
    with pytest.raises(lt.UsageError, match="has no gradient to check"):
        compared(variants, X, backend="torch", backward=True)


def test_a_saved_result_without_gradients_says_that_it_checks_none(tmp_path):
    pytest.importorskip("torch")
    compared([abs], X, save=tmp_path / "abs.zip")
    with pytest.warns(lt.WeakCheckWarning, match="only one side has gradients"):
        compared([abs], X, backend="torch", against=tmp_path / "abs.zip")


@pytest.mark.parametrize("name", ["folder", "missing/abs.zip"])
def test_a_result_that_cannot_be_saved_leaves_no_file(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with pytest.raises(lt.UsageError, match="cannot save the result to"):
        compared([abs], X, save=tmp_path / name)
    assert [each.name for each in tmp_path.rglob("*")] == ["folder"]


def test_an_archive_of_another_kind_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("header.json", json.dumps({"kind": "weights", "format": 7}))
    with pytest.raises(lt.UsageError, match=r"is not a result that lt\.check_consistency saved"):
        compared([abs], X, against=tmp_path / "other.zip")

"""`lt.check_consistency`: variants that agree pass, and one that does not is named."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import largetensor as lt

pytestmark = pytest.mark.filterwarnings("error::largetensor.WeakCheckWarning")

ROWS, SQUARE = lt.virtual((lt.N, 24), "float32"), lt.virtual((12, 12), "float32")
WEIGHT = lt.virtual((24,), "float32")
ONE_SIZE = {"boundaries": [2**16]}


def scaled(x, w):
    return x * x * w, x.argmax(1)


def gram(x):
    return x.T @ x


def failure_of(*arguments, **options):
    with pytest.raises(lt.CheckFailed) as failure:
        lt.check_consistency(*arguments, **options)
    return failure.value.outcome


@pytest.mark.slow
def test_libraries_dtypes_and_settings_agree_when_large():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")

    def with_settings(x, w):
        assert (torch.get_num_threads(), torch.backends.mkldnn.enabled) == (3, False)
        assert x.dtype == torch.bfloat16
        return scaled(x, w)

    variants = {
        "torch": lt.Variant(
            with_settings, backend="torch", dtype="bfloat16", threads=3, onednn=False
        ),
        "numpy": scaled,
        "jax": lt.Variant(jax.jit(scaled), backend="jax", dtype="float64"),
    }
    outcome = lt.check_consistency(variants, ROWS, WEIGHT, **ONE_SIZE)
    past = {(s.variant, *s.gradient_of) for s in outcome.large_sizes if s.elements > 2**16}
    assert past == {
        *((name,) for name in variants),
        *((name, wrt) for name in ("torch", "jax") for wrt in ("input 0", "input 1")),
    }


def test_a_wrong_gradient_is_named_at_any_size():
    pytest.importorskip("torch")
    variants = {"plain": lambda x: x * x, "detached": lambda x: x * x.detach()}
    lt.check_consistency(variants, SQUARE, backend="torch", backward=False)
    small = failure_of(variants, SQUARE, backend="torch").diagnosis
    assert "variant 'detached': the gradient of input 0 differs from that of 'plain'" in small
    large = failure_of(variants, ROWS, backend="torch", **ONE_SIZE).diagnosis
    assert "gradient of input 0, in the backward pass of variant 'detached' against" in large


def test_a_variant_that_wraps_is_named():
    def wraps(x):
        return np.exp(np.resize(x.reshape(-1)[: 2**16], x.shape))

    variants = [wraps, lt.Variant(np.exp, dtype="float64"), lt.Variant(np.exp, dtype="float16")]
    outcome = failure_of(variants, ROWS, **ONE_SIZE)
    assert outcome.verdict is lt.Verdict.WRONG
    assert outcome.diagnosis.startswith("variant '0: wraps' against '1: exp[dtype=float64]'")
    assert [s.label for s in outcome.sizes if s.diagnosis] == ["past 2^16, variant '0: wraps'"]


@pytest.mark.parametrize("x", [SQUARE, ROWS], ids=["small", "large"])
def test_the_looser_dtype_sets_the_tolerance(x):
    def off(x):
        return x.astype("float64") * 1.003

    options = ONE_SIZE if x is ROWS else {}
    exact = lt.Variant(np.positive, dtype="float64")
    lt.check_consistency([lt.Variant(off, dtype="float16"), exact], x, **options)
    assert "'0: off'" in failure_of([off, exact], x, **options).diagnosis


def test_integers_are_compared_by_value_whatever_their_dtype():
    x = lt.virtual((lt.N,), "int8")
    lt.check_consistency([np.sign, lambda x: np.sign(x).astype("int32")], x, **ONE_SIZE)
    unsigned = [np.sign, lambda x: np.sign(x).astype("uint8")]
    assert failure_of(unsigned, x, **ONE_SIZE).verdict != "passed"


def test_a_variant_that_raises_is_named():
    outcome = failure_of({"good": gram, "bad": lambda x: x[99]}, SQUARE)
    assert "variant 'bad': error: the call raised IndexError" in outcome.diagnosis


def test_a_variant_may_change_only_its_scratch_inputs():
    variants = {"pure": lambda x: x * 2, "in place": lambda x: np.multiply(x, 2, out=x)}
    diagnosis = failure_of(variants, SQUARE).diagnosis
    assert "'in place'" in diagnosis
    assert "it changed input 0" in diagnosis
    lt.check_consistency(variants, SQUARE, scratch=[0])


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "gram.zip"
    lt.check_consistency([lt.Variant(gram, dtype="float64")], SQUARE, save=path)
    return path


def test_a_saved_result_judges_later_runs(saved):
    lt.check_consistency([gram, lt.Variant(gram, dtype="float16")], SQUARE, against=saved)
    assert "as saved in" in failure_of([lambda x: x @ x.T], SQUARE, against=saved).diagnosis
    with pytest.raises(lt.UsageError, match="other inputs"):
        lt.check_consistency([gram], SQUARE, against=saved, seed=1)


def test_saved_gradients_judge_later_runs(tmp_path):
    pytest.importorskip("torch")
    x, path = SQUARE.astype("bfloat16"), tmp_path / "sum.zip"
    lt.check_consistency([lambda x: (x * x).sum()], x, backend="torch", save=path)
    lt.check_consistency([lambda x: x.square().sum()], x, backend="torch", against=path)
    outcome = failure_of([lambda x: (x * x.detach()).sum()], x, backend="torch", against=path)
    assert "the gradient of input 0 differs" in outcome.diagnosis


def test_a_result_of_the_first_pattern_version_still_judges():
    x, path = (
        lt.virtual((5, 7), "float32"),
        Path(__file__).parents[2] / "support/released" / "consistency-1.zip",
    )
    lt.check_consistency([np.negative], x, against=path)
    assert failure_of([np.positive], x, against=path).verdict == "wrong"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def with_header(**changes):
    def rewrite(path):
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("header.json", json.dumps(header | changes))

    return rewrite


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut_short, "cut short"),
        (lambda path: path.write_text("{}"), "is not a result"),
        (lambda path: path.unlink(), "cannot read"),
        (with_header(), "damaged"),
        (with_header(format=99), "has format 99"),
        (with_header(pattern_version=0), "has pattern version 0"),
    ],
)
def test_a_bad_file_is_refused(saved, damage, words):
    damage(saved)
    with pytest.raises(lt.UsageError, match=words):
        lt.check_consistency([gram], SQUARE, against=saved)


@pytest.mark.parametrize(
    ("variants", "x", "options", "words"),
    [
        ([gram], SQUARE, {}, "nothing to be compared with"),
        (gram, SQUARE, {}, "a list or a dict"),
        ([gram, gram], ROWS, {"save": "never"}, "only a small result"),
        ([gram, gram], SQUARE, {"halo": 1}, "needs lt.N"),
        ([gram, gram], SQUARE, {"backward": True}, "no variant computes gradients"),
        ([gram, lt.Variant(gram, threads=2)], SQUARE, {}, "numpy backend cannot set threads"),
        ([gram, gram], lt.virtual((2**32,), "int8"), {}, "too much for the budget"),
    ],
)
def test_bad_usage(variants, x, options, words):
    with pytest.raises(lt.UsageError, match=words):
        lt.check_consistency(variants, x, **options)

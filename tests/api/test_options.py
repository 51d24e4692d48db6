"""Options that contradict each other, or make no sense, are refused before anything runs."""

import numpy as np
import pytest

import largetensor as lt

X, SMALL = lt.virtual((lt.N,), "float32"), lt.virtual((9,), "float32")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"seed": 1.5}, lt.UsageError, "seed must be a whole number"),
        ({"mutates": [0], "scratch": [0]}, lt.UsageError, "input 0 is in both"),
        ({"reference": "abs"}, TypeError, "reference must be a function"),
        ({"raises": ValueError()}, lt.UsageError, "takes exception classes"),
        ({"combine": "man"}, lt.UsageError, "Did you mean 'mean'"),
        ({"expect": abs, "halo": 1}, lt.UsageError, "for a check without `expect`"),
        ({"combine": "sum", "halo": 1}, lt.UsageError, "cannot be merged by `combine`"),
        ({"dump": True}, lt.UsageError, "takes the path of a folder"),
        ({"gradcheck": lt.Gradients(expect=abs)}, lt.UsageError, "is for `backward`"),
    ],
)
def test_of_a_check(options, error, words):
    with pytest.raises(error, match=words):
        lt.check(np.abs, X, **options)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: lt.Gradients(inputs=[]), lt.UsageError, "at least one position"),
        (lambda: lt.Gradients(step={0: 0}), lt.UsageError, "step must be above zero"),
        (lambda: lt.Gradients(expect=0), TypeError, "expect must be a function"),
        (lambda: lt.Variant("abs"), TypeError, "a function or an lt.Variant"),
        (lambda: lt.Variant(abs, dtype="int8"), lt.UsageError, "that of its floats"),
        (lambda: lt.check_consistency([abs, abs], SMALL, expect=abs), lt.UsageError, "lt.check"),
        (
            lambda: lt.check_consistency([abs, abs], SMALL, lt.empty((9,), "int8")),
            lt.UsageError,
            "input 1 is lt.empty",
        ),
    ],
)
def test_of_gradients_and_variants(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_a_variant_cannot_be_interpreted():
    pytest.importorskip("triton")
    with pytest.raises(lt.UsageError, match="cannot run in Triton's interpreter"):
        lt.check_consistency([abs, abs], SMALL, backend="torch", device="interpreter")

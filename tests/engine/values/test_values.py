"""The values of a check show every fault, and blame no correct kernel."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sampling import mostly_slow
from small_checks import outcome_of

import largetensor as lt
from largetensor.engine.case import Case
from largetensor.engine.targets.choose import parse_settings
from largetensor.engine.values import changes as how
from largetensor.model.outcome import ValueChange

pytestmark = pytest.mark.usefixtures("in_process")

BOUNDARIES = [2**15, 2**16]
INT8, INT32, HALF, FLOAT = (lt.virtual((lt.N,), d) for d in ("int8", "int32", "float16", "float32"))
ROWS = lt.virtual((lt.N, 41), "float32")
PAD = 12345


def wrapped(x):
    return np.resize(x.reshape(-1)[: 2**16], x.shape)


def main_loop_wrapped(x):
    """The last few elements of each row are read rightly, as by a remainder loop."""
    return np.concatenate((wrapped(x)[..., :-5], x[..., -5:]), axis=-1)


def remainder_wrapped(x):
    return np.concatenate((x[..., :-3], wrapped(x)[..., -3:]), axis=-1)


def judged(kernel, *inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", lt.WeakCheckWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        return outcome_of(kernel, *inputs, **{"boundaries": BOUNDARIES, **options})


ALONG_N = {
    "not zero": (lambda x: x != 0, INT8),
    "is NaN": (np.isnan, FLOAT),
    "is infinite": (np.isinf, HALF),
    "over a threshold": (lambda x: x > 6, FLOAT),
    "over a high threshold": (lambda x: x > 1e20, FLOAT),
    "tiny": (lambda x: abs(x) < 1e-6, FLOAT),
    "padding": (lambda x: x == PAD, INT32),
    "saturated": (lambda x: x == np.iinfo(x.dtype).max, INT8),
    "step": (lambda x: np.tanh(x * 1e4) ** 2, FLOAT),
    "row maximum": (lambda x: x.max(axis=1), ROWS),
    "row with a NaN": (lambda x: np.isnan(x).max(axis=1), ROWS),
}
SUMMARIES = {
    "maximum": (lambda x: x.max(), INT8, "max"),
    "minimum": (lambda x: x.min(), lt.virtual((lt.N, 41), "float16"), "min"),
    "any NaN": (lambda x: np.isnan(x).max(), FLOAT, "max"),
    "any": (lambda x: x.max(), lt.virtual((lt.N,), "bool"), "max"),
    "all": (lambda x: x.min(), lt.virtual((lt.N,), "bool"), "min"),
    "zeros": (lambda x: (x == 0).sum(), FLOAT, "sum"),
}


@pytest.mark.parametrize("has_closed_form", mostly_slow([True, False]))
@pytest.mark.parametrize("name", [*ALONG_N, *SUMMARIES])
def test_a_wrap_shows_in_a_result_that_default_values_hardly_move(name, has_closed_form):
    function, x, *combine = (ALONG_N | SUMMARIES)[name]
    options = {"expect": function} if has_closed_form else {"reference": function}
    if combine and not has_closed_form:
        options["combine"] = combine[0]
    assert judged(function, x, **options).verdict == "passed"
    assert judged(lambda x: function(main_loop_wrapped(x)), x, **options).verdict == "wrong"


@pytest.mark.parametrize("name", ["not zero", "is NaN", "row maximum", "maximum", "any", "all"])
def test_so_does_a_wrap_in_the_remainder_loop(name):
    function, x, *_ = (ALONG_N | SUMMARIES)[name]
    assert judged(lambda x: function(remainder_wrapped(x)), x, expect=function).verdict == "wrong"


@pytest.mark.parametrize("misread", [main_loop_wrapped, remainder_wrapped])
def test_an_exact_size_runs_on_every_set_of_values(misread):
    options = {"expect": np.argmax, "n": [2**16 + 2**12], "boundaries": [lt.under(2**16)]}
    assert judged(lambda x: misread(x).argmax(), INT8, **options).verdict == "wrong"


@pytest.mark.parametrize("dtype", mostly_slow(["int8", "float32"]))
@pytest.mark.parametrize("has_closed_form", mostly_slow([True, False]))
def test_a_comparison_shows_that_its_loop_stops(dtype, has_closed_form):
    def equal(a, b):
        return (a == b).min()

    a, b = (lt.virtual((lt.N,), dtype) for _ in range(2))
    options = {"expect": equal} if has_closed_form else {"reference": equal, "combine": "min"}
    assert judged(equal, a, b, **options).verdict == "passed"
    assert judged(lambda a, b: equal(a[: 2**16], b[: 2**16]), a, b, **options).verdict == "wrong"


def test_an_insensitive_output_beside_a_large_one():
    def right(x):
        return -x, (x > 100).sum()

    assert judged(right, FLOAT, expect=right).verdict == "passed"
    assert judged(lambda x: (-x, right(wrapped(x))[1]), FLOAT, expect=right).verdict == "wrong"


def test_an_expectation_that_relies_on_the_pattern_keeps_it():
    options = {"expect": lambda x: x.size - 1, "boundaries": BOUNDARIES}
    with pytest.warns(lt.WeakCheckWarning):
        assert not any(size.changes for size in lt.check(np.argmax, INT8, **options).sizes)


def test_values_that_the_kernel_refuses_give_way_to_others():
    def kernel(x):
        assert not np.isnan(x).any()
        return ~np.isfinite(x)

    outcome = judged(kernel, FLOAT, expect=lambda x: ~np.isfinite(x))
    assert outcome.verdict == "passed"
    assert [change.value for change in outcome.sizes[-1].changes] == ["inf"]


@pytest.mark.parametrize("pattern", [None, lt.uniform(-1, 1)], ids=["free", "declared"])
@pytest.mark.parametrize("has_closed_form", [True, False])
class TestWithinTolerance:
    def test_an_update_that_never_happens(self, pattern, has_closed_form):
        def update(p, g):
            p -= np.float32(2e-6) * g

        p, g = (lt.virtual((lt.N,), "float32", pattern) for _ in range(2))
        options = {"expect": lambda p, g: p - np.float32(2e-6) * g} if has_closed_form else {}
        assert judged(update, p, g, mutates=[0], **options).verdict == "passed"
        outcome = judged(lambda p, g: update(p[: 2**16], g[: 2**16]), p, g, mutates=[0], **options)
        assert outcome.verdict == "wrong"

    def test_a_wrap_in_the_smaller_addend(self, pattern, has_closed_form):
        def blend(x, z):
            return x + np.float32(2e-6) * z

        x, z = (lt.virtual((lt.N, 8), "float32", pattern) for _ in range(2))
        options = {"expect": blend} if has_closed_form else {}
        assert judged(blend, x, z, **options).verdict == "passed"
        outcome = judged(lambda x, z: blend(x, wrapped(z)), x, z, **options)
        assert (outcome.verdict, outcome.cause[:18]) == ("wrong", "reads wrap at 2^16")


def test_a_slight_update_that_misses_the_last_block():
    def decay(x):
        x *= np.float16(0.999)

    def stops_early(x):
        decay(x[: x.size - 16 * (x.size > 2**16)])

    assert judged(decay, HALF, mutates=[0]).verdict == "passed"
    assert judged(stops_early, HALF, mutates=[0]).verdict == "wrong"


def test_a_clamp_that_never_happens():
    def clamp(x):
        np.clip(x, -6, 6, out=x)

    assert judged(clamp, FLOAT, mutates=[0]).verdict == "passed"
    assert judged(lambda x: clamp(x[: 2**16]), FLOAT, mutates=[0]).verdict == "wrong"


def count_of_ones(x):
    return (x == 1).sum()


@pytest.mark.parametrize(
    ("total", "x", "options"),
    [
        (count_of_ones, lt.virtual((lt.N,), "int8", lt.integers(0, 2)), {"combine": "sum"}),
        (count_of_ones, lt.virtual((lt.N,), "int16", lt.integers(0, 9)), {"expect": count_of_ones}),
        (np.sum, lt.virtual((lt.N,), "bool", lt.mask(0.3)), {"expect": np.sum}),
        (np.sum, INT8, {"expect": np.sum}),
        (np.sum, INT8, {"combine": "sum"}),
    ],
)
def test_a_count_or_total_passes_the_boundary_itself(total, x, options):
    def narrow(x):
        return np.fmod(total(x), 2**16)

    assert judged(total, x, **options).verdict == "passed"
    assert judged(narrow, x, **options).verdict == "wrong"


def test_so_does_the_total_behind_a_mean_and_the_length_of_a_selection():
    assert judged(np.mean, INT8, expect=np.mean).verdict == "passed"
    assert (
        judged(lambda x: np.fmod(x.sum(), 2**16) / x.size, INT8, expect=np.mean).verdict == "wrong"
    )
    keep, options = lt.virtual((lt.N,), "bool"), {"expect": lambda x, keep: x[keep]}
    assert judged(lambda x, keep: x[keep], INT8, keep, **options).verdict == "passed"
    assert judged(lambda x, keep: x[keep][: 2**16], INT8, keep, **options).verdict == "wrong"


@pytest.mark.parametrize(
    ("counts", "shape"),
    mostly_slow(
        [
            (lambda x, y: (x > y).sum(), (lt.N,)),
            (lambda x, y: (x[1:] != x[:-1]).sum(), (lt.N,)),
            (lambda x, y: ((x > 1) & (x < 5)).sum(), (lt.N,)),
            (lambda x, y: (x > 0).sum(axis=0), (lt.N, 2)),
        ]
    ),
    ids=["of two inputs", "large by default", "in a band", "of two columns"],
)
def test_so_does_each_of_several_counts(counts, shape):
    def right(x, y):
        return (y == 0).sum(), counts(x, y)

    def narrow(x, y):
        return (y == 0).sum(), counts(x, y) % 2**16

    inputs = [lt.virtual(shape, "int8") for _ in range(2)]
    assert judged(right, *inputs, expect=right).verdict == "passed"
    assert judged(narrow, *inputs, expect=right).verdict == "wrong"


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, read: (x / 2, np.isnan(read(x)).max()),
        lambda x, y, read: np.where(np.isnan(x), read(y), x),
        lambda x, y, read: np.where(x > 1000, read(y), x),
    ],
    ids=["beside a NaN that passes through", "where a NaN is", "where a value is large"],
)
def test_a_wrap_shows_that_matters_only_at_special_values(function):
    def right(x, y):
        return function(x, y, lambda each: each)

    x, y = (lt.virtual((lt.N,), "float32") for _ in range(2))
    assert judged(right, x, y, expect=right).verdict == "passed"
    assert judged(lambda x, y: function(x, y, wrapped), x, y, expect=right).verdict == "wrong"


def test_values_for_one_output_do_not_put_anothers_rounding_on_trial():
    def kernel(x):
        return np.cumsum(x, axis=0)[-1], (x == 0).max()  # one addend at a time

    options = {"expect": lambda x: (x.sum(axis=0), (x == 0).max()), "boundaries": [2**20]}
    x = lt.virtual((lt.N, 4), "float32")
    assert judged(kernel, x, **options).verdict == "passed"
    assert judged(lambda x: (kernel(x)[0], kernel(x[: 2**18])[1]), x, **options).verdict == "wrong"


def test_a_sum_in_the_inputs_own_type_may_wrap():
    outcome = judged(lambda x: x.sum(dtype="int16"), lt.virtual((lt.N,), "int16"), expect=np.sum)
    assert outcome.verdict == "passed"


@pytest.mark.parametrize(
    ("kernel", "inputs", "words"),
    [
        (lambda x: x.size, [INT8], "reads wrapped"),
        (np.negative, [lt.virtual((lt.N,), "int8", lt.constant(3))], "reads wrapped"),
        (np.add, [INT8, lt.virtual((lt.N,), "int8", lt.constant(3))], "its constant input"),
        (np.isnan, [lt.virtual((lt.N,), "float32", lt.uniform(0, 1))], "reads wrapped"),
    ],
)
def test_a_pass_is_weak_only_for_a_shape_or_fixed_values_and_says_so(kernel, inputs, words):
    with pytest.warns(lt.WeakCheckWarning, match=words):
        lt.check(kernel, *inputs, expect=kernel, boundaries=BOUNDARIES)


CHANGES = st.builds(
    ValueChange,
    st.sampled_from([how.INWARD, how.HEAD, how.LONE, *how.HALVES]),
    st.sampled_from([how.LOW, how.HIGH, how.MOST, "0", "nan", "7", "-1000"]),
) | st.builds(
    ValueChange, st.sampled_from([how.SCALED, how.LATE_SCALED]), st.sampled_from(["4", "-12"])
)


@settings(max_examples=60)
@given(
    st.lists(CHANGES, min_size=1, max_size=3),
    st.sampled_from([(lt.N,), (lt.N, 41), (3, lt.N), (2, lt.N, 9), (lt.N, 1)]),
    st.sampled_from([("int8", None), ("float16", None), ("int16", lt.integers(2, 20))]),
    st.sampled_from([5, 131, 700]),
)
def test_changed_values_repeat_as_declared_and_keep_their_domain(changes, shape, kind, n):
    case = Case(
        np.negative, (lt.virtual(shape, *kind),), boundaries=[512], settings=parse_settings()
    )
    tensor = how.with_changes(case, changes).resolved(n).arguments[0][0].tensor
    values = tensor.dense()
    np.testing.assert_array_equal(values, tensor._evaluate(np.ix_(*map(np.arange, tensor.shape))))
    assert kind[1] is None or 2 <= values.min() <= values.max() < 20


def not_zero(x):
    return np.resize(x[: 2**16], x.shape) != 0


def test_a_script_has_the_changed_values(tmp_path):
    outcome = judged(not_zero, INT8, expect=lambda x: x != 0, dump=tmp_path)
    assert "inputs: values were set to 0 in half of the places" in outcome.diagnosis
    assert json.loads(next(tmp_path.glob("*.json")).read_text())["changes"][0]["value"] == "0"
    script = next(tmp_path.glob("*.py"))
    assert (
        "wrong at"
        in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    )
    script.write_text(script.read_text().replace("2**16", "None").replace("2 ** 16", "None"))
    subprocess.run([sys.executable, script], check=True)


def test_gradients_and_variants_get_such_values_too():
    torch = pytest.importorskip("torch")

    class Clamp(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.clamp(-6, 6)

        @staticmethod
        def backward(context, given):
            return given * torch.from_numpy(
                abs(wrapped(context.saved_tensors[0].detach().numpy())) < 6
            )

    outcome = judged(Clamp.apply, ROWS, backend="torch", backward=True)
    assert outcome.verdict == "wrong"
    assert outcome.diagnosis.startswith("gradient of input 0")
    variants = [np.isnan, lambda x: np.isnan(wrapped(x))]
    assert judged(variants, FLOAT, check=lt.check_consistency).verdict == "wrong"

"""Checks without a closed form: the kernel, or a reference, on small slices is the oracle."""

import numpy as np
import pytest
from planted import FAULTS, ragged_verdicts
from sampling import mostly_slow

import largetensor as lt

N = lt.N
ROWS, FLAT = lt.virtual((N, 50), "float32"), lt.virtual((N,), "int8")
WEIGHT = np.random.default_rng(0).normal(size=(50, 50)).astype("f4")


def with_wrapped_reads(fn):
    def faulty(x, *others):
        return fn(np.resize(x.reshape(-1)[: 2**16], x.shape), *others)

    return faulty


def smooth(x):
    padded = np.pad(x, ((2, 2), (0, 0)), mode="edge")
    return padded[:-4] + padded[2:-2] + padded[4:]


def scale_rows(x, out, rows):
    out[:rows] = x * 2


def accumulate(x, total):
    total += x.sum(axis=0)


def quantise(x):
    blocks = np.pad(x, (0, -len(x) % 16)).reshape(-1, 16)
    scales = np.abs(blocks).max(axis=1)
    return (blocks / scales[:, None]).reshape(-1)[: len(x)], scales


KERNELS = {
    "matrix product": (np.matmul, [ROWS, WEIGHT], {}),
    "several in and out": (lambda x, y: (x * y[:, None], x.argmax(1), 0), [ROWS, FLAT], {}),
    "N last, then first": (lambda x: np.exp(x).T.copy(), [lt.virtual((7, N), "float64")], {}),
    "N in the middle": (lambda x: x.cumsum(axis=2), [lt.virtual((3, N, 5), "int16")], {}),
    "larger output": (lambda x: x.repeat(3), [FLAT], {}),
    "flattened rows": (
        lambda x, y: x.reshape(-1, 8).max(1) + y,
        [lt.virtual((N * 8,), "int8"), FLAT],
        {},
    ),
    "blocks with a ragged end": (quantise, [lt.virtual((N,), "float32")], {}),
    "strided view": (lambda x: x + 1, [lt.virtual((N, 100), "int8")[:, ::2]], {}),
    "shorter output": (np.diff, [FLAT], {}),
    "padded input": (lambda x: x[2:] - x[:-2], [lt.virtual((N + 2,), "int8")], {}),
    "halo": (smooth, [ROWS], {"halo": 2}),
    "buffer and count": (scale_rows, [ROWS, lt.empty((N, 50), "float32"), N], {}),
    "sum": (lambda x: x.sum(axis=0), [ROWS], {"combine": "sum"}),
    "mixed": (lambda x: (x.max(), -x, x.mean()), [ROWS], {"combine": ("max", None, "mean")}),
    "accumulator": (accumulate, [ROWS, np.ones(50, "f4")], {"combine": "sum", "mutates": [1]}),
    "reference": (
        np.tanh,
        [lt.virtual((N, 50), "float16")],
        {"reference": lambda x: np.tanh(x.astype("f8"))},
    ),
}


@pytest.mark.parametrize("name", mostly_slow(KERNELS, 8))
def test_a_correct_kernel_passes_and_its_wrapping_twin_is_named(outcome_of, name):
    fn, inputs, options = KERNELS[name]
    outcome = outcome_of(fn, *inputs, **options)
    assert outcome.verdict == "passed", outcome.diagnosis
    assert outcome.sizes[-1].elements > 2**16

    if name != "strided view":  # this twin wraps the view's elements, not its parent's
        outcome = outcome_of(with_wrapped_reads(fn), *inputs, **options)
        assert outcome.verdict == "wrong"
        assert "reads wrap at 2^16 elements" in outcome.cause, outcome.diagnosis


@pytest.mark.parametrize("fault", FAULTS[:6], ids=lambda fault: fault.name)
def test_planted_faults_need_no_expectation(planted_library, outcome_of, fault):
    fn, inputs, _ = fault.arguments(planted_library(16), 16)
    outcome = outcome_of(fn, *inputs)
    assert outcome.cause.startswith(fault.cause_at(16)), outcome.diagnosis


def test_slices_stay_small_enough_for_a_much_larger_output(outcome_of):
    def spread(x):
        return np.resize(x.repeat(64)[: 2**16], (len(x), 64))

    assert outcome_of(spread, FLAT).verdict == "wrong"


@pytest.mark.filterwarnings("error::largetensor.WeakCheckWarning")
@pytest.mark.parametrize("seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in (1, 2))])
@pytest.mark.parametrize("pattern", [None, lt.uniform(-8, 8)], ids=["default", "uniform"])
def test_a_mean_loss_does_not_dilute_a_wrap_below_the_tolerance(outcome_of, pattern, seed):
    def loss(logits, targets, modulus):
        starts = np.arange(len(logits)) * logits.shape[1] % modulus
        return np.float32(12) - logits.reshape(-1)[starts + targets].astype("f4").mean()

    logits = lt.virtual((N, 100), "float16", pattern)
    inputs = logits, lt.virtual((N,), "int64", lt.integers(0, 100))
    for modulus, verdict in ((2**62, "passed"), (2**20, "wrong")):
        outcome = outcome_of(loss, *inputs, modulus, combine="mean", boundaries=[2**20], seed=seed)
        assert outcome.verdict == verdict, outcome.diagnosis


def test_a_merged_result_that_no_inputs_can_separate_warns(small_check):
    def total(x):
        return x.astype("f8").mean().astype("f4")

    flat = lt.virtual((N, 8), "float32", lt.uniform(1, 1.00001))
    with pytest.warns(lt.WeakCheckWarning, match="could also pass if"):
        small_check(total, flat, combine="mean")


def test_an_output_that_rounds_its_length_up(small_check):
    outcome = small_check(lambda x: x[::2].copy(), FLAT)
    assert {size.n % 2 for size in outcome.sizes[1:]} == {0, 1}


def test_indices_into_n_need_a_closed_form(outcome_of):
    outcome = outcome_of(lambda x, ids: x[ids], ROWS, lt.indices((8,), "int64", into=N))
    assert outcome.verdict == "error"
    assert "Pass expect=" in outcome.diagnosis


def test_in_place_at_full_size():
    def double(x):
        x *= 2

    outcome = lt.check(double, lt.virtual((N, 128256), "int8"), mutates=[0], boundaries=[2**32])
    assert outcome.sizes[-1].elements > 2**32


@pytest.mark.parametrize(
    ("fn", "inputs", "options", "words"),
    [
        (smooth, [ROWS], {}, "rows along N are not independent. Pass halo="),
        (smooth, [ROWS], {"halo": 1}, "not independent"),
        (lambda x: x + np.arange(len(x)), [FLAT], {}, "depends on its position"),
        (lambda x: x - x.mean(axis=0), [ROWS], {}, "not independent"),
        (lambda x: x.sum(axis=0), [ROWS], {}, "pass combine="),
        (lambda x: x.sum(axis=0), [ROWS], {"combine": "max"}, "not independent"),
        (np.negative, [ROWS], {"combine": "sum"}, "has an axis along N"),
        (
            lambda x: x + np.random.rand(*x.shape),
            [ROWS],
            {},
            "two runs of <lambda> on the same slice differ",
        ),
        (np.negative, [ROWS], {"reference": np.abs}, "disagrees with `reference`"),
        (
            np.negative,
            [ROWS],
            {"reference": lambda x: 1 / 0},
            "`reference` raised ZeroDivisionError",
        ),
        (np.negative, [lt.virtual((N, N), "int8")], {}, "does not grow along one axis"),
        (lambda x: x[x > 0], [FLAT], {}, "expect="),
        (lambda x: None, [FLAT], {}, "no output to check"),
        (lambda x: 0, [FLAT], {}, "no output to check"),
        (lambda x, out: None, [FLAT, lt.empty((N,), "int8")], {}, "no output to check"),
        (lambda x: "text", [FLAT], {}, "output 0 is a str"),
        (lambda x: np.ones(x), [N], {}, "no input has an axis along N"),
    ],
)
def test_what_the_oracle_cannot_judge_is_said_and_not_blamed(
    outcome_of, fn, inputs, options, words
):
    outcome = outcome_of(fn, *inputs, **options)
    assert outcome.verdict == "error"
    assert words in outcome.diagnosis


def test_verify(outcome_of):
    def is_sorted(outputs, inputs):
        assert outputs[0].shape == inputs[0].shape
        assert (outputs[0][1:] >= outputs[0][:-1]).all(), "out of order"

    def sort_some(x):
        return np.concatenate((np.sort(x[: 2**16]), x[2**16 :]))

    assert outcome_of(np.sort, FLAT, verify=is_sorted).verdict == "passed"
    outcome = outcome_of(sort_some, FLAT, verify=is_sorted)
    assert ragged_verdicts(outcome) == ["passed", "wrong"]
    assert "out of order" in outcome.diagnosis
    assert outcome_of(np.sort, FLAT, verify=lambda *_: np.False_).verdict == "error"
    assert "`verify` raised TypeError" in outcome_of(np.sort, FLAT, verify=lambda: 0).diagnosis


def test_raises(outcome_of):
    def careful(x):
        if x.size > 2**16:
            raise OverflowError("too large")
        return -x

    assert outcome_of(careful, FLAT, raises=OverflowError).verdict == "passed"
    assert outcome_of(np.negative, FLAT, raises=OverflowError).verdict == "passed"
    assert outcome_of(careful, FLAT, raises=KeyError).verdict == "refused"
    assert (
        outcome_of(with_wrapped_reads(np.negative), FLAT, raises=OverflowError).verdict == "wrong"
    )


def test_a_hidden_buffer_is_run_at_its_own_boundaries(outcome_of):
    def kernel(x):
        columns = np.repeat(x, 64)
        # Wrong only while the buffer's size reads as negative.
        return columns[::64] * np.int8(not 2**23 < columns.size < 2**24)

    outcome = outcome_of(kernel, FLAT, boundaries=[2**23, 2**24])
    assert {size.label: size.verdict for size in outcome.sizes if "hidden" in size.label} == {
        "with a hidden buffer past 2^23": "wrong",
        "with a hidden buffer past 2^24": "passed",
        "aligned with a hidden buffer past 2^24": "passed",
    }
    assert ragged_verdicts(outcome) == ["passed", "passed"]
    cast = outcome_of(lambda x: x.astype("i8").astype("i1"), FLAT, boundaries=[2**23])
    assert not any("hidden" in size.label for size in cast.sizes)


def test_a_quadratic_buffer_is_not_blamed_for_being_absurd(outcome_of):
    outcome = outcome_of(
        lambda x: np.empty((len(x), len(x)), "i1")[:, 0] * 0 + x, FLAT, boundaries=[2**28]
    )
    assert [size.verdict for size in outcome.sizes] == ["passed"] * 3 + ["no_room"]
    assert outcome.on_any_machine
    assert "a buffer inside the kernel would take" in outcome.diagnosis


def test_one_switch_skips_every_check(monkeypatch):
    monkeypatch.setenv("LARGETENSOR_SKIP", "1")
    with pytest.raises(lt.CheckSkipped, match="switched off"):
        lt.check(np.negative, FLAT, strict=True)


@pytest.mark.slow
def test_trying_faults_outside_a_domain_prints_no_warning(python):
    done = python("""
        x = lt.virtual((lt.N, 4), "float32", lt.uniform(0.1, 2))
        lt.check(lambda x: np.log(x).sum(), x, combine="sum", boundaries=[2**15])
    """)
    assert "RuntimeWarning" not in done.stdout + done.stderr


def test_a_wrap_within_tolerance_is_caught_in_a_kernel_that_squeezes_a_single_row(outcome_of):
    def faint(x):
        return (x.sum(axis=1, keepdims=True) * np.float32(1e-6) + 1).squeeze()

    outcome = outcome_of(with_wrapped_reads(faint), lt.virtual((N, 64), "float32"))
    assert (outcome.verdict, outcome.cause) == ("wrong", "reads wrap at 2^16 elements")


def reaching_back(distance, x):
    """Only its last row reaches that far, and only if there is such a row."""
    out = x.copy()
    out[-1] += x[-distance:].size // distance
    return out


@pytest.mark.parametrize(("distance", "verdict"), [(3000, "error"), (2**16, "wrong")])
def test_a_reach_that_the_control_size_misses_is_no_size_bug(distance, verdict):
    with pytest.raises(lt.CheckFailed) as failed:
        lt.check(lambda x: reaching_back(distance, x), FLAT, boundaries=[2**16])
    assert failed.value.outcome.verdict == verdict
    assert ("depends on distant rows" in str(failed.value)) == (verdict == "error")


def test_a_reach_that_first_shows_near_the_start_is_no_size_bug(outcome_of):
    def flooding(x):
        """A 99 takes on what lies 150 places before it."""
        out, places = x.copy(), np.flatnonzero(x[150:] == 99)
        out[places + 150] = x[places]
        return out

    x = lt.virtual((N,), "int8", lt.integers(0, 50))
    outcome = outcome_of(flooding, x.updated(slice(1000, 1001), 99), boundaries=[2**16])
    assert outcome.verdict == "error", outcome.diagnosis
    assert "depends on distant rows" in outcome.diagnosis


@pytest.mark.parametrize(
    ("large", "has_expect", "verdict"),
    [("int64", False, "passed"), ("int16", False, "wrong"), ("int64", True, "wrong")],
)
def test_integers_may_widen_when_large(outcome_of, large, has_expect, verdict):
    def labels(x):
        return x.astype(large if len(x) >= 2**16 else "int32")

    options = {"expect": lambda x: x.astype("int32")} if has_expect else {}
    assert outcome_of(labels, FLAT, **options).verdict == verdict


def test_widened_integers_are_still_compared(outcome_of):
    faulty = with_wrapped_reads(lambda x: x.astype("int64" if len(x) >= 2**16 else "int32"))
    outcome = outcome_of(faulty, FLAT)
    assert (outcome.verdict, outcome.cause) == ("wrong", "reads wrap at 2^16 elements")

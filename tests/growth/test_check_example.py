"""`lt.check_example` from end to end, at boundaries that 16-bit faults meet."""

import ctypes
import functools
import os

import numpy as np
import pytest
from small_checks import outcome_of

import largetensor as lt

LIMIT = 2**16
checked = functools.partial(outcome_of, check=lt.check_example, boundaries=[LIMIT])


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def quick_then_slow(names, count):
    return [pytest.param(n, marks=[pytest.mark.slow] * (i >= count)) for i, n in enumerate(names)]


def wrapped(x):
    """As a kernel with 16-bit offsets reads it."""
    return x.ravel()[np.arange(x.size) % LIMIT].reshape(x.shape)


def put(x, ids, values):
    x[ids] = values


# Each with its faulty twin.
KERNELS = {
    "one row of ones": (np.negative, lambda x: -wrapped(x), [np.ones((1, 8), "int8")]),
    "gather": (lambda x, i: x[i], lambda x, i: x[i % LIMIT], [floats(9), np.array([2, 5, 7, 0])]),
    "scatter": (
        put,
        lambda x, i, v: put(x, i % LIMIT, v),
        [floats(9), np.array([2, 5]), floats(2)],
    ),
    "argmax": (np.argmax, lambda x: np.argmax(x) % LIMIT, [floats(9)]),
    "reverse": (lambda x: x[::-1].copy(), lambda x: wrapped(x)[::-1].copy(), [floats(9)]),
    "cumsum": (np.cumsum, lambda x: np.cumsum(wrapped(x)), [np.array([3, -4, 1, 2])]),
    "sum": (np.sum, lambda x: x[:LIMIT].sum(), [floats(9)]),
    "isnan": (np.isnan, lambda x: np.isnan(wrapped(x)), [floats(9)]),
}


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("name", quick_then_slow(KERNELS, 2))
def test_a_kernel_passes_and_its_twin_fails(name):
    right, faulty, args = KERNELS[name]
    assert checked(right, *args, axes=[(0, 0)], tier="physical").verdict == "passed"
    outcome = checked(faulty, *args, axes=[(0, 0)], tier="physical")
    assert outcome.verdict == "wrong"
    with pytest.raises(lt.CheckFailed):
        exec(outcome.source, {})


@pytest.mark.slow
def test_the_example_is_not_changed_and_its_source_runs():
    def add_rows(x, ids, *, rows):
        x[ids] += rows
        return {"sums": x.sum(1), "name": "x"}

    x, ids, rows = floats(6, 70), np.array([4, 1]), floats(2, 70)
    outcome = checked(add_rows, x, ids, kwargs={"rows": rows}, axes=[(0, 0), ("rows", 1)])
    assert outcome.verdict == "passed"
    assert np.array_equal(x, floats(6, 70))
    assert outcome.source.count("lt.check(") == 2
    exec(outcome.source, {})


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_a_clean_run_without_an_oracle_is_no_pass():
    outcome = checked(softmax, floats(9))
    assert outcome.verdict == "unsupported"
    assert max(size.elements for size in outcome.sizes) > LIMIT
    assert "ran without a fault, but has no oracle" in outcome.diagnosis
    with pytest.raises(lt.CheckFailed):
        lt.check_example(softmax, floats(9), boundaries=[LIMIT])


def refusing(x):
    if x.shape[-1] > LIMIT:
        raise ValueError("too large")
    return softmax(x)


def lazy(x):
    out = np.empty_like(x)
    out[..., :LIMIT] = softmax(x)[..., :LIMIT]
    return out


def crashing(x):
    return ctypes.string_at(0) if x.shape[-1] > LIMIT else softmax(x)


@pytest.mark.parametrize(
    ("fn", "verdict"),
    [
        (refusing, "refused"),
        pytest.param(lazy, "wrong", marks=pytest.mark.slow),
        pytest.param(crashing, "crashed", marks=pytest.mark.slow),
    ],
)
def test_an_axis_without_an_oracle_can_fail_the_whole(fn, verdict):
    outcome = checked(fn, floats(2, 70))
    assert outcome.verdict == verdict
    assert "axis 0 of `x`: passed" in outcome.diagnosis
    assert "along axis 1 of `x`" in outcome.diagnosis


def with_a_longest_input(x):
    assert len(x) <= 512
    return -x


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (lambda x: x * (np.arange(len(x)) < 5000), floats(9)),
        (with_a_longest_input, floats(9)),
        (lambda x: x * (np.arange(len(x)) < 50000), floats(9)),
        (lambda x: x.sum(dtype="int32"), np.array([9000, 9100, 9500], "int32")),
    ],
)
def test_a_correct_function_is_not_blamed_for_a_guess(fn, x):
    outcome = checked(fn, x, tier="physical", boundaries=[2**20])
    assert outcome.verdict == "unsupported"


@pytest.mark.usefixtures("in_process")
def test_an_example_that_raises_is_an_error():
    outcome = checked(np.linalg.inv, np.zeros((2, 2)), tier="physical")
    assert outcome.verdict == "error"
    assert "Singular matrix" in outcome.diagnosis


@pytest.mark.usefixtures("in_process")
def test_options_override_what_is_worked_out():
    run = functools.partial(checked, np.sort, floats(9), tier="physical")
    assert run(verify=lambda outputs, _: (np.diff(outputs[0]) >= 0).all()).verdict == "passed"
    assert run(expect=lambda x: x).verdict == "error"


@pytest.mark.slow
def test_a_guess_that_crashes_harms_only_the_worker():
    def checks_nothing(x, weight):
        return os.abort() if len(weight) != 5 else x * weight.sum()

    assert checked(checks_nothing, floats(5), floats(5), axes=[(0, 0)]).verdict == "passed"


@pytest.mark.slow
def test_an_axis_whose_time_is_quadratic_is_left():
    outcome = checked(lambda x: np.convolve(x, x, "same"), floats(9), boundaries=[2**31])
    assert (outcome.verdict, outcome.sizes) == ("unsupported", [])
    assert "grows faster than its length" in outcome.diagnosis


@pytest.mark.slow
def test_narrow_indices_leave_out_the_boundaries_that_they_cannot_reach():
    x, ids = np.ones(9, "int8"), np.array([2, 5], "int32")
    outcome = lt.check_example(np.take, x, ids, axes=[(0, 0)])
    assert max(size.n for size in outcome.sizes) == 2**31 - 1


@pytest.mark.slow
def test_gradients_are_checked_where_the_example_requires_them():
    torch = pytest.importorskip("torch")

    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)
        backward = staticmethod(lambda _, g: 2 * g[torch.arange(len(g)) % LIMIT])

    assert checked(Doubling.apply, torch.randn(9)).verdict == "passed"
    outcome = checked(Doubling.apply, torch.randn(9, requires_grad=True))
    assert outcome.verdict == "wrong"
    assert "gradient of input 0" in outcome.diagnosis


@pytest.mark.slow
def test_a_layers_table_grows_and_its_gradient_is_checked():
    torch = pytest.importorskip("torch")
    outcome = checked(torch.nn.Embedding(9, 4), torch.tensor([1, 2, 8]))
    assert "axis 0 of `weight`: passed" in outcome.diagnosis
    assert any(size.gradient_of and "`weight`" in size.label for size in outcome.large_sizes)
    exec(outcome.source, {})


@pytest.mark.slow
def test_the_backend_is_the_examples():
    jnp = pytest.importorskip("jax.numpy")
    outcome = checked(lambda x: x.at[:, 0].set(0), jnp.asarray(floats(3, 70)), axes=[(0, 0)])
    assert outcome.verdict == "passed"
    assert 'backend="jax"' in outcome.source


@pytest.mark.usefixtures("in_process")
def test_a_position_is_not_excused_by_its_inputs_dtype():
    x = np.array([5, -70, 31, 8, -2], "int16")
    outcome = checked(lambda x: x.argmax().astype("int16"), x, tier="physical")
    assert outcome.verdict == "wrong"


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_a_comparison_that_stops_early_fails():
    run = functools.partial(checked, tier="physical")
    a, b = np.arange(5.0), np.arange(5.0)
    assert run(np.array_equal, a, b).verdict == "passed"
    assert run(lambda a, b: np.array_equal(a[:LIMIT], b[:LIMIT]), a, b).verdict == "wrong"


@pytest.mark.slow
def test_a_gradient_that_is_kept_in_the_input_is_checked():
    torch = pytest.importorskip("torch")

    def squaring(modulus):
        class Squaring(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.x = x.detach()
                return x * x

            @staticmethod
            def backward(context, g):
                return context.x.mul_(2 * g[torch.arange(len(g)) % modulus])

        return Squaring.apply

    x = torch.randn(9, requires_grad=True)
    outcome = checked(squaring(2**40), x)
    assert outcome.diagnosis == "axis 0 of `x`: passed (row by row)"
    assert "scratch=[0]" in outcome.source
    assert checked(squaring(LIMIT), x).verdict == "wrong"


@pytest.mark.usefixtures("in_process")
def test_a_count_that_is_zero_in_the_example_is_still_checked():
    run = functools.partial(checked, tier="physical")
    x = -np.abs(floats(9))
    assert run(lambda x: (x > 0).sum(), x).diagnosis.startswith("axis 0 of `x`: passed (merged by")
    assert run(lambda x: (x[:LIMIT] > 0).sum(), x).verdict == "wrong"


@pytest.mark.slow
def test_an_axis_without_an_oracle_fails_if_its_input_is_never_read():
    def centred(x, modulus=2**40, chunk=2**20):
        out = np.empty_like(x)
        for start in range(0, len(x), chunk):
            part = x[start % modulus :][: len(out[start : start + chunk])]
            out[start : start + chunk] = part - part.mean()
        return out

    assert checked(centred, floats(9), boundaries=[2**27]).verdict == "unsupported"
    outcome = checked(lambda x: centred(x, 2**27), floats(9), boundaries=[2**27])
    assert outcome.verdict == "wrong"
    assert "never read" in outcome.cause


def test_a_count_of_some_elements_that_stalls_is_found_long_before_the_boundaries():
    def count_small(x):
        return (x < 2).sum(axis=0, dtype="float32")

    example = (np.arange(40).reshape(20, 2) % 5).astype("int8")
    outcome = outcome_of(count_small, example, check=lt.check_example, axes=[(0, 0)])
    assert outcome.verdict == "wrong", outcome.diagnosis
    assert max(size.elements for size in outcome.sizes) < 2**29


def test_a_heap_that_a_wrong_guess_has_damaged_is_not_blamed_on_the_kernel():
    def unchecked_put(x, ids, values):
        """As compiled code, it takes any index, and the damage shows in a later call."""
        if ids.max() >= len(x):
            np.damaged_heap = True
        elif len(x) >= LIMIT and hasattr(np, "damaged_heap"):
            os.abort()
        x[ids % len(x)] = values

    arguments = floats(68), np.random.default_rng(0).permutation(68)[:48], floats(48)
    outcome = checked(unchecked_put, *arguments, axes=[(0, 0)])
    assert outcome.verdict == "passed", outcome.diagnosis


def test_an_oracle_that_a_longer_slice_contradicts_is_dropped():
    def reaching_back(x):
        return np.append(x[:-1], x[-1] + x[-3000:].size // 3000)

    outcome = checked(reaching_back, np.array([3, -4, 1, 2], "int8"))
    assert outcome.verdict == "unsupported", outcome.diagnosis
    assert "depends on distant rows" in outcome.diagnosis


def test_objects_whose_repr_raises_are_checked_and_named():
    class Scaling:
        def __repr__(self):
            raise AttributeError("no such field")

        def __call__(self, x, other):
            return -wrapped(x)

    outcome = checked(Scaling(), floats(9), Scaling())
    assert outcome.verdict == "wrong", outcome.diagnosis
    assert "<Scaling>)" in outcome.diagnosis


@pytest.mark.parametrize("seed", range(3))
def test_a_median_of_rows_that_are_much_alike_is_not_taken_for_an_extreme(seed):
    outcome = checked(
        np.median, np.arange(25, dtype="uint8").reshape(5, 5) % 6, seed=seed, axes=[(0, 0)]
    )
    assert not outcome.verdict.fails(), outcome.diagnosis
    assert "(merged by" not in outcome.diagnosis.partition("at the shape")[0]


def test_a_result_that_is_off_at_a_few_thousand_elements_is_no_size_bug():
    outcome = checked(lambda x: x + (x.size > 500), floats(9), boundaries=[2**20])
    assert outcome.verdict == "unsupported", outcome.diagnosis


def test_a_filter_as_long_as_the_example_does_not_grow_with_it():
    def filtered(x, taps):
        return np.apply_along_axis(np.convolve, 0, x, taps)[1 : len(x) + 1]

    outcome = checked(filtered, floats(3, 2), floats(3), axes=[(0, 0)])
    assert outcome.verdict == "passed", outcome.diagnosis
    assert "halo" in outcome.diagnosis


def test_a_window_does_not_grow_with_its_image():
    ndimage = pytest.importorskip("scipy.ndimage")
    image = np.zeros((5, 5), "uint8")
    image[2, 2] = 1
    outcome = checked(ndimage.grey_dilation, image, 3, axes=[(0, 0)], boundaries=[2**20])
    assert outcome.verdict == "passed", outcome.diagnosis
    assert "halo" in outcome.diagnosis


def test_a_threshold_does_not_grow_with_its_array():
    def deep(x, depth):
        return x.max() - x >= min(depth, 127)

    x = np.array([0, 70, 10, 90, 60, 80, 5, 75, 85, 88], "int8")
    outcome = checked(deep, x, 40)
    assert not outcome.verdict.is_size_bug, outcome.diagnosis
    assert "* lt.N" not in outcome.source


def test_a_small_example_without_room_keeps_its_own_reason():
    def greedy(x):
        return x + len([bytes([i % 256]) * 4000 for i in range(50_000)])

    with pytest.raises(lt.CheckFailed, match="allocations escaped mocked memory"):
        lt.check_example(greedy, floats(4, 4), budget="64MiB", boundaries=[LIMIT])

"""What small experiments make of an example, before any large run."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sampling import mostly_slow

import largetensor as lt
from largetensor.growth.domain import PATTERN, domains_of
from largetensor.growth.example import Example
from largetensor.growth.find import find_growths
from largetensor.growth.growth import Left
from largetensor.growth.layout import Strides
from largetensor.growth.lines import CheckLines
from largetensor.growth.recipe import Recipe
from largetensor.growth.ties import SAME, Ties
from largetensor.model.resolution import Resolution

pytestmark = pytest.mark.usefixtures("in_process")


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def grown(fn, *args, axis=(0, 0), kwargs=None):
    example = Example.of(fn, args, kwargs)
    return next(find_growths(example, [axis], boundaries=[2**14], tier="physical"))


def inputs_at(found, n):
    _, inputs, options = found.call()
    return Resolution((inputs, options.get("kwargs", {})), n, 0, ()).arguments


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def normalised_blocks(x):
    blocks = x.reshape(-1, 16)
    return (blocks / np.abs(blocks).sum(1, keepdims=True)).ravel()


def smoothed(x):
    return np.convolve(x, [1, 2, 1], "same")


@pytest.mark.parametrize(
    ("fn", "x", "words"),
    [
        (np.tanh, floats(5), "row by row"),
        (lambda x: x[::2], floats(6), "row by row"),
        (normalised_blocks, floats(32), "row by row"),
        (smoothed, floats(9), "row by row, with a halo of 3"),
        (lambda x: x[::-1].copy(), floats(5, 2), "reversed"),
        (np.cumsum, np.array([3, -4, 1]), "as a running total"),
        (np.sum, floats(5, 2), "merged by a sum"),
        (np.mean, floats(5), "merged by a mean"),
        (np.min, floats(5), "merged by a minimum"),
        (np.max, floats(5), "merged by a maximum"),
        (np.argmax, floats(5, 3), "as a position"),
        (np.ptp, floats(5), "from a few picked rows"),
        (lambda x: (-x, np.median(x)), floats(5), "row by row; no oracle for output 1"),
    ],
)
def test_how_the_result_follows(fn, x, words):
    assert grown(fn, x).follows == words


@pytest.mark.parametrize(
    "fn",
    [
        softmax,
        np.median,
        np.sort,
        np.std,
        np.maximum.accumulate,
        lambda x: x - x.mean(),
        lambda x: np.roll(x, 1),
        lambda x: x * np.arange(len(x)),
        lambda x: x[x > 0],
        lambda x: x + np.random.default_rng().random(len(x)),
    ],
)
def test_no_oracle_is_made_up(fn):
    assert not grown(fn, floats(7)).checks_values


def test_axes_that_must_stay_equal_grow_together_and_others_do_not():
    found = grown(np.matmul, floats(4, 4), floats(4, 4), axis=(0, 1))
    (a, b), _ = inputs_at(found, 100)
    assert (a.shape, b.shape, found.follows) == ((4, 100), (100, 4), "merged by a sum")
    (a, b), _ = inputs_at(grown(np.matmul, floats(4, 4), floats(4, 4)), 100)
    assert (a.shape, b.shape) == ((100, 4), (4, 4))


def test_a_bias_does_not_hide_a_sum():
    found = grown(lambda x, bias: x.sum(0) + bias, floats(5, 3), floats(3))
    assert found.follows == "merged by a sum"


def test_a_length_passed_as_a_number_grows_and_an_equal_number_that_is_none_stays():
    def scale(x, count, factor):
        x[:count] *= factor

    found = grown(scale, floats(3), 3, 3)
    (x, count, factor), _ = inputs_at(found, 100)
    assert (x.shape, count, factor) == ((100,), 100, 3)
    assert found.call().options["mutates"] == [0]


def test_a_shape_among_the_keywords_grows():
    found = grown(lambda x, shape: x.reshape(shape), floats(6, 4), kwargs={"shape": (6, 2, 2)})
    assert inputs_at(found, 100)[1] == {"shape": (100, 2, 2)}


def test_indices_reach_both_ends_of_the_axis_that_they_point_into():
    (_, ids), _ = inputs_at(grown(lambda x, i: x[i], floats(6, 2), np.array([1, 2, 2])), 1000)
    assert {0, 999} <= set(ids.dense().tolist())


def test_one_index_moves_to_the_end():
    (_, index), _ = inputs_at(grown(lambda x, i: x[i].copy(), floats(30, 2), 11), 1000)
    assert index == 999


def test_offsets_keep_splitting_the_whole_axis():
    def sums(values, offsets):
        assert offsets[-1] == len(values)
        return np.add.reduceat(values, offsets[:-1])

    found = grown(sums, floats(10), np.array([0, 3, 4, 10]))
    (values, offsets), _ = inputs_at(found, 50)
    assert found.checks_values
    assert (len(offsets), offsets[-1]) == (151, len(values)) == (151, found.length_at(50))


def test_an_output_among_the_keywords_is_poisoned_and_an_accumulator_is_not():
    out = inputs_at(grown(np.negative, floats(5), kwargs={"out": floats(5)}), 9)[1]["out"]
    assert out.tensor.uninitialised

    def add_to(x, *, total):
        total += x

    found = grown(add_to, floats(5), kwargs={"total": np.zeros(5, "float32")})
    assert found.call().options["mutates"] == [1]


def test_order_is_kept_where_it_matters():
    found = grown(np.searchsorted, np.sort(floats(9)), floats(4))
    values = inputs_at(found, 300)[0][0].dense()
    assert found.checks_values
    assert (np.diff(values) >= 0).all()


def test_rows_with_a_structure_are_repeated():
    found = grown(np.linalg.cholesky, np.eye(3)[None] + 0.25)
    assert found.checks_values
    assert len(np.unique(np.linalg.cholesky(inputs_at(found, 50)[0][0].dense()), axis=0)) > 20


def test_a_constant_example_gets_values_that_vary_inside_the_functions_domain():
    values = inputs_at(grown(np.arccos, np.ones((1, 4))), 50)[0][0].dense()
    assert 0 < values.min() < values.max() <= 1


@pytest.mark.parametrize(
    ("fn", "x"), [(lambda x: np.outer(x, x), floats(5)), (np.linalg.inv, floats(3, 3))]
)
def test_an_axis_whose_cost_grows_faster_than_its_length_is_left(fn, x):
    found = grown(fn, x)
    assert isinstance(found, Left)
    assert "grows faster than its length" in found.reason


def test_a_tiny_example_is_tried_with_wide_aligned_rows_too():
    example = Example.of(np.multiply, (floats(2, 3), floats(3)))
    *_, wide = find_growths(example, [(0, 0)], tier="physical", boundaries=[2**21])
    (x, weight), _ = inputs_at(wide, 7)
    assert (x.shape, weight.shape) == ((7, 4096), (4096,))


def test_keys_ignore_values_and_the_grown_length_only():
    def keys(x, *more):
        found = grown(np.add, x, *more)
        return found.key, found.example.key_along(found.axis)

    plain = keys(floats(5, 3), 2.0)
    assert keys(floats(7, 3) + 9, 2.0) == plain
    for other in (keys(floats(5, 4), 2.0), keys(floats(5, 3), 3.0), keys(floats(3, 5).T, 2.0)):
        assert not set(other) & set(plain)


def test_a_grown_call_can_be_pickled():
    found = grown(np.tanh, floats(5))
    assert str(pickle.loads(pickle.dumps(found)).source()) == str(found.source())


def grown_without_experiments(values, axis, n, domain):
    example = Example.of(abs, [values])
    lines = CheckLines(example, Recipe(Ties({0: (axis, SAME)}), {0: domain(example)}))
    return Resolution(lines.evaluated().arrays, n, 0, ()).arguments[0]


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(2, 4), min_size=1, max_size=3))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -2])) for _ in shape]
    lengths = [
        n * abs(step) + draw(st.integers(0, 2)) for n, step in zip(shape, steps, strict=True)
    ]
    view = floats(*lengths)[tuple(slice(None, None, step) for step in steps)]
    return view[tuple(map(slice, shape))].transpose(draw(st.permutations(range(len(shape)))))


@settings(max_examples=60)
@given(views())
def test_any_view_keeps_its_strides(view):
    strides = Strides.of(view)
    rebuilt = strides.view(strides.parent_of(view))
    assert np.array_equal(rebuilt, view)
    if strides != Strides.contiguous(view.ndim):  # unless no slice of one parent gives it
        assert rebuilt.strides == view.strides
    for domain in (0, -1):
        made = grown_without_experiments(
            view, 0, len(view), lambda e, i=domain: domains_of(e, 0)[i]
        )
        assert made.to("numpy").strides == rebuilt.strides
    assert set(made.dense().ravel()) <= set(view.ravel())


@settings(max_examples=100)
@given(
    st.sampled_from(["int8", "uint8", "int64", "float16", "float32", "float64"]).flatmap(
        lambda dtype: hnp.arrays(dtype, st.integers(1, 12), elements=elements_of(dtype))
    )
)
def test_values_vary_and_keep_the_examples_range_sign_and_wholeness(values):
    domain = domains_of(Example.of(abs, [values]), 0)[0]
    made = grown_without_experiments(values, 0, 200, lambda _: domain).dense()
    assert domain.kind == PATTERN
    assert len(np.unique(made)) > 1
    if len(np.unique(values)) > 1:
        assert values.min() <= made.min() <= made.max() <= values.max()
    assert (made >= 0).all() or (values < 0).any()
    assert (made <= 0).all() or (values >= 0).any()
    assert (made % 1 == 0).all() or (values % 1 != 0).any()


def elements_of(dtype):
    if dtype.startswith("float"):
        return st.integers(-400, 400).map(lambda each: each / 8)
    return st.integers(0 if dtype == "uint8" else -99, 127)


def test_a_mask_keeps_its_share_and_labels_their_ignored_value():
    def first(example):
        return domains_of(example, 0)[0]

    mask = grown_without_experiments(np.arange(20) < 6, 0, 2900, first).dense()
    assert mask.mean() == pytest.approx(0.3, abs=0.02)
    labels = grown_without_experiments(np.array([3, -100, 0, 4]), 0, 200, first).dense()
    assert {-100, 1, 2, 3} <= set(labels.tolist()) <= {-100, 0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("args", "axes", "words"),
    [
        ((3,), None, "no argument holds a dense array"),
        ((lt.virtual((lt.N,), "int8"),), None, "lt.N is for lt.check"),
        ((floats(3),), [(1, 0)], "holds no such array"),
        ((floats(3),), [(0, 1)], r"shape is \(3,\)"),
        ((floats(3),), [0], "pairs"),
        ((floats(3),), [], "nothing to grow"),
    ],
)
def test_a_bad_example_is_named(args, axes, words):
    with pytest.raises(lt.UsageError, match=words):
        lt.check_example(abs, *args, axes=axes)


@pytest.mark.parametrize(("rows", "width"), mostly_slow([(3, 8), (4, 4), (1, 8)]))
def test_a_shape_passed_as_numbers_is_not_read_as_another_shape(rows, width):
    shape = rows, width

    def normalise(x, weight, out, rows, width, stride):
        """As in C, nothing says that the numbers are the arrays' shapes."""
        places = np.arange(width) + stride * np.arange(rows)[:, None]
        taken = x.ravel()[places]
        scaled = taken / np.abs(taken).sum(1, keepdims=True) * weight[np.arange(width)]
        out.ravel()[np.arange(scaled.size)] = scaled.ravel()

    args = floats(*shape), np.ones(shape[1], "float32"), np.zeros(shape, "float32")
    example = Example.of(normalise, (*args, *shape, shape[1]))
    found = list(find_growths(example, boundaries=[2**16], tier="physical"))
    assert sorted(each.checks_values for each in found) == [False, True, True]
    for each in found:
        (x, _, _, *numbers), _ = inputs_at(each, 100)
        assert numbers == [*x.shape, x.shape[1]]
    assert inputs_at(found[-1], 100)[0][0].shape == (100, 128)

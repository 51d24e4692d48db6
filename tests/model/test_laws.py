"""Each law against dense NumPy, on small tensors with every kind of axis."""

import hypothesis.extra.numpy as hnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from largetensor.model import faults, runs
from largetensor.model.axis import Axis
from largetensor.model.dtypes import DTYPES
from largetensor.model.laws import elementwise, move, order, patch, ramp, weighted, window
from largetensor.model.tensor import Tensor, TooCostly, cell_limit


@st.composite
def axes(draw, length):
    places = st.lists(st.integers(0, length), max_size=3)
    return Axis(length, draw(st.sampled_from([1, 2, 3, 5, None])), draw(places), draw(places))


def shapes(least=1, most=3, shortest=1):
    return st.lists(st.integers(shortest, 23), min_size=least, max_size=most).map(tuple)


@st.composite
def tensors(draw, shape=None, dtype=None, ramps=True):
    """Independent values for each class; some int64 ones have a ramp added along one axis."""
    shape = draw(shapes()) if shape is None else shape
    dtype = np.dtype(dtype or draw(st.sampled_from([*DTYPES, "int64", "int64"])))
    chosen = [draw(axes(length)) for length in shape]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    core = rng.integers(
        0 if dtype.kind in "bu" else -4, 2 if dtype.kind == "b" else 5, [a.classes for a in chosen]
    )
    tensor = Tensor.from_core(
        chosen, np.asarray(core * (1 + 1j if dtype.kind == "c" else 1)).astype(dtype)
    )
    if ramps and shape and dtype == np.int64 and draw(st.booleans()):
        return ramp.cumsum(tensor, draw(st.integers(0, len(shape) - 1)))
    return tensor


def axis_of(data, tensor):
    return data.draw(st.integers(-tensor.ndim, tensor.ndim - 1))


def assert_is(tensor, expected, rtol=0.0):
    """By its function, by its classes and by its runs, since each is relied on somewhere."""
    expected = np.asarray(expected)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    filled = np.empty(tensor.shape, tensor.dtype)
    runs.fill(filled, tensor)
    for values in (tensor.dense(), filled):
        if rtol:
            np.testing.assert_allclose(values, expected, rtol, rtol)
        else:
            np.testing.assert_array_equal(values, expected)
    for d, axis in enumerate(tensor.axes if expected.size and not rtol else ()):
        indices = np.arange(axis.length)
        first = axis.firsts[axis.class_of(indices)]
        gained = expected.take(indices, d) != expected.take(first, d)
        assert axis.ramps or not (gained & (expected == expected)).any()


@given(st.integers(0, 40).flatmap(axes))
def test_classes_partition_an_axis(axis):
    classes = axis.class_of(np.arange(axis.length))
    first, count = axis.members(np.arange(axis.classes))
    assert count.tolist() == np.bincount(classes, minlength=axis.classes).tolist()
    assert all(first[c] == np.flatnonzero(classes == c)[0] for c in np.flatnonzero(count))
    covered = [i for start, stop, _ in axis.stretches() for i in range(start, stop)]
    assert covered == list(range(axis.length))


@given(st.data(), st.sampled_from([np.add, np.multiply, np.maximum, np.less, np.logical_xor]))
def test_map_with_broadcasting(data, ufunc):
    pair = data.draw(
        hnp.mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_dims=3, max_side=17)
    )
    x, y = (data.draw(tensors(shape)) for shape in pair.input_shapes)
    assert_is(elementwise.apply(ufunc, x, y), ufunc(x.dense(), y.dense()))


@given(tensors(), st.sampled_from(["bool", "int8", "int32", "int64", "float32"]))
def test_astype(x, dtype):
    assume(x.dtype.kind != "c")
    assert_is(elementwise.astype(x, dtype), x.dense().astype(dtype))


@given(st.data(), shapes())
def test_where(data, shape):
    operands = [data.draw(tensors(shape, dtype)) for dtype in ("bool", None, None)]
    assert_is(
        elementwise.apply(np.where, *operands), np.where(*(each.dense() for each in operands))
    )


@st.composite
def keys(draw, shape):
    if draw(st.booleans()):
        return draw(hnp.basic_indices(shape, allow_newaxis=True))
    points = draw(shapes(1, 2))
    key = []
    for length in shape:
        arrays = hnp.arrays(np.int64, points, elements=st.integers(-length, length - 1))
        key.append(draw(st.one_of(arrays, st.slices(length), st.integers(0, length - 1))))
    return tuple(key)


@given(st.data(), tensors())
@settings(max_examples=300)
def test_indexing(data, x):
    key = data.draw(keys(x.shape))
    assert_is(move.index(x, key), x.dense()[key])


@given(st.data(), tensors())
def test_indexing_by_tensors(data, x):
    places = elementwise.apply(np.remainder, data.draw(tensors(dtype="int32")), x.shape[0])
    assert_is(move.index(x, places), x.dense()[places.dense()])
    mask = data.draw(tensors(x.shape, "bool"))
    assert_is(move.index(x, mask), x.dense()[mask.dense()])


@given(st.data(), shapes(1, 2), st.integers(30, 200))
@settings(max_examples=150)
def test_a_mask_on_some_axes(data, others, length):
    d = data.draw(st.integers(0, len(others)))
    x = data.draw(tensors((*others[:d], length, *others[d:])))
    mask = data.draw(tensors(x.shape[d : d + data.draw(st.integers(1, 2))], "bool"))
    assert_is(move.index(x, move.along(d, mask)), x.dense()[move.along(d, mask.dense())])


def test_what_a_mask_selects_still_repeats():
    x = Tensor.from_core([Axis(2**33, 5, [2**32])], np.array([1, -2, 3, 0, 5, 7]))
    assert move.index(x, elementwise.apply(np.greater, x, 0)).cells < 30


@given(st.data(), st.integers(1500, 3000).flatmap(axes), st.integers(0, 2))
def test_classes_spread_over_a_long_range(data, axis, d):
    chosen = range(data.draw(st.integers(0, 300)), axis.length - data.draw(st.integers(0, 300)))
    values = np.moveaxis(np.arange(axis.classes * 6).reshape(-1, 2, 3), 0, d)
    looked_up = values.take(axis.class_of(np.array(chosen)), d)
    assert np.array_equal(axis.spread(values, d, chosen), looked_up)


@given(st.data(), tensors())
@settings(max_examples=300)
def test_patch(data, x):
    key, expected = data.draw(keys(x.shape)), x.dense()
    shape = expected[key].shape
    values = data.draw(
        tensors(shape[data.draw(st.integers(0, len(shape))) :], x.dtype, ramps=0 not in shape)
    )
    expected[key] = values.dense()
    assert_is(patch.updated(x, key, values), expected)


@given(st.data(), tensors())
def test_transpose_flip_and_flatten(data, x):
    order, axis = data.draw(st.permutations(range(x.ndim))), axis_of(data, x)
    assert_is(move.transpose(x, order), x.dense().transpose(order))
    assert_is(move.flip(x, axis), np.flip(x.dense(), axis))
    assert_is(move.flatten(x), x.dense().reshape(-1))


@given(st.data(), tensors())
def test_concat(data, x):
    axis = axis_of(data, x) % x.ndim
    lengths = data.draw(st.lists(st.integers(0, 20), max_size=2))
    others = [
        data.draw(tensors((*x.shape[:axis], n, *x.shape[axis + 1 :]), ramps=n > 0)) for n in lengths
    ]
    assert_is(
        move.concat([x, *others], axis), np.concatenate([t.dense() for t in (x, *others)], axis)
    )


@given(st.data(), shapes(1, 2).flatmap(tensors))
def test_tile_and_pad(data, x):
    repeats = data.draw(st.lists(st.sampled_from([0, 1, 2, 3, 70]), min_size=1, max_size=2))
    assert_is(move.tile(x, repeats), np.tile(x.dense(), repeats))
    widths = [data.draw(st.tuples(st.integers(0, 9), st.integers(0, 9))) for _ in x.shape]
    assert_is(move.pad(x, widths, 1), np.pad(x.dense(), widths, constant_values=1))


@given(st.data(), tensors(), st.sampled_from(["clip", "wrap"]))
def test_take(data, x, mode):
    axis = data.draw(st.none() | st.integers(0, x.ndim - 1))
    places = elementwise.apply(np.multiply, data.draw(tensors(data.draw(shapes(1, 2)), "int32")), 7)
    assert_is(move.take(x, places, axis, mode), np.take(x.dense(), places.dense(), axis, mode=mode))


@given(st.data(), shapes(2, 3).flatmap(tensors), st.sampled_from(["clip", "wrap"]), st.booleans())
def test_pick(data, x, mode, keepdims):
    axis = axis_of(data, x) % x.ndim
    places = data.draw(tensors(x.shape[:axis] + x.shape[axis + 1 :], "int64"))
    lanes = np.moveaxis(x.dense(), axis, -1)
    expected = np.empty(places.shape, x.dtype)
    for at, place in np.ndenumerate(places.dense()):
        expected[at] = lanes[at].take(place, mode=mode)
    assert_is(
        move.pick(x, places, axis, keepdims, mode),
        np.expand_dims(expected, axis) if keepdims else expected,
    )


@given(shapes(1, 2).flatmap(tensors), st.integers(-25, 25))
def test_diag(x, k):
    assert_is(move.diag(x, k), np.diag(x.dense(), k))


@pytest.mark.parametrize(
    ("law", "name"),
    [
        (weighted.total, "sum"),
        (weighted.mean, "mean"),
        (weighted.minimum, "min"),
        (weighted.maximum, "max"),
        (weighted.argmin, "argmin"),
        (weighted.argmax, "argmax"),
    ],
)
@given(data=st.data(), x=tensors(), keepdims=st.booleans())
def test_weighted(law, name, data, x, keepdims):
    choices = st.none() | st.integers(-x.ndim, x.ndim - 1)
    axis = data.draw(choices if "arg" in name else choices | hnp.valid_tuple_axes(x.ndim))
    dense = x.dense()
    expected = getattr(dense, name)(axis=axis, keepdims=keepdims)
    if name == "sum" and x.dtype == np.float16:  # NumPy's own total would round along the way
        expected = dense.sum(axis=axis, keepdims=keepdims, dtype=np.float64).astype(np.float16)
    rtol = 4 * np.finfo(expected.dtype).eps if name == "mean" else 0
    assert_is(law(x, axis=axis, keepdims=keepdims), expected, rtol)


def test_weighted_in_blocks_with_nan(monkeypatch):
    monkeypatch.setattr(weighted, "BLOCK_CELLS", 7)
    values = np.random.default_rng(0).integers(0, 3, (9, 31)).astype(np.float64)
    values[4, [11, 20]] = np.nan
    for axis in (None, 0, 1):
        assert_is(weighted.argmax(Tensor.from_array(values), axis), values.argmax(axis))
        assert_is(weighted.total(Tensor.from_array(values), axis), values.sum(axis))


@given(st.integers(-50, 50), st.integers(-50, 200), st.integers(-7, 7).filter(bool))
def test_arange(start, stop, step):
    assert_is(ramp.arange(start, stop, step), np.arange(start, stop, step, dtype=np.int64))


@given(st.data(), tensors())
def test_cumsum(data, x):
    axis = axis_of(data, x)
    assert_is(ramp.cumsum(x, axis), np.cumsum(x.dense(), axis))


@given(tensors())
def test_nonzero(x):
    for found, expected in zip(ramp.nonzero(x), np.nonzero(x.dense()), strict=True):
        assert_is(found, expected)


@given(st.data(), tensors())
def test_faulty_views(data, x):
    flat, offsets = x.dense().reshape(-1), np.arange(x.size)
    modulus = data.draw(st.integers(x.size // 8 + 1, x.size))
    assert_is(faults.wrapped(x, modulus), flat[offsets % modulus].reshape(x.shape))
    row = x.size // x.shape[0]
    by_row = (offsets // row * row) % modulus + offsets % row
    assert_is(faults.wrapped(x, modulus, row), flat[by_row].reshape(x.shape))
    kept = np.where(offsets < modulus - 1, flat, np.zeros_like(flat))
    assert_is(faults.without_tail(x, modulus - 1), kept.reshape(x.shape))


@given(tensors())
def test_runs_of_tiles_too_large_to_hold(x):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(runs, "_LARGEST_FLAT_TILE", 16)
        patched.setattr(runs, "_BLOCK_BYTES", 8)
        patched.setattr(runs, "BLOCK_CELLS", 4)
        assert_is(x, x.dense())


@given(st.data())
def test_window(data):
    length, stride = data.draw(st.integers(40, 300)), data.draw(st.integers(1, 4))
    tensor = data.draw(tensors((length, 2), "int64", ramps=False))
    reach = data.draw(st.integers(0, 3))

    def function(x):
        return [(x[reach:] + 2 * x[: len(x) - reach])[::stride], np.repeat(x, 3, 0).T]

    found = window.windowed(function, [tensor], [0], reach, stride)
    for output, expected in zip(found, function(tensor.dense()), strict=True):
        assert_is(output, expected)


def test_a_window_over_an_axis_that_never_repeats_counts_every_row_against_the_limit():
    tensor = Tensor([Axis(4000)], np.dtype("int64"), lambda i: i)
    with cell_limit(1000), pytest.raises(TooCostly):
        window.windowed(lambda x: [x], [tensor], [0])


@given(st.data())
def test_a_window_that_regroups_keeps_every_mark(data):
    width = data.draw(st.integers(2, 8))
    tensor = data.draw(tensors((width * data.draw(st.integers(10, 90)),), "int8"))
    (found,) = window.windowed(lambda x: [x.reshape(-1, width)], [tensor], [0], 0, width)
    assert_is(found, tensor.dense().reshape(-1, width))


@given(st.integers(1, 200).flatmap(lambda length: tensors((length,), "int8")))
def test_order(tensor):
    dense = tensor.dense()
    assert_is(order.sort(tensor), np.sort(dense))
    assert_is(order.argsort(tensor), np.argsort(dense, kind="stable"))
    values, firsts, counts = np.unique(dense, return_index=True, return_counts=True)
    np.testing.assert_array_equal(order.tally(tensor), (values, counts, firsts))

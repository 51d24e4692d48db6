"""The rarer arguments of the laws against dense NumPy, and what the model refuses."""

import numpy as np
import pytest

import largetensor as lt
from largetensor.model import closed_forms as closed
from largetensor.model import ranges
from largetensor.model.axis import Axis
from largetensor.model.laws import weighted, window
from largetensor.model.quantities import format_bytes
from largetensor.model.resolution import Resolution
from largetensor.model.tensor import Tensor
from largetensor.model.tolerance import Arithmetic, Tolerance
from largetensor.model.virtual import Virtual

X, LONG = lt.virtual((70, 3), "int8"), lt.virtual((2**40,), "int8")


@pytest.mark.parametrize(
    ("law", "reference"),
    [
        (closed.flip, np.flip),
        (lambda x: closed.cumsum(x > 0, 0, bool), lambda x: np.cumsum(x > 0, 0, bool)),
        (lambda x: np.add(x, 100, dtype="int16"),) * 2,
        (lambda x: closed.take(x, [-1, 5], 0), lambda x: x.take([-1, 5], 0)),
        (lambda x: x[[]].sum(axis=0),) * 2,
        (lambda x: x[:0].sum(axis=1),) * 2,
    ],
)
def test_rare_arguments_agree_with_numpy(law, reference):
    got, wanted = law(X).dense(), reference(X.dense())
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("operation", "error", "words"),
    [
        (lambda: X + np.ones(4), ValueError, r"\(70, 3\) and \(4,\) do not broadcast"),
        (lambda: closed.broadcast_to(X, (1, 3)), ValueError, r"not broadcast to \(1, 3\)"),
        (lambda: X.transpose(0, 0), lt.UsageError, "not an order of 2 axes"),
        (lambda: closed.reshape(X, (211,)), lt.UsageError, "too few elements"),
        (lambda: closed.concat([X, X.T]), lt.UsageError, "cannot join shapes"),
        (lambda: closed.take(X, [0], mode="warp"), lt.UsageError, "Did you mean 'wrap'"),
        (lambda: closed.take(X, [210]), IndexError, "210 is out of bounds"),
        (lambda: closed.diag(X[None]), lt.UsageError, "a vector or a matrix"),
        (lambda: closed.tile(LONG, [2**22 + 1]), lt.UsageError, r"limit is 2\^62 elements"),
        (lambda: LONG.updated(closed.arange(0, 2**23), 1), lt.UsageError, "4,194,304 indices"),
        (lambda: X[[0.5]], IndexError, "integers, slices or masks, not float64"),
        (lambda: X[0, 0, 0], IndexError, "too many indices"),
        (lambda: X[np.ones(69, bool)], IndexError, r"mask of shape \(69,\) does not match"),
        (lambda: X.sum(axis=(0, -2)), lt.UsageError, "names an axis twice"),
        (lambda: X.sum(axis=2), lt.UsageError, "axis 2 is out of bounds"),
        (lambda: X.argmax((0, 1)), TypeError, "one axis or None"),
        (lambda: X[:0].max(), ValueError, "maximum of an empty axis"),
        (lambda: np.add(X, 1, where=X > 0), TypeError, "with out= or where= has no closed form"),
        (lambda: lt.virtual((3,), "f2", lt.uniform(0, 1e5)), lt.UsageError, "not fit float16"),
        (lambda: lt.virtual((3,), "f2", lt.uniform(2049, 2050)), lt.UsageError, "has no value"),
        (lambda: lt.virtual((3,), "int8", seed=0.5), lt.UsageError, "seed must be a whole"),
        (lambda: lt.integers(0, 2.5), lt.UsageError, "takes whole numbers"),
        (lambda: lt.indices((3,), "float32", into=9), lt.UsageError, "need an integer dtype"),
        (lambda: lt.formula((9,), "int8", 3), TypeError, "function of the coordinates"),
        (lambda: lt.formula((9,), "int8", abs, (1, 2)), lt.UsageError, "each of 1 axes"),
        (lambda: lt.formula((9,), "int8", abs, step=1), lt.UsageError, "needs a period"),
        (lambda: lt.derived(3), TypeError, "function of n"),
        (lambda: lt.N * 0.5, TypeError, "unsupported operand"),
        (lambda: range(lt.N + 1), TypeError, r"\(N \+ 1\) has no value yet"),
    ],
)
def test_a_misuse_is_named(operation, error, words):
    with pytest.raises(error, match=words):
        operation()


def test_a_window_must_grow_along_one_axis():
    vector = lt.virtual((500,), "int8").tensor
    with pytest.raises(lt.UsageError, match="not along one axis"):
        window.windowed(lambda x: [np.outer(x, x)], [vector], [0])


def test_a_block_of_classes_that_marks_have_emptied_adds_nothing(monkeypatch):
    monkeypatch.setattr(weighted, "BLOCK_CELLS", 1)
    tensor = Tensor.from_core([Axis(4, 3, marks=[1])], np.array([1, 99, 3, 5]))
    assert tensor.dense().tolist() == [1, 5, 3, 1]
    assert (Virtual(tensor).sum(), Virtual(tensor).max()) == (10, 5)


def test_a_formula_may_repeat_along_one_axis_only():
    def values(i, j):
        return i % 5 * j**2

    x = lt.formula((90, 7), "int32", values, period=(5, None))
    assert x.tensor.cells == 35
    np.testing.assert_array_equal(x.dense(), np.fromfunction(values, (90, 7)))


def test_no_coordinates_give_no_values_without_calling_the_formula():
    assert lt.formula((2**40,), "int8", lambda i: i - i.max()).at([]).shape == (0,)


def test_a_finished_tensor_among_the_inputs_of_a_case_keeps_its_values():
    (rows,) = closed.nonzero(X[:, 0] > 0)
    scaled = Resolution(rows * lt.N, 7, 0, ()).arguments
    np.testing.assert_array_equal(scaled.dense(), 7 * np.flatnonzero(X.dense()[:, 0] > 0))


def test_a_tensor_shows_its_shape_and_never_its_values():
    rows = lt.virtual((2 * lt.N, 3), "int8")
    assert list(map(repr, (X, rows, -rows))) == [
        "Virtual((70, 3), int8)",
        "Virtual(((2 * N), 3), int8)",
        "Virtual(depends on N)",
    ]


def test_an_empty_array_spans_no_addresses():
    array = np.zeros((4, 6), "int32")
    start = array.ctypes.data
    assert ranges.span(array[::-1, :0]) == (array[::-1, :0].ctypes.data,) * 2
    assert ranges.span(array[::-1, 1:3]) == (start + 4, start + 3 * 24 + 12)


def test_sizes_are_written_in_the_largest_unit_that_they_reach():
    sizes = (0, 1023, 1024, -1536, 2**30 - 2**29, 2**72)
    assert list(map(format_bytes, sizes)) == [
        *("0 bytes", "1023 bytes", "1 KiB", "-1.5 KiB", "512 MiB", "4096 EiB")
    ]


def test_products_that_come_back_narrower_widen_only_the_tolerance_of_float32():
    half = Arithmetic.measured("any", lambda a, b: (a @ b).astype("float16"))
    assert half == Arithmetic("any", "float16")
    single, double = (Tensor.from_array(np.full(3, 4, dtype)) for dtype in ("f4", "f8"))
    assert half.allowing(Tolerance(1e-6, 1e-6), single) == Tolerance(1e-2, 0.4)
    assert half.allowing(Tolerance(1e-6, 1e-6), double) == Tolerance(1e-6, 1e-6)


@pytest.mark.parametrize(
    "moved",
    [
        np.transpose,
        lambda x: np.transpose(x, axes=(1, 2, 0)),
        lambda x: np.swapaxes(x, 0, -1),
        lambda x: x.swapaxes(1, 2),
        lambda x: np.moveaxis(x, [0, 1], [-1, 0]),
    ],
)
def test_numpy_moves_the_axes_of_a_virtual_tensor(moved):
    x = lt.virtual((4, 4, 5), "int8")
    assert np.array_equal(moved(x).dense(), moved(x.dense()))

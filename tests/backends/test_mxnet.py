"""MXNet, in the environment that ci/mxnet-environment builds."""

import numpy as np
import pytest

import largetensor as lt
from largetensor.backends import Unsupported, get_backend
from largetensor.backends.conversion import as_numpy
from largetensor.memory import mocked
from largetensor.model.dtypes import DTYPES

mx = pytest.importorskip("mxnet")
X = lt.virtual((lt.N,), "int8")
both_sets = pytest.mark.parametrize("backend", ["mxnet_np", "mxnet_nd"])


@both_sets
@pytest.mark.parametrize("dtype", [name for name in DTYPES if "complex" not in name])
def test_an_array_lies_on_the_mapping(backend, dtype):
    x = lt.virtual((2**26 + 5, 64), dtype)
    array = x.to(backend)
    assert isinstance(array, mx.np.ndarray) == (backend == "mxnet_np")
    assert mocked.describe(as_numpy(array).ctypes.data)
    lt.assert_matches(array[2**26 - 5 :], x[2**26 - 5 :])


def test_what_it_cannot_share_is_unsupported():
    for x in (lt.virtual((2**12, 2**12), "int8").T, lt.virtual((3,), "complex64")):
        with pytest.raises(Unsupported):
            x.to("mxnet")


@both_sets
def test_queued_work_is_part_of_the_call(backend, small_check, outcome_of):
    def double(x):
        x += x

    def fails_aside(x):
        mx.np.random.normal(0, -1, (3,))
        return x.copy()

    small_check(double, X, expect=lambda x: x + x, mutates=[0], backend=backend)
    outcome = outcome_of(fails_aside, X, expect=lambda x: x, backend=backend)
    assert (outcome.verdict, "scale" in outcome.diagnosis) == ("error", True)


@both_sets
def test_gradients(backend, small_check):
    x, unused = lt.virtual((lt.N, 8), "float32"), lt.virtual((lt.N, 8), "float32")
    small_check(lambda x, _: x * x, x, unused, backend=backend, backward=True, gradcheck=True)

    library = get_backend(backend)
    a, b = (library.from_numpy(np.full(2, value, "float32")) for value in (3, 1))
    _, pullback = library.vjp(lambda a, b: (a, a * a, b * 2), [a, b], [a])
    assert as_numpy(pullback([b, b, b])[0]).tolist() == [7, 7]


def test_the_thread_count_reaches_the_engine():
    import threadpoolctl

    from largetensor.backends.mxnet.settings import _on_engine_thread

    seen = []
    with get_backend("mxnet").threads(3):
        _on_engine_thread(lambda: seen.extend(threadpoolctl.threadpool_info()))
    assert {each["num_threads"] for each in seen if each["user_api"] == "openmp"} == {3}


def test_take_is_caught(outcome_of):
    outcome = outcome_of(
        lambda x, i: mx.nd.take(x, i, axis=1),
        lt.virtual((1, lt.N), "int8"),
        lt.indices((8,), "int64", into=lt.N),
        expect=lambda x, i: x[:, i],
        backend="mxnet_nd",
        boundaries=[2**31, 2**32],
    )
    assert [size.verdict for size in outcome.sizes] == ["passed", "crashed", "wrong"]


@pytest.mark.parametrize("backend", ["mxnet_np", "mxnet_nd"])
def test_an_input_that_is_handed_back_has_a_gradient(backend):
    lt.check(
        lambda x: x, lt.virtual((lt.N, 8), "float32"), backend=backend, gradcheck=True, n=[200]
    )

"""PyTorch and JAX run on the very memory that is placed for them, set up as the caller has them."""

import contextlib
import ctypes
import itertools
import operator
import random
import re
import sys

import numpy as np
import pytest

import largetensor as lt
from largetensor.backends import get_backend
from largetensor.backends.conversion import as_numpy
from largetensor.backends.errors import Unsupported
from largetensor.engine.adapter import configured
from largetensor.engine.case import Case
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.targets.choose import parse_settings
from largetensor.engine.targets.trial import Trial
from largetensor.memory import mocked
from largetensor.model.dtypes import DTYPES, ML_FLOATS

X = lt.virtual((lt.N, 64), "float32")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(params=["torch", "jax"])
def backend(request):
    pytest.importorskip(request.param)
    return request.param


def address_of(array):
    return array.data_ptr() if hasattr(array, "data_ptr") else array.unsafe_buffer_pointer()


def wide_mode(backend):
    return sys.modules["jax"].enable_x64(True) if backend == "jax" else contextlib.nullcontext()


def trial_here(backend, fn, *inputs, expect):
    """One run past 2^16 in this process, since a failure costs a worker its imported library."""
    settings = parse_settings(backend, tier="physical")
    case = Case(fn, inputs, expect, boundaries=[2**16], settings=settings)
    return Trial(case, plan_sizes(case).large[0]).run()


@pytest.mark.parametrize("dtype", DTYPES + ML_FLOATS)
def test_a_large_array_lies_on_the_mapping(backend, dtype):
    x = lt.virtual((2**17 + 3, 50), dtype)
    with wide_mode(backend):
        array = x.to(backend)
    assert str(array.dtype).removeprefix("torch.") == dtype
    assert mocked.describe(address_of(array)).base == address_of(array)
    assert as_numpy(array).ctypes.data == address_of(array)
    lt.assert_matches(array, x)


@pytest.mark.parametrize("dtype", ["int16", "bfloat16"])
def test_torch_shares_strided_views(torch, dtype):
    x = lt.virtual((2**17, 50), dtype)
    view = x[3::2, 5:].T.to("torch")
    assert view.stride() == (1, 100)
    assert view.data_ptr() == mocked.describe(view.data_ptr()).base + 155 * 2
    assert view[7, 11].item() == x.at(25, 12)
    with pytest.raises(Unsupported, match="no negative strides"):
        x[::-1].to("torch")


def test_jax_shares_the_views_that_it_can_and_refuses_to_copy_others(jax):
    x = lt.virtual((2**17, 64), "int16")
    for view, offset in ((x.T, 0), (x[2:], 256)):
        array = view.to("jax")
        assert address_of(array) == mocked.describe(address_of(array)).base + offset
        lt.assert_matches(array + 1, view + 1)
    for view, words in (
        (x[::2], "no strides"),
        (lt.virtual((2**23,), "int8")[1:], "multiple of 64 bytes"),
        (x.astype("bfloat16").T, "DLPack"),
    ):
        with pytest.raises(Unsupported, match=words):
            view.to("jax")
        lt.assert_matches(view.astype(view.dtype).to("jax"), view)


def test_a_view_that_cannot_be_shared_is_a_skip(torch, outcome_of):
    outcome = outcome_of(torch.neg, X[::-1], expect=np.negative, backend="torch")
    assert outcome.verdict == "unsupported"
    assert "negative strides" in outcome.diagnosis


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_wrap_is_found_and_named(backend, dtype):
    def wraps(x):
        return x[np.arange(len(x), dtype=np.int32) % 2**16]

    x = lt.virtual((lt.N,), dtype)
    assert trial_here(backend, lambda x: x, x, expect=lambda x: x).verdict == "passed"
    if backend == "torch" and "float8" in dtype:
        wraps = lambda x, index=wraps: index(x.float()).to(x.dtype)  # noqa: E731
    outcome = trial_here(backend, wraps, x, expect=lambda x: x)
    assert outcome.verdict == "wrong"
    assert "reads wrap at 2^16 elements" in outcome.cause


def test_plain_arrays_arrive_as_the_backends_own(torch, jax, small_check):
    weight = torch.nn.Parameter(torch.arange(64, dtype=torch.bfloat16))
    others = {"scale": jax.numpy.full(64, 2.0), "bias": np.ones(64, "float32")}

    def in_torch(x, weight, others):
        assert weight.requires_grad
        assert not others["scale"].requires_grad
        return torch.addcmul(others["bias"], x * weight, others["scale"])

    def in_jax(x, weight, others):
        assert all(isinstance(each, jax.Array) for each in (weight, *others.values()))
        return jax.jit(lambda x, w, o: x * w * o["scale"] + o["bias"])(x, weight, others)

    def expect(x, weight, others):
        assert {type(each) for each in (weight, *others.values())} == {np.ndarray}
        return x * weight * others["scale"] + others["bias"]

    small_check(in_torch, X, weight, others, expect=expect, backend="torch")
    small_check(in_jax, X, weight, others, expect=expect, backend="jax")


def test_a_changed_weight_is_noticed_and_the_callers_own_is_kept(torch):
    weight = torch.ones(64, dtype=torch.bfloat16, requires_grad=True)
    outcome = trial_here(
        "torch", lambda x, w: (w.data.add_(1), x)[1], X, weight, expect=lambda x, w: x
    )
    assert outcome.cause == "input 1 was modified"
    assert weight.tolist() == [1] * 64


def test_torch_writes_to_the_buffers_that_it_is_given(torch, small_check):
    small_check(
        lambda x, out: torch.neg(x.mul_(2), out=out),
        lt.virtual((lt.N, 64), torch.bfloat16),
        lt.empty((lt.N, 64), torch.bfloat16),
        expect=lambda x, out: (x * 2, x * -2),
        mutates=[0],
        backend="torch",
    )


def test_torch_settings_follow_the_caller_into_a_warm_worker(torch, small_check):
    def state():
        general = torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()
        return (*general, torch.backends.mkldnn.enabled)

    def check_state():
        callers = state()
        small_check(lambda x: x * (state() == callers), X, expect=lambda x: x, backend="torch")

    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        torch.set_default_dtype(torch.float64)
        torch.backends.mkldnn.enabled = False
        with torch.no_grad():
            check_state()
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
        torch.backends.mkldnn.enabled = True
    check_state()


TF32_FLAGS = {
    "cudnn.allow_tf32": (False, True),
    "cuda.matmul.allow_tf32": (False, True),
    "fp32_precision": ("none", "ieee", "tf32", "bf16"),
    **{
        f"{part}.fp32_precision": ("none", "ieee", "tf32")
        for part in ("cudnn", "cudnn.conv", "cudnn.rnn", "cuda.matmul")
    },
    **{
        f"mkldnn{part}.fp32_precision": ("none", "ieee", "tf32", "bf16")
        for part in ("", ".conv", ".rnn", ".matmul")
    },
}


def tf32_reads():
    import torch

    reads = [torch.get_float32_matmul_precision]
    reads += [lambda name=name: operator.attrgetter(name)(torch.backends) for name in TF32_FLAGS]
    found = []
    for read in reads:
        try:
            found.append(read())
        except RuntimeError:
            found.append("raises")
    return found


@pytest.fixture
def tf32_backend(torch):
    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("this PyTorch has only the older flags")
    backend = get_backend("torch")
    before = backend.settings()
    yield backend
    backend.prepare(before)


def test_any_mix_of_tf32_flags_is_restored_over_any_other(torch, tf32_backend):
    rng, states = random.Random(0), []
    for _ in range(400):
        name = rng.choice([*TF32_FLAGS, "", ""])
        if name:
            owner, _, flag = f"backends.{name}".rpartition(".")
            setattr(operator.attrgetter(owner)(torch), flag, rng.choice(TF32_FLAGS[name]))
        else:
            torch.set_float32_matmul_precision(rng.choice(["highest", "high", "medium"]))
        states.append((tf32_reads(), tf32_backend.settings()))
    rng.shuffle(states)
    for reads, settings in states:
        tf32_backend.prepare(settings)
        assert (tf32_reads(), tf32_backend.settings()) == (reads, settings)


def test_a_kernel_reads_the_older_tf32_flags_in_a_warm_worker(torch, tf32_backend, small_check):
    def kernel(x, callers):
        is_same = tf32_reads() == callers
        with torch.backends.cudnn.flags(enabled=False):
            return x * is_same

    for is_allowed in (False, True):
        torch.backends.cudnn.allow_tf32 = is_allowed
        torch.backends.cuda.matmul.allow_tf32 = not is_allowed
        small_check(kernel, X, tf32_reads(), expect=lambda x, _: x, backend="torch")


def test_a_lowered_convolution_is_measured(torch, tf32_backend, monkeypatch):
    convolve = torch.nn.functional.conv2d
    monkeypatch.setattr(
        torch.nn.functional, "conv2d", lambda x, w: convolve(x.bfloat16().float(), w)
    )
    assert tf32_backend.arithmetic().products == "float32"
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    assert tf32_backend.arithmetic().products == "bfloat16"


def test_jax_never_narrows_in_silence(jax, small_check, outcome_of):
    wide = lt.virtual((lt.N,), "int64")
    with jax.enable_x64(True):
        huge = jax.numpy.asarray(2**40)
        small_check(lambda x: x + huge, wide, expect=lambda x: x + 2**40, backend="jax")
    outcome = outcome_of(lambda x: x, wide, expect=lambda x: x, backend="jax")
    assert outcome.verdict == "error"
    assert "would narrow this int64 array to int32" in outcome.diagnosis
    with pytest.raises(lt.UsageError, match="jax_enable_x64"):
        lt.virtual((3,), "float64").to("jax")

    counts = lt.virtual((lt.N,), "int32", lt.integers(2**20, 2**21))
    outcome = trial_here("jax", lambda x: x.sum(), counts, expect=lambda x: x.sum())
    assert "32-bit mode, where it computes int64 results as int32" in outcome.diagnosis
    outcome = trial_here("jax", lambda x: x.sum(dtype="float32") * 2, counts, expect=np.sum)
    assert outcome.verdict == "wrong"
    assert "32-bit mode" not in outcome.diagnosis


def test_a_compiled_function_is_compiled_in_the_worker(torch, small_check):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def kernel(x):
        return x * 2 if torch.compiler.is_compiling() else x

    small_check(kernel, X, expect=lambda x: x * 2, backend="torch")


def test_a_once_differentiable_function_travels(torch, small_check):
    class Negate(torch.autograd.Function):
        forward = staticmethod(lambda _, x: -x)
        backward = staticmethod(torch.autograd.function.once_differentiable(lambda _, dy: -dy))

    small_check(lambda x: Negate.apply(x), lt.virtual((lt.N,), "float32"), backend="torch")
    small_check(Negate.apply, lt.virtual((lt.N,), "float32"), backend="torch")


def test_past_2_to_the_32_on_a_budget_smaller_than_the_library(backend):
    library = sys.modules[backend]
    negative = library.neg if backend == "torch" else library.jit(lambda x: -x)
    x = lt.virtual((lt.N, 50), "int8")
    outcome = lt.check(
        negative, x, expect=np.negative, backend=backend, boundaries=[2**32], budget="128MiB"
    )
    assert outcome.sizes[-1].elements > 2**32


def test_mocked_memory_after_the_threads_have_started(torch, jax, python):
    python(
        """
        import jax, torch
        assert torch.ones(2**22).sum() == jax.numpy.ones(2**22).sum().item() == 2**22
        x = lt.virtual((2**21 + 1, 50), "bfloat16")
        with lt.mocked_memory("128MiB"):
            for y in (x.to("torch").abs() + 1, jax.jit(lambda x: abs(x) + 1)(x.to("jax"))):
                lt.assert_matches(y, abs(x) + 1)
                address = y.data_ptr() if torch.is_tensor(y) else y.unsafe_buffer_pointer()
                assert mocked.describe(address)
        """
    )


def test_assert_matches_takes_either_library_on_either_side(torch, jax):
    tensor = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    array = jax.numpy.array([1.0, 2.0], "bfloat16")
    lt.assert_matches(tensor, array)
    lt.assert_matches(array, tensor)
    lt.assert_matches(torch.tensor([1j]).conj(), np.array([-1j], "complex64"))
    with pytest.raises(AssertionError, match="got 2, expected 1"):
        lt.assert_matches(tensor * 2, array)
    for pair in ((tensor, tensor.detach()), (array, array), (array, np.asarray(array))):
        with pytest.raises(lt.UsageError, match="very buffer"):
            lt.assert_matches(*pair)


def test_vjp_reaches_nested_arrays(backend):
    library = get_backend(backend)
    x, w, unused, seed = (
        library.from_numpy(np.array(each, "float32")) for each in ([1, 2], [3, 4], [0], [5, 6])
    )

    def fn(x, rest, *, unused):
        return x * rest["w"], (x * x).sum(), x.argmax()

    outputs, pullback = library.vjp(fn, [x, {"w": w}], [w, x, unused], {"unused": unused})
    assert [as_numpy(each).tolist() for each in outputs] == [[3, 8], 5, 1]
    gradients = pullback([seed, None, None])
    assert [as_numpy(each).tolist() for each in gradients] == [[5, 12], [15, 24], [0]]


@pytest.mark.parametrize("how", ["pointer", "data", "dirty"])
def test_vjp_of_a_function_that_overwrites_its_input(torch, how):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result, slope = x * x, 2 * x
            if how == "pointer":
                ctypes.memmove(x.data_ptr(), slope.data_ptr(), x.nbytes)
            else:
                (x.data if how == "data" else x).copy_(slope)
            if how == "dirty":
                ctx.mark_dirty(x)
            ctx.save_for_backward(x)
            return (result, x) if how == "dirty" else (result,)

        @staticmethod
        def backward(ctx, cotangent, *_):
            return ctx.saved_tensors[0].data.mul_(cotangent)

    x = torch.tensor([1.0, 3.0])
    outputs, pullback = get_backend("torch").vjp(lambda x: Square.apply(x)[0], [x], [x])
    assert (outputs[0].tolist(), x.tolist()) == ([1, 9], [2, 6])
    (gradient,) = pullback([torch.tensor([10.0, 100.0])])
    assert gradient.tolist() == [20, 600]
    assert gradient.data_ptr() == x.data_ptr()


def test_numpy_has_no_gradients():
    with pytest.raises(Unsupported, match="numpy backend computes no gradients"):
        get_backend("numpy").vjp(abs, [np.ones(1)], [])


@pytest.mark.parametrize("name", ["torch", "jax", "mxnet"])
def test_a_missing_library_says_how_to_install_it(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"largetensor.backends.{name}.backend", raising=False)
    with pytest.raises(lt.UsageError, match=re.escape(f"not installed. Run `pip install {name}")):
        lt.check(abs, X, expect=abs, backend=name)


def test_jax_x64_does_not_outlast_its_case(jax, small_check):
    wide = lt.virtual((lt.N,), "int64")

    def is_narrow(x):
        import jax

        assert not jax.config.jax_enable_x64
        return x * 1

    for backend in ("jax", "numpy"):
        small_check(lambda x: x + 2**40, wide, expect=lambda x: x + 2**40, backend="jax_x64")
        small_check(is_narrow, X, expect=lambda x: x, backend=backend)
    assert lt.virtual((3,), "int64").to("jax_x64").dtype == np.int64
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "jax_x64"])
def test_promotion_rules_are_the_librarys_own(name):
    pytest.importorskip(name.partition("_")[0])
    backend = get_backend(name)
    arrays = [np.dtype(each) for each in ("bool", "int8", "int64", "float16", "float32")]
    arrays = list(filter(backend.holds, arrays))
    calls = {"add": operator.add, "divide": operator.truediv}
    with configured(backend, backend.required_settings):
        for op, a, b in itertools.product(calls, arrays, [*arrays, 2, 0.5]):
            x, y = (backend.from_numpy(np.ones(1, e)) if e in arrays else e for e in (a, b))
            if name.startswith("jax"):  # without compiling
                got = sys.modules["jax"].eval_shape(calls[op], x, y).dtype
            else:
                got = as_numpy(calls[op](x, y)).dtype
            assert backend.promoted(op, a, b) == got, (op, a, b)


def test_only_a_missing_kernel_counts_as_lacking(torch):
    def lacks(name, call):
        with pytest.raises((TypeError, ValueError, RuntimeError)) as raised:
            call()
        return get_backend(name).lacks(raised.value)

    assert lacks("torch", lambda: torch.ones(2, dtype=torch.int8).softmax(0))
    assert lacks("numpy", lambda: np.invert(np.ones(2)))
    assert not lacks("torch", lambda: torch.ones(2) + torch.ones(3))
    assert not lacks("numpy", lambda: np.sum(np.ones(2), dim=0))


def test_threads_are_limited_and_restored(torch, jax):
    before = torch.get_num_threads()
    with get_backend("torch").threads(before + 1):
        assert torch.get_num_threads() == before + 1
    assert torch.get_num_threads() == before
    with pytest.raises(Unsupported, match="thread count"):
        get_backend("jax").threads(1)


@pytest.mark.slow
def test_autocast_lowers_the_effective_dtype(outcome_of):
    torch = pytest.importorskip("torch")
    rows = lt.virtual((lt.N, 64), "float32", lt.uniform(-1, 1))
    weight = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")

    def outcome(read):
        return outcome_of(
            lambda x, w: (read(x).bfloat16() @ w.bfloat16()).float(),
            rows,
            weight,
            reference=lambda x, w: (x.double() @ w.double()).float(),
            backend="torch",
        )

    with torch.autocast("cpu"):
        assert outcome(lambda x: x).verdict == "passed"
        wrapped = outcome(lambda x: x[torch.arange(len(x)) % 1024])
    assert wrapped.verdict == "wrong"
    assert "products on cpu are in bfloat16" in wrapped.diagnosis
    assert outcome(lambda x: x).verdict == "error"

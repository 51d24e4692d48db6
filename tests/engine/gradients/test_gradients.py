"""`backward=` and `gradcheck=`: correct kernels pass, and each planted gradient fault is named."""

import numpy as np
import pytest

import largetensor as lt

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::largetensor.WeakCheckWarning")

N = lt.N
ROWS, WEIGHT = lt.virtual((N, 24), "float32"), lt.virtual((24,), "float32")
FLOATS = ["float64", "float32", "float16", "bfloat16"]
ONE_SIZE = {"boundaries": [2**16]}


def scaling(of_x=lambda g, x, w: g * w, of_w=lambda g, x, w: (g * x).sum(0), only=None):
    """x * w, with the backward pass that it is given."""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            if only and x.dtype != only:
                raise TypeError(f"only {only}")
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, g):
            return of_x(g, *ctx.saved_tensors), of_w(g, *ctx.saved_tensors)

    return lambda x, w: Scale.apply(x, w)


def wrapped(g):
    return g.reshape(-1)[torch.arange(g.numel()) % 2**16].reshape(g.shape)


def fused_loss(logits, labels):
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits):
            loss = plain_loss(logits, labels)
            slopes = logits.float().softmax(1)
            slopes[torch.arange(len(labels)), labels] -= 1
            ctx.slopes = logits.detach().copy_(slopes / len(labels))
            return loss

        @staticmethod
        def backward(ctx, g):
            return ctx.slopes.mul_(g)

    return Loss.apply(logits)


def plain_loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits.float(), labels)


def convolve(x, w):
    return torch.nn.functional.conv1d(x[None, None], w[None, None], padding=1)[0, 0].tanh()


def several(x, w):
    return x.relu(), x.max(1).values, x.softmax(1), x @ w, x.argmax(1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.slow
def test_correct_kernels_pass(dtype):
    inputs = lt.virtual((N, 24), dtype), lt.virtual((24, 5), dtype)
    outcome = lt.check(several, *inputs, backend="torch", backward=True, gradcheck=True, **ONE_SIZE)
    labels = [size.label for size in outcome.sizes]
    assert {f"past 2^16, gradient of input {i}" for i in (0, 1)} <= set(labels)
    assert len({size.n for size in outcome.sizes if "gradcheck" in size.label}) == 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_kernels_that_take_one_dtype_pass(dtype):
    scale = scaling(only=getattr(torch, dtype))
    inputs = lt.virtual((N, 24), dtype), lt.virtual((24,), dtype)

    def kinked(x, w):
        y = scale(x, w)
        return y.relu(), y.max(1).values, y.softmax(1)

    lt.check(kinked, *inputs, backend="torch", gradcheck=True, n=[200])


def test_a_fused_mean_loss_that_overwrites_its_logits():
    inputs = lt.virtual((N, 50), "bfloat16"), lt.virtual((N,), "int64", lt.integers(0, 50))
    options = {"reference": plain_loss, "combine": "mean", "scratch": [0], **ONE_SIZE}
    lt.check(fused_loss, *inputs, backend="torch", backward=True, gradcheck=True, **options)


@pytest.mark.parametrize(
    ("fn", "inputs", "options"),
    [
        (convolve, [lt.virtual((N,), "float32"), lt.virtual((3,), "float32")], {"halo": 1}),
        (lambda x: x[::2] ** 2, [ROWS], {}),
        (lambda x, w: x.mul_(w), [ROWS], {"mutates": [0], "kwargs": {"w": torch.full((24,), 3.0)}}),
    ],
    ids=["halo", "stride", "in place"],
)
def test_other_geometries(fn, inputs, options):
    lt.check(fn, *inputs, backend="torch", backward=True, gradcheck=True, **ONE_SIZE, **options)


def test_a_closed_form_where_rows_are_not_independent():
    table, ids = lt.virtual((N, 8), "float32"), lt.indices((64,), "int64", into=N)
    gradients = lt.Gradients(expect=lambda table, ids, g: (table * 0).updated(ids, g))
    options = {"expect": lambda table, ids: table[ids], "backward": gradients, **ONE_SIZE}
    lt.check(lambda table, ids: table[ids], table, ids, backend="torch", **options)


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (lambda x, w: x * w.detach(), {}, "gradient of input 1 is zero everywhere"),
        (lambda x, w: (x * w, x.amax()), {"combine": "max"}, "through output 1 are unchecked"),
    ],
)
def test_a_weak_check_says_so(fn, options, words):
    with pytest.warns(lt.WeakCheckWarning, match=words):
        lt.check(fn, ROWS, WEIGHT, backend="torch", backward=True, **ONE_SIZE, **options)


@pytest.mark.parametrize(
    ("fn", "dtype", "words"),
    [
        (scaling(of_x=lambda g, x, w: g * w * 1.001), "bfloat16", "gradient of input 0 is wrong"),
        (scaling(of_w=lambda g, x, w: (g * x)[1:].sum(0)), "float32", "of input 1 is wrong"),
        (scaling(of_x=lambda g, x, w: w.expand_as(g)), "float32", "twice the gradient of input 0"),
        (scaling(of_x=lambda g, x, w: g * w * torch.nan), "float32", "it gives nan"),
        (scaling(of_x=lambda g, x, w: g * w * 1.05, only=torch.float32), "float32", "(float32,"),
        (scaling(of_x=lambda g, x, w: g, only=torch.bfloat16), "bfloat16", "(bfloat16,"),
        (
            scaling(of_x=lambda g, x, w: g * w * (2 if g.dtype == torch.float16 else 1)),
            "float16",
            "(float16,",
        ),
    ],
    ids=["slightly off", "lost row", "no cotangent", "nan", "float32", "bfloat16", "one dtype"],
)
def test_gradcheck_finds(fn, dtype, words):
    inputs = lt.virtual((N, 24), dtype), lt.virtual((24,), dtype)
    with pytest.raises(lt.CheckFailed) as failure:
        lt.check(fn, *inputs, backend="torch", gradcheck=True, n=[200])
    assert words in str(failure.value)


def test_inputs_and_outputs_can_be_left_out_or_given_a_tolerance():
    off = scaling(of_w=lambda g, x, w: (g * x).sum(0) * 1.001)
    for options in (
        lt.Gradients(inputs=[0]),
        lt.Gradients(outputs=[1]),
        lt.Gradients(rtol={1: 0.01}, step={0: 1e-3}),
    ):
        both = lambda x, w: (off(x, w), x + w)  # noqa: E731
        lt.check(both, ROWS, WEIGHT, backend="torch", gradcheck=options, n=[200])


def test_backward_finds_a_wrapped_cotangent_and_a_lost_tail(outcome_of):
    faulty = scaling(
        lambda g, x, w: wrapped(g) * w, lambda g, x, w: (g * x)[: 2**16 // 24 + 1].sum(0)
    )
    outcome = outcome_of(faulty, ROWS, WEIGHT, backend="torch", backward=True)
    assert outcome.verdict is lt.Verdict.WRONG
    assert {(s.label, s.tensor) for s in outcome.sizes if s.verdict is not lt.Verdict.PASSED} == {
        (f"past 2^16, gradient of input {i}", f"the gradient of input {i}") for i in (0, 1)
    }
    assert "the gradient of input 0: first wrong element at (2730, 16)" in outcome.diagnosis


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.slow
def test_jax(dtype):
    jax = pytest.importorskip("jax")
    fn = jax.jit(lambda x, w: jax.nn.softmax(jax.nn.relu(x) * w) + x.max(1, keepdims=True))
    inputs = lt.virtual((N, 24), dtype), lt.virtual((24,), dtype)
    lt.check(fn, *inputs, backend="jax", backward=dtype == "float32", gradcheck=True, n=[3001])


def test_a_wrong_jax_gradient():
    jax = pytest.importorskip("jax")
    with pytest.raises(lt.CheckFailed, match="gradient of input 0 is wrong"):
        lt.check(lambda x: x * jax.lax.stop_gradient(x), ROWS, backend="jax", gradcheck=True, n=[9])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backward": True, "backend": "numpy"}, "numpy backend computes no gradients"),
        ({"gradcheck": True, "backend": "numpy"}, "`gradcheck` needs backend='torch'"),
        ({"backward": "yes"}, "takes True, False or"),
        ({"gradcheck": lt.Gradients(step={3: 0.1})}, "names input 3"),
        ({"backward": lt.Gradients(step=0.1)}, "`step` is for `gradcheck`"),
    ],
)
def test_bad_usage(options, words):
    with pytest.raises(lt.UsageError, match=words):
        lt.check(np.negative, ROWS, **{"backend": "torch", **options})


def test_no_float_output_is_no_pass():
    with pytest.raises(lt.CheckFailed, match="there is no gradient to check"):
        lt.check(lambda x: x.argmax(1), ROWS, backend="torch", backward=True, n=[200])


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.slow
def test_a_parameter_that_loses_the_tail_of_a_merged_loss_is_caught(outcome_of, how):
    def outcome(kept):
        scale = scaling(of_w=lambda g, x, w: (g * x)[:kept].sum(0))
        options = {"combine": how, "backend": "torch", "backward": True, **ONE_SIZE}
        return outcome_of(
            lambda x, w: getattr(scale(x, w).square(), how)(), ROWS, WEIGHT, **options
        )

    assert outcome(None).verdict == "passed"
    lost = outcome(2**16 // 24)
    assert lost.verdict == "wrong"
    assert "gradient of input 1" in lost.diagnosis


@pytest.mark.slow
def test_find_limit_gives_the_least_limit_of_outputs_and_gradients():
    scale = scaling(of_x=lambda g, x, w: g * w * (1 + (g.numel() >= 2**15)))

    def kernel(x, w):
        return scale(x, w) + (x.numel() >= 2**16)

    options = {"backend": "torch", "boundaries": [2**15, 2**16]}
    assert lt.find_limit(kernel, ROWS, WEIGHT, **options) == -(-(2**16) // 24)
    limit = lt.find_limit(kernel, ROWS, WEIGHT, backward=lt.Gradients(inputs=[0]), **options)
    assert limit == -(-(2**15) // 24)
    assert "the gradient of input 0" in limit.outcome.diagnosis

"""Which gradients get checked, and what is said of those that cannot be."""

import functools

import pytest
import small_checks
from small_checks import SMALL

import largetensor as lt
from largetensor.api.keywords import case_of
from largetensor.engine.gradients import gradcheck
from largetensor.engine.gradients.backward import case_that_ran
from largetensor.engine.repro.script import smallest_failure

pytestmark = pytest.mark.usefixtures("in_process")

torch = pytest.importorskip("torch")

ROWS, WEIGHT = lt.virtual((lt.N, 4), "float32"), lt.virtual((4,), "float32")
checked = functools.partial(small_checks.outcome_of, backend="torch", boundaries=SMALL)


def notes_of(outcome):
    assert outcome.verdict == "passed", outcome.diagnosis
    return "; ".join(size.note for size in outcome.sizes)


def with_gradient(change):
    """The identity, whose backward pass is `change`."""
    methods = {"forward": lambda _, x: x.clone(), "backward": lambda _, g: change(g)}
    static = {name: staticmethod(method) for name, method in methods.items()}
    return type("Identity", (torch.autograd.Function,), static).apply


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (lambda x, _: x, {"gradcheck": lt.Gradients(inputs=[1])}, "input 1 holds no real floats"),
        (lambda x, _: x, {"gradcheck": lt.Gradients(outputs=[1])}, "the float outputs are [0]"),
        (lambda x, _: x > 0, {"gradcheck": True}, "there is no gradient to check"),
        (
            lambda x, _: x * 2,
            {"backward": lt.Gradients(expect=lambda x, _, g: (g, g))},
            "`expect` gives 2 gradients for 1 inputs",
        ),
        (
            lambda x, _: with_gradient(lambda g: g.cumsum(0))(x),
            {"backward": True},
            "if its rows are not independent, give backward=lt.Gradients(expect=...)",
        ),
        (
            lambda x, _: x.max(0).values.expand(len(x), 4)[len(x) // 100 * 100 :] * 0,
            {"backward": True, "verify": lambda *_: True},
            "the backward pass of <lambda>",
        ),
    ],
)
def test_what_cannot_be_checked_is_an_error(fn, options, words):
    outcome = checked(fn, ROWS, 3, **options)
    assert outcome.verdict == "error"
    assert words in outcome.diagnosis


def test_gradients_wait_for_the_outputs_to_be_right():
    outcome = checked(lambda x: x + (len(x) > 1000), ROWS, backward=True, gradcheck=True)
    assert [(size.label, size.verdict) for size in outcome.sizes] == [
        ("control", "passed"),
        ("past 2^12", "wrong"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("kept", "verdict"), [(2**20, "passed"), (1024, "wrong")])
def test_a_parameter_alone_under_a_sum(kept, verdict):
    def loss(x, w):
        return torch.cat((x[:kept] * w, x[kept:] * w.detach())).square().sum()

    outcome = checked(loss, ROWS, WEIGHT, combine="sum", backward=lt.Gradients(inputs=[1]))
    backward = [size for size in outcome.sizes if size.gradient_of]
    assert outcome.verdict == verdict
    assert all(size.gradient_of == ["input 1"] for size in backward)
    assert {size.verdict for size in backward if size.n <= kept} == {"passed"}
    assert {size.verdict for size in backward if size.elements > 2**12} == {verdict}


@pytest.mark.parametrize("broken", ["input 0", "input 1", None])
def test_a_kernel_that_is_chosen_where_both_gradients_are_needed_is_reached(broken):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(context, g):
            x, w = context.saved_tensors
            kept = g.clone()
            if all(context.needs_input_grad):
                kept[2**10 :] = 0
            for_x, for_w = (kept if broken == f"input {i}" else g for i in (0, 1))
            return for_x * w, (for_w * x).sum(0)

    outcome = checked(Scale.apply, ROWS, WEIGHT, backward=True)
    failed = {name for size in outcome.sizes if size.verdict.fails() for name in size.gradient_of}
    assert failed == ({broken} if broken else set()), outcome.diagnosis


@pytest.mark.parametrize("broken", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_script_is_for_the_pass_that_failed_where_two_have_the_same_inputs(broken):
    def both(x, w):
        weights = [w, w]
        if len(x) > 1000:
            weights[broken] = w.detach() + 0 * w
        return x * weights[0], (x * weights[1]).sum(0)

    options = {"combine": (None, "sum"), "backward": lt.Gradients(inputs=[1])}
    sizes = checked(both, ROWS, WEIGHT, **options).sizes
    failure = smallest_failure(sizes)
    case = case_of(both, ROWS, WEIGHT, backend="torch", boundaries=SMALL, **options)
    for number in (failure.gradient_pass, None):  # a released file has none
        failure.gradient_pass = number
        cotangents = case_that_ran(case, sizes, failure).inputs[-1]
        assert [i for i, each in enumerate(cotangents) if each is not None] == [broken]


def test_a_module_is_told_that_its_own_parameters_go_unchecked():
    outcome = checked(torch.nn.PReLU(), ROWS, backward=True)
    assert "a module's own parameters are unchecked" in notes_of(outcome)


@pytest.mark.parametrize(
    ("fn", "pattern", "is_vague"),
    [
        (lambda x: x * 0, None, False),
        (torch.sqrt, lt.uniform(-2, -1), True),
        (lambda x: x * x, lt.constant(float("inf")), True),
    ],
    ids=["flat", "outside the domain", "infinite"],
)
def test_finite_differences_say_when_they_show_nothing(fn, pattern, is_vague):
    outcome = checked(fn, lt.virtual((lt.N, 4), "float32", pattern), gradcheck=True)
    assert ("say little about the gradient of input 0" in notes_of(outcome)) == is_vague


def test_a_kernel_whose_shape_depends_on_its_dtype_is_differenced_in_its_own():
    def kernel(x):
        return with_gradient(lambda g: g * 2)(x) if x.dtype == torch.float32 else x[None]

    assert "(float32, step" in checked(kernel, ROWS, gradcheck=True).diagnosis


@pytest.mark.slow
def test_the_least_limit_may_be_that_of_a_gradient():
    kernel = with_gradient(lambda g: g * (1 + (g.numel() >= 2**12)))
    options = {"backend": "torch", "boundaries": SMALL, "backward": True, "gradcheck": True}
    limit = lt.find_limit(kernel, ROWS, **options)
    assert (limit, limit.meaning) == (2**10, "fails from 2^12 elements of input 0")
    assert "gradient of input 0, in the backward pass" in limit.outcome.diagnosis


def test_the_reference_of_a_gradient_is_the_gradient_of_the_reference():
    outcome = checked(with_gradient(torch.neg), ROWS, reference=torch.clone, backward=True)
    assert outcome.verdict == "error"
    assert "disagrees with `reference`" in outcome.diagnosis


def test_finite_differences_are_taken_at_a_size_that_fits():
    wide = lt.virtual((lt.N, 2**14), "float64")
    assert gradcheck._sizes(case_of(abs, wide), 131) == [32, 16, 5]

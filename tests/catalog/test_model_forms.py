"""The model forms and the float ramps: what they hold, where they run, and what they catch."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import pytest
from catalog_cases import MODEL_FORMS, case_of, parameters, selection

import largetensor as lt
from largetensor.backends import get_backend
from largetensor.catalog import Trait, families, operators
from largetensor.catalog.entry import HALVES
from largetensor.catalog.ops.model_forms.inputs import MIDDLE, WIDE, distinct
from largetensor.catalog.profiles import sample_tensors, variations
from largetensor.engine.gradients import cotangents
from largetensor.engine.gradients.backward import case_that_ran
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.oracle.tolerances import alike
from largetensor.engine.pipeline import run_case
from largetensor.engine.planning import sizer
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.repro.script import script_of
from largetensor.model.resolution import Resolution
from largetensor.model.symbols import N

SMALL = "2^18"  # 64 wide rows


@functools.cache
def chosen(library, profile, device=None):
    pytest.importorskip(library)
    return selection(op=None, backend=library, profile=profile, device=device)


def is_form(choice):
    return Trait.MODEL in choice.entry.traits


class Call(NamedTuple):
    """One that fails on an H100, with PyTorch 2.11 or CuPy 14.2."""

    library: str
    profile: str
    op: str
    boundary: int
    dtypes: tuple = HALVES
    row: tuple = ()  # the lengths after N of its first input, with None for any
    backward: bool = False
    options: dict = {}  # noqa: RUF012
    needs: tuple = ()  # the layout or the kernel
    output_passes: bool = False  # the boundary is in the output

    def __str__(self):
        return "-".join(map(str, (self.library, self.op, *self.needs, *self.options.values())))


IMAGE, LAST, HEADS = (None, None, None), ("channels_last",), (None, None, 64)
ATTENTION, BF16, ANY = "scaled_dot_product_attention", ("bfloat16",), None
FAILING = [
    Call("torch", "broad", "arange", 2**32, ("int64",), ANY),
    Call("torch", "broad", "linspace", 2**32, ("float32",), ANY),
    Call("torch", "broad", "layer_norm", 2**32, BF16, (4096,)),
    Call("torch", "broad", "rms_norm", 2**32, BF16, (4096,)),
    Call("torch", "broad", ATTENTION, 2**31, BF16, HEADS, True, needs=("cudnn_attention",)),
    Call("torch", "full", ATTENTION, 2**31, BF16, HEADS, True, needs=("flash_attention",)),
    Call("torch", "broad", "softmax", 2**32, HALVES, IMAGE, True, {"axis": 1}),
    Call("torch", "broad", "adaptive_pool", 2**31, HALVES, IMAGE, True),
    Call("torch", "broad", "cummax", 2**31, HALVES, (4096,), options={"axis": 1}),
    Call("torch", "broad", "cummax", 2**32, ("int8",), (), options={"axis": 0}),
    Call("torch", "broad", "avg_pool", 2**31, HALVES, IMAGE, output_passes=True),
    Call("torch", "full", "avg_pool", 2**31, HALVES, IMAGE, needs=LAST, output_passes=True),
    Call("torch", "broad", "pad", 2**31, HALVES, IMAGE, options={"mode": "reflect"}),
    Call("torch", "full", "pad", 2**31, HALVES, IMAGE, options={"mode": "edge"}),
    Call(
        *("torch", "broad", "interpolate", 2**31, HALVES, (None, None, 16)),
        options={"mode": "linear"},
        needs=LAST,
        output_passes=True,
    ),
    Call("torch", "full", "logcumsumexp", 2**31, ("float16",), (None,), True, {"axis": 1}),
    Call(
        "torch", "broad", "nll_loss", 2**31, HALVES, (None, 1, 1), True, needs=("summed_nll_loss",)
    ),
    Call("torch", "broad", "embedding_bag", 2**31, HALVES, ANY, True, needs=("max_embedding_bag",)),
    Call("cupy", "broad", "cumsum", 2**32, ("int8",), (), options={"axis": 0}),
    Call("cupy", "broad", "cumprod", 2**32, ("float32",), (), options={"axis": 0}),
    Call("cupy", "broad", "cumsum", 2**32, HALVES, (1500,), options={"axis": 1}),
    Call("cupy", "broad", "take", 2**32, HALVES, (29, 1024), False, {"axis": 1}, (), True),
    Call("cupy", "broad", "tri", 2**32, HALVES, ANY, output_passes=True),
    Call("cupy", "full", "matmul", 2**32, ("int32",), (64,)),
]


def is_equivalent(choice, call):
    entry = choice.entry
    if entry.op != call.op or choice.why_unsupported or choice.dtype not in call.dtypes:
        return False
    if call.row is not ANY:
        row = sample_tensors(entry, choice.dtype)[0].shape[1:]
        if len(row) != len(call.row):
            return False
        if any(wanted not in (None, length) for wanted, length in zip(call.row, row, strict=True)):
            return False
    return (
        call.boundary in choice.variation.boundaries
        and call.options.items() <= entry.options.items()
        and tuple(entry.needs) == call.needs
        and (bool(choice.gradients) or not call.backward)
    )


def equivalent_of(call):
    choices = chosen(call.library, call.profile, "cuda").cases
    return next((each for each in choices if is_equivalent(each, call)), None)


def at_boundary(entry, boundary):
    """The inputs, and the size of the first output, worked out on the CPU."""
    pytest.importorskip("torch")
    case = case_of(entry, backend="torch", tier="physical", boundaries=str(boundary))
    expectation = expectation_of(case)
    size = plan_sizes(case).large[0]
    resolved = case.resolved(size.n).arguments
    return resolved[0], expectation.shapes(resolved, size.n)[0].size


@pytest.mark.parametrize("call", FAILING, ids=str)
def test_each_call_that_fails_on_a_gpu_has_an_equivalent(call):
    choice = equivalent_of(call)
    assert choice
    if call.output_passes:
        assert at_boundary(choice.entry, call.boundary)[1] > call.boundary


def test_the_equivalents_keep_what_their_faults_depend_on():
    def inputs(op):
        entry = next(form for form in MODEL_FORMS if form.op == op)
        return Resolution(entry.inputs(entry.dtype), 1031, 0, ()).arguments

    assert inputs("adaptive_pool")[1] > 1  # a single output is computed as a mean
    assert inputs("embedding_bag")[0].dtype == "int32"
    assert inputs("tri")[:2] == (1031, 2)
    for form in MODEL_FORMS:
        if form.variant in ("model_cudnn", "model_flash", "model_efficient"):
            row = math.prod(sample_tensors(form, form.dtype)[0].shape[1:])
            assert sizer.past(2**32) // row < 65_535  # or the forward pass is refused first


def test_attention_is_causal():
    torch = pytest.importorskip("torch")
    x = torch.arange(64.0).reshape(1, 1, 8, 8) / 64
    attended = get_backend("torch").operators.flash_attention(x)
    assert torch.equal(attended[0, 0, 0], x[0, 0, 0])


WITHOUT_FORMS = {
    "integers": """bitwise_invert bitwise_count gcd lcm bitwise_and bitwise_or bitwise_xor
        bitwise_left_shift bitwise_right_shift packbits unpackbits bincount one_hot indices
        tril_indices triu_indices tril_indices_from triu_indices_from diag_indices_from""",
    "complex numbers": "real imag conj angle",
    "no half precision": """float_power interp ctc_loss cdist pdist histogram arange arange_like
        linspace logspace hanning hamming blackman bartlett""",
    "views, or no values": """reshape reshape_like ravel batch_flatten squeeze expand_dims
        atleast_1d atleast_2d atleast_3d broadcast_to broadcast_like broadcast_arrays meshgrid
        diagonal vsplit hsplit dsplit shape size empty empty_like asarray from_dlpack to_dlpack
        save load shares_memory""",
    "one long axis": """dot vdot convolve correlate ediff1d unique unique_counts unique_inverse
        unique_all nonzero flatnonzero argwhere extract masked_scatter put choose""",
    "the kernel of another form": """flipud vstack insert delete compress slice_assign diag
        diagflat fill_diagonal trace""",
    "MXNet alone": """gather_nd slice_like multi_lars constraint_check roi_pool
        spatial_transformer sequence_last sequence_mask sequence_reverse""",
}


def test_every_operator_has_forms_or_a_reason():
    exempt = {op for names in WITHOUT_FORMS.values() for op in names.split()}
    for family, entries in families():
        if family in ("coordinates", "factorisations", "fourier", "random", "sparse"):
            exempt |= {entry.op for entry in entries}
    assert set(operators()) - {form.op for form in MODEL_FORMS} == exempt, (
        "add a form in ops/model_forms/, or list the operator in WITHOUT_FORMS"
    )


@pytest.mark.parametrize(
    ("library", "device"), [("torch", "cuda"), ("jax", "cuda:1"), ("cupy", None)]
)
def test_broad_on_a_gpu_adds_one_form_of_each_operator(library, device):
    forms = list(filter(is_form, chosen(library, "broad", device).cases))
    assert [each.entry.op for each in forms] == [
        op for op, entries in operators().items() if any(Trait.MODEL in e.traits for e in entries)
    ]
    assert {each.variation.boundaries for each in forms} == {(2**31, 2**32)}
    (norm,) = (each for each in forms if each.entry.op == "norm")
    assert (norm.why_unsupported, bool(norm.gradients), norm.gradcheck) == (
        "",
        library != "cupy",
        None,
    )


@pytest.mark.parametrize(("profile", "device"), [("broad", None), ("quick", "cuda")])
def test_the_other_short_profiles_have_no_forms(profile, device):
    assert not any(map(is_form, chosen("torch", profile, device).cases))


def test_full_runs_every_form_and_both_halves():
    for op, entries in operators().items():
        forms = [entry for entry in entries if Trait.MODEL in entry.traits]
        run = [
            each.entry for each in variations(entries, "full") if Trait.MODEL in each.entry.traits
        ]
        assert run[: len(forms)] == forms
        possible = {dtype for form in forms for dtype in form.dtypes if dtype in HALVES}
        assert {each.dtype for each in run} == possible, op


def test_a_form_that_a_library_lacks_is_unsupported():
    pytest.importorskip("torch")
    for name, library in (
        ("exp-model_wide-bfloat16", "numpy"),
        ("pad-model_reflect_images_channels_last", "numpy"),
        ("scaled_dot_product_attention-model_cudnn-bfloat16", "torch"),
    ):
        found = selection(name, backend=library, boundaries=SMALL)
        assert found.run(found.cases[0], "physical").verdict == "unsupported", name


@pytest.mark.parametrize("entry", parameters(MODEL_FORMS))
@pytest.mark.parametrize(
    "library", ["torch", *(pytest.param(each, marks=pytest.mark.slow) for each in ("numpy", "jax"))]
)
def test_a_form_passes_at_a_small_boundary(library, entry):
    pytest.importorskip(library)
    name = f"{entry.op}-{entry.variant}-{entry.dtype}"
    found = selection(name, backend=library, boundaries=SMALL, seed=5)
    outcome = found.run(found.cases[0], "physical")
    assert outcome.verdict in ("passed", "unsupported"), outcome.diagnosis


def test_a_form_catches_a_fault_of_the_backward_pass_alone():
    torch = pytest.importorskip("torch")

    def softmax(x):
        def lose_tail(gradient):
            gradient = gradient.clone()
            gradient.view(-1)[2**18 :] = 0
            return gradient

        if x.requires_grad:
            x.register_hook(lose_tail)
        return torch.softmax(x, 1)

    found = selection("softmax-model_channels", backend="torch", boundaries=SMALL)
    choice = found.cases[0]
    case = dataclasses.replace(found.engine_case(choice, "physical"), fn=softmax)
    outcome = run_case(case)
    wrong = [size.label for size in outcome.sizes if size.verdict != "passed"]
    assert (outcome.verdict, wrong) == ("wrong", ["past 2^18, gradient of input 0"])


def test_channels_last_reaches_the_kernel_without_a_copy():
    torch = pytest.importorskip("torch")
    stored, seen = torch.zeros(2, 8, 8, 16), []

    def pool(x):
        seen.append((x.shape, x.data_ptr(), x.is_contiguous(memory_format=torch.channels_last)))
        return torch.nn.functional.avg_pool2d(x, 2)

    pooled = get_backend("torch").operators.channels_last(pool, stored)
    assert seen == [((2, 16, 8, 8), stored.data_ptr(), True)]
    assert (pooled.shape, pooled.is_contiguous()) == ((2, 4, 4, 16), True)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("shape", [WIDE, MIDDLE])
def test_distinct_rows_have_no_ties(shape, dtype):
    (x,) = Resolution(distinct(shape)(dtype), 70, 0, ()).arguments
    rows = x.dense().astype("float32").reshape(70, -1)
    assert np.isfinite(rows).all()
    assert (np.diff(np.sort(rows, axis=1), axis=1) > 0).all()


def scanned_in_blocks(x, block):
    """As a GPU does: a tree within each block, and every sum rounded to the dtype."""
    result, carried = x.copy(), np.zeros_like(x[:, 0])
    for start in range(0, x.shape[1], block):
        part = result[:, start : start + block]
        part[:, 0] += carried
        places = np.arange(part.shape[1])
        for bit in range(block.bit_length() - 1):
            later = places[places >> bit & 1 == 1]
            part[:, later] += part[:, (later >> bit << bit) - 1]
        carried = part[:, -1]
    return result


@pytest.mark.parametrize("variant", ["model_padded", "model_wide", "model_narrow"])
def test_a_running_total_does_not_depend_on_the_size_of_the_blocks(variant):
    (form,) = (each for each in operators()["cumsum"] if each.variant == variant)
    (x,) = form.inputs(form.dtype)
    for seed in range(4):
        given = x, cotangents.dense((N, x.shape[1]), np.dtype(form.dtype))
        for values in Resolution(given, 40, seed, (2**16,)).arguments:
            few, many = (scanned_in_blocks(values.dense(), block) for block in (32, 1024))
            assert alike(few, many)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("interpolate-model_linear_images_channels_last", marks=pytest.mark.slow),
        pytest.param("scaled_dot_product_attention-model_math", marks=pytest.mark.slow),
        "nll_loss-model_summed_images",
    ],
)
def test_a_form_has_a_script_for_each_pass(name):
    pytest.importorskip("torch")
    found = selection(name, backend="torch", boundaries=SMALL)
    choice = found.cases[0]
    case, sizes = found.engine_case(choice, "physical"), found.run(choice, "physical").sizes
    large = [size for size in sizes if size.label.startswith("past")]
    assert len(large) == 2
    for size in large:
        ran = case_that_ran(case, sizes, size)
        script, names = script_of(ran, size), {"__name__": "script"}
        assert "largetensor" not in script
        exec(script, names)
        names["main"]()


def counted_in_float32(count):
    return np.cumsum(np.ones(count, "float32")) - np.float32(1)


STALLING = {
    "arange": lambda start, stop, dtype: start + counted_in_float32(stop - start),
    "arange_like": lambda x: counted_in_float32(x.size),
    "linspace": lambda start, stop, count, dtype: start + counted_in_float32(count),
    "logspace": lambda _, top, n, dtype: 10 ** (counted_in_float32(n) * (top / (n - 1))),
    "indices": lambda count, dtype: counted_in_float32(count),
}


@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[] if op == "arange" else pytest.mark.slow) for op in STALLING]
)
def test_a_float_ramp_catches_a_count_that_stalls(op):
    found = selection(f"{op}-float_ramp")
    case = dataclasses.replace(found.engine_case(found.cases[0], "physical"), fn=STALLING[op])
    outcome = run_case(case)
    sizes = [(size.label, size.verdict) for size in outcome.sizes]
    assert sizes == [("control", "passed"), ("past 2^24", "wrong")], outcome.diagnosis


@pytest.mark.parametrize("profile", ["quick", "broad", "full"])
def test_a_float_ramp_goes_further_on_a_gpu(profile):
    for on_gpu, boundaries in ((False, (2**24,)), (True, (2**24, 2**31, 2**32))):
        for op in ("arange", "linspace"):
            found = variations(operators()[op], profile, on_gpu)
            (ramp,) = (each for each in found if each.entry.variant == "float_ramp")
            assert (ramp.entry.dtype, ramp.boundaries) == ("float32", boundaries)


def test_a_derivative_that_the_library_lacks_is_unsupported():
    torch = pytest.importorskip("torch")
    entry = next(each for each in MODEL_FORMS if each.op == "exp")
    without = entry.but(call=lambda _, x: torch.special.zeta(x.float().abs() + 2, 2.0).half())
    outcome = run_case(
        dataclasses.replace(
            case_of(without, backend="torch", boundaries=SMALL), backward=lt.Gradients()
        )
    )
    assert outcome.verdict == "unsupported", outcome.diagnosis

"""What Triton's interpreter lacks or gets wrong, against PyTorch on the same numbers."""

import pytest

import largetensor as lt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

ROWS = lt.virtual((lt.N, 64), "float32", lt.uniform(-3, 3))
_SOFTPLUS = tl.constexpr(
    "{ .reg .pred p; setp.gt.f32 p, $1, 1.; @p mov.f32 $0, $1; @!p ex2.approx.ftz.f32 $0, $1;"
    "@!p add.f32 $0, $0, 0f3F800000; // which is 1\n @!p lg2.approx.ftz.f32 $0, $0; }"
)


def interpreted(fn, *inputs, **options):
    options |= {"backend": "torch", "device": "interpreter", "rtol": 1e-5, "atol": 1e-5}
    try:
        return lt.check(fn, *inputs, n=[3], **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome


@triton.jit
def applying(x, y, FUNCTION: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + at, FUNCTION(tl.load(x + at)))


def outcome_of(function, reference):
    def launch(x):
        applying[(len(x),)](x, y := torch.empty_like(x), function)
        return y

    return interpreted(launch, ROWS, reference=reference)


@triton.jit
def softplus(x):
    tl.inline_asm_elementwise("bar.sync 0;", "=r", [], tl.int32, False, 1)
    return tl.inline_asm_elementwise(_SOFTPLUS, "=r,r", [x], tl.float32, True, 1)


@triton.jit
def beside_a_scalar(x):
    return tl.where(~((tl.program_id(0) >= 0) & (x > 0)), x, 0.0)


@triton.jit
def lane(x):
    return x + tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], tl.int32, True, 1)


@triton.jit
def in_words(x):
    is_chosen = (x > -2 and not x > 2 and True) or x > 2.5 or False
    return tl.where(is_chosen, max(min(x, 1.0), -1.0, x - 1), max(7, 9))


def test_pythons_words_work_on_each_element():
    def reference(x):
        is_chosen = (x > -2) & (x <= 2) | (x > 2.5)
        return torch.where(is_chosen, x.clamp(-1, 1).maximum(x - 1), 9)

    outcome = outcome_of(in_words, reference)
    assert outcome.verdict == "passed", outcome.diagnosis


@triton.jit
def _width(kind):
    return kind.value.primitive_bitwidth


@triton.jit
def with_constants(x):
    large, step = 1073741824, 4
    return x + _width(x.dtype) + large * step


def test_constants_have_a_value_and_are_assigned_as_int32():
    outcome = outcome_of(with_constants, lambda x: x + 32)
    assert outcome.verdict == "passed", outcome.diagnosis


@triton.jit
def past_nans(x):
    holed = tl.where(x > 0, float("nan"), x)
    return tl.maximum(holed, -1.0) + 2 * tl.minimum(holed, -2.0) + 4 * tl.clamp(holed, -0.5, 1.0)


@triton.jit
def on_bits(x):
    places = tl.arange(0, 64)
    return x + ~places.to(tl.uint8) + tl.umulhi(-places, tl.full((64,), 1000, tl.int32))


@triton.jit
def from_the_end(x):
    return tl.cumsum(x, 0, reverse=True)


def _past_nans(x):
    holed = x.where(x <= 0, -9)
    return holed.clamp(min=-1) + 2 * x.clamp(max=-2) + 4 * holed.clamp(min=-0.5)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (past_nans, _past_nans),
        (on_bits, lambda x: x + (255 - torch.arange(64)) + 999 * (torch.arange(64) > 0)),
        (from_the_end, lambda x: x.flip(1).cumsum(1).flip(1)),
    ],
    ids=["NaN", "unsigned", "reverse"],
)
def test_what_older_interpreters_get_wrong(function, reference):
    outcome = outcome_of(function, reference)
    assert outcome.verdict == "passed", outcome.diagnosis


@triton.jit
def _chained(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def _larger(a, b):
    if tl.abs(a) > tl.abs(b):
        b = a
    return b


@triton.jit
def folded(x):
    rows, decay = tl.reshape(x, (4, 16)), tl.full((4, 16), 0.5, tl.float32)
    _, running = tl.associative_scan((decay, rows), 1, _chained)
    _, last = tl.reduce((decay, rows), 1, _chained, keep_dims=True)
    _, overall = tl.reduce((tl.reshape(decay, (64,)), x), 0, _chained)
    return tl.reshape(running + 2 * last, (64,)) + 3 * overall + tl.abs(tl.reduce(x, 0, _larger))


def test_a_kernels_own_function_reduces_and_scans_in_order():
    def running(x):
        places = torch.arange(x.shape[-1])
        return x @ (0.5 ** (places - places[:, None])).triu()

    def reference(x):
        rows = running(x.reshape(-1, 4, 16))
        within = (rows + 2 * rows[..., -1:]).reshape(x.shape)
        return within + 3 * running(x)[:, -1:] + x.abs().amax(1, keepdim=True)

    outcome = outcome_of(folded, reference)
    assert outcome.verdict == "passed", outcome.diagnosis


def test_assembly_on_floats_is_computed():
    outcome = outcome_of(softplus, lambda x: torch.where(x > 1, x, (x.exp2() + 1).log2()))
    assert outcome.verdict == "passed", outcome.diagnosis


def test_other_assembly_is_named():
    outcome = outcome_of(lane, torch.clone)
    assert outcome.verdict == "unsupported", outcome.diagnosis
    assert "%laneid" in outcome.diagnosis
    assert "test_interpreter_functions.py" in outcome.diagnosis


def test_a_scalar_comparison_stays_a_truth_value_when_it_is_broadcast():
    outcome = outcome_of(beside_a_scalar, lambda x: x.clamp(max=0))
    assert outcome.verdict == "passed", outcome.diagnosis


def lowest_bit(x):
    bits = x.view(torch.int32).long()
    return ((bits & -bits).double().log2() + 1).clamp(min=0)


_LIBDEVICE = {
    "fast_sinf": torch.sin,
    "fast_exp10f": lambda x: 10**x,
    "rcp_rn": torch.reciprocal,
    "erfc": torch.erfc,
    "normcdf": torch.special.ndtr,
    "cyl_bessel_i0": torch.i0,
    "round": lambda x: x.sign() * (x.double().abs() + 0.5).floor(),
    "saturatef": lambda x: x.clamp(0, 1),
    "finitef": torch.isfinite,
    "signbit": torch.signbit,
    "float2int_rd": torch.floor,
    "llrint": torch.round,
}


def each_function(x):
    from triton.language.extra import libdevice

    functions = [getattr(libdevice, name) for name in _LIBDEVICE]
    functions += [
        lambda v: libdevice.ffs(libdevice.float_as_int(v)),
        lambda v: libdevice.div_ru(v, 3.0) > libdevice.div_rd(v, 3.0),
    ]
    results = [torch.empty_like(x) for _ in functions]
    for function, y in zip(functions, results, strict=True):
        applying[(len(x),)](x, y, function)
    return tuple(results)


def each_reference(x):
    is_inexact = (x / 3).double() != x.double() / 3
    results = [*(each(x) for each in _LIBDEVICE.values()), lowest_bit(x), is_inexact]
    return tuple(each.float() for each in results)


def test_libdevice_agrees_with_pytorch():
    outcome = interpreted(each_function, ROWS, reference=each_reference)
    assert outcome.verdict == "passed", outcome.diagnosis

"""Triton kernels in the interpreter, at real size. They share one warm worker."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import ragged_verdicts
from sampling import mostly_slow

import largetensor as lt
from largetensor.model import ranges

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
planted_triton = pytest.importorskip("planted_triton")

EXAMPLES = Path(__file__).parents[2] / "docs/examples/gpu"
ROWS = lt.virtual((lt.N, 1024), "float32")


def outcome_of(check, *arguments, **options):
    options = {"backend": "torch", "device": "interpreter", "boundaries": [2**31], **options}
    try:
        return check(*arguments, **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome


interpreted = functools.partial(outcome_of, lt.check)


@pytest.mark.parametrize("name", mostly_slow(planted_triton.PLANTED, 2))
def test_a_planted_fault_is_caught_at_its_line_and_its_twin_passes(name):
    planted = planted_triton.PLANTED[name]
    twin, faulty = (outcome_of(planted.check, wide, boundaries=None) for wide in (True, False))
    assert twin.verdict == "passed", twin.diagnosis
    assert 0 < twin.programs_run <= twin.programs
    last = twin.sizes[-1]
    assert f"{last.programs_run:,} of {last.programs:,} {last.label}" in twin.diagnosis
    assert not last.note

    assert {size.verdict for size in faulty.sizes[:2]} == {"passed"}, faulty.diagnosis
    assert ragged_verdicts(faulty) == planted.verdicts.split(), faulty.diagnosis
    assert re.search(rf"int32 overflow at \S+planted_triton.py:\d+: `.*# {name}`", faulty.cause)


@triton.jit
def scale_rows(x, out, factor, WIDTH: tl.constexpr, SPLIT: tl.constexpr = 1):
    places = tl.program_id(0).to(tl.int64) * (WIDTH // SPLIT) + tl.arange(0, WIDTH // SPLIT)
    tl.store(out + places, tl.load(x + places) * factor)


@triton.jit
def row_sums(x, out, WIDTH: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    tl.store(out + row, tl.sum(tl.load(x + row * WIDTH + tl.arange(0, WIDTH))))


@triton.jit
def add_to_total(x, total, WIDTH: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    tl.atomic_add(total, tl.sum(tl.load(x + row * WIDTH + tl.arange(0, WIDTH))))


def scaled(x, factor, out=None, split=1, rows=None):
    out = torch.empty_like(x) if out is None else out
    scale_rows[((rows or len(x)) * split,)](x, out, factor, x.shape[1], split)
    return out


def summed(x):
    out = x.new_empty(len(x))
    row_sums[(len(x),)](x, out, x.shape[1])
    return out


def atomic_total(x):
    total = x.new_zeros(1)
    add_to_total[(len(x),)](x, total, x.shape[1])
    return total


def in_place_twice(x):
    out = scaled(x, 2.0)
    return scaled(out, 2.0, out, split=4)


def overwritten(x):
    return scaled(x, 4.0, scaled(x, 2.0), split=2)


def into_zeros(x):
    return scaled(x, 4.0, torch.zeros_like(x))


@pytest.mark.parametrize(
    "launcher",
    [
        lambda x: scaled(scaled(x, 2.0, split=4), 2.0),
        in_place_twice,
        overwritten,
        into_zeros,
        lambda x: scaled(x, 4.0).view(-1).view(x.shape),
    ],
    ids=["other tiles", "in place", "overwritten", "zeros", "views"],
)
def test_several_launches_pass_when_right_and_fail_when_wrong(launcher):
    outcome = interpreted(launcher, ROWS, expect=lambda x: 4 * x)
    assert outcome.verdict == "passed", outcome.diagnosis
    assert outcome.programs_run < outcome.programs / 100

    def right_only_when_small(x):
        return 4 * x if len(x) < 2**20 else 3 * x

    assert interpreted(launcher, ROWS, expect=right_only_when_small).verdict == "wrong"


def test_an_elementwise_step_in_the_launcher_keeps_what_is_known():
    outcome = interpreted(lambda x: (summed(x) * 2).double(), ROWS)
    assert outcome.verdict == "passed", outcome.diagnosis


@pytest.mark.parametrize(
    ("launcher", "reason"),
    [
        (atomic_total, "`tl.atomic_add(total"),
        (lambda x: torch.tensor([summed(x).sum().item()]), "the launcher's `sum` needs"),
        (lambda x: torch.tensor([summed(x).numpy().sum()]), "the launcher's `numpy` reads"),
    ],
)
def test_a_value_that_depends_on_skipped_programs_is_unsupported(launcher, reason):
    outcome = interpreted(launcher, ROWS, expect=lambda x: np.array([x.sum()], "float32"))
    assert (outcome.control.verdict, outcome.verdict) == ("passed", "unsupported")
    assert reason in outcome.diagnosis
    assert "skipped" in outcome.diagnosis


def test_such_a_value_can_be_left_unchecked_and_hides_no_other_fault():
    def both(x):
        return scaled(x, 2.0, rows=min(len(x), 2**21)), atomic_total(x)

    def fine(x):
        return scaled(x, 2.0), atomic_total(x)

    assert interpreted(fine, ROWS, expect=lambda x: (2 * x, None)).verdict == "passed"
    outcome = interpreted(both, ROWS, expect=lambda x: (2 * x, np.array([x.sum()], "float32")))
    assert outcome.verdict == "wrong", outcome.diagnosis
    assert outcome.cause == "no program writes output 0 past 2,147,483,648 elements"


def test_verify_cannot_judge_a_sample():
    outcome = interpreted(summed, ROWS, verify=lambda outputs, _: outputs[0].isfinite().all())
    assert outcome.verdict == "unsupported"
    assert "no oracle for a part of a tensor" in outcome.diagnosis


@triton.jit
def read_strided(x, out, stride, declared: tl.int64, narrow: tl.int32, WHICH: tl.constexpr):
    row = tl.program_id(0)
    step = stride if WHICH == "plain" else declared if WHICH == "declared" else narrow
    tl.store(out + row, tl.load(x + row * step))


@pytest.mark.parametrize(
    ("which", "rows", "boundary", "verdict"),
    [
        ("plain", 3, 2**33, "passed"),  # a stride from 2^31 to 2^32 is an int64 on a GPU
        ("plain", 9, 2**32, "crashed"),
        ("declared", 9, 2**32, "passed"),
        ("narrow", 3, 2**31, "crashed"),
    ],
)
def test_scalar_arguments_have_the_types_that_a_gpu_gives_them(which, rows, boundary, verdict):
    def first_column(x):
        out, stride = x.new_empty(len(x)), x.stride(0)
        read_strided[(len(x),)](x, out, stride, stride, stride, which)
        return out

    x = lt.virtual((rows, lt.N), "int8")
    outcome = interpreted(first_column, x, expect=lambda x: x[:, 0], boundaries=[boundary])
    assert outcome.verdict == verdict, outcome.diagnosis


def test_a_grid_that_a_gpu_refuses_is_refused():
    @triton.jit
    def by_second_axis(x, out, WIDTH: tl.constexpr):
        places = tl.program_id(1).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
        tl.store(out + places, tl.load(x + places))

    def copy(x, out):
        by_second_axis[(1, len(x))](x, out, x.shape[1])

    outcome = interpreted(copy, ROWS, lt.empty((lt.N, 1024), "float32"), expect=lambda x, _: x)
    assert outcome.verdict == "refused"
    assert "the largest is (2147483647, 65535, 65535)" in outcome.diagnosis


def test_a_fault_in_one_autotune_configuration_is_found():
    configs = [
        triton.Config({"WIDE": wide, "FITS": fits}) for wide, fits in ((1, 0), (1, 1), (0, 1))
    ]

    @triton.autotune(configs, key=[])
    @triton.heuristics({"WIDTH": lambda arguments: arguments["x"].shape[1]})
    @triton.jit
    def tuned(x, out, WIDTH: tl.constexpr, WIDE: tl.constexpr, FITS: tl.constexpr):
        tl.static_assert(FITS)
        places = planted_triton.offset_type(tl.program_id(0), WIDE) * WIDTH + tl.arange(0, WIDTH)
        tl.store(out + places, tl.load(x + places))

    def copy(x):
        tuned[(len(x),)](x, out := torch.empty_like(x))
        return out

    outcome = interpreted(copy, ROWS, expect=lambda x: x)
    assert outcome.verdict == "crashed", outcome.diagnosis
    assert "autotune configuration 3 of 3" in outcome.diagnosis


def test_a_tiled_product_in_bfloat16_with_libdevice_matches_pytorch():
    from triton.language.extra.libdevice import tanh

    @triton.jit
    def product(a, b, out, rows, SIDE: tl.constexpr, TILE: tl.constexpr):
        # Tiles in groups of columns first, so that addresses do not grow with the program.
        number, across = tl.program_id(0), SIDE // TILE
        i = (number // (4 * across) * 4 + number % 4).to(tl.int64) * TILE + tl.arange(0, TILE)
        j, k = number // 4 % across * TILE + tl.arange(0, TILE), tl.arange(0, TILE)
        total = tl.zeros((TILE, TILE), tl.float32)
        for start in range(0, SIDE, TILE):
            left = tl.load(a + i[:, None] * SIDE + start + k[None, :], mask=i[:, None] < rows)
            total += tl.dot(left, tl.load(b + (start + k[:, None]) * SIDE + j[None, :]))
        result = tl.maximum(tanh(total / 16).to(tl.bfloat16) * 3, -1)
        tl.store(out + i[:, None] * SIDE + j[None, :], result, mask=i[:, None] < rows)

    def launcher(a, b):
        out = torch.empty_like(a)
        product[(triton.cdiv(len(a), 4 * 32) * 4 * 2,)](a, b, out, len(a), 64, 32)
        return out

    def plain(a, b):
        return (torch.tanh(a.float() @ b.float() / 16).bfloat16() * 3).clamp(min=-1)

    inputs = lt.virtual((lt.N, 64), "bfloat16"), lt.virtual((64, 64), "bfloat16")
    outcome = interpreted(launcher, *inputs, reference=plain, rtol=2**-7, atol=0)
    assert outcome.verdict == "passed", outcome.diagnosis


def test_a_loop_too_long_to_interpret_is_unsupported_at_once():
    @triton.jit
    def one_program(x, out, count):
        total = tl.zeros((1024,), tl.float32)
        for start in range(0, count, 1024):
            total += tl.load(x + start + tl.arange(0, 1024))
        tl.store(out + tl.arange(0, 1024), total)

    def column_sums(x):
        one_program[(1,)](x, out := x.new_empty(1024), x.numel())
        return out

    outcome = interpreted(column_sums, ROWS, expect=lambda x: x.sum(axis=0))
    assert outcome.verdict == "unsupported", outcome.diagnosis
    assert "carries a value over iterations that are skipped" in outcome.diagnosis


def test_a_scatter_through_a_permutation_of_blocks_passes():
    @triton.jit
    def scatter(x, out, rows, WIDTH: tl.constexpr):
        row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
        moved = (row + rows // 3) % rows
        tl.store(out + moved * WIDTH + columns, tl.load(x + moved * WIDTH + columns))

    def copy(x):
        scatter[(len(x),)](x, out := torch.empty_like(x), len(x), x.shape[1])
        return out

    outcome = interpreted(copy, ROWS, expect=lambda x: x)
    assert outcome.verdict == "passed", outcome.diagnosis


@pytest.mark.slow
def test_the_backward_pass_of_a_triton_function_is_checked():
    @triton.jit
    def narrow(x, out, WIDTH: tl.constexpr):
        places = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
        tl.store(out + places, tl.load(x + places) * 2)

    def backward(_, gradient):
        gradient = gradient.contiguous()
        narrow[(len(gradient),)](gradient, out := torch.empty_like(gradient), gradient.shape[1])
        return out

    methods = {"forward": lambda _, x: scaled(x, 2.0), "backward": backward}
    methods = {name: staticmethod(method) for name, method in methods.items()}
    double = type("Double", (torch.autograd.Function,), methods)
    outcome = interpreted(lambda x: double.apply(x), ROWS, backward=True)
    assert outcome.verdict == "crashed", outcome.diagnosis
    assert "backward pass" in outcome.diagnosis


def test_the_softmax_example():
    names = runpy.run_path(str(EXAMPLES / "triton_softmax.py"))
    assert names["check"](names["softmax"], boundaries=[2**31]).programs > 2**31 / 3000
    with pytest.raises(lt.CheckFailed, match=r"overflow at \S+triton_softmax.py:15: `start ="):
        names["check"](names["faulty_softmax"], boundaries=[2**31])


SETS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 6)), max_size=6)


@given(SETS, SETS)
def test_ranges_behave_as_sets(first, second):
    def as_ranges(pairs):
        return ranges.union([np.array([[start, start + n]]) for start, n in pairs])

    def as_set(found):
        return {int(each) for block in ranges.spread(found, 1) for each in block}

    a, b = ({i for start, n in pairs for i in range(start, start + n)} for pairs in (first, second))
    x, y = as_ranges(first), as_ranges(second)
    assert as_set(x) == a
    assert as_set(ranges.without(x, y)) == a - b
    assert as_set(ranges.within(x, 10, 20)) == a & set(range(10, 20))
    assert ranges.overlap(x, y) == bool(a & b)
    assert set(np.flatnonzero(ranges.contains(x, np.arange(50)))) == a
    assert ranges.covers(x, 10, 14) == (a >= set(range(10, 14)))

"""Every program's addresses are checked, and each value that needs no skipped work."""

import time

import pytest
from sampling import mostly_slow
from test_triton import ROWS, interpreted, scaled, summed, tl, torch, triton

import largetensor as lt

WIDTH = tl.constexpr(1024)


@triton.jit
def copy_rows(x, out, rows, FAULT: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, WIDTH)
    source = row.to(tl.int64) * WIDTH
    target = source
    if FAULT == "one program":
        source = tl.where(row == 1_234_567, -source, source)
    if FAULT == "one branch" and row % 1_000_003 == 777_777:
        target += rows.to(tl.int64) * WIDTH
    if FAULT == "signed":
        source = (row * WIDTH).to(tl.int64)
    if FAULT == "unsigned":
        source = (row.to(tl.uint32) * WIDTH).to(tl.int64)
    values = tl.load(x + source + columns)
    if FAULT == "values":
        values = tl.where(row < 2**21, values, 0)
    tl.store(out + target + columns, values)


def copied(x, fault=""):
    copy_rows[(len(x),)](x, out := torch.empty_like(x), len(x), fault)
    return out


@pytest.mark.parametrize(("fault", "program"), [("one program", 1234567), ("one branch", 777777)])
def test_a_stray_address_in_a_single_program_is_found(fault, program):
    outcome = interpreted(copied, ROWS, fault, boundaries=[], n=[1_500_000])
    assert outcome.verdict == "crashed", outcome.diagnosis
    assert f"program ({program}, 0, 0)" in outcome.diagnosis


def test_an_address_that_wraps_into_its_own_tensor_is_wrong_without_any_oracle():
    def with_no_value(x):
        return torch.tensor(copied(x, "unsigned").sum().item())

    outcome = interpreted(lambda x: copied(x, "unsigned").cumsum(0), ROWS, boundaries=[2**32])
    assert outcome.verdict.fails()
    assert "in place of element" in outcome.diagnosis
    assert "uint32 overflow" in outcome.cause
    outcome = interpreted(with_no_value, ROWS, combine="sum", boundaries=[2**32])
    assert outcome.verdict == "wrong", outcome.diagnosis


@pytest.mark.parametrize(("fault", "verdict"), [("", "unsupported"), ("one program", "crashed")])
@pytest.mark.parametrize(
    "options", [{"expect": lambda x, _: None}, {"verify": lambda *_: True}], ids=["none", "verify"]
)
def test_addresses_alone_fail_a_check_but_do_not_pass_it(fault, verdict, options):
    outcome = interpreted(copied, ROWS, fault, **options)
    assert outcome.verdict == verdict, outcome.diagnosis


def copied_in_chunks(x, fault):
    """The last of its many chunks is shorter than the others."""
    out, step = torch.empty_like(x), 2**16
    for start in range(0, len(x), step):
        chunk, is_far = slice(start, start + step), start * x.shape[1] >= 2**31
        rows = step if fault == "a whole last chunk" and is_far else len(x[chunk])
        source = x[:step] if fault == "the first chunk again" and is_far else x[chunk]
        copy_rows[(rows,)](source, out[chunk], rows, "")
    return out


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("", "passed"), ("a whole last chunk", "crashed"), ("the first chunk again", "wrong")],
)
def test_a_launcher_that_loops_over_chunks_is_checked_to_its_last(fault, verdict):
    outcome = interpreted(copied_in_chunks, ROWS, fault, boundaries=[], n=[2**21 + 1000])
    assert outcome.verdict == verdict, outcome.diagnosis


@triton.jit
def norm_backward(dy, x, dx, dw, rows, FAULT: tl.constexpr):
    columns, total = tl.arange(0, WIDTH), tl.zeros((WIDTH,), tl.float32)
    share = tl.cdiv(rows, tl.num_programs(0))
    first = tl.program_id(0) * share
    start = first * WIDTH if FAULT == "start" else first.to(tl.int64) * WIDTH
    dy, x, dx = dy + start, x + start, dx + start
    for row in range(first, min(first + share, rows)):
        gradient = tl.load(dy + columns)
        total += gradient * tl.load(x + columns)
        tl.store(dx + columns, gradient * (3 if FAULT == "values" and row > 2**21 else 2))
        dy, x, dx = dy + WIDTH, x + WIDTH, dx + WIDTH
    tl.store(dw + tl.program_id(0) * WIDTH + columns, total)


class Doubling(torch.autograd.Function):
    """Its backward pass overwrites the cotangent."""

    @staticmethod
    def forward(context, x, weight, fault):
        context.save_for_backward(x)
        context.fault = fault
        return scaled(x, 2.0)

    @staticmethod
    def backward(context, dy):
        dw = dy.new_empty(132, dy.shape[1])
        dx = dy.clone()
        norm_backward[(132,)](dx, *context.saved_tensors, dx, dw, len(dy), context.fault)
        return dx, dw.sum(0), None


VERDICTS = {"": "passed", "start": "crashed", "values": "wrong"}


@pytest.mark.parametrize("fault", mostly_slow(VERDICTS, 1))
def test_a_norms_backward_pass_is_checked_but_for_its_weight(fault):
    outcome = interpreted(Doubling.apply, ROWS, torch.ones(1024), fault, backward=True)
    assert outcome.verdict == VERDICTS[fault], outcome.diagnosis
    if not fault:
        (left_out,) = outcome.left_out
        assert left_out.startswith("the gradient of input 1 depends on programs that are skipped")
        assert f"left out: {left_out}" in outcome.diagnosis


class Weighing(torch.autograd.Function):
    """Autograd runs its backward pass only if the weight's gradient is asked for."""

    @staticmethod
    def forward(context, weight, x):
        context.save_for_backward(x)
        return weight.clone()

    @staticmethod
    def backward(context, dweight):
        (x,) = context.saved_tensors
        dw = x.new_empty(132, x.shape[1])
        norm_backward[(132,)](x, x, torch.empty_like(x), dw, len(x), "start")
        return dw.sum(0), None


def test_a_stray_address_on_the_way_to_a_weights_gradient_alone_is_found():
    def layer(x, weight):
        return Doubling.apply(x, Weighing.apply(weight, x.detach()), "")

    outcome = interpreted(layer, ROWS, torch.ones(1024), backward=True)
    assert outcome.verdict == "crashed", outcome.diagnosis
    assert "start = first * WIDTH" in outcome.cause


@pytest.mark.parametrize(("fault", "verdict"), [("", "passed"), ("values", "wrong")])
@pytest.mark.parametrize(
    ("total", "combine"),
    [
        (lambda rows: rows.mean(), "mean"),
        pytest.param(lambda rows: (rows / len(rows)).sum(), "mean", marks=pytest.mark.slow),
        pytest.param(lambda rows: (rows.sum(), rows.zero_())[0], "sum", marks=pytest.mark.slow),
    ],
    ids=["mean", "divided first", "cleared afterwards"],
)
def test_the_rows_of_a_loss_are_checked(total, combine, fault, verdict):
    outcome = interpreted(lambda x: total(summed(copied(x, fault))), ROWS, combine=combine)
    assert outcome.verdict == verdict, outcome.diagnosis
    assert "reduces" in outcome.diagnosis


STEPS = {
    "sort": lambda x: x.sort(descending=True).values,
    "softmax": lambda x: x.softmax(-1),
    "product": lambda x: x @ torch.eye(1024).flip(0),
    "cat": lambda x: torch.cat([x[:, 512:], -x[:, :512]], 1),
    "pad": lambda x: torch.nn.functional.pad(x[:, 1:], (1, 0), value=3),
    "transposes": lambda x: x.view(-1, 32, 32).transpose(1, 2).contiguous().view(x.shape),
    "in place": lambda x: x.mul_(3).add_(x.amax(1, keepdim=True)),
    "assignment": lambda x: x.index_fill(1, torch.tensor([3]), 1).roll(1, 1),
    "picks": lambda x: x[torch.arange(len(x))[:, None], torch.arange(1024).flip(0)],
    "columns": lambda x: x[:, -torch.arange(1024)],
    "tiles": lambda x: x[:, :256].repeat(1, 4).view(-1, 32, 32).tril(3).view(x.shape),
    "casts": lambda x: torch.where(x > 0, x.half().float(), 2),
}


@pytest.mark.parametrize("name", mostly_slow(STEPS, 2))
def test_heavy_steps_between_launches_are_followed(name):
    def chain(x, fault):
        return scaled(STEPS[name](copied(x, fault)), 2.0)

    def plain(x, _):
        return 2 * STEPS[name](x.clone())

    outcome = interpreted(chain, ROWS, "", reference=plain)
    assert outcome.verdict == "passed", outcome.diagnosis
    assert interpreted(chain, ROWS, "values").verdict == "wrong"


@pytest.mark.parametrize(("fault", "verdict"), [("", "unsupported"), ("signed", "crashed")])
@pytest.mark.parametrize(
    "launcher",
    [
        lambda x, fault: copied(x, fault) if not x.isnan().any() else None,
        pytest.param(
            lambda x, fault: copied(scaled(x, 0 * copied(x).max().item()), fault),
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda x, fault: copied(x, fault).numpy().copy(), marks=pytest.mark.slow),
    ],
    ids=["flag", "float", "afterwards"],
)
def test_a_value_that_the_launcher_reads_hides_no_address(launcher, fault, verdict):
    outcome = interpreted(launcher, ROWS, fault)
    assert outcome.verdict == verdict, outcome.diagnosis
    assert fault or len(outcome.sizes) == 5


@pytest.mark.slow
@pytest.mark.parametrize(("index", "verdict"), [(tl.int64, "passed"), (tl.int32, "crashed")])
def test_sequences_of_any_length_are_followed_through_their_table(index, verdict):
    @triton.jit
    def by_sequence(x, starts, out, INDEX: tl.constexpr):
        at = starts + tl.program_id(0)
        for row in range(tl.load(at).to(INDEX), tl.load(at + 1)):
            places = row * WIDTH + tl.arange(0, WIDTH)
            tl.store(out + places, tl.load(x + places))

    def copy(x):
        starts = torch.arange(0, len(x) + 50, 50, dtype=torch.int32).clamp(max=len(x))
        by_sequence[(len(starts) - 1,)](x, starts, out := torch.empty_like(x), index)
        return out

    outcome = interpreted(copy, ROWS)
    assert outcome.verdict == verdict, outcome.diagnosis


def test_a_refused_grid_says_from_where_and_what_to_widen():
    @triton.jit
    def by_batch(x, out, width):
        places = tl.program_id(1) * width + tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(out + places, tl.load(x + places))

    def copy(x):
        by_batch[(x.shape[1] // 256, len(x))](x, out := torch.empty_like(x), x.shape[1])
        return out

    outcome = interpreted(copy, ROWS)
    assert outcome.verdict == "refused"
    assert outcome.cause == "the grid's second axis is past 65,535 from N = 65,536"
    assert "widen axis 1 of input 0 from 1,024 to 65,536" in outcome.diagnosis
    assert interpreted(copy, lt.virtual((lt.N, 65536), "float32")).verdict == "crashed"
    # The smaller tensor reaches the boundary only behind the limit, and the larger one before it.
    pair = lt.virtual((lt.N, 65536), "float32"), lt.virtual((lt.N, 16384), "float32")
    outcome = interpreted(lambda large, small: (copy(large), copy(small)), *pair)
    assert outcome.verdict == "crashed", outcome.diagnosis


@pytest.mark.parametrize(("fault", "verdict"), [("", "passed"), ("unsigned", "wrong")])
def test_a_buffer_inside_the_launcher_passes_the_boundary(fault, verdict):
    def fused(x, weight):
        return summed(copied(x @ weight, fault))

    x, weight = lt.virtual((lt.N, 16), "float32"), torch.linspace(-1, 1, 2**14).view(16, 1024)
    outcome = interpreted(fused, x, weight, boundaries=[2**32])
    assert outcome.verdict == verdict, outcome.diagnosis
    assert any(2**22 < size.n < 2**23 for size in outcome.sizes)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "seconds"), [(0, 3), (0, 3600), (2**20, 3600)])
def test_the_timeout_bounds_the_whole_check_and_blames_nobody(rows, seconds):
    def dawdling(x):
        time.sleep(seconds if len(x) >= rows else 0)
        return scaled(x, 2.0)

    outcome = interpreted(dawdling, ROWS, timeout=10)
    assert outcome.verdict == "unsupported", outcome.diagnosis
    assert "time is up" in outcome.diagnosis
    assert outcome.seconds < 120

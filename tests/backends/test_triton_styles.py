"""Triton launchers and loops that are more than one program for each tile."""

import inspect
import pickle
import runpy

import numpy as np
import pytest
from test_triton import (
    EXAMPLES,
    ROWS,
    interpreted,
    planted_triton,
    scaled,
    summed,
    tl,
    torch,
    triton,
)

import largetensor as lt
from largetensor.engine.worker import pickling
from largetensor.model.resolution import Resolution

FLAT = lt.virtual((lt.N,), "float16")
pytestmark = pytest.mark.slow


@triton.jit
def in_turns(x, out, count, WIDE: tl.constexpr):
    first = planted_triton.offset_type(tl.program_id(0), WIDE) * 1024
    for start in range(first, count, tl.num_programs(0) * 1024):
        places = start + tl.arange(0, 1024)
        tl.store(out + places, tl.load(x + places, places < count) * 2, places < count)


@pytest.mark.parametrize(("wide", "verdict"), [(True, "passed"), (False, "crashed")])
def test_a_counter_that_overflows_on_its_last_step_goes_on(wide, verdict):
    def doubled(x):
        in_turns[(8,)](x, out := torch.empty_like(x), len(x), wide)
        return out

    outcome = interpreted(doubled, FLAT, expect=lambda x: 2 * x, boundaries=[lt.under(2**31)])
    assert outcome.verdict == verdict, outcome.diagnosis
    assert wide or "`for start in range(first" in outcome.cause


@pytest.mark.parametrize("rows", [2**20 + 77, 2**20 + 3, 40 * 132 + 50])
def test_the_last_turn_of_a_persistent_kernel_runs(rows):
    @triton.jit
    def wrong_at_the_end(x, out, rows):
        for row in range(tl.program_id(0), rows, tl.num_programs(0)):
            places = row * 1024 + tl.arange(0, 1024)
            is_right = (row < rows - 1) | (rows < 1000)
            tl.store(out + places, tl.where(is_right, tl.load(x + places), 0))

    def copy(x):
        wrong_at_the_end[(132,)](x, out := torch.empty_like(x), len(x))
        return out

    outcome = interpreted(copy, ROWS, expect=lambda x: x, boundaries=[], n=[rows])
    assert outcome.verdict == "wrong", outcome.diagnosis
    assert outcome.sizes[-1].programs_run < 132 / 2


def test_a_long_while_loop_is_skipped_through():
    @triton.jit
    def counting(x, out, count):
        place = tl.program_id(0).to(tl.int64)
        while place < count:
            tl.store(out + place, tl.load(x + place))
            place += 1

    def copy(x):
        counting[(1,)](x, out := torch.empty_like(x), len(x))
        return out

    outcome = interpreted(copy, FLAT, expect=lambda x: x)
    assert outcome.verdict == "passed", outcome.diagnosis


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("lost", [None, 1, 8])
def test_launches_on_the_chunks_of_a_tensor(in_place, lost):
    def doubled(x):
        out = x if in_place else torch.empty_like(x)
        for i, parts in enumerate(zip(x.split(2**18), out.split(2**18), strict=True)):
            if i != lost:
                scaled(parts[0], 2.0, parts[1])
        return None if in_place else out

    outcome = interpreted(doubled, ROWS, expect=lambda x: 2 * x, mutates=[0] * in_place)
    assert outcome.verdict == ("wrong" if lost else "passed"), outcome.diagnosis
    assert outcome.sizes[-1].programs_run < 400
    assert not outcome.sizes[-1].note


@pytest.mark.parametrize("programs", [None, 132])
def test_work_that_stops_short_does_not_pass_in_any_layout(programs):
    @triton.jit
    def two_columns(x, out, rows, done):
        for row in range(tl.program_id(0).to(tl.int64), done, tl.num_programs(0)):
            columns = tl.arange(0, 2)
            tl.store(out + columns * rows + row, tl.load(x + row * 1024 + columns))

    def transposed(x):
        done = min(len(x), 2**21 - 1)
        two_columns[(programs or done,)](x, out := x.new_empty(2, len(x)), len(x), done)
        return out

    outcome = interpreted(transposed, ROWS, expect=lambda x: x[:, :2].T)
    assert outcome.verdict == "wrong", outcome.diagnosis


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("is_discarded", [True, False])
def test_a_read_beside_a_tensor_gives_garbage_in_those_lanes_alone(shift, is_discarded):
    @triton.jit
    def shifted(x, out, count, SHIFT: tl.constexpr, DISCARDS: tl.constexpr):
        places = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
        values = tl.load(x + places + SHIFT, places < count)
        if DISCARDS:
            values = tl.where((places + SHIFT >= 0) & (places + SHIFT < count), values, 0)
        tl.store(out + places, values, places < count)

    def launcher(x):
        shifted[(triton.cdiv(len(x), 1024),)](
            x, out := torch.empty_like(x), len(x), shift, is_discarded
        )
        return out

    def expect(x):
        return np.pad(x.dense(), 1)[1 + shift :][: len(x)]

    outcome = interpreted(launcher, FLAT, expect=expect, boundaries=[2**13])
    assert outcome.verdict == ("passed" if is_discarded else "error"), outcome.diagnosis


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_casts_to_float8_round_to_the_nearest_and_saturate(dtype):
    @triton.jit
    def there_and_back(x, small, out):
        places = tl.arange(0, 2**16)
        narrow = tl.load(x + places).to(small.dtype.element_ty)
        tl.store(small + places, narrow)
        tl.store(out + places, narrow.to(tl.float32))

    def agrees(_):
        kind = getattr(torch, dtype)
        x = torch.arange(2**16).short().view(torch.bfloat16).nan_to_num()
        small, out = torch.empty(2**16, dtype=kind), torch.empty(2**16)
        there_and_back[(1,)](x, small, out)
        right = x.float().clamp(torch.finfo(kind).min, torch.finfo(kind).max).to(kind).float()
        return torch.tensor([torch.equal(small.float(), right), torch.equal(out, right)])

    outcome = interpreted(agrees, FLAT, expect=lambda _: np.ones(2, bool), boundaries=[2**13])
    assert outcome.verdict == "passed", outcome.diagnosis


def test_a_kernel_without_source_is_unsupported():
    def launcher(x):
        exec("def kernel(x): pass", names := {"tl": tl, "__name__": "generated"})
        triton.jit(names["kernel"])[(1,)](x)
        return x + 0

    outcome = interpreted(launcher, FLAT, expect=lambda x: x)
    assert outcome.verdict == "unsupported", outcome.diagnosis
    assert "cannot read the source of kernel" in outcome.diagnosis


def test_a_launcher_inside_a_custom_operator_is_followed():
    from triton_operators import greatest, negate

    x = lt.virtual((lt.N,), "int8")
    for wide, verdict in ((True, "passed"), (False, "wrong")):
        outcome = interpreted(
            lambda x, wide=wide: negate(negate(x, True), wide),
            x,
            expect=lambda x: x,
            boundaries=[2**32],
        )
        assert outcome.verdict == verdict, outcome.diagnosis
    for in_numpy in (False, True):
        outcome = interpreted(
            greatest, x, in_numpy, expect=lambda x, _: (-x).max(), boundaries=[2**26]
        )
        assert outcome.verdict == "unsupported", outcome.diagnosis


def test_the_kernels_of_the_gpu_check_compile_for_a_gpu_as_a_worker_gets_them(
    monkeypatch, tmp_path
):
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    def compiling(kernel, *inputs, grid, warmup, **options):
        signature = inspect.signature(kernel.fn)
        own = {name: value for name, value in options.items() if name in signature.parameters}
        given = signature.bind(*inputs, **own).arguments
        constants = {p.name: given[p.name] for p in kernel.params if p.is_constexpr}
        types = {k: "constexpr" if k in constants else mangle_type(v) for k, v in given.items()}
        source = triton.compiler.ASTSource(kernel, types, constants)
        compiled.append(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"])

    compiled, tuned = [], planted_triton.add_bias_kernel
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.JITFunction, "run", compiling)
    monkeypatch.setattr(tuned, "configs", tuned.configs[:1])
    example = runpy.run_path(str(EXAMPLES / "triton_softmax.py"))
    for name in ("softmax", "faulty_softmax"):
        pickle.loads(pickling._dumps(example[name]))(torch.ones(3, 3000).half())
    for planted in planted_triton.PLANTED.values():
        inputs = Resolution(planted.inputs, 131, 0, ()).arguments
        for wide in (True, False):
            planted.launcher(*(each.to("torch") for each in inputs), wide)
    assert len(compiled) == 12


@pytest.mark.parametrize(("wide", "verdict"), [(True, "passed"), (False, "crashed")])
def test_tensors_that_are_passed_in_a_table_of_addresses(wide, verdict):
    @triton.jit
    def grouped(x, table, WIDE: tl.constexpr):
        out = tl.load(table + tl.program_id(1)).to(tl.pointer_type(tl.float32))
        row, columns = tl.program_id(0), tl.arange(0, 1024)
        values = tl.load(x + row.to(tl.int64) * 1024 + columns)
        tl.store(out + planted_triton.offset_type(row, WIDE) * 1024 + columns, values)

    def copies(x):
        outs = [torch.empty_like(x) for _ in range(2)]
        grouped[(len(x), 2)](x, torch.tensor([each.data_ptr() for each in outs]), wide)
        return tuple(outs)

    outcome = interpreted(copies, ROWS, expect=lambda x: (x, x))
    assert outcome.verdict == verdict, outcome.diagnosis
    assert wide or "int32 overflow" in outcome.cause


def test_writers_are_not_run_where_there_are_too_many_to_finish():
    x = lt.virtual((lt.N, 2**15), "float32")
    outcome = interpreted(lambda x: summed(x).sum(), x, expect=lambda x: x.sum())
    assert outcome.verdict == "passed", outcome.diagnosis
    assert outcome.sizes[-1].programs_run < 100

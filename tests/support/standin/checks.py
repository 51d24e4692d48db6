"""Tests that need the stand-in GPU in their own process. test_gpu.py runs them."""

import ctypes
import dataclasses
import gc
import runpy
import time
from pathlib import Path

import cupy
import numpy as np
import planted_cuda
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import ragged_verdicts

import largetensor as lt
from largetensor.backends import Unsupported, get_backend
from largetensor.backends.operator_call import OperatorCall
from largetensor.catalog import operators
from largetensor.catalog.cases import cases_of
from largetensor.catalog.ops.creation import NEVER_REPEATS
from largetensor.catalog.ops.random import Distribution
from largetensor.engine.arguments import Arguments
from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.pipeline import run_case
from largetensor.engine.planning.sizer import Sizer
from largetensor.engine.targets.choose import parse_settings
from largetensor.engine.targets.cuda import sharing
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.engine.worker.client import Worker
from largetensor.memory.cuda import arrays, driver, formulas, kernels, mapping, placing
from largetensor.memory.cuda.gate import GpuGate
from largetensor.memory.cuda.tracing import Trace
from largetensor.model import closed_forms as closed
from largetensor.model.dtypes import DTYPES, ML_FLOATS, parse_dtype
from largetensor.model.errors import NoRoom
from largetensor.model.quantities import GIB, MIB
from largetensor.model.resolution import Resolution

GPU = driver.device(0)
SMALL = {"backend": "cupy", "boundaries": [2**15, 2**16]}


def statistic(name):
    gc.collect()
    function = getattr(ctypes.CDLL("libcuda.so.1"), f"standin_{name}")
    function.restype = ctypes.c_uint64
    return function()


def outcome_of(check, *arguments, **options):
    try:
        return check(*arguments, **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome


def aliased(virtual, n, boundaries=()):
    return Resolution(virtual, n, 0, boundaries, is_aliased=True).arguments


@pytest.fixture
def real_granules(monkeypatch):
    monkeypatch.setenv("STANDIN_GRANULE", str(2 * MIB))
    mapping.granularity.cache_clear()
    yield
    gc.collect()
    mapping.granularity.cache_clear()


def test_the_stand_in_enforces_the_rules_that_it_is_there_for():
    unit, properties = mapping.granularity(GPU), mapping._properties(GPU)
    base = int(GPU.call("cuMemAddressReserve", 8 * unit, unit, 0, 0))
    handle = GPU.call("cuMemCreate", 2 * unit, properties, 0)
    GPU.call("cuMemMap", base, 2 * unit, 0, handle, 0)
    for broken in (
        ("cuMemCreate", unit + 1, properties, 0),
        ("cuMemMap", base + 2 * unit + 512, 2 * unit, 0, handle, 0),
        ("cuMemMap", base + 2 * unit, 2 * unit, unit, handle, 0),
        ("cuMemMap", base + unit, 2 * unit, 0, handle, 0),
        ("cuMemMap", base + 7 * unit, 2 * unit, 0, handle, 0),
        ("cuMemUnmap", base, unit),
        ("cuMemAddressFree", base, 8 * unit),
        ("cuMemsetD8", base, 0, 1),  # before access is given
    ):
        with pytest.raises(driver.CudaError, match="INVALID_VALUE"):
            GPU.call(*broken)
    with pytest.raises(NoRoom):
        GPU.call("cuMemCreate", 2 * GIB, properties, 0)
    GPU.synchronize()
    GPU.call("cuMemUnmap", base, 2 * unit)
    GPU.call("cuMemRelease", handle)
    GPU.call("cuMemAddressFree", base, 8 * unit)


SHAPES = [(lt.N,), (lt.N, 50), (lt.N, 64), (3, lt.N), (lt.N, 7, 3), (40, lt.N)]


@settings(max_examples=15)
@given(st.sampled_from(SHAPES), st.sampled_from(DTYPES), st.integers(1, 90_000), st.booleans())
def test_both_tiers_hold_the_tensor_and_give_everything_back(shape, dtype, size, is_written):
    before = statistic("used"), statistic("ranges")
    row = np.prod([each for each in shape if each is not lt.N])
    x = aliased(lt.virtual(shape, dtype), max(1, int(size // row)), [2**15, 2**16])
    for placed in (placing.mocked(GPU, x.tensor, 1, is_written), placing.physical(GPU, x.tensor)):
        assert (np.asarray(placed) == x.dense()).all()
    del placed
    assert (statistic("used"), statistic("ranges")) == before


@pytest.mark.parametrize("shape", [(2**34,), (2**34 // 1001, 1001), (8960, 2**21), (3, 2**33)])
def test_an_input_of_any_shape_aliases_a_small_tile(real_granules, shape):
    x, before = aliased(lt.virtual((lt.N, *shape[1:]), "int8"), shape[0]), statistic("used")
    placed = placing.mocked(GPU, x.tensor, 1, is_written=False)
    assert statistic("used") - before < 256 * MIB
    for start in (0, 2**31 - 500, 2**32 - 500, 3 * 2**32 + 12345, x.size - 1000):
        got = arrays.download(GPU, placed.address + start, 1000, "int8")
        np.testing.assert_array_equal(got, x.tensor.at_flat(np.arange(start, start + 1000)))
    for outside in (-(2**31), -1, x.size + 2 * MIB):
        with pytest.raises(driver.CudaError):
            arrays.download(GPU, placed.address + outside, 1, "int8")


def test_running_out_of_memory_leaves_nothing_mapped(real_granules):
    before = statistic("used"), statistic("ranges")
    with pytest.raises(NoRoom, match="the GPU is out of memory"):
        placing.mocked(GPU, lt.virtual((2**31,), "int8").tensor, 1, is_written=True)
    assert (statistic("used"), statistic("ranges")) == before


VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x[1:, ::2], lambda x: x[1:]]


@settings(max_examples=60)
@given(st.sampled_from(DTYPES + ML_FLOATS), st.sampled_from(VIEWS), st.integers(0, 2**32))
def test_the_gpu_finds_the_damage_that_the_host_finds(dtype, view, seed):
    rng, dtype = np.random.default_rng(seed), parse_dtype(dtype)
    expected = lt.virtual((int(rng.integers(300, 9000)), int(rng.integers(1, 40))), dtype, seed=1)
    values = expected.dense()
    flat = values.reshape(-1)
    for _ in range(rng.integers(4)):
        start = rng.integers(flat.size)
        part = flat[start : start + rng.choice([1, 5, 20_000])]
        kind = rng.integers(4)
        if kind == 0:
            part.view(np.uint8)[...] = 0x7D
        elif kind == 1:
            part.view(np.uint8)[...] = rng.integers(0, 256, part.nbytes)
        else:  # on either side of the tolerance
            part.view(np.uint8)[:: dtype.itemsize] ^= rng.choice([1, 2, 64]).astype(np.uint8)
    rules = Rules(blank=0x7D, **({"rtol": 0, "atol": 0} if rng.integers(3) == 0 else {}))
    on_gpu = next(arrays.copies(GPU, [values])).viewed(view)
    host, gpu = (Comparison(x, view(expected), rules).damage for x in (view(values), on_gpu))
    assert (gpu.wrong.count, gpu.unwritten.count) == (host.wrong.count, host.unwritten.count)
    assert gpu.edges[:1] + gpu.edges[-1:] == host.edges[:1] + host.edges[-1:]
    if host.worst and host.worst.error < 1e37:
        assert gpu.worst[:2][host.worst.bound == 0] == pytest.approx(
            host.worst[:2][host.worst.bound == 0], rel=1e-3
        )


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint32", "float32", "float64"])
def test_ramps_and_indices_in_another_dtype_are_judged_by_value(dtype):
    count = 200_000
    expected = lt.formula((count,), "int64", lambda i: 3 * i + i % 7, period=7, step=21)
    values = (3 * np.arange(count) + np.arange(count) % 7).astype(dtype)
    np.testing.assert_array_equal(np.asarray(placing.physical(GPU, expected.tensor)), values)
    values[[70_001, count - 1]] += 1
    found = Comparison(next(arrays.copies(GPU, [values])), expected, Rules(any_index_dtype=True))
    assert (found.damage.count, found.damage.edges[0]) == (2, 70_001)


COUNT = formulas.LEAST_CELLS + 3
CURVES = {
    "float64 ramp": closed.arange(3, COUNT + 3, dtype="float64"),
    "float32 ramp": closed.arange(2**24, 2**24 + COUNT).astype("float32"),
    "window": lt.formula((COUNT,), "float64", lambda i: 0.5 - np.cos(2 * np.pi * i / COUNT) / 2),
    "branch": lt.formula((COUNT,), "float32", lambda i: np.where(i < 999, i, i - COUNT) / COUNT),
    "integers": lt.formula((COUNT // 7 + 1, 7), "int32", lambda i, j: (j - i * i) // 5 % -1009),
    "complex": lt.formula((COUNT,), "complex64", lambda i: 2 * np.exp(-2j * np.pi / COUNT * i)),
    "cosine": lt.formula((COUNT,), "float32", lambda i: np.cos(i.astype("float32") / 1000)),
    "derived": np.sqrt(lt.formula((COUNT,), "float32", lambda i: i)) * 2 + 1,
}


@pytest.mark.parametrize("name", CURVES)
def test_values_that_never_repeat_are_made_and_judged_on_the_gpu(name):
    expected, values = CURVES[name], CURVES[name].dense()
    placed = placing.mocked(GPU, expected.tensor, 1, is_written=False)
    assert np.asarray(placed).tobytes() == values.tobytes()
    values.reshape(-1)[[70_001, -1]] += 1000
    damaged = next(arrays.copies(GPU, [values]))
    before = statistic("uploaded") + statistic("downloaded")
    assert not Comparison(placed, expected, Rules()).damage.count
    found = Comparison(damaged, expected, Rules()).damage
    assert (found.count, found.edges[0], found.edges[-1]) == (2, 70_001, values.size - 1)
    assert statistic("uploaded") + statistic("downloaded") - before < values.nbytes / 50


@pytest.mark.parametrize(
    "function",
    [
        np.arctan,
        lambda i: np.abs(np.exp(1j * i) + 2),
        lambda i: np.arange(5.0)[i % 5] + i,
        lambda i: i if isinstance(i, np.ndarray) else -i,
    ],
    ids=["unknown function", "complex to real", "table", "another when traced"],
)
def test_any_other_formula_is_left_to_the_host(function):
    expected = lt.formula((COUNT,), "float64", function)
    assert formulas.Formula.of(expected.tensor, GPU) is None
    lt.assert_matches(get_backend("cupy").shared(expected.dense()), expected)


def test_the_catalogs_curves_all_compile():
    curves = [e for es in operators().values() for e in es if e.physical_only == NEVER_REPEATS]
    for entry in (*curves, *operators()["linspace"], *operators()["arange"]):
        inputs = Resolution(entry.inputs(entry.dtype), 2**21 + 3, 0, ()).arguments
        tensor = entry.expect(*inputs, **entry.options).tensor
        if tensor.dtype.kind != "i":
            assert (source := formulas.source_of(tensor, Trace())), entry.op
            assert kernels.compiled(source, (9, 0))


def test_rows_too_wide_for_a_flat_tile_are_filled_and_judged():
    x = lt.virtual((70, 80_001), "float32")
    placed = x.to("cupy")
    lt.assert_matches(placed, x)
    placed[61, 777] = 99
    with pytest.raises(AssertionError, match=r"first wrong element at \(61, 777\)"):
        lt.assert_matches(placed, x)


def test_a_tensor_is_not_copied_to_the_host_even_when_it_is_wrong():
    x = lt.virtual((2**23,), "int8")
    placed, before = x.to("cupy"), statistic("downloaded")
    lt.assert_matches(placed, x)
    with pytest.raises(AssertionError, match="8,388,608 of 8,388,608 elements wrong"):
        lt.assert_matches(placed, -x)
    assert statistic("downloaded") - before < x.nbytes / 100


def test_random_numbers_are_judged_on_the_gpu():
    values = np.random.default_rng(0).random(300_000, "float32")
    uniform, backend = Distribution(0, 1, 0.5), get_backend("cupy")
    uniform((backend.shared(values),), (len(values),))
    for where, value, complaint in (
        (slice(-100, None), np.nan, "lie outside"),
        (slice(2**17, None), 0, "are at most 0.5"),
        (slice(2**18, None), values[: len(values) - 2**18], "start again at offset 262144"),
    ):
        (damaged := values.copy())[where] = value
        with pytest.raises(AssertionError, match=complaint):
            uniform((backend.shared(damaged),), (len(values),))


def test_every_call_of_the_catalog_fits_the_installed_cupy():
    """Any other error than `Unsupported` is a name or a signature that CuPy does not have."""
    backend, called, lacking = get_backend("cupy"), set(), {}
    for choice in (c for op in operators() for c in cases_of(op, "broad", [backend])):
        if choice.why_unsupported:
            continue
        fn = OperatorCall(choice.entry.caller, "cupy")
        case = Case(fn, choice.entry.inputs(choice.dtype), settings=parse_settings("cupy", "cuda"))
        case.boundaries = [2**16]
        resolved = case.resolved(Sizer(case, Expectation()).control().n).arguments
        arguments = Arguments(case, resolved, 0, is_small=True)
        try:
            arguments.call(fn, arguments.for_kernel())
            called.add(choice.entry.op)
        except Unsupported as error:
            lacking[choice.entry.op] = str(error)
    assert all("ImportError" in reason for reason in lacking.values()), lacking
    assert len(called) > 300


# Each failure takes a fresh worker, so CI has some on either tier.
FAULTS = [
    pytest.param(name, tier, marks=[] if (i, j) in ((0, 0), (2, 1)) else [pytest.mark.slow])
    for i, name in enumerate(planted_cuda.PLANTED)
    for j, tier in ((0, "mocked"), (1, "physical"))
]


@pytest.mark.parametrize(("name", "tier"), FAULTS)
def test_a_planted_fault_is_the_verdict_and_its_twin_then_passes(name, tier):
    planted = planted_cuda.PLANTED[name]
    faulty, twin = (outcome_of(planted.check, is_twin, 16, tier=tier) for is_twin in (False, True))
    assert ragged_verdicts(faulty) == planted.verdicts.split(), faulty.diagnosis
    assert planted.cause.format(bits=16) in faulty.cause, faulty.diagnosis
    assert twin.verdict == "passed", twin.diagnosis
    assert twin.sizes[-1].gpu == "stand-in GPU 0"


def test_a_kernel_without_a_closed_form_writes_in_place_into_views_and_buffers():
    def kernel(x, out, view, weights):
        cupy.multiply(x, weights, out=out)
        cupy.negative(view, out=view)
        return cupy.sum(x, axis=1)

    x, parent = lt.virtual((lt.N, 50), "float32"), lt.virtual((lt.N, 100), "float32")
    inputs = x, lt.empty((lt.N, 50), "float32"), parent[:, ::2], np.arange(50, dtype="float32")
    lt.check(kernel, *inputs, mutates=[2], **SMALL)


def test_a_write_through_an_alias_and_an_output_from_the_pool_are_both_caught():
    def kernel(x):
        out = cupy.negative(x)
        if x.size < 2**19:
            return out
        x[x.size // 2] = 0
        return cupy.empty_like(x)

    x, options = lt.virtual((lt.N,), "int8"), {"backend": "cupy", "boundaries": [2**19]}
    lt.check(lambda x: cupy.negative(x), x, expect=lambda x: -x, **options)
    outcome = outcome_of(lt.check, kernel, x, expect=lambda x: -x, **options)
    assert "input 0 was changed" in outcome.diagnosis
    assert "output 0: first wrong element at (0,)" in outcome.diagnosis


def test_a_gpu_without_room_is_no_verdict_on_the_kernel():
    x = lt.virtual((lt.N,), "int8")
    options = {"expect": lambda x: x[-3:], "backend": "cupy", "boundaries": [2**31]}
    lt.check(lambda x: x[-3:].copy(), x, **options)  # the stand-in has 1 GiB
    outcome = outcome_of(lt.check, lambda x: x[-3:].copy(), x, tier="physical", **options)
    assert outcome.verdict == "no_room"
    assert "GiB of GPU memory, and the room is" in outcome.diagnosis
    assert "the free memory of the stand-in GPU 0" in outcome.diagnosis

    def greedy(x):
        return cupy.empty(x.size, "int8")[:0], x[-3:].copy()

    options["expect"] = lambda x: (None, x[-3:])
    outcome = outcome_of(lt.check, greedy, x, **options)
    assert [size.verdict for size in outcome.sizes] == ["passed", "no_room"], outcome.diagnosis


@pytest.mark.slow
def test_the_ledger_is_never_locked_while_a_worker_starts_or_loads_a_case(monkeypatch):
    is_locked, seen, attempt, call = False, [], GpuGate._try, Worker.call

    def locked(*arguments):
        nonlocal is_locked
        is_locked = True
        try:
            return attempt(*arguments)
        finally:
            is_locked = False

    def watched(worker, fn, *args, **options):
        if is_locked:
            seen.append(worker._process is not None and fn is sharing._query)
        return call(worker, fn, *args, **options)

    monkeypatch.setattr(sharing, "_SMALL_SHARE", 2**60)  # so that these sizes queue too
    monkeypatch.setattr(GpuGate, "_try", locked)
    monkeypatch.setattr(Worker, "call", watched)
    outcome = outcome_of(planted_cuda.PLANTED["signed_read"].check, False, 16)
    assert [size.verdict for size in outcome.sizes] == ["passed", "crashed", "crashed"]
    assert set(seen) == {True}


def test_a_kernel_that_would_take_hours_is_not_started():
    def slow(x):
        time.sleep(x.size / 2**26)
        return x[-3:].copy()

    x, settings = lt.virtual((lt.N,), "int8"), parse_settings("cupy", "cuda")
    case = Case(slow, (x,), lambda x: x[-3:], n=[2**39], boundaries=(), settings=settings)
    outcome = run_case(dataclasses.replace(case, is_paced=True))
    assert (outcome.verdict, "hours on this GPU" in outcome.diagnosis) == ("no_room", True)


def test_a_worker_outlives_what_a_gpu_library_loads_on_demand():
    def loading(x):
        if 2**15 < x.size < 2**16:
            cupy.loaded = np.ones(100 * MIB, "int8")
        return np.array([x.size < 2**16 or hasattr(cupy, "loaded")])

    lt.check(loading, lt.virtual((lt.N,), "int8"), expect=lambda _: np.array([True]), **SMALL)


def test_pools_are_empty_when_a_case_starts():
    def free_bytes(x):
        free = driver.device(0).free_bytes()
        cupy.empty(100 * MIB, "int8")
        return np.array([free > GIB - 50 * MIB])

    lt.check(free_bytes, lt.virtual((lt.N,), "int8"), expect=lambda _: np.array([True]), **SMALL)


@pytest.mark.slow
def test_a_variant_on_the_gpu_is_compared_with_one_on_the_host():
    on_host = lt.Variant(lambda x: np.exp(x), dtype="float64")
    right, wrong = (
        lt.Variant(f, backend="cupy") for f in (lambda x: cupy.exp(x), lambda x: cupy.expm1(x))
    )
    for x, options in (((lt.N, 8), {"boundaries": [2**16]}), ((9, 8), {})):
        lt.check_consistency([on_host, right], lt.virtual(x, "float32"), **options)
        with pytest.raises(lt.CheckFailed):
            lt.check_consistency([on_host, wrong], lt.virtual(x, "float32"), **options)


@pytest.mark.slow
def test_the_raw_kernel_example_at_real_size(monkeypatch):
    monkeypatch.setenv("STANDIN_GRANULE", str(2 * MIB))
    names = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/gpu/cupy_row_sums.py"))
    options = {"boundaries": [2**31], "budget": "3GiB"}  # on the host, each alias counts
    names["check"](names["row_sums"], **options)
    assert outcome_of(names["check"], names["faulty_row_sums"], **options).verdict == "crashed"

"""Scripts for failures on a GPU: PyTorch's and JAX's run on the CPU, and CuPy's on the stand-in."""

import dataclasses
import math
import os
import subprocess
import sys
import tracemalloc
import types

import numpy as np
import pytest
from catalog_cases import ENTRIES, case_of
from hypothesis import given, settings
from hypothesis import strategies as st
from small_checks import outcome_of

import largetensor as lt
from largetensor.api import keywords
from largetensor.backends import get_backend, viewed
from largetensor.backends.conversion import as_numpy
from largetensor.backends.spelling import Spelling
from largetensor.catalog.layouts import LAYOUTS
from largetensor.engine.gradients import cotangents
from largetensor.engine.gradients.backward import case_that_ran
from largetensor.engine.repro.script import script_of, smallest_failure
from largetensor.engine.targets.choose import choose_target
from largetensor.model.axis import Axis
from largetensor.model.dtypes import DTYPES, ML_FLOATS, parse_dtype
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import GIB, KIB, MIB
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

pytestmark = pytest.mark.usefixtures("in_process")

IS_ON_STAND_IN = "STANDIN_KERNELS" in os.environ
FLAT = lt.virtual((lt.N,), "int8")
WITHOUT_A_GPU = {
    "'cuda'": "'cpu'",
    '"gpu"': '"cpu"',
    "torch.cuda.synchronize()": "pass",
}


@pytest.fixture(scope="module", params=["cupy"] if IS_ON_STAND_IN else ["torch", "jax"])
def library(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A script sets variables."""
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.mark.skipif(IS_ON_STAND_IN, reason="this is that run")
def test_these_with_cupy_on_the_stand_in_gpu(gpu_environment):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cupy"]
    done = subprocess.run(command, env=gpu_environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def first(x, *others):
    return x


def gpu_case(library, *inputs, fn=first, tier="physical"):
    return keywords.case_of(
        fn, *inputs, backend=library, device="cuda", tier=tier, boundaries=[2**12]
    )


def moved(case, tier="mocked"):
    settings = dataclasses.replace(case.settings, target=choose_target(tier, "cuda"))
    return dataclasses.replace(case, settings=settings)


def crash(n, need_bytes=None):
    return SizeOutcome("past", n, n, Verdict.CRASHED, need_bytes=need_bytes)


def loaded(script):
    for words, instead in WITHOUT_A_GPU.items():
        script = script.replace(words, instead)
    variables = {"__name__": "script"}
    exec(script, variables)
    return variables


def assert_same_bits(built, tensor):
    got, wanted = as_numpy(built), tensor.dense()
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    assert got.tobytes() == wanted.tobytes()


@st.composite
def axes(draw):
    length = draw(st.integers(1, 60))
    places = st.lists(st.integers(0, length - 1), max_size=3)
    return Axis(length, draw(st.integers(1, 7)), draw(places), draw(places))


@settings(max_examples=12)
@given(st.lists(axes(), max_size=3), st.sampled_from(DTYPES + ML_FLOATS), st.integers(0, 99))
def test_any_tensor_is_built_exactly(library, chosen, dtype, seed):
    dtype = parse_dtype(dtype)
    if not get_backend(library).holds(dtype):
        dtype = parse_dtype("bfloat16")
    core = np.random.default_rng(seed).integers(0, 100, [axis.classes for axis in chosen])
    tensor = Tensor.from_core(chosen, np.asarray(core).astype(dtype))
    script = script_of(gpu_case(library, Virtual(tensor), FLAT), crash(1))
    # With tiles this small, a stretch takes several copies.
    assert_same_bits(loaded(script.replace("2**26", "20"))["x0"], tensor)


@pytest.mark.parametrize(("tier", "dtype"), [("mocked", "bfloat16"), ("physical", "float16")])
def test_an_image_is_built_as_its_tier_had_it(library, tier, dtype):
    case = gpu_case(library, lt.virtual((lt.N, 3, 70), dtype), tier=tier)
    (x,), _ = case.resolved(200).arguments
    script = script_of(case, crash(200))
    assert ("unpack(" in script) == (tier == "physical")
    assert_same_bits(loaded(script)["x0"], x.tensor)


@pytest.mark.parametrize("layout", [*LAYOUTS, "window"])
def test_a_view_keeps_its_place_in_its_parent(library, layout):
    if (library, layout) == ("torch", "reversed"):
        pytest.skip("PyTorch has no negative strides")
    whole = lt.virtual((150, 6), "int16")
    x = whole[7:, 1:4] if layout == "window" else Virtual(LAYOUTS[layout](whole.tensor))
    case = gpu_case(library, x, FLAT)
    tensor = case.resolved(1).arguments[0][0].tensor
    variables = loaded(script_of(case, crash(1)))
    assert_same_bits(variables["x0"], tensor)
    if library != "jax":  # whose arrays have no strides
        variables["x0_parent"][...] = get_backend(library).shared(
            places := np.arange(tensor.root.size, dtype="int16").reshape(tensor.root.shape)
        )
        np.testing.assert_array_equal(as_numpy(variables["x0"]), viewed(tensor, lambda _: places))


def into_buffer(x, out):
    out[:] = x
    if len(x) > 4096:
        out[-1:] = x[:1]


def test_a_buffer_starts_poisoned_and_is_the_output(library):
    if library == "jax":
        pytest.skip("its arrays cannot be written")
    inputs = FLAT, lt.empty((lt.N,), "int8")
    outcome = outcome_of(into_buffer, *inputs, expect=first, boundaries=[2**12])
    script = script_of(gpu_case(library, *inputs, fn=into_buffer), smallest_failure(outcome.sizes))
    variables = loaded(script)
    assert (as_numpy(variables["x1"]) == 0x7D).all()
    with pytest.raises(SystemExit, match="wrong at"):
        variables["main"]()
    loaded(script.replace("> 4096", "> 2**20"))["main"]()


def test_only_cores_and_the_checked_elements_pass_through_the_host(library, monkeypatch):
    n, case = 2**25, gpu_case(library, FLAT)
    (x,), _ = case.resolved(n).arguments
    elements = [{"at": [i], "expected": str(x.at(i)), "wrong": True} for i in range(n - 9, n)]
    failure = SizeOutcome("past", n, n, Verdict.WRONG)
    failure.mismatch = {"returned": 0, "shape": [n], "rtol": 0, "atol": 0}
    failure.mismatch |= {"dtype": "int8", "elements": elements}
    script = script_of(case, failure)
    tracemalloc.start()  # it sees NumPy's arrays, and no other library's
    try:
        variables = loaded(script)
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()

    kind, fetched = type(variables["x0"]), []

    def counting(method):
        return lambda self, *_: fetched.append(math.prod(self.shape)) or method(self)

    for name in {"torch": ["cpu", "numpy", "item"], "jax": ["item"], "cupy": ["get"]}[library]:
        monkeypatch.setattr(kind, name, counting(getattr(kind, name)))
    variables["np"] = types.SimpleNamespace(shape=np.shape)
    variables["main"]()
    assert fetched == [1, 1, 1]


def halved_gradient(x):
    frozen = x.detach() if hasattr(x, "detach") else __import__("jax").lax.stop_gradient(x)
    return x * 2 if len(x) <= 500 else x + frozen


def test_a_wrong_gradient_has_its_cotangent_built_there_too(library):
    if library == "cupy":
        pytest.skip("it has no gradients")
    x, options = lt.virtual((lt.N, 8), "bfloat16"), {"backend": library, "boundaries": [2**12]}
    sizes = outcome_of(halved_gradient, x, backward=True, **options).sizes
    failure = smallest_failure(sizes)
    case = case_that_ran(
        keywords.case_of(halved_gradient, x, backward=True, **options), sizes, failure
    )
    script = script_of(moved(case, tier="physical"), failure)
    assert script.count("= expand_on_gpu(") == 2
    with pytest.raises(SystemExit, match="wrong at"):
        loaded(script)["main"]()
    loaded(script.replace("<= 500", "<= 2**20"))["main"]()


@pytest.mark.parametrize("tier", ["mocked", "physical"])
@pytest.mark.parametrize("row", [(4096,), (16, 64, 64), (64, 56, 56), (8, 512, 64)], ids=str)
def test_the_shapes_of_models_fit_a_results_file(row, tier):
    pytest.importorskip("torch")
    inputs = [lt.virtual((lt.N, *row), "bfloat16") for _ in range(3)]
    inputs.append(cotangents.dense((lt.N, *row), inputs[0].dtype))
    script = script_of(gpu_case("torch", *inputs, tier=tier), crash(2**32 // math.prod(row) + 99))
    assert len(script) < 64 * KIB


def test_the_header_states_gpu_memory(library):
    case = gpu_case(library, lt.virtual((lt.N,), "int16"), FLAT)
    headers = [script_of(case, crash(4 * GIB, need)).splitlines()[0] for need in (GIB, 33 * GIB)]
    to_build = 20 if library == "jax" else 12
    assert headers == [f"# Needs at least {each} GiB of GPU memory." for each in (to_build, 33)]


def test_only_the_catalog_creates_tensors_on_the_gpu_by_default():
    pytest.importorskip("torch")
    entry = next(each for each in ENTRIES if each.op == "arange")
    assert "set_default_device" in script_of(moved(case_of(entry, backend="torch")), crash(9))
    assert "set_default_device" not in script_of(gpu_case("torch", FLAT), crash(9))


def test_a_backend_that_spells_no_gpu_builds_on_the_host(monkeypatch):
    pytest.importorskip("torch")
    plain = Spelling(("torch",), (), "torch.from_numpy({}).to('cuda')")
    monkeypatch.setattr(type(get_backend("torch")), "spelling", lambda *_: plain)
    script = script_of(gpu_case("torch", FLAT), crash(999))
    assert "x0 = expand(" in script
    assert "x0_tensor = torch.from_numpy(x0).to('cuda')" in script

"""GPU support without a GPU: on the stand-in driver, by compiling, and on the CPU libraries."""

import json
import os
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import standin
from hypothesis import given, settings
from hypothesis import strategies as st

import largetensor as lt
from largetensor.backends import Unsupported, get_backend
from largetensor.backends.operator_call import OperatorCall
from largetensor.catalog import operators, products_of
from largetensor.engine.adapter import configured
from largetensor.memory.cuda import dlpack, driver, kernels, mapping
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model import faults
from largetensor.model.resolution import Resolution
from largetensor.model.runs import runs

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "docs/examples/gpu"
PHYSICAL = ("run", "--tier=physical", "--boundaries=2^12", "--json=results.json")
without_driver = pytest.mark.skipif(not driver.missing_driver(), reason="this machine has a driver")


@pytest.fixture
def without(tmp_path):
    """Adds to an environment that a module is not installed."""

    def hiding(module, environment):
        (folder := tmp_path / "hiding").mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
        return {**environment, "PYTHONPATH": f"{folder}:{environment.get('PYTHONPATH', '')}"}

    return hiding


def results_in(folder):
    return json.loads((folder / "results.json").read_text())["results"]


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_the_stand_in_gpu(gpu_environment, marks):
    command = [sys.executable, "-m", "pytest", "-q", standin.FOLDER / "checks.py", "-m", marks]
    done = subprocess.run(command, env=gpu_environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("tier", ["mocked", "physical"])
def test_the_whole_catalog_passes_on_the_stand_in(gpu_environment, cli, tier):
    options = ("--backend=cupy", "--profile=broad", "--boundaries=2^17", f"--tier={tier}")
    done = cli("run", *options, env=gpu_environment)
    assert done.returncode == 0, done.output


@pytest.mark.slow
def test_a_rehearsal_of_the_gpu_check(gpu_environment, tmp_path):
    command = [
        ROOT / "ci/gpu-check",
        "--bits=16",
        "--libraries=cupy",
        "--broad=",
        "--json=results.json",
    ]
    environment = {**gpu_environment, "PYTHON": sys.executable}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert "0 failed, 0 parts incomplete" in done.stdout, done.stdout + done.stderr
    assert "met    MiB of GPU memory for a mocked input" in done.stdout
    found = {(each["id"], each["tier"]): each for each in results_in(tmp_path)}
    assert found["cuda-signed_read-faulty", "physical"]["verdict"] == "crashed"
    assert "met    reproducers that show their planted fault" in done.stdout
    assert "met    sizes without room that fit the card" in done.stdout
    assert found["argmax-flat-int8-cupy", "physical"]["verdict"] == "passed"


@pytest.mark.slow
def test_cupys_own_conventions_are_no_failure(gpu_environment, cli):
    cases = "choose", "sparse_csr_matrix", "sparse_to_csc", "bartlett"
    done = cli("run", *cases, "--backend=cupy", "--boundaries=2^20", env=gpu_environment)
    assert (done.returncode, "4 passed" in done.output) == (0, True), done.output


def test_pytorch_is_not_given_an_index_that_would_end_the_process():
    pytest.importorskip("torch")
    (entry,) = (each for each in operators()["take"] if each.variant == "raise")
    on_gpu, indices = types.SimpleNamespace(is_cuda=True), np.array([9])
    with pytest.raises(Unsupported, match="no mode raise on a GPU"):
        OperatorCall(entry.caller, "torch")(on_gpu, indices, indices)


def test_the_physical_tier_adds_cupy_where_there_is_a_gpu(gpu_environment, cli, tmp_path):
    done = cli(*PHYSICAL, "--strict", "negative-flat", env=gpu_environment)
    assert done.returncode == 0, done.output
    found = [(r["backend"], r["device"], r["verdict"]) for r in results_in(tmp_path)]
    assert found == [("numpy", "cpu", "passed"), ("cupy", "cuda", "passed")]


@pytest.mark.slow
def test_workers_share_the_visible_gpus(gpu_environment, cli, tmp_path):
    environment = {**gpu_environment, "STANDIN_DEVICES": "4", "CUDA_VISIBLE_DEVICES": "3,1"}
    done = cli(
        *PHYSICAL,
        "--strict",
        "-n2",
        "negative-flat",
        "abs",
        "argmax-flat",
        "sum-flat",
        env=environment,
    )
    assert done.returncode == 0, done.output
    found = results_in(tmp_path)
    assert {(r["backend"], r["device"]) for r in found} == {("numpy", "cpu"), ("cupy", "cuda")}
    assert {r["sizes"][-1]["gpu"] for r in found} == {"", "stand-in GPU 3", "stand-in GPU 1"}


def test_a_strict_run_fails_if_a_gpu_goes_unused(gpu_environment, cli, without):
    done = cli(*PHYSICAL, "--strict", "negative-flat", env=without("cupy", gpu_environment))
    assert done.returncode == 1, done.output
    assert "a GPU is present, and nothing ran on it: the cupy backend needs cupy" in done.stderr
    assert "the cupy backend needs cupy" in done.stdout


OBSTACLES = {
    "no driver": ("there is no CUDA driver", None, None),
    "no device": ("there is no CUDA device: the driver finds none, with CUDA_VISIBLE", None, ""),
    "no bindings": ("GPU memory needs cuda-bindings", "cuda.bindings.driver", "0"),
}


def obstructed(name, gpu_environment, without):
    _, module, visible = OBSTACLES[name]
    if visible is None:
        return dict(os.environ)
    environment = {**gpu_environment, "CUDA_VISIBLE_DEVICES": visible}
    return without(module, environment) if module else environment


@without_driver
@pytest.mark.parametrize("name", OBSTACLES)
def test_each_obstacle_is_its_own_skip_reason(name, gpu_environment, without, monkeypatch):
    for key, value in obstructed(name, gpu_environment, without).items():
        monkeypatch.setenv(key, value)
    with pytest.raises(lt.CheckSkipped, match=OBSTACLES[name][0]):
        lt.check(abs, lt.virtual((lt.N,), "int8"), backend="cupy")


@without_driver
@pytest.mark.slow
@pytest.mark.parametrize("name", OBSTACLES)
def test_doctor_names_each_obstacle(name, gpu_environment, without, cli):
    environment = obstructed(name, gpu_environment, without)
    done = cli("doctor", env=without("cupy", environment) if name == "no driver" else environment)
    assert f"no  cuda: {OBSTACLES[name][0]}" in done.stdout
    assert ("no  cupy: not installed" in done.stdout) == (name == "no driver")


@pytest.mark.slow
def test_a_library_that_is_merely_imported_needs_no_gpu():
    cupy = pytest.importorskip("cupy")
    x = lt.virtual((lt.N,), "int8")
    lt.check(lambda x: cupy.get_array_module(x).negative(x), x, boundaries=[2**16])


@pytest.mark.slow
def test_nor_does_it_change_the_current_gpu(gpu_environment):
    script = (
        "import sys; from largetensor.backends import get_backend;"
        "backend = get_backend('cupy'); backend.select(get_backend('cupy', 'cuda:1').gpu);"
        "backend.prepare(backend.settings()); print(sys.modules['standin_cupy']._state.ordinal)"
    )
    environment = {**gpu_environment, "STANDIN_DEVICES": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"


def test_devices_are_named_in_any_letter_case_and_unknown_ones_are_refused():
    pytest.importorskip("torch")
    assert get_backend("torch", "CUDA:1").device == "cuda:1"
    assert get_backend("torch").device == "cpu"
    for backend, device in (("numpy", "cuda"), ("torch", "cuda:-1"), ("torch", "gpu")):
        with pytest.raises(lt.UsageError, match=f"unknown {backend} device"):
            get_backend(backend, device)


def cuda_sources():
    import planted_cuda

    yield kernels.SOURCE.read_text()
    yield planted_cuda.source(32)
    yield from (
        planted_cuda.source(32, p.narrow, p.unsigned) for p in planted_cuda.PLANTED.values()
    )
    example = runpy.run_path(str(EXAMPLES / "cupy_row_sums.py"))["SOURCE"]
    yield from (example.replace("INDEX", each) for each in ("int", "long long"))


def test_every_cuda_source_compiles_with_nvrtc(gpu_environment):
    holders = (
        p
        for top in ("largetensor", "docs", "ci", "tools", "benchmarks")
        for p in (ROOT / top).rglob("*.*")
    )
    holders = [
        p.name
        for p in holders
        if p.suffix in (".py", ".cu", ".md") and "__global__" in p.read_text()
    ]
    assert sorted(holders) == ["cupy_row_sums.py", "formulas.py", "kernels.cu", "planted_cuda.py"]
    for source in cuda_sources():
        assert kernels.compiled(source, (9, 0)).startswith(b"\x7fELF")
    with pytest.raises(driver.CudaError, match="undefined"):
        kernels.compiled("__global__ void f() { g(); }", (9, 0))


def test_the_planted_endless_loop_survives_a_gpu_compiler(gpu_environment):
    """A store to volatile memory must stay, and the branch back to it with it."""
    import planted_cuda

    nvrtc, source = driver.bindings("nvrtc"), planted_cuda.source(32, "COUNTER")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"loop.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 0, [])
    nvrtc.nvrtcGetPTX(program, code := bytes(nvrtc.nvrtcGetPTXSize(program)[1]))
    assert re.search(rb"(\$L__\w+):[^$]*st\.volatile\.global[^$]*bra(\.uni)?\s+\1;", code)


def test_the_pytorch_example_on_the_cpu():
    pytest.importorskip("torch")
    names = runpy.run_path(str(EXAMPLES / "torch_label_scores.py"))
    names["check"](names["label_scores"], "cpu", boundaries=[2**31])
    with pytest.raises(lt.CheckFailed, match=r"wrong past 2\^31"):
        names["check"](names["faulty_label_scores"], "cpu", boundaries=[2**31])


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "bfloat16", "float8_e4m3fn"])
def test_a_library_takes_and_gives_arrays_by_dlpack_without_a_copy(library, dtype, monkeypatch):
    """The capsule is a GPU's in all but its device type."""
    pytest.importorskip(library)
    monkeypatch.setattr(dlpack, "CUDA", 1)
    backend, device = get_backend(library), types.SimpleNamespace(ordinal=0)
    values = lt.virtual((6, 5), dtype).to("numpy")
    for view in (values, values.T):
        given = backend.from_device(DeviceArray(device, view))
        np.testing.assert_array_equal(backend.to_numpy(given), view)
        back = dlpack.imported(given, view.dtype, device)
        assert (back.address, back.shape, back.strides) == (
            view.ctypes.data,
            view.shape,
            view.strides,
        )


@pytest.mark.parametrize(
    ("library", "changes", "in_tf32"),
    [
        ("torch", {}, {"conv"}),
        ("torch", {"matmul precision": "high"}, {"conv", "matmul"}),
        ("torch", {"cuda matmul precision": "tf32", "cuDNN": False}, {"conv", "matmul"}),
        ("torch", {"cuDNN TF32": False}, set()),
        ("jax", {}, {"conv", "matmul"}),
        ("jax", {"jax_default_matmul_precision": "highest"}, set()),
        ("cupy", {}, set()),
    ],
)
def test_tf32_follows_the_capability_and_the_setting(library, changes, in_tf32, monkeypatch):
    pytest.importorskip(library)
    on_host, on_gpu = get_backend(library), get_backend(library, "cuda")
    with configured(on_host, changes):
        for capability, expected in (((7, 5), set()), ((8, 0), in_tf32)):
            gpu = types.SimpleNamespace(capability=capability)
            monkeypatch.setattr(driver, "device_named", lambda _, gpu=gpu: gpu)
            used = {op: on_gpu.arithmetic(products_of(op)) for op in ("conv", "matmul", "exp")}
            assert {op for op, each in used.items() if each.products == "tfloat32"} == expected


@pytest.mark.parametrize("code", [226, 700, 710, 721, 810, 911])
def test_an_error_that_ends_the_context_is_a_fault(monkeypatch, code):
    error = pytest.importorskip("cuda.bindings.driver").CUresult(code)
    monkeypatch.setattr(driver, "bindings", lambda: types.SimpleNamespace(f=lambda: (error,)))
    with pytest.raises(driver.DeviceFault, match=error.name):
        driver._call("f")


def test_mig_slices_are_told_apart_under_the_older_bindings(monkeypatch):
    def uuid(byte):
        return lambda _: (0, types.SimpleNamespace(bytes=bytes([byte] * 16)))

    older = types.SimpleNamespace(
        cuDeviceGet=lambda ordinal: (0, ordinal),
        cuDeviceTotalMem=lambda _: (0, 2),
        cuDeviceGetName=lambda *_: (0, b"slice"),
        cuDeviceGetUuid=uuid(1),
        cuDeviceGetUuid_v2=uuid(2),
    )
    monkeypatch.setattr(driver, "bindings", lambda: older)
    monkeypatch.setattr(driver.Device, "attribute", lambda *_: 0)
    assert driver.Device(0).identify().uuid == "02" * 16


@pytest.mark.parametrize("strides", [(), [], None])
def test_a_result_of_no_dimensions_is_an_array_on_the_gpu(strides):
    scalar = DeviceArray.at(None, 2**40, (), strides, np.dtype("float32"), None)
    assert (scalar.shape, scalar.address, scalar.nbytes) == ((), 2**40, 4)


@settings(max_examples=10)
@given(st.sampled_from([(50,), (1001,), (7, 3), (2**20,), (4096,)]), st.integers(0, 99))
def test_an_aliased_input_is_small_and_still_shows_a_wrap_in_a_reduction(row, seed):
    n = 2**34 // int(np.prod(row)) + 3
    x = Resolution(lt.virtual((lt.N, *row), "int8"), n, seed, (), is_aliased=True).arguments
    pieces = list(mapping.pieces_of(runs(x.tensor), 2**21, -(-x.size // 2**21)))
    assert sum(each.granules for each in pieces) == -(-x.size // 2**21)
    assert sum({each.key or each.start: each.granules for each in pieces}.values()) <= 128
    last = np.arange(x.size - int(np.prod(row)), x.size)
    for fault in (faults.wrapped, faults.without_tail):
        assert fault(x.tensor, 2**32).at_flat(last).max() != x.tensor.at_flat(last).max()

"""A sample of every feature, for each library. `ci/versions libraries` runs it on their oldest
and newest releases, choosing by `-k LIBRARY`, and fails on a skip."""

import functools
import importlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import largetensor as lt
from largetensor.backends import get_backend

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
HAS_STAND_IN = "STANDIN_KERNELS" in os.environ
ON_HOST = ["numpy", "torch", "jax", "mxnet"]
BYTES = lt.virtual((lt.N, 50), "int8")
ROWS = lt.virtual((lt.N, 16), "float32")
SMALL = [2**15, 2**16]
CATALOG_CASES = ["negative-flat", "take-last_rows", "max-flat", "argmax-flat", "concatenate"]


def on(*names):
    return pytest.mark.parametrize("library", names, indirect=True)


every_backend = on(*(["cupy"] if HAS_STAND_IN else ON_HOST))


@pytest.fixture
def library(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def check(library):
    return functools.partial(lt.check, backend=library, boundaries=SMALL, strict=True)


def negate(x):
    return x * -1  # the stand-in for CuPy has no `-x`


def wrapping_negate(x):
    """The rows from 2^11 on are those from the start."""
    result = negate(x)
    if len(x) <= 2**11:
        return result
    rest = len(x) - 2**11
    if hasattr(result, "at"):
        return result.at[2**11 :].set(result[:rest])
    result[2**11 :] = negate(x[:rest])
    return result


def failure_of(check, *arguments, **options):
    with pytest.raises(lt.CheckFailed) as failure:
        check(*arguments, **options)
    return failure.value.outcome


def run_script(path):
    return subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=300)


@every_backend
@pytest.mark.parametrize("tier", ["mocked", "physical"])
def test_a_closed_form(check, tier):
    check(negate, BYTES, expect=np.negative, tier=tier)


@on(*ON_HOST)
def test_at_full_size(check):
    outcome = check(negate, BYTES, expect=np.negative, boundaries=[2**32])
    assert outcome.sizes[-1].elements > 2**32


@every_backend
def test_the_row_oracle(check):
    check(lambda x, weight: x * weight, ROWS, np.arange(16, dtype="float32"))
    assert failure_of(check, wrapping_negate, ROWS).verdict == "wrong"


@every_backend
def test_combine(check):
    check(lambda x: x.sum(0), ROWS, combine="sum")
    assert failure_of(check, lambda x: x[: 2**11].sum(0), ROWS, combine="sum").verdict == "wrong"


@on("numpy", "torch", "jax")
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_in_a_transposed_view(check, library, dtype):
    x = lt.virtual((16, lt.N), dtype).T
    x = x.astype(dtype) if library == "jax" else x  # it cannot share the view
    check(lambda x: x[1:], x, expect=lambda x: x[1:])


@on("torch", "jax", "mxnet")
def test_gradients(check):
    check(lambda x: x * x, ROWS, backward=True, gradcheck=True)


@every_backend
def test_consistency(library):
    variants = {
        "double": lt.Variant(lambda x: x * 4 * 0.5, dtype="float64"),
        "product": lambda x: x * 2,
    }
    options = {"backend": library, "boundaries": SMALL, "strict": True}
    lt.check_consistency(variants, ROWS, **options)
    with pytest.raises(lt.CheckFailed, match="triple"):
        lt.check_consistency({**variants, "triple": lambda x: x * 3}, ROWS, **options)


@every_backend
def test_find_limit(library):
    options = {"expect": np.negative, "backend": library, "boundaries": SMALL}
    assert lt.find_limit(wrapping_negate, ROWS, **options) == 2**11 + 1


@every_backend
def test_a_planted_fault_and_its_script(check, tmp_path):
    outcome = failure_of(check, wrapping_negate, ROWS, expect=np.negative, dump=tmp_path)
    assert outcome.verdict == "wrong"
    assert "first wrong element at (2048, 0)" in outcome.diagnosis
    (script,) = tmp_path.glob("*.py")
    assert run_script(script).returncode == 1
    script.write_text(script.read_text().replace("<= 2 ** 11", "<= 2 ** 30"))
    mended = run_script(script)
    assert mended.returncode == 0, mended.stderr


@every_backend
def test_catalog_cases(library, cli, tmp_path):
    options = [f"--backend={library}", "--boundaries=2^17", "--strict", "--json=results.json"]
    done = cli("run", *CATALOG_CASES, *options)
    assert done.returncode == 0, done.output
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert len(results) >= len(CATALOG_CASES)
    assert {result["verdict"] for result in results} == {"passed"}


@on(*ON_HOST)
def test_exec(library, cli):
    module = {"jax": "jax.numpy", "mxnet": "mxnet.numpy"}.get(library, library)
    source = f"import {module} as xp; print(int(xp.ones((2**10, 2**20), dtype=xp.int8).max()))"
    done = cli("exec", "--budget=900MiB", "--", sys.executable, "-c", source)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.output
    assert "mocked 1" in done.stderr


@on(*ON_HOST)
def test_mocked_memory(library, python):
    python(f"""
        x = lt.virtual((2**22 + 1, 50), "int8")
        with lt.mocked_memory("128MiB"):
            lt.assert_matches(-x.to({library!r}), -x)
    """)


@on("torch")
def test_settings_reach_the_worker(check):
    torch = importlib.import_module("torch")

    def state():
        return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32

    backend = get_backend("torch")
    before = backend.settings()
    try:
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.allow_tf32 = False
        assert backend.in_tf32() - {"tl.dot"} == {"matmul"}
        check(lambda x: x * (state() == ("high", False)), ROWS, expect=lambda x: x)
    finally:
        backend.prepare(before)


@on("torch")
def test_inductor(check):
    torch = importlib.import_module("torch")

    @torch.compile(fullgraph=True, dynamic=True, options={"cpp.threads": 1})
    def kernel(x):
        return x * 2 if torch.compiler.is_compiling() else x

    check(kernel, ROWS, expect=lambda x: x * 2, timeout=600)


@on("torch")
def test_a_compiled_module_and_its_gradients(check):
    torch = importlib.import_module("torch")
    layers = torch.nn.Sequential(torch.nn.Softmax(1), torch.nn.Tanh())
    check(torch.compile(layers, backend="aot_eager"), ROWS, reference=layers, backward=True)


@on("jax")
def test_jit_in_both_modes(check, tmp_path):
    jax = importlib.import_module("jax")
    wide = lt.virtual((lt.N,), "int64")
    check(jax.jit(lambda x: x + 2**40), wide, expect=lambda x: x + 2**40, backend="jax_x64")
    kernel = jax.jit(lambda x, k: x[:, :k] * (len(x) < 2**11), static_argnums=1)
    failure_of(check, kernel, ROWS, 3, expect=lambda x, k: x[:, :k], dump=tmp_path)
    (script,) = tmp_path.glob("*.py")
    script.write_text(script.read_text().replace("< 2 ** 11", "< 2 ** 30"))
    mended = run_script(script)
    assert mended.returncode == 0, mended.stderr


@on("jax")
def test_only_the_sparse_operators_need_scipy(library, python):
    python("""
        import sys, jax.scipy.linalg, jax.scipy.special
        sys.modules["scipy.sparse"] = None
        from largetensor.backends import get_backend
        operators = get_backend("jax").operators
        assert "take" in operators and "sparse_dot" not in operators
    """)


@on("numba")
def test_njit(library):
    example = runpy.run_path(str(EXAMPLES / "numba_relu.py"))
    check = functools.partial(example["check"], boundaries=[2**31], strict=True)
    check(example["relu"])
    assert failure_of(check, example["faulty_relu"]).verdict == "wrong"


@on("triton")
def test_the_interpreter_on_every_planted_fault(library):
    with lt.pretend_gpu():  # the autotuner of Triton 3.3 looks for one
        faults = importlib.import_module("planted_triton").PLANTED
    for name, planted in faults.items():
        check = functools.partial(planted.check, device="interpreter", strict=True)
        check(True)
        assert f"# {name}" in failure_of(check, False).cause


def test_cupy_on_the_stand_in_gpu(request):
    if HAS_STAND_IN:
        planted = next(iter(importlib.import_module("planted_cuda").PLANTED.values()))
        assert planted.cause.format(bits=16) in failure_of(planted.check, False, 16).cause
        assert planted.check(True, 16).verdict == "passed"
        return
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", __file__, "-k", "cupy"]
    environment = request.getfixturevalue("gpu_environment")
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout

"""A failure in Triton's interpreter has a script for a GPU. Here it runs on the simulated one."""

import os
import subprocess
import sys

import pytest

import largetensor as lt
from largetensor.api import keywords
from largetensor.engine.pipeline import run_case
from largetensor.engine.repro.reproduction import reproduction
from largetensor.model.outcome import SizeOutcome

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

INDEX = tl.constexpr(tl.uint16)
SCALE = torch.full((1,), 2.0)
SIMULATED = """\
import runpy, sys
from largetensor.backends.triton import start_interpreter
start_interpreter()
runpy.run_path(sys.argv[1], run_name="__main__")"""


@triton.jit
def start_of(row, WIDTH: tl.constexpr):
    return (row * WIDTH).to(INDEX).to(tl.int32)


@triton.autotune([triton.Config({"WIDTH": 1024}, num_warps=n) for n in (2, 8)], key=["rows"])
@triton.heuristics({"IS_SCALED": lambda given: given["scale"] is not None})
@triton.jit(do_not_specialize=["rows"])
def scaling(x, y, scale, rows, IS_SCALED: tl.constexpr, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, WIDTH)
    values = tl.load(x + start_of(row, WIDTH) + columns)
    tl.store(y + row * WIDTH + columns, values * tl.load(scale) if IS_SCALED else values)


def scaled(x):
    assert x.is_cuda
    scaling[(len(x),)](x, y := torch.empty_like(x), SCALE, len(x))
    return y


class Doubled(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(context, x):
        return 2 * x

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        return scaled(gradient)


def case_of(fn, **options):
    rows = lt.virtual((lt.N, 1024), "float32")
    on = {"backend": "torch", "device": "interpreter", "boundaries": [2**16]}
    return keywords.case_of(fn, rows, **on, **options)


def test_the_script_defines_the_kernel_and_puts_every_tensor_on_the_gpu():
    crash = lt.Outcome(lt.Verdict.CRASHED, sizes=[SizeOutcome("", 99, 99, lt.Verdict.CRASHED)])
    script = reproduction(case_of(scaled), crash)["reproducer"]
    assert "largetensor" not in script
    assert script.count(".to('cuda')") == 2
    for words in ("@triton.autotune(", "num_warps=8", "WIDTH: tl.constexpr", "cuda.synchronize()"):
        assert words in script


@pytest.mark.slow
@pytest.mark.parametrize(("fn", "backward"), [(scaled, False), (Doubled.apply, True)])
def test_the_script_fails_until_the_kernel_is_mended(fn, backward, tmp_path):
    case, path = case_of(fn, backward=backward), tmp_path / "script.py"
    fields = reproduction(case, run_case(case))
    assert "reproducer" in fields, fields
    for index, words in (("tl.uint16", "wrong at"), ("tl.int64", "correct")):
        path.write_text(fields["reproducer"].replace("tl.uint16", index))
        environment = {**os.environ, "TRITON_INTERPRET": "1"}
        command = [sys.executable, "-c", SIMULATED, path]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.stdout + done.stderr).startswith(words), done.stderr


@pytest.mark.slow
def test_the_scripts_kernel_compiles_for_a_gpu(tmp_path, monkeypatch):
    from runpy import run_path

    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    crash = lt.Outcome(lt.Verdict.CRASHED, sizes=[SizeOutcome("", 99, 99, lt.Verdict.CRASHED)])
    script = reproduction(case_of(scaled), crash)["reproducer"]
    (path := tmp_path / "script.py").write_text(script.replace("'cuda'", "'cpu'"))
    kernel, constants = run_path(str(path))["scaling"].fn.fn, {"IS_SCALED": True, "WIDTH": 1024}
    types = dict.fromkeys(("x", "y", "scale"), "*fp32") | {"rows": "i32"}
    source = triton.compiler.ASTSource(
        kernel, types | dict.fromkeys(constants, "constexpr"), constants
    )
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]

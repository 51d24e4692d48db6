"""The recipe for a kernel library's pull requests, run with its own commands."""

import re
import shlex
import sys
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "ci/recipes/kernel-library.yml"
KERNELS = """
    import torch, triton, triton.language as tl
    CAPABILITY = torch.cuda.get_device_capability()

    @triton.jit
    def _double(x, y, WIDTH: tl.constexpr):
        offsets = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
        tl.store(y + offsets, 2 * tl.load(x + offsets))

    def double(x):
        assert x.shape[1] == 4096
        y = torch.empty_like(x)
        _double[(len(x),)](x, y, 4096)
        return y
"""
SMALL_TEST = """
    import torch, lib
    def test_double():
        x = torch.randn(4, 4096, device="cuda")
        assert torch.equal(lib.double(x), 2 * x)
"""


@pytest.mark.slow
def test_the_emitted_checks_run_without_a_gpu_and_catch_a_new_bug(
    cli, write, tmp_path, monkeypatch
):
    pytest.importorskip("triton")
    recipe = RECIPE.read_text()
    folder = re.search(r"CHECKS: (\S+)", recipe)[1]
    scan = re.search(r"largetensor (scan .*) -- pytest tests", recipe)[1].replace("PACKAGE", "lib")
    job = re.search(r"run: largetensor (.*)", recipe)[1].replace("$CHECKS", folder)
    job = shlex.split(job.replace("-n auto", "-n 1"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    write("lib/__init__.py", KERNELS)
    write("tests/conftest.py", "import torch\ntorch.zeros(1, device='cuda')")
    write("tests/test_small.py", SMALL_TEST)

    done = cli(*shlex.split(scan), "--", sys.executable, "-m", "pytest", "tests")
    assert done.returncode == 0, done.output
    done = cli(*job)
    assert done.returncode == 0, done.output
    write("lib/__init__.py", KERNELS.replace(".to(tl.int64)", ""))
    assert cli(*job).returncode == 1
    assert "int32 overflow" in (tmp_path / "largetensor-nightly/summary.md").read_text()

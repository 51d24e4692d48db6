"""A seeded sample of the mutation measure. `python -m benchmarks.mutants` runs all of it."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE = 8


def has_float16():
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-march=native", "-xc", "-c", "-", "-o", f"{folder}/half.o"]
        try:
            return not subprocess.run(command, input=b"_Float16 x;", capture_output=True).returncode
        except FileNotFoundError:
            return False


def test_a_sample_of_mutants_is_caught_and_their_twins_pass(tmp_path):
    if not has_float16():
        pytest.skip("needs a C compiler with _Float16")
    path = tmp_path / "mutants.json"
    options = [f"--sample={SAMPLE}", "--seed=0", "--jobs=1", f"--json={path}"]
    command = [sys.executable, "-m", "benchmarks.mutants", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    output = done.stdout + done.stderr
    assert path.exists(), output

    results = json.loads(path.read_text())
    checked = [each for each in results["mutants"].values() if each["check"]]
    assert len(checked) == SAMPLE, output
    assert not results["wrong_twins"], output
    assert {each["verdict"] for each in results["twins"].values()} == {"passed"}, output
    assert done.returncode == 0, output

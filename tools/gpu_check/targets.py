"""Measures the GPU's targets, and writes them as the environment of a results file."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cupy
from planted_cuda import PLANTED
from summary import target

import largetensor as lt
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.memory.cuda import driver, filling, placing
from largetensor.model.runs import runs
from largetensor.report.json_format import write_results
from largetensor.report.recording import environment

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from measuring import MIB, best_seconds


def bandwidths(gpu, bits):
    """Each in the tensor's bytes a second, over those of a copy from device to device."""
    x = lt.virtual((2**bits + 3,), "int8")
    source, target = (placing.physical(gpu, x.tensor) for _ in range(2))

    def copy():
        gpu.call("cuMemcpyDtoD", target.address, source.address, x.nbytes)
        gpu.synchronize()

    def fill():
        for run in runs(x.tensor):
            filling.fill_run(gpu, target.address + run.offset, run, 1)
        gpu.synchronize()

    def verify():
        assert not Comparison(target, x, Rules()).damage.count

    copying, *others = best_seconds(copy, fill, verify, rounds=5)
    for name, seconds in zip(("fill", "verify"), others, strict=True):
        detail = f"{x.nbytes / seconds / 1e9:.0f} GB/s against {x.nbytes / copying / 1e9:.0f}"
        yield f"{name} over the copy bandwidth ({detail})", copying / seconds, ">=", 0.5


def mocked_input(gpu, bits):
    before = gpu.free_bytes()
    x = lt.virtual((2 ** (bits + 2),), "int8")
    placed = placing.mocked(gpu, x.tensor, 0, is_written=False)
    used = before - gpu.free_bytes()
    assert not Comparison(placed, x, Rules()).damage.count
    yield f"MiB of GPU memory for a mocked input of 2^{bits + 2} elements", used / MIB, "<=", 512


def warm_case(gpu, bits):
    for tier in ("mocked", "physical"):
        options = {"backend": "cupy", "tier": tier, "boundaries": [2**bits], "expect": lambda x: -x}
        x = lt.virtual((lt.N,), "int8")
        times = [lt.check(lambda x: cupy.negative(x), x, **options).seconds for _ in range(3)]
        yield f"seconds for a warm {tier} case of 2^{bits} elements", min(times[1:]), "<=", 2


def reproducer(gpu, bits):
    """The script of a planted fault must show it, and leave the tensors on the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(lt.CheckFailed):
            PLANTED["wrapped_read"].check(False, bits, dump=folder)
        (script,), began = Path(folder).glob("*.py"), time.monotonic()
        with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, text=True) as run:
            said, usage = run.stderr.read(), os.wait4(run.pid, 0)[2]
    print(said)
    yield "reproducers that show their planted fault", int(said.startswith("wrong at")), ">=", 1
    seconds = time.monotonic() - began
    yield f"MiB of host memory for it, in {seconds:.0f} s", usage.ru_maxrss / 1024, "<=", 2048


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int)
    parser.add_argument("--json", type=Path)
    options, gpu = parser.parse_args(), driver.device(0)
    about = environment({"cupy": cupy.__version__}, 0)
    about |= {"gpu": gpu.describe()._asdict(), "targets": []}
    for measure in (bandwidths, mocked_input, warm_case, reproducer):
        about["targets"] += [target(*each) for each in measure(gpu, options.bits)]
        write_results(options.json, about | {"is_whole": measure is reproducer}, [])


if __name__ == "__main__":
    main()

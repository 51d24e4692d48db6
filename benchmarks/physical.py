"""The physical tier's targets. They take up to 10 GiB; arguments choose the operators to run."""

import statistics
import sys
import tracemalloc

import numpy as np
from measuring import GIB, MIB, Targets, best_seconds, watched_run

import largetensor as lt
from largetensor.memory.reservations import Gate
from largetensor.model import closed_forms
from largetensor.model.runs import fill
from largetensor.report.json_format import result_from_json

SIZE = 2 * GIB
TENSORS = {
    "int8 (N,)": lt.virtual((SIZE - 1,), "int8"),
    "int8 (N, 50)": lt.virtual((SIZE // 50, 50), "int8"),
    "float32 (N, 4096)": lt.virtual((SIZE // 4 // 4096, 4096), "float32"),
    "float16 (N, 128256)": lt.virtual((SIZE // 2 // 128256, 128256), "float16"),
    "int64 ramp": closed_forms.arange(0, SIZE // 8),
}


def fill_and_verify(targets, name, tensor, memory, source):
    array = memory[: tensor.nbytes].view(tensor.dtype).reshape(tensor.shape)
    steps = {
        "fill": lambda: fill(array, tensor.tensor),
        "verify": lambda: lt.assert_matches(array, tensor),
    }
    memcpy, *seconds = best_seconds(lambda: np.copyto(memory, source), *steps.values())
    for step, taken in zip(steps, seconds, strict=True):
        detail = f"{SIZE / taken / 1e9:.1f} GB/s, memcpy {SIZE / memcpy / 1e9:.1f} GB/s"
        targets.at_most(f"{step} {name}, against memcpy", taken / memcpy, 2, "x", detail)
    tracemalloc.start()
    for action in steps.values():
        action()
    targets.at_most(
        "  memory beyond the tensor", tracemalloc.get_traced_memory()[1] / MIB, 256, " MiB"
    )
    tracemalloc.stop()


def bandwidth(targets):
    with Gate().reserved(2 * SIZE + 256 * MIB):
        memory, source = np.ones(SIZE, np.uint8), np.ones(SIZE, np.uint8)
        for name, tensor in TENSORS.items():
            fill_and_verify(targets, name, tensor, memory, source)


def predictions(targets, operators):
    run = watched_run(*operators, "--tier=physical", "--max-memory=10GiB", "-n4")
    detail = f"{len(run.results)} cases in {run.seconds:.0f} s"
    targets.at_most("four workers together", run.all_processes / GIB, 10, " GiB", detail)
    results = map(result_from_json, run.results)
    ran = [size for result in results for size in result.large_sizes if size.seconds]
    ratios = [size.need_bytes / max(size.peak_bytes, 1) for size in ran]
    targets.at_most(
        "measured against predicted, at worst", 1 / min(ratios), 1, "x", f"{len(ran)} runs"
    )
    targets.at_most("predicted against measured, median", statistics.median(ratios), 1.25, "x")


if __name__ == "__main__":
    targets = Targets()
    bandwidth(targets)
    predictions(targets, sys.argv[1:])
    sys.exit(targets.missed > 0)

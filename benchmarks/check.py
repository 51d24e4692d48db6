"""The targets of a row-wise `lt.check` at the default boundaries, each with a cold worker."""

import ctypes
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import psutil
from measuring import MIB, Targets, real_memory

import largetensor as lt

SOURCE = """
#include <math.h>
#include <stdint.h>

void negate(const int8_t *x, int8_t *restrict out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = -x[i];
}

void rms_norm(const float *x, const float *weight, float *restrict out, int64_t rows,
              int64_t width) {
    for (; rows--; x += width, out += width) {
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < width; i++) squares += x[i] * x[i];
        float scale = 1 / sqrtf(squares / width + 1e-6f);
        for (int64_t i = 0; i < width; i++) out[i] = x[i] * scale * weight[i];
    }
}
"""


def pointers(*arrays):
    return [ctypes.c_void_p(each.ctypes.data) for each in arrays]


def check_negate(library):
    def negate(x):
        out = np.empty_like(x)
        library.negate(*pointers(x, out), ctypes.c_int64(x.size))
        return out

    lt.check(negate, lt.virtual((lt.N, 4096), "int8"), strict=True)


def check_rms_norm(library):
    def rms_norm(x, weight):
        out = np.empty_like(x)
        library.rms_norm(*pointers(x, weight, out), *map(ctypes.c_int64, x.shape))
        return out

    weight = np.random.default_rng(0).normal(size=4096).astype(np.float32)
    lt.check(rms_norm, lt.virtual((lt.N, 4096), "float32"), weight, strict=True)


CHECKS = {"int8 C kernel": (check_negate, 5), "float32 rms_norm": (check_rms_norm, 20)}


def written_to_disk(process):
    try:
        return process.io_counters().write_bytes
    except psutil.Error:
        return 0


def measure(name, library_path):
    (check, most_seconds), memory, written = CHECKS[name], 0, 0
    started = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(check, ctypes.CDLL(library_path))
        while wait([running], timeout=0.2).not_done:
            workers = psutil.Process().children(recursive=True)
            memory = max(memory, sum(real_memory(each.pid) for each in workers))
            written = max(written, sum(map(written_to_disk, workers)))
        running.result()
        seconds = time.perf_counter() - started
    targets = Targets()
    targets.at_most(name, seconds, most_seconds, " s")
    targets.at_most("  its worker's memory, NumPy included", memory / MIB, 512, " MiB")
    # Less than one 2 MiB chunk, which leaves room for the worker's log.
    targets.at_most("  written to disk", written / MIB, 1, " MiB")
    return targets.missed


def measure_all():
    with tempfile.TemporaryDirectory() as folder:
        path, flags = f"{folder}/kernels.so", ["-O3", "-march=native", "-fopenmp-simd"]
        command = ["cc", *flags, "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        # A process each, so that neither inherits a warm worker.
        runs = [subprocess.run([sys.executable, __file__, name, path]) for name in CHECKS]
    return any(run.returncode for run in runs)


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[1:]) if sys.argv[1:] else measure_all())

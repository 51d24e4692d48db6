"""The time of default checks, against the release that ran one size for each boundary.

The target on the clock is for 2 idle cores.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import Targets

RELEASE = "21b0fb0"
MOST_PROCESSOR_TIME, MOST_CLOCK_TIME = 2.5, 1.25
ROOT = Path(__file__).parent.parent
HEADER = "import numpy as np, largetensor as lt; from largetensor import N, virtual\n"
CHECKS = {
    "int8 negative, flat": "lt.check(np.negative, virtual((N,), 'int8'), expect=np.negative)",
    "int8 negative, rows of 1000": "lt.check(np.negative, virtual((N, 1000), 'int8'))",
    "int8 mask, rows of 1024": "lt.check(lambda x: x != 0, virtual((N, 1024), 'int8'))",
    "int8 planes": "lt.check(np.abs, virtual((8, N, 12, 80), 'int8'), expect=np.abs)",
    "int8 sum": "lt.check(np.sum, virtual((N,), 'int8'), expect=np.sum)",
    "int8 argmax": "lt.check(np.argmax, virtual((N,), 'int8'), expect=np.argmax)",
    "float32 maximum, combined": "lt.check(np.max, virtual((N, 50), 'float32'), combine='max')",
    "float32 clamp, in place": (
        "lt.check(lambda x: np.clip(x, -6, 6, out=x), virtual((N, 4096), 'float32'), mutates=[0])"
    ),
    "float16 gather": (
        "lt.check(lambda t, i: t[i], virtual((N, 512), 'float16'),"
        " lt.indices((64,), 'int32', into=N), expect=lambda t, i: t[i])"
    ),
    "PyTorch softmax": (
        "lt.check(lambda x: x.softmax(-1), virtual((N, 4096), 'float32'), backend='torch')"
    ),
}


def seconds(source, tree):
    """Processor time of a script and its workers, and time on the clock."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = {**os.environ, "PYTHONPATH": str(tree)}
    subprocess.run([sys.executable, "-c", HEADER + source], check=True, cwd=tree, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return used, time.perf_counter() - started


def compare(targets, name, old, new, most):
    targets.at_most(name, new / old, most, " times", f"{new:.1f} s against {old:.1f} s")


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE, "largetensor"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        for tree in (released, ROOT):  # so that neither pays for compiling
            subprocess.run([sys.executable, "-m", "compileall", "-q", f"{tree}/largetensor"])
            seconds("lt.check(abs, virtual((N,), 'int8'), n=[1000])", tree)
        for name, source in CHECKS.items():
            used, clock = zip(seconds(source, released), seconds(source, ROOT), strict=True)
            compare(targets, f"{name}: processor", *used, MOST_PROCESSOR_TIME)
            if "torch" not in source:
                compare(targets, f"{name}: clock", *clock, MOST_CLOCK_TIME)
    sys.exit(targets.missed > 0)

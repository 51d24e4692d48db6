"""The processor time of default checks, against the release that ran one size for each boundary."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import Targets

RELEASE, MOST = "21b0fb0", 2.5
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


def processor_seconds(source, tree):
    """Of a script and its workers."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = {**os.environ, "PYTHONPATH": str(tree)}
    subprocess.run([sys.executable, "-c", HEADER + source], check=True, cwd=tree, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE, "largetensor"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        for tree in (released, ROOT):  # so that neither pays for compiling
            subprocess.run([sys.executable, "-m", "compileall", "-q", f"{tree}/largetensor"])
            processor_seconds("lt.check(abs, virtual((N,), 'int8'), n=[1000])", tree)
        for name, source in CHECKS.items():
            old, new = (processor_seconds(source, tree) for tree in (released, ROOT))
            targets.at_most(name, new / old, MOST, " times", f"{new:.1f} s against {old:.1f} s")
    sys.exit(targets.missed > 0)

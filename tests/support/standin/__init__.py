"""A GPU for tests that have none: a stand-in driver, and the real CuPy computing with NumPy."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from largetensor.memory.cuda import kernels

FOLDER = Path(__file__).parent
PLANTED = FOLDER.parents[2] / "tools/planted_faults"
_COMPILE = ["g++", "-std=c++20", "-O1", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC"]


def module_of(source, folder):
    """The path of a CUDA source, compiled for the CPU."""
    target = Path(folder, hashlib.sha256(source.encode()).hexdigest()[:16] + ".so")
    if not target.exists():
        names = re.findall(r"__global__ void\s+(\w+)", source)
        text = source + "".join(f"\nSTANDIN_KERNEL({name})" for name in names)
        made = target.with_suffix(f".{os.getpid()}")
        command = [*_COMPILE, "-include", FOLDER / "device.h", "-xc++", "-", "-o", made]
        subprocess.run([*command, "-Wl,-Bsymbolic"], input=text, text=True, check=True)
        made.replace(target)
    return target


def build(folder):
    """The environment in which a process has the stand-in GPU."""
    driver = ["-Wl,-soname,libcuda.so.1", FOLDER / "driver.cpp", "-o", Path(folder, "libcuda.so.1")]
    subprocess.run([*_COMPILE, "-O0", "-Wall", "-Werror", *driver], check=True)
    Path(folder, "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(
            map(str, filter(None, [FOLDER, FOLDER.parent, PLANTED, os.environ.get("PYTHONPATH")]))
        ),
        "STANDIN_KERNELS": str(module_of(kernels.SOURCE.read_text(), folder)),
        "STANDIN_GRANULE": "4096",
        "LARGETENSOR_RESERVATIONS": str(Path(folder, "reservations")),
    }

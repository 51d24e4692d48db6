"""What the benchmarks share. Memory is read from /proc here, apart from the product's own meter."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

MIB, GIB = 2**20, 2**30
COMMAND = (sys.executable, "-m", "largetensor")


def largetensor(*arguments):
    """Runs the command, and gives what it printed."""
    return subprocess.check_output([*COMMAND, *map(str, arguments)])


def best_seconds(*actions, rounds=3):
    """The actions take turns, so that each sees the same machine."""
    best = [float("inf")] * len(actions)
    for _ in range(rounds):
        for i, action in enumerate(actions):
            started = time.perf_counter()
            action()
            best[i] = min(best[i], time.perf_counter() - started)
    return best


def real_memory(pid):
    """PSS, page tables, and the memfd pages that nothing maps."""
    with contextlib.suppress(OSError):
        folder = Path(f"/proc/{pid}")
        text = (folder / "smaps_rollup").read_text() + (folder / "status").read_text()
        size = {name: int(kib) * 1024 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", text)}
        files = (fd for fd in (folder / "fd").iterdir() if "memfd:" in str(fd.readlink()))
        unmapped = sum(fd.stat().st_blocks * 512 for fd in files) - size.get("Pss_Shmem", 0)
        return size.get("Pss", 0) + size.get("VmPTE", 0) + max(0, unmapped)
    return 0


class Run(NamedTuple):
    seconds: float
    largest_process: int
    all_processes: int
    results: list


def watched_run(*arguments):
    """`largetensor run`, with the peaks of its processes' real memory."""
    with tempfile.TemporaryDirectory() as folder:
        path, largest, total = Path(folder, "results.json"), 0, 0
        command = [*COMMAND, "run", *arguments, f"--json={path}"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                family = psutil.Process(run.pid).children(recursive=True)
                sizes = [real_memory(each.pid) for each in (run, *family)]
                largest, total = max(largest, *sizes), max(total, sum(sizes))
                time.sleep(0.2)
        seconds, results = time.perf_counter() - started, json.loads(path.read_text())["results"]
    if run.returncode:
        failed = (
            each["diagnosis"] for each in results if each["verdict"] not in ("passed", "no_room")
        )
        sys.exit("\n".join([f"largetensor run exited with {run.returncode}", *failed]))
    return Run(seconds, largest, total, results)


class Targets:
    def __init__(self):
        self.missed = 0

    def at_most(self, name, value, limit, unit="", detail=""):
        self.missed += value > limit
        mark = "met   " if value <= limit else "MISSED"
        print(f"{mark} {name}: {value:.3g}{unit} (at most {limit:g}{unit}) {detail}", flush=True)

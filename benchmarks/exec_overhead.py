"""How much `largetensor exec` slows programs without large allocations. Target: under 5%.

A shared machine's speed drifts by far more than that from one run to the next. So each program runs
with and without `exec` at once, on one core, where both meet the same drift, and reports its own
processor time. The launch, timed by the clock, is added to that. The guard runs beside the program,
so its time is shown apart: only a program that keeps every core busy pays for it."""

import argparse
import os
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

from measuring import COMMAND

TARGET = 1.05
EXEC = [*COMMAND, "exec", "--"]
REPORT = """
import resource
usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
print(sum(usage.ru_utime + usage.ru_stime for usage in usages))
"""
PROGRAMS = {
    "Python objects": """
import json
rows = [{"id": i, "name": "x" * (i % 900), "tags": list(range(i % 50))} for i in range(2000)]
for _ in range(200):
    assert len(json.loads(json.dumps(rows))) == 2000
""",
    "small NumPy arrays": """
import numpy as np
x = np.arange(2000.0)
for _ in range(400_000):
    (x * 2 + 1).sum()
""",
    "small reads and writes": """
import os, tempfile
with tempfile.TemporaryFile() as file:
    for _ in range(1_000_000):
        os.pwrite(file.fileno(), b"x" * 600, 0)
        os.pread(file.fileno(), 600, 0)
""",
}


class Seconds(NamedTuple):
    own: float  # as the program printed it
    total: float  # with all that ran around it


def finish(process: subprocess.Popen[bytes]) -> Seconds:
    assert process.stdout
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Seconds(float(printed), usage.ru_utime + usage.ru_stime)


def side_by_side(source: str, rounds: int) -> list[tuple[Seconds, ...]]:
    """Each round's seconds without and with `exec`."""
    command = [sys.executable, "-c", source + REPORT]

    def one_round() -> tuple[Seconds, ...]:
        both = [
            subprocess.Popen(each, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            for each in (command, EXEC + command)
        ]
        return tuple(map(finish, both))

    return [one_round() for _ in range(rounds)]


def elapsed(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

    launch = min(elapsed([*EXEC, "true"]) for _ in range(4 * rounds))
    print(f"launch: {1000 * launch:.0f} ms by the clock, once")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    pairs = side_by_side("import os; os.system('seq 1000 | xargs -n1 true')", rounds)
    added = median(mocked.own - plain.own for plain, mocked in pairs)
    print(f"each process: {added:.2f} ms, on top of {median(p.own for p, _ in pairs):.2f} ms")
    worst = 0.0
    for name, source in PROGRAMS.items():
        pairs = side_by_side(source, rounds)
        ratios = [(mocked.own + launch) / plain.own for plain, mocked in pairs]
        print(
            f"{name}: {median(plain.own for plain, _ in pairs):.2f} s plain, "
            f"ratio {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}), "
            f"without the launch {median(m.own / p.own for p, m in pairs):.3f}, "
            f"with the guard on the same core {median(m.total / p.total for p, m in pairs):.3f}"
        )
        worst = max(worst, median(ratios))
    met = worst < TARGET
    print(f"worst ratio {worst:.3f}, target under {TARGET}: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

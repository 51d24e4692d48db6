"""How much `largetensor exec` slows programs without large allocations. Target: under 5%.

Each program runs with and without it in turns. The whole command is timed, launch included.
On a busy machine, use --cpu: it counts the processor time of all processes, the launcher's too."""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable

TARGET = 1.05
EXEC = [sys.executable, "-m", "largetensor", "exec", "--"]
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


Clock = Callable[[], float]


def processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def side_by_side(command: list[str], rounds: int, clock: Clock) -> tuple[float, float]:
    """The best of each, since other load only ever adds time."""

    def seconds(command: list[str]) -> float:
        started = clock()
        subprocess.run(command, check=True, capture_output=True)
        return clock() - started

    pairs = [(seconds(command), seconds([*EXEC, *command])) for _ in range(rounds)]
    return min(plain for plain, _ in pairs), min(mocked for _, mocked in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="processor time instead of elapsed time")
    arguments = parser.parse_args()
    how = arguments.rounds, processor_time if arguments.cpu else time.perf_counter

    plain, mocked = side_by_side(["true"], *how)
    launch = mocked - plain
    print(f"launch: {1000 * launch:.0f} ms, once")
    plain, mocked = side_by_side(["sh", "-c", "seq 1000 | xargs -n1 true"], *how)
    print(f"each process: {mocked - launch - plain:.2f} ms, on top of {plain:.2f} ms")
    worst = 0.0
    for name, source in PROGRAMS.items():
        plain, mocked = side_by_side([sys.executable, "-c", source], *how)
        print(f"{name}: {plain:.2f} s plain, {mocked:.2f} s under exec, ratio {mocked / plain:.3f}")
        worst = max(worst, mocked / plain)
    met = worst < TARGET
    print(f"worst ratio {worst:.3f}, target under {TARGET}: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

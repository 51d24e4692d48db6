"""How much `largetensor exec` slows programs without large allocations. Target: under 5%.

Each program runs with and without it in turns. The whole command is timed, launch included."""

import argparse
import subprocess
import sys
import time

TARGET = 1.05
EXEC = [sys.executable, "-m", "largetensor", "exec", "--"]
PROGRAMS = {
    "Python objects": """
import json
rows = [{"id": i, "name": "x" * (i % 900), "tags": list(range(i % 50))} for i in range(2000)]
for _ in range(700):
    assert len(json.loads(json.dumps(rows))) == 2000
""",
    "small NumPy arrays": """
import numpy as np
x = np.arange(2000.0)
for _ in range(800_000):
    (x * 2 + 1).sum()
""",
    "small reads and writes": """
import os, tempfile
with tempfile.TemporaryFile() as file:
    for _ in range(5_000_000):
        os.pwrite(file.fileno(), b"x" * 600, 0)
        os.pread(file.fileno(), 600, 0)
""",
}


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def side_by_side(command: list[str], rounds: int) -> tuple[float, float]:
    """The best of each, since other load only ever adds time."""
    pairs = [(seconds(command), seconds([*EXEC, *command])) for _ in range(rounds)]
    return min(plain for plain, _ in pairs), min(mocked for _, mocked in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

    plain, mocked = side_by_side(["true"], 2 * rounds)
    print(f"launch: {1000 * (mocked - plain):.0f} ms, once")
    plain, mocked_loop = side_by_side(["sh", "-c", "seq 1000 | xargs -n1 true"], rounds)
    print(f"each process: {mocked_loop - mocked - plain:.2f} ms, on top of {plain:.2f} ms")
    worst = 0.0
    for name, source in PROGRAMS.items():
        plain, mocked = side_by_side([sys.executable, "-c", source], rounds)
        print(f"{name}: {plain:.2f} s plain, {mocked:.2f} s under exec, ratio {mocked / plain:.3f}")
        worst = max(worst, mocked / plain)
    print(
        f"worst ratio {worst:.3f}, target under {TARGET}: {'met' if worst < TARGET else 'missed'}"
    )
    return int(worst >= TARGET)


if __name__ == "__main__":
    sys.exit(main())

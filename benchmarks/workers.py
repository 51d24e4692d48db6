"""Two workers against one on the quick profile. It needs two idle cores.

Arguments go to `largetensor run`.
"""

import sys
import tempfile
from pathlib import Path

from measuring import Targets, best_seconds, largetensor

SPEED_UP = 1.7


def running(*arguments):
    return lambda: largetensor("run", "--seed=1", *sys.argv[1:], *arguments)


def main():
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        one, *twos = best_seconds(
            running(f"--json={results}"),
            running("-n2"),
            running("-n2", f"--baseline={results}"),
            rounds=1,
        )
    for name, two in zip(("two workers", "two workers with a baseline"), twos, strict=True):
        detail = f"{one / two:.2f} times as fast: {two:.0f} s against {one:.0f} s"
        targets.at_most(name, two / one, 1 / SPEED_UP, " of one's time", detail)
    return targets.missed > 0


if __name__ == "__main__":
    sys.exit(main())

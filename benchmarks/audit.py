"""An audit's targets, from its results files: `python benchmarks/audit.py [RESULTS ...]`.

Without one it times NumPy's broad profile on two workers, less factorisations and random numbers.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from measuring import MIB, Targets, largetensor

from largetensor.catalog import families
from largetensor.report.merging import merged
from largetensor.report.reading import read_results

JUDGED = ("passed", "wrong", "crashed", "refused")


def operators_outside(*names):
    return {entry.op for family, entries in families() if family not in names for entry in entries}


def measure(targets, name, results):
    judged = [each for each in results if each.verdict in JUDGED]
    supported = {each.op for each in results} & operators_outside("random")
    without = sorted(supported - {each.op for each in judged})
    if supported:
        share, detail = 100 * len(without) / len(supported), " ".join(without)
        targets.at_most(f"{name}, of {len(supported)} operators no verdict", share, 5, "%", detail)
    if judged:
        largest = max(judged, key=lambda each: each.peak_bytes)
        peak = largest.peak_bytes / MIB
        targets.at_most(f"{name}, the most memory of a case", peak, 512, " MiB", largest.id)
    if timed := [each for each in judged if each.kernel_seconds]:
        own = statistics.median(each.seconds / each.kernel_seconds - 1 for each in timed)
        targets.at_most(f"{name}, own time over the kernel's in the median case", own, 1)


def main(targets, paths):
    sets = defaultdict(list)
    for each in merged([read_results(Path(path)) for path in paths]).results:
        if each.tier == "mocked" and each.verdict != "unsupported":
            sets[each.operator_set].append(each)
    for name, results in sets.items():
        measure(targets, name, results)
    return targets.missed > 0


if __name__ == "__main__":
    targets = Targets()
    if sys.argv[1:]:
        sys.exit(main(targets, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        recorded, started = Path(folder, "results.json"), time.perf_counter()
        chosen = sorted(operators_outside("random", "factorisations"))
        largetensor("run", "--profile=broad", "-n2", "--seed=1", f"--json={recorded}", *chosen)
        targets.at_most("NumPy's broad profile", (time.perf_counter() - started) / 60, 45, " min")
        sys.exit(main(targets, [recorded]))

"""How even 8 shards are, by recorded durations: `python benchmarks/shards.py [RESULTS]`.

Without a results file it records NumPy's broad profile first, which takes most of an hour.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import Targets, largetensor

SHARDS = 8


def longest_over_mean(content, *more):
    settings = content["environment"]["settings"]
    seconds = {each["id"]: each["seconds"] for each in content["results"]}
    chosen = [f"--{name}={settings[name]}" for name in ("backend", "profile", "tier")]
    loads = []
    for i in range(1, SHARDS + 1):
        rows = json.loads(largetensor("list", *chosen, f"--shard={i}/{SHARDS}", *more, "--json"))
        loads.append(sum(seconds.get(case, 0) for row in rows for case in row["cases"]))
    return max(loads) / statistics.fmean(loads), sum(loads)


def main(path):
    content, targets = json.loads(Path(path).read_bytes()), Targets()
    balanced, total = longest_over_mean(content, f"--baseline={path}")
    detail = f"of {total:.0f} s; {longest_over_mean(content)[0]:.2f} times without durations"
    name = f"the longest of {SHARDS} shards against the mean"
    targets.at_most(name, balanced, 1.15, " times", detail)
    return targets.missed > 0


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(main(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        recorded = Path(folder, "results.json")
        largetensor("run", "--profile=broad", "-nauto", "--seed=1", f"--json={recorded}")
        sys.exit(main(recorded))

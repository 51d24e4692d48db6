"""Checks each entry forward and backward, and compares the verdicts and costs with the targets."""

import argparse
import fnmatch
import json
import statistics
import sys
from pathlib import Path

import psutil

from benchmarks.measuring import MIB, Targets
from largetensor.engine.worker.pool import retire_idle_workers

from .entries import ENTRIES

_VERDICTS = ("passed", "wrong", "crashed", "refused")


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="such as 'liger-*:forward'")
    parser.add_argument("--results", type=Path, help="a file to add to; what it has is not rerun")
    parser.add_argument("--again", action="store_true", help="rerun what that file has")
    parser.add_argument("--bits", type=int, default=31, help="of the boundary")
    parser.add_argument("--timeout", type=float, default=120)
    parser.add_argument("--verbose", action="store_true", help="print each diagnosis")
    return parser.parse_args()


def _chosen(patterns):
    keys = [f"{name}:{direction}" for name, each in ENTRIES.items() for direction in each.passes]
    found = {each: fnmatch.filter(keys, each if ":" in each else f"{each}:*") for each in patterns}
    if unmatched := [each for each in patterns if not found[each]]:
        sys.exit(f"nothing is called {', '.join(unmatched)}")
    return [key for key in keys if any(key in each for each in found.values())]


def _cpu_seconds():
    """Of this process and its workers. Unlike the clock's, they do not depend on other load."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def _measured(key, options):
    name, direction = key.split(":")
    ENTRIES[name].load()
    before = _cpu_seconds()
    outcome = ENTRIES[name].check(direction, 2**options.bits, options.timeout)
    result = {"key": key, "verdict": outcome.verdict.value, "seconds": _cpu_seconds() - before}
    wanted = ("peak_bytes", "programs", "cause", "diagnosis")
    return result | {each: getattr(outcome, each) for each in wanted}


def _judgement(result):
    name, direction = result["key"].split(":")
    if result["verdict"] not in _VERDICTS or not result["programs"] + bool(result["cause"]):
        return "no verdict"
    if fault := ENTRIES[name].faults.get(direction):
        return "true" if result["verdict"] != "passed" and fault in result["cause"] else "FALSE"
    return "true" if result["verdict"] == "passed" else "FALSE"


def _summarise(results):
    targets, judgements = Targets(), {each["key"]: _judgement(each) for each in results}
    names = {ENTRIES[key.split(":")[0]].path for key in judgements}
    lacking = [key for key, each in judgements.items() if each == "no verdict"]
    false = [key for key, each in judgements.items() if each == "FALSE"]
    unlike_gpu = [key for key in lacking + false if ENTRIES[key.split(":")[0]].is_from_gpu]
    seconds = [each["seconds"] for each in results]
    print(f"{len(results)} checks of {len(names)} entry points")
    targets.at_most(
        "without a verdict", 100 * len(lacking) / len(results), 10, "%", " ".join(lacking)
    )
    targets.at_most("false verdicts", len(false), 0, detail=" ".join(false))
    targets.at_most("without the GPU's verdict", len(unlike_gpu), 0, detail=" ".join(unlike_gpu))
    targets.at_most("median check", statistics.median(seconds), 5, " CPU s")
    targets.at_most("slowest check", max(seconds), 30, " CPU s")
    targets.at_most("peak memory", max(each["peak_bytes"] for each in results) / MIB, 512, " MiB")
    return targets.missed > 0


def main():
    options = _options()
    keys, path, library = _chosen(options.names), options.results, None
    lines = path.read_text().splitlines() if path and path.exists() and not options.again else []
    results = {each["key"]: each for each in map(json.loads, lines)}
    for key in keys:
        if key not in results:
            if library != (library := key.partition("-")[0]):
                retire_idle_workers()  # each library gets a worker of its own
            results[key] = _measured(key, options)
            if path:
                with path.open("a") as file:
                    print(json.dumps(results[key]), file=file)
        result = results[key]
        cost = f"{result['seconds']:5.1f} s {result['peak_bytes'] / MIB:4.0f} MiB"
        print(f"{key:44} {result['verdict']:11} {_judgement(result):10} {cost}", flush=True)
        if options.verbose and result["verdict"] != "passed":
            print(result["diagnosis"], flush=True)
    return _summarise([results[key] for key in keys])


if __name__ == "__main__":
    sys.exit(main())

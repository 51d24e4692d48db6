"""The share of narrowed kernels that a default `lt.check` catches: `python -m benchmarks.mutants`.

Brute force at 16 bits says which mutants can go wrong at all. Those that already do so at the
control size are no size faults, and are left out. The others are checked, and so are their twins.

Two kinds of mutant differ between the word sizes. A 16-bit total overflows on elements of 16 bits
or more while N is small, so such mutants are left out although a 32-bit total would be a size
fault. And _Float16 loses whole numbers from 1/32 of the boundary and float from 1/256, so at 32
bits a float shows sooner.
"""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from .brute_force import WrongTwin, truths
from .checking import checks
from .mutation import Kernel, Mutant, all_mutants
from .results import Results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.mutants",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--sample", type=int, metavar="K", help="check K exposable mutants; at 32 bits, 50")
    add("--seed", type=int, default=0, help="chooses the sample")
    add("-k", default="", metavar="PATTERN", help="a regular expression to search for in the ids")
    add("--jobs", type=int, default=os.cpu_count())
    add("--bits", type=int, choices=(16, 32), default=16)
    add("--json", type=Path, metavar="FILE", help="keep each result, as the run goes")
    add("--examples", action="store_true", help="give lt.check_example a small call, and no more")
    add("--truth-only", action="store_true", help="stop after brute force")
    options = parser.parse_args()
    if options.bits == 32 and options.sample is None:
        options.sample = 50
    return options


def by_kernel(
    pool: Executor, job: Callable[..., Any], mutants: Sequence[Mutant], *arguments: Any
) -> Iterator[tuple[Kernel, Future[Any]]]:
    groups = defaultdict(list)
    for mutant in mutants:
        groups[mutant.kernel].append(mutant)
    futures = {pool.submit(job, *group, *arguments): group[0] for group in groups.items()}
    return ((futures[future], future) for future in as_completed(futures))


def find_exposable(
    pool: Executor, options: argparse.Namespace, folder: str, results: Results
) -> list[Mutant]:
    left = [mutant for mutant in all_mutants() if re.search(options.k, str(mutant))]
    left = [mutant for mutant in left if options.bits <= mutant.kernel.template.most_bits]
    wanted, exposable = len(left), []
    if options.sample is not None:
        # A lot for each, so that a new template leaves most of a sample as it was.
        left.sort(key=lambda mutant: random.Random(f"{options.seed} {mutant}").random())
        wanted = options.sample
    while left and (lacking := wanted - len(exposable)):
        batch, left = left[:lacking], left[lacking:]
        for kernel, future in by_kernel(pool, truths, batch, folder):
            try:
                results.truths |= future.result()
            except WrongTwin as error:
                results.wrong_twins.append(str(error))
            count = sum(map(results.is_exposable, results.truths))
            print(f"brute force: {count} of {len(results.truths)} exposed ({kernel})", flush=True)
        exposable += filter(results.is_exposable, batch)
    return exposable


def measure(pool: Executor, options: argparse.Namespace, folder: str) -> Results:
    results = Results(options.bits, options.examples)
    exposable = find_exposable(pool, options, folder, results)
    if options.json:
        results.save(options.json)
    if options.truth_only:
        return results
    for kernel, future in by_kernel(
        pool, checks, exposable, folder, options.bits, options.examples
    ):
        twins, mutants = future.result()
        results.twins |= {f"{kernel} by {judge}": check for judge, check in twins.items()}
        results.mutants |= mutants
        caught = sum(check.is_caught for check in mutants.values())
        progress = f"lt.check: {len(results.mutants)} of {len(exposable)}"
        print(f"{progress} ({kernel}: {caught} of {len(mutants)} caught)", flush=True)
        if options.json:
            results.save(options.json)
    return results


def hasten_workers(folder: str) -> None:
    """Each failed size starts a worker, and those starts are most of the run."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = folder


def main() -> int:
    options, started = parse_options(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        hasten_workers(folder)
        pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
        try:
            results = measure(pool, options, folder)
        finally:
            pool.shutdown(cancel_futures=True)
    results.print_findings()
    print(f"{time.perf_counter() - started:.0f} s with --jobs {options.jobs}")
    return not results.meets_targets(is_whole=options.sample is None and not options.k)


if __name__ == "__main__":
    sys.exit(main())

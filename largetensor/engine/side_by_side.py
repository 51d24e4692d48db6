"""Runs some sizes of a case at once, each in a worker of its own, within the one budget.

Only passes are kept. Runs side by side have less memory, and a kernel may use one file in all of
them, so any other verdict is left for that size to give when it runs alone.
"""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from largetensor.engine.size import Size
from largetensor.engine.targets.runner import Runner, SharedLimits
from largetensor.engine.worker.job import job_for
from largetensor.engine.worker.watchdog import PATIENCE
from largetensor.memory.budget import LEAST_BUDGET
from largetensor.model.outcome import SizeOutcome, Verdict

_WORTH_A_WORKER = 0.8  # seconds of work, for each one that is added
_HEADROOM = 3  # times the peak of a smaller size; the pager takes less than its share for speed
_LEAST_TIMEOUT = 10


def count_workers(runner: Runner, first: SizeOutcome, sizes: Sequence[Size]) -> int:
    """`first` has just passed, and shows what the others need."""
    seconds = first.seconds * sum(size.elements for size in sizes) / first.elements
    by_memory = runner.shareable_budget() // max(LEAST_BUDGET, _HEADROOM * first.peak_bytes)
    return min(1 + runner.idle_cores, len(sizes), by_memory, 1 + int(seconds / _WORTH_A_WORKER))


def passes_among(
    runner: Runner, first: SizeOutcome, sizes: Sequence[Size], workers: int
) -> dict[Size, SizeOutcome]:
    pending = sorted(sizes, key=lambda size: size.elements)
    passed: dict[Size, SizeOutcome] = {}
    stop, budget = threading.Event(), runner.shareable_budget() // workers

    def work(own: Runner) -> None:
        with contextlib.suppress(IndexError):
            while not stop.is_set():
                size = pending.pop()  # the longest first, so that all end together
                seconds = PATIENCE * first.seconds * size.elements / first.elements
                outcome = own.run_shared(
                    size, SharedLimits(budget, max(_LEAST_TIMEOUT, seconds), stop)
                )
                if outcome.verdict is Verdict.PASSED:
                    passed[size] = outcome
                else:
                    stop.set()

    with contextlib.ExitStack() as jobs, ThreadPoolExecutor(workers - 1) as threads:
        others = [jobs.enter_context(job_for(runner.job.subject)) for _ in range(workers - 1)]
        running = [threads.submit(work, runner.for_job(job)) for job in others]
        try:
            work(runner)
            for each in running:
                each.result()
        finally:
            stop.set()
    return passed

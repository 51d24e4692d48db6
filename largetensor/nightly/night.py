"""One night, from its plan to its report."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from largetensor.catalog.shards import parse_shard
from largetensor.config.options import parse_seed
from largetensor.engine.run_defaults import OUT_OF_TIME
from largetensor.model.outcome import Verdict
from largetensor.model.statuses import NOTHING_RAN
from largetensor.nightly import plan, signals
from largetensor.nightly.budget import parse_time_budget
from largetensor.nightly.folder import BASELINE_NAME, OutputFolder
from largetensor.nightly.plan import BEHIND_ITS_TEST, Stage, Task
from largetensor.nightly.stages import StageRunner, Stages
from largetensor.report import terminal
from largetensor.report.changes import changes_since
from largetensor.report.history import is_one_shard
from largetensor.report.outputs import write_outputs
from largetensor.report.overview import Overview
from largetensor.report.reading import read_baseline
from largetensor.report.recording import environment
from largetensor.report.result import (
    UNREACHED,
    Result,
    ResultsFile,
)
from largetensor.report.text import counted

_SEEDS = 10**6


def _new_seed(baseline: ResultsFile | None) -> int:
    """Never the last night's."""
    last = int(baseline.environment.get("seed", 0)) if baseline else 0
    return (last + 1 + secrets.randbelow(_SEEDS - 1)) % _SEEDS


def _strictly(result: Result) -> Result:
    """Where a test has failed or skipped, its own result decides, and not the checks after it."""
    is_unrun = result.verdict in (Verdict.NOT_RUN, Verdict.NO_ROOM)
    if is_unrun and result.diagnosis != BEHIND_ITS_TEST:
        return replace(result, strict=True)
    return result


class Night:
    """A scan is one too, with its own baseline, stages and batches."""

    title, noun = "largetensor nightly", "night"

    def __init__(self, options: Mapping[str, Any], folder: OutputFolder) -> None:
        self._deadline = time.monotonic() + parse_time_budget(options["time-budget"])
        self._folder = folder
        self._is_limited, self._is_strict = options["time-budget"] is not None, options["strict"]
        shard = "{}/{}".format(*parse_shard(options["shard"]))
        self._baseline = self._read_baseline(options)
        self._baseline_source = options["baseline"] or folder.path / BASELINE_NAME
        seed = parse_seed(options["seed"])
        self._seed = _new_seed(self._baseline) if seed is None else seed
        self._stages = self._make_stages({**options, "seed": self._seed})

        every = self._stages.tasks(self._deadline)
        plan.attach_baseline(every, self._baseline.results if self._baseline else ())
        is_shared = options["baseline"] and self._baseline and not is_one_shard(self._baseline)
        division = plan.divided(every, options["shard"], bool(is_shared))
        self._tasks = division.own(every)
        own = {task.id for task in self._tasks}
        self._elsewhere = {r.key for task in every if task.id not in own for r in task.before}

        self._problems: list[str] = []
        self._about = environment(self._stages.libraries, self._seed)
        self._about |= {"division": division.digest, "peak_bytes": 0}
        self._about["settings"] = {
            "backend": "+".join(self._stages.backends),
            "tier": "+".join(self._stages.tiers),
            "shard": shard,
            **{name: options[name] for name in ("device", "profile", "boundaries", "time-budget")},
        }

    def _read_baseline(self, options: Mapping[str, Any]) -> ResultsFile | None:
        return read_baseline(options["baseline"] or self._folder.path)

    def _make_stages(self, options: Mapping[str, Any]) -> Stages:
        return StageRunner(options, self._folder.scratch)

    def _batches(self, waiting: list[Task]) -> Iterable[tuple[Stage, list[Task]]]:
        return plan.batches(waiting, self._is_limited)

    @property
    def _is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    def _results(self) -> list[Result]:
        reason = OUT_OF_TIME if self._is_over else UNREACHED
        date = self._baseline.date if self._baseline else ""
        found = [result for task in self._tasks for result in task.tonight(reason, date)]
        return list(map(_strictly, found)) if self._is_strict else found

    def _overview(self, *problems: str) -> Overview:
        results, changes = self._results(), None
        if self._baseline:
            own = [r for r in self._baseline.results if r.key not in self._elsewhere]
            before, now = self._baseline._replace(results=own), ResultsFile(self._about, results)
            changes = changes_since(before, self._baseline_source, now)
        about = {**self._about, "problems": [*self._problems, *problems]}
        return Overview(about, results, changes)

    def _save_progress(self) -> None:
        overview = self._overview(f"the {self.noun} has not ended, or was killed")
        write_outputs(overview, {"json": self._folder.outputs["json"]})

    def _gather(self, tasks: list[Task], seeds: Mapping[str, int]) -> None:
        if not (content := self._stages.results()):
            return
        peaks = self._about["peak_bytes"], content.environment["peak_bytes"]
        self._about["peak_bytes"] = max(peaks)
        found: dict[str, list[Result]] = {}
        for result in content.results:
            name = result.test or result.id
            if name in seeds and result.diagnosis != UNREACHED:
                if result.has_failed and not result.is_of_catalog:
                    # A check's own seed must not be taken for that of the others in its test.
                    result = replace(result, test_seed=seeds[name])
                found.setdefault(name, []).append(result)
        for task in tasks:
            task.results = found.get(task.name)

    def _run_batch(self, stage: Stage, tasks: list[Task]) -> None:
        seeds = {t.name: self._seed if t.failed_seed is None else t.failed_seed for t in tasks}
        print(f"{self.title}: {stage}, {counted(len(tasks), 'test')}", flush=True)

        def keep_up() -> None:
            self._gather(tasks, seeds)
            self._save_progress()

        try:
            status = self._stages.run(stage, list(seeds.items()), self._deadline, keep_up)
        finally:
            self._gather(tasks, seeds)
        if not self._is_over and (left := sum(task.results is None for task in tasks)):
            self._problems.append(
                f"{stage}: pytest ended with status {status}, and {counted(left, 'test')} not run"
            )
        self._save_progress()

    def run(self) -> None:
        self._folder.begin(self._baseline)
        self._save_progress()
        against = "a baseline" if self._baseline else "no baseline, so every failure is new"
        print(f"{self.title}: seed {self._seed}, with {against}", flush=True)
        waiting = [task for task in self._tasks if task.results is None]
        for stage, tasks in self._batches(waiting):
            if not self._is_over:
                self._run_batch(stage, tasks)

    def report(self, *problems: str) -> Overview:
        overview = self._overview(*problems)
        write_outputs(overview, self._folder.outputs)
        print(f"\n{self.title}: {overview.headline}")
        print(f"wrote {', '.join(map(str, self._folder.outputs.values()))}")
        print(*terminal.summary(overview), sep="\n")
        return overview


def run_night(
    options: Mapping[str, Any], make: Callable[[Mapping[str, Any], OutputFolder], Night] = Night
) -> int:
    """Gives the exit status."""
    folder = OutputFolder(Path(options["output"]).expanduser())
    with folder.held(), signals.as_ctrl_c() as interrupts:
        night = make(options, folder)
        try:
            night.run()
            interrupts.ignore()
        except KeyboardInterrupt:
            interrupts.ignore()
            night.report(f"the {night.noun} was interrupted")
            raise
        overview = night.report()
        # `--fail-on never` excuses failures, and not a night that checked nothing.
        return overview.status(options["fail-on"]) or (0 if overview.has_run else NOTHING_RAN)

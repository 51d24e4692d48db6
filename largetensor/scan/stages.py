"""Has pytest check a batch of a scan's cases."""

import json
import math
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from largetensor.api.keywords import DEFAULT_BOUNDARIES
from largetensor.model.outcome import Verdict
from largetensor.nightly.budget import parse_time_budget
from largetensor.nightly.child import run_pytest
from largetensor.nightly.plan import Stage, Task
from largetensor.plugin import launch
from largetensor.plugin.nightly.schedule import Schedule
from largetensor.report.files import save
from largetensor.report.reading import read_results
from largetensor.report.result import Result, ResultsFile
from largetensor.scan.batch import BATCH_VARIABLE, COSTLY_ELEMENTS, Batch, Depth
from largetensor.scan.cases import ScanCase
from largetensor.scan.order import reach
from largetensor.scan.usage import check_options

_TESTS = "largetensor.scan.case_tests"


class ScanStage(Stage):
    depth: Depth

    def __str__(self) -> str:
        return self.depth.value


class ScanStages:
    def __init__(
        self,
        cases: Sequence[ScanCase],
        packages: Sequence[str],
        command: Sequence[str],
        versions: Mapping[str, str],
        import_path: Sequence[str],
        options: Mapping[str, Any],
        root: Path,
    ) -> None:
        self.libraries, self.backends, self.tiers = (
            dict(versions),
            list(packages),
            [options["tier"]],
        )
        self.begun: dict[str, Result] = {}  # by id, what a case has shown before it was finished
        self._cases = {case.id: case for case in cases}
        self._workers, self._root = options["workers"], root
        self._results_path = root / "stage.json"
        given = check_options(options)
        names = [name.replace("_", "-") for name in given]
        own = ["largetensor", "scan", ",".join(packages), *(f"--{n}={options[n]}" for n in names)]
        own.append(f"--output={os.path.join(options['output'], 'repeated')}")  # the report stays
        self._batch = Batch(
            command=(own, list(command)),
            cases=[],
            options=given,
            versions=self.libraries,
            known_failures=list(map(os.path.abspath, options["known-failures"] or ())),
            import_path=list(import_path),
            root=root,
            time_budget=parse_time_budget(options["time-budget"]),
        )

    @property
    def are_costly(self) -> bool:
        boundaries = self._batch.options.get("boundaries", DEFAULT_BOUNDARIES[1:])
        return max(boundaries, default=math.inf) >= COSTLY_ELEMENTS

    def at(self, depth: Depth) -> ScanStage:
        stage = ScanStage("+".join(self.backends), self.tiers[0])
        stage.depth = depth
        return stage

    def tasks(self, deadline: float) -> list[Task]:
        stage = self.at(Depth.ALL_SIZES)
        return [Task(stage, case.id, self._batch.unreached(case)) for case in self._cases.values()]

    def run(
        self,
        stage: Stage,
        seeds: Sequence[tuple[str, int]],
        deadline: float,
        meanwhile: Callable[[], None],
    ) -> int:
        if earlier := self.results():
            self.begun = {each.id: each for each in earlier.results}
        self._results_path.unlink(missing_ok=True)
        cases = [self._cases[name] for name, _ in seeds]
        assert isinstance(stage, ScanStage)
        batch = self._batch._replace(cases=cases, depth=stage.depth)
        (self._root / "batch").write_bytes(pickle.dumps(batch))
        save(
            schedule := self._root / "schedule.json",
            json.dumps(Schedule([], list(seeds), deadline)),
        )
        arguments = launch.isolated_arguments(_TESTS, self._workers, None)
        arguments += launch.flags({"schedule": schedule, "json": self._results_path})
        environment = {**launch.CATALOG_ENVIRONMENT, BATCH_VARIABLE: str(self._root / "batch")}
        return run_pytest(arguments, environment, deadline, meanwhile)

    def results(self) -> ResultsFile | None:
        """A case that has run out of time keeps the sizes that it had passed before."""
        content = ResultsFile({"peak_bytes": 0}, [])
        if self._results_path.exists():
            content = read_results(self._results_path)
        found = dict(self.begun)
        for result in content.results:
            is_further = result.id not in found or reach(result) >= reach(found[result.id])
            if result.verdict is not Verdict.NOT_RUN or is_further:
                found[result.id] = result
        return ResultsFile(content.environment, list(found.values()))

"""Lists the tests of each stage, and has pytest run some of them."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from largetensor.backends import get_backend
from largetensor.catalog import known_failures
from largetensor.catalog.selection import Selection
from largetensor.config.options import OF_ONE_RUN, OPTIONS, names_in
from largetensor.engine.settings import TIERS
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.quantities import parse_bytes
from largetensor.nightly.child import run_pytest
from largetensor.nightly.plan import OWN_TESTS, Stage, Task
from largetensor.plugin import launch
from largetensor.plugin.nightly.schedule import Schedule
from largetensor.report.files import save
from largetensor.report.reading import read_results
from largetensor.report.result import UNREACHED, ResultsFile

_FOR_OWN_TESTS = ("seed", "max-memory", "strict")
_LAST_LINES = 15
_LISTED = (0, 1, 5)  # pytest's statuses when it has been through every file
_LISTING_SECONDS = 600  # even past the budget: what did not run has to be known


def _relative(path: str) -> str:
    """So that it means the same in a remote worker's checkout."""
    file, separator, node = path.partition("::")
    if not os.path.exists(file):
        raise UsageError(f"there is no file or folder {file}. Operators are chosen with --op")
    return os.path.relpath(file) + separator + node


class Stages(Protocol):
    """What a night asks of them."""

    libraries: dict[str, str]
    backends: list[str]
    tiers: list[str]

    def tasks(self, deadline: float) -> list[Task]: ...

    def run(
        self,
        stage: Stage,
        seeds: Sequence[tuple[str, int]],
        deadline: float,
        meanwhile: Callable[[], None],
    ) -> int: ...

    def results(self) -> ResultsFile | None: ...


class StageRunner:
    def __init__(self, options: Mapping[str, Any], scratch: Path) -> None:
        self._options, self._scratch = options, scratch
        self._paths = [_relative(each) for each in options["paths"] or ()]
        self._workers = options["workers"], options["tx"]
        # Bad usage shows before the night begins.
        launch.distribution(*self._workers)
        if options["max-memory"] is not None:
            parse_bytes(options["max-memory"], "memory limit")
        given = [tier.lower() for tier in names_in(options["tier"] or TIERS)]
        if unknown := [tier for tier in given if tier not in TIERS]:
            raise unknown_choice("tier", unknown[0], TIERS)
        self.tiers = [tier for tier in TIERS if tier in given]
        self.backends = [] if options["no-catalog"] else names_in(options["backend"])
        if not (self.backends or self._paths):
            raise UsageError("without the catalog there is nothing to run: give the paths of tests")
        self.libraries: dict[str, str] = {}

    def _catalog_options(self, stage: Stage) -> dict[str, Any]:
        shared = {name: self._options[name] for name in OPTIONS if name not in OF_ONE_RUN}
        if shared["known-failures"]:
            shared["known-failures"] = list(map(os.path.relpath, shared["known-failures"]))
        return shared | stage._asdict()

    def _catalog_tasks(self, backend: str) -> Iterable[Task]:
        selection = Selection(self._catalog_options(Stage(backend, self.tiers[0])))
        library = get_backend(selection.settings.backend)
        self.libraries[library.library] = library.version
        known_failures.load(library.library, self._options["known-failures"] or ())
        outcome = Outcome(Verdict.NOT_RUN, UNREACHED)
        for tier in self.tiers:
            for case in selection.cases:
                yield Task(Stage(backend, tier), case.id, selection.result(case, tier, outcome))

    def _own_tasks(self, deadline: float) -> Iterable[Task]:
        """A file that cannot be collected has its result already."""
        with tempfile.TemporaryFile() as output:
            listing = Schedule(self._paths)
            status = self._pytest(
                OWN_TESTS,
                listing,
                max(deadline, time.monotonic() + _LISTING_SECONDS),
                output=output,
            )
            output.seek(0)
            last_words = "\n".join(
                output.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
            )
        content = self.results()
        # A listing that broke off has some of the tests, and would pass for all.
        if status not in _LISTED or not (content and content.results):
            trouble = "there are no tests in" if status == 5 else "pytest cannot collect"
            raise UsageError(f"{trouble} {', '.join(self._paths)}:\n{last_words}")
        for result in content.results:
            is_test = result.verdict is Verdict.NOT_RUN
            yield Task(
                OWN_TESTS, result.test or result.id, result, results=None if is_test else [result]
            )

    def tasks(self, deadline: float) -> list[Task]:
        """The mocked tier, the user's own tests, and then the physical tier."""
        catalog = {task.id: task for name in self.backends for task in self._catalog_tasks(name)}
        own = list(self._own_tasks(deadline)) if self._paths else []
        mocked, physical = ([t for t in catalog.values() if t.stage.tier == tier] for tier in TIERS)
        return [*mocked, *own, *physical]

    def _own_arguments(self, is_listing: bool) -> list[str]:
        workers, remote = self._workers
        # xdist refuses to send paths to another host, so there the schedule alone has them.
        arguments = [] if remote else [os.path.join(os.curdir, path) for path in self._paths]
        arguments += launch.plugins_for_own_tests(remote)
        arguments += ["--continue-on-collection-errors", "--maxfail=0"]
        arguments += launch.flags({name: self._options[name] for name in _FOR_OWN_TESTS})
        if is_listing:
            return [*arguments, "--collect-only", "--quiet"]
        # Always in a worker, so that a test that crashes its process fails alone.
        arguments += ["--numprocesses=1", "--max-worker-restart=256", "-v"]
        arguments += launch.flags({"command": True})
        return [*arguments, *launch.distribution(workers, remote)]

    def _pytest(
        self,
        stage: Stage,
        schedule: Schedule,
        deadline: float,
        meanwhile: Callable[[], None] = lambda: None,
        output: IO[bytes] | None = None,
    ) -> int:
        save(path := self._scratch / "schedule.json", json.dumps(schedule))
        self._results_path.unlink(missing_ok=True)
        if stage == OWN_TESTS:
            arguments, environment = self._own_arguments(schedule.seeds is None), {}
        else:
            arguments = launch.catalog_arguments(self._catalog_options(stage), *self._workers)
            environment = launch.CATALOG_ENVIRONMENT
        arguments += launch.flags({"schedule": path, "json": self._results_path})
        return run_pytest(arguments, environment, deadline, meanwhile, output)

    @property
    def _results_path(self) -> Path:
        return self._scratch / "stage.json"

    def run(
        self,
        stage: Stage,
        seeds: Sequence[tuple[str, int]],
        deadline: float,
        meanwhile: Callable[[], None],
    ) -> int:
        paths = self._paths if stage == OWN_TESTS else []
        return self._pytest(stage, Schedule(paths, list(seeds), deadline), deadline, meanwhile)

    def results(self) -> ResultsFile | None:
        """Those of the latest call of pytest, however it ended."""
        return read_results(self._results_path) if self._results_path.exists() else None

"""One scan: records the command, and then checks its calls as a night checks its cases."""

import contextlib
import difflib
import fnmatch
import functools
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.config.options import names_in
from largetensor.memory.room import MemoryMonitor
from largetensor.memory.spill import spill_folder
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Verdict
from largetensor.model.quantities import GIB, parse_bytes
from largetensor.nightly.folder import BASELINE_NAME, OutputFolder
from largetensor.nightly.night import Night, run_night
from largetensor.nightly.plan import Stage, Task
from largetensor.plugin.resume import ResumedRun
from largetensor.report.files import is_stream, save
from largetensor.report.locks import writing_results
from largetensor.report.outputs import write_outputs
from largetensor.report.overview import Overview
from largetensor.report.reading import read_baseline
from largetensor.report.result import ResultsFile
from largetensor.report.text import counted, one_line
from largetensor.scan import emit
from largetensor.scan.cases import ScanCase, cases_of
from largetensor.scan.inventory import Inventory
from largetensor.scan.order import CaseOrder
from largetensor.scan.recording import Recording, record
from largetensor.scan.stages import ScanStages
from largetensor.scan.usage import output_path, require_usable

_TITLE = "largetensor scan"
_GPU_BYTES = 4 * GIB


def _gpu_bytes(options: Mapping[str, Any]) -> int:
    """A suite for GPUs takes all that the card has, which is here the machine's own memory."""
    if options["device"] != INTERPRETER:
        return 0
    given = options["max-memory"] and parse_bytes(options["max-memory"], "memory limit")
    return max(1, min(given or _GPU_BYTES, MemoryMonitor().tightest().room // 2))


def _left_out(recording: Recording, names: Mapping[str, str]) -> list[dict[str, str]]:
    have_cases = {names[call.place] for call in recording.calls}
    found = [
        (names[each.place], each.reason, each.caller)
        for each in recording.refused
        if not (each.is_minor and names[each.place] in have_cases)
    ]
    return [dict(zip(("op", "reason", "caller"), each, strict=True)) for each in sorted(found)]


def _chosen(cases: list[ScanCase], patterns: Sequence[str]) -> list[ScanCase]:
    def matches(case: ScanCase, pattern: str) -> bool:
        return case.id == pattern or fnmatch.fnmatchcase(case.name.op, pattern)

    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            nearest = difflib.get_close_matches(pattern, {c.name.op for c in cases}, 1, cutoff=0)
            like = f". Write names in full, like {nearest[0]}" if cases else ""
            raise UsageError(f"--op {pattern} matches no call that was recorded{like}")
    return [case for case in cases if not patterns or any(matches(case, p) for p in patterns)]


def _require_calls(packages: Sequence[str], recording: Recording, inventory: Inventory) -> None:
    for package, error in inventory.import_errors().items():
        advice = "Give the name that `import` takes"
        if recording.import_path:
            advice += f", and run largetensor with the command's own Python, not {sys.executable}"
        raise UsageError(f"the package {package} cannot be imported: {one_line(error)}. {advice}")
    if not recording.places:
        why = "It imported it, but called none of its public functions"
        if not recording.import_path:
            why = (
                "None of its processes imported it. Calls are seen only in a Python that reads the "
                "PYTHONPATH that it inherits"
            )
        raise UsageError(
            f"the command made no call into {', '.join(packages)}, and ended with status "
            f"{recording.status}. {why}"
        )


class Scan(Night):
    title, noun = _TITLE, "scan"

    def __init__(
        self,
        packages: Sequence[str],
        command: Sequence[str],
        afterwards: contextlib.ExitStack,
        options: Mapping[str, Any],
        folder: OutputFolder,
    ) -> None:
        self._packages, self._options, self._folder = list(packages), options, folder
        self._command, self._json = command, output_path(options["json"])
        if self._json and self._json.resolve() != folder.outputs["json"].resolve():
            afterwards.enter_context(writing_results(self._json))
        # Files that cannot be read show before the command runs, which may take long.
        resumed = self._resumed() if options["resume"] else None
        self._earlier = self._earlier_results(is_resumed=bool(resumed))

        root = tempfile.TemporaryDirectory(
            prefix="largetensor-scan-", dir=spill_folder(), ignore_cleanup_errors=True
        )
        self._root = Path(afterwards.enter_context(root))
        recording = record(command, packages, self._root / "calls", _gpu_bytes(options))
        self._import_path = recording.import_path
        self._inventory = Inventory(
            packages, recording.places, self._root, recording.import_path, options["device"]
        )
        afterwards.callback(self._inventory.close)
        _require_calls(packages, recording, self._inventory)

        names = {place: place.replace(":", ".") for place in recording.places}
        names |= self._inventory.names()
        cases, beyond = cases_of(recording.calls, names)
        self._cases = _chosen(cases, names_in(options["op"] or ()))
        print(
            f"{_TITLE}: the command ended with status {recording.status}. Its calls of "
            f"{counted(len(set(names.values())), 'function')} make {counted(len(cases), 'case')}",
            flush=True,
        )

        seed = resumed.seed if resumed and options["seed"] is None else options["seed"]
        super().__init__({**options, "profile": "scan", "seed": seed}, folder)
        self._about["scan"] = {
            "packages": self._packages,
            "command": shlex.join(command),
            "left_out": _left_out(recording, names),
            "spare_calls": beyond,
            "never_called": [],
        }
        if resumed:
            self._take_over(resumed)

    def _resumed(self) -> ResumedRun | None:
        """None where there is no file yet, so that one command serves to start and to restart."""
        path = self._json if self._json and self._json.is_file() else self._folder.outputs["json"]
        content = read_baseline(path)
        if content and "scan" not in content.environment:
            raise UsageError(f"cannot resume from {path}: it does not hold the results of a scan")
        return content and ResumedRun(path, content)

    def _earlier_results(self, is_resumed: bool) -> ResultsFile | None:
        """By default those in the output folder, unless they are of other packages."""
        if self._options["baseline"]:
            return read_baseline(self._options["baseline"])
        folder = self._folder.path
        if is_resumed:
            return read_baseline(folder / BASELINE_NAME)
        found = read_baseline(folder)
        packages = found and found.environment.get("scan", {}).get("packages")
        return found if packages == self._packages else None

    def _take_over(self, resumed: ResumedRun) -> None:
        settings = {k: v for k, v in self._about["settings"].items() if k != "time-budget"}
        resumed.require_same({**self._about, "settings": settings})
        for task in self._tasks:
            if (result := resumed.results.get(task.unreached.key)) is None:
                continue
            if result.verdict is not Verdict.NOT_RUN:
                task.results = [result]
            elif result.seconds:
                self._scan_stages.begun[task.name] = result
                task.results = [result]

    def _read_baseline(self, options: Mapping[str, Any]) -> ResultsFile | None:
        return self._earlier

    def _make_stages(self, options: Mapping[str, Any]) -> ScanStages:
        self._scan_stages = ScanStages(
            self._cases,
            self._packages,
            self._command,
            self._inventory.versions(),
            self._import_path,
            options,
            self._root,
        )
        return self._scan_stages

    def _batches(self, waiting: list[Task]) -> Iterator[tuple[Stage, list[Task]]]:
        order = CaseOrder(self._cases, self._tasks, self._deadline)
        for depth, tasks in order.batches(self._scan_stages.are_costly):
            if tasks:
                yield self._scan_stages.at(depth), tasks

    def _save_progress(self) -> None:
        super()._save_progress()
        if self._json and not is_stream(self._json):
            save(self._json, self._folder.outputs["json"].read_text("utf-8"))

    def report(self, *problems: str) -> Overview:
        never_called, is_whole = self._inventory.never_called(not (problems or self._is_over))
        self._about["scan"]["never_called"] = never_called
        if not is_whole:
            print(f"\n{_TITLE}: not every module could be searched for public functions", end="")
        if path := output_path(self._options["emit"]):
            text, count = emit.pytest_file(self._about["scan"]["command"], self._results())
            save(path, text)
            print(f"\n{_TITLE}: wrote {counted(count, 'test')} to {path}", end="")
        overview = super().report(*problems)
        if self._json:
            sys.stdout.flush()
            write_outputs(overview, {"json": self._json})
        return overview


def run_scan(packages: Sequence[str], command: Sequence[str], options: Mapping[str, Any]) -> int:
    """Gives the exit status."""
    options = require_usable(options)
    with contextlib.ExitStack() as afterwards:
        return run_night(options, functools.partial(Scan, packages, command, afterwards))

"""`largetensor repro`: finds failures, in a results file or by running a case."""

import argparse
import hashlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from largetensor.catalog.selection import Selection
from largetensor.commands.arguments import OF_PYTEST_RUNS, add_options, options_except, read_options
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.reproduction import script_for
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.palette import PATTERN_VERSION, PATTERN_VERSIONS
from largetensor.model.statuses import AS_EXPECTED, NOTHING_RAN
from largetensor.report.files import require_writable
from largetensor.report.json_format import size_outcome
from largetensor.report.reading import read_results, results_file
from largetensor.report.result import (
    Environment,
    Result,
    ResultsFile,
)

_LONGEST_NAME = 120

Scripts = dict[str, str | NotPortable]  # by case id; an error says why there is none


def _recorded_script(result: Result, environment: Environment, options: Mapping[str, Any]) -> str:
    if not result.is_of_catalog:  # only its run had the user's kernel at hand
        if result.reproducer is None:
            raise NotPortable(result.no_reproducer or "its result has none")
        return result.reproducer
    if result.seed is None or result.boundaries is None:
        raise KeyError("seed" if result.seed is None else "boundaries")
    recorded = {"backend": result.backend, "device": result.device, "seed": result.seed}
    boundaries = ",".join(map(str, result.boundaries))
    selection = Selection({**options, **recorded, "op": [result.id], "boundaries": boundaries})
    case = selection.engine_case(selection.cases[0], result.tier)
    version = environment["libraries"].get(result.backend)
    return script_for(case, list(map(size_outcome, result.sizes)), version)


def _from_content(content: ResultsFile, case_id: str | None, options: Mapping[str, Any]) -> Scripts:
    environment, results = content.environment, content.results
    if environment["pattern_version"] not in PATTERN_VERSIONS:
        raise UsageError(
            f"its inputs have pattern version {environment['pattern_version']!r}, and this version "
            f"builds {PATTERN_VERSION}. Run the case again"
        )
    ids = [result.id for result in results]
    if case_id is not None and case_id not in ids:
        raise unknown_choice("case id", case_id, ids)
    scripts: Scripts = {}
    for result in results:
        if case_id in (None, result.id) and result.has_failed:
            try:
                scripts[result.id] = _recorded_script(result, environment, options)
            except NotPortable as error:
                scripts[result.id] = error
    return scripts


def _from_file(path: str, case_id: str | None, options: Mapping[str, Any]) -> Scripts:
    content = read_results(Path(path))
    try:
        return _from_content(content, case_id, options)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except KeyError as error:
        raise UsageError(f"{path} does not record {error}, which a script needs") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{path} is not a results file: {error}") from error


def _from_running(name: str, options: Mapping[str, Any]) -> Scripts:
    selection = Selection({**options, "op": [name]})
    scripts: Scripts = {}
    for case in (each for each in selection.cases if not each.why_unsupported):
        outcome = selection.run(case, selection.settings.tier)
        print(f"{case.id}: {outcome.verdict} with seed {outcome.seed}", file=sys.stderr)
        if outcome.verdict.fails():
            try:
                ran = selection.engine_case(case, selection.settings.tier)
                scripts[case.id] = script_for(ran, outcome.sizes)
            except NotPortable as error:
                scripts[case.id] = error
    return scripts


def _scripts_from(source: str, case_id: str | None, options: Mapping[str, Any]) -> Scripts:
    # A case's name has a dot only in that of a module backend.
    is_path = {".", "/"} & set(source.removesuffix(f"-{options['backend']}"))
    if case_id is not None or results_file(Path(source)).is_file() or is_path:
        return _from_file(source, case_id, options)
    return _from_running(source, options)


def _file_name(case_id: str) -> str:
    """The id of a user's check has a path in it, and any text as parameters."""
    plain = re.sub(r"[^\w.+-]", "_", case_id, flags=re.ASCII)[-_LONGEST_NAME:]
    digest = hashlib.sha256(ascii(case_id).encode()).hexdigest()[:8]
    return f"{plain}.py" if plain == case_id else f"{plain}-{digest}.py"


def _emit_scripts(found: Scripts, output: str | None) -> int:
    """Prints them or writes them, and gives their number."""
    scripts = {name: each for name, each in found.items() if isinstance(each, str)}
    for name in sorted(found.keys() - scripts.keys()):
        print(f"{name} has no script: {found[name]}", file=sys.stderr)
    if not found:
        print("there is no failure to reproduce", file=sys.stderr)
    is_one_file = output is not None and output.endswith(".py")
    if is_one_file and len(scripts) > 1:
        raise UsageError(
            f"{len(scripts)} failures do not fit in {output}: give a folder, or choose one of "
            + ", ".join(scripts)
        )
    for name, script in scripts.items():
        if output is None:
            print(
                f"# ---- {_file_name(name)} ----\n{script}\n" if len(scripts) > 1 else script,
                end="",
            )
            continue
        path = Path(output) if is_one_file else Path(output, _file_name(name))
        require_writable(path)
        path.write_text(script, "utf-8")
        need = script.partition("\n")[0].removeprefix("# ")
        print(f"wrote {path}. {need}")
    return len(scripts)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, options_except(*OF_PYTEST_RUNS, "op", "profile", "strict", "dump", "shard"))
    parser.add_argument("source", metavar="RESULTS|CASE", help="a results file, or a case to run")
    parser.add_argument("id", nargs="?", metavar="ID", help="only this case of the results file")
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="a .py file, or a folder for a script per failure"
    )


def run(arguments: argparse.Namespace) -> int:
    scripts = _scripts_from(arguments.source, arguments.id, read_options(arguments))
    return AS_EXPECTED if _emit_scripts(scripts, arguments.output) else NOTHING_RAN

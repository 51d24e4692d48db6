"""The `largetensor` command."""

import argparse
import io
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import largetensor
from largetensor.memory.budget import DEFAULT_BUDGET
from largetensor.model.errors import UsageError
from largetensor.model.statuses import BAD_USAGE, FAILED, INTERRUPTED, NOTHING_RAN, PIPE_CLOSED
from largetensor.model.switches import PORTABLE_VARIABLE
from largetensor.suite.options import (
    NIGHTLY_OPTIONS,
    OPTIONS,
    WORKER_OPTIONS,
    Specs,
    resolved,
    undefaulted,
)

if TYPE_CHECKING:
    from largetensor.suite.selection import Selection

_FROM_PYTEST = {2: INTERRUPTED, 3: FAILED, 4: BAD_USAGE}
_SHORT = {"workers": "-n", "output": "-o"}
_REPORT_FILES = {
    "html": "the page (default, if no file is named: largetensor-report.html)",
    "json": "the merged results",
    "junit": "JUnit XML",
    "markdown": "a short summary",
}


def _options(arguments: argparse.Namespace, specs: Specs = OPTIONS) -> dict[str, Any]:
    from largetensor.suite import pyproject

    settings = pyproject.settings_in(pyproject.nearest(Path.cwd()), specs is NIGHTLY_OPTIONS)
    parsed = {name.replace("_", "-"): value for name, value in vars(arguments).items()}
    given = {name: None if value == [] else value for name, value in parsed.items()}
    taken = {name: value for name, value in settings.items() if name in given}
    options = resolved(given, getattr(arguments, "own_defaults", {}) | taken, specs)
    if options["portable"]:
        os.environ[PORTABLE_VARIABLE] = "1"
    return options


def _selection(options: dict[str, Any]) -> "Selection":
    from largetensor.report.history import durations_of
    from largetensor.report.reading import read_baseline
    from largetensor.suite.selection import Selection

    durations = durations_of(read_baseline(options["baseline"]), options["tier"] or "mocked")
    return Selection({**options, "durations": durations})


def _emit_json(target: str, content: Any) -> None:
    import json

    from largetensor.report.files import save

    if target == "-":
        print(json.dumps(content, indent=1))
    else:
        save(Path(target), json.dumps(content, indent=1) + "\n")


def _run(arguments: argparse.Namespace) -> int:
    import pytest

    from largetensor.suite import launch

    options = _options(arguments)
    options["tier"] = options["tier"] or "mocked"
    if arguments.backend is None and options["backend"] == OPTIONS["backend"]["default"]:
        options["backend"] = None  # with none named, the physical tier runs CuPy too
    command = launch.catalog_arguments(options, arguments.workers, arguments.tx)
    os.environ.update(launch.CATALOG_ENVIRONMENT)
    status = int(pytest.main([*command, f"-k={arguments.keyword}"]))
    return _FROM_PYTEST.get(status, status)


def _nightly(arguments: argparse.Namespace) -> int:
    from largetensor.nightly.night import run_night

    return run_night(_options(arguments, NIGHTLY_OPTIONS))


def _report(arguments: argparse.Namespace) -> int:
    from largetensor.report.command import report

    files = {kind: getattr(arguments, kind) for kind in _REPORT_FILES}
    return report(arguments.results, arguments.baseline, arguments.output, files, arguments.fail_on)


def _list(arguments: argparse.Namespace) -> int:
    from largetensor.backends.operators.names import aliases

    cases: dict[str, list[str]] = {}
    for choice in _selection(_options(arguments)).choices:
        cases.setdefault(choice.entry.op, []).append(choice.id)
    rows = [{"op": op, "aliases": list(aliases(op)), "cases": ids} for op, ids in cases.items()]
    if arguments.json:
        _emit_json(arguments.json, rows)
    for op, ids in cases.items() if arguments.json != "-" else ():
        print(op + "".join(f" (also {alias})" for alias in aliases(op)))
        print("".join(f"  {case_id}\n" for case_id in ids), end="")
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    from largetensor.suite.doctor import examine

    _options(arguments)  # chooses the mode
    findings, section = examine(), ""
    if arguments.json:
        _emit_json(arguments.json, [finding._asdict() for finding in findings])
    for finding in findings if arguments.json != "-" else ():
        if finding.section != section:
            print(section := finding.section)
        print(f"  {'yes' if finding.ok else 'no':4}{finding.name}: {finding.detail}")
        if finding.advice:
            print(f"      {finding.advice}")
    return 0


def _agree(arguments: argparse.Namespace) -> int:
    from largetensor.engine.agreement import compare_all

    selection = _selection(_options(arguments))
    print(f"seed {selection.settings.seed}", flush=True)
    cases = {
        each.id: selection.case(each, "mocked") for each in selection.choices if not each.obstacle
    }
    compared, differing = compare_all(cases, lambda line: print(line, flush=True))
    return FAILED if differing else 0 if compared else NOTHING_RAN


def _exec(arguments: argparse.Namespace) -> int:
    from largetensor.memory.command import obstacle

    if reason := obstacle():
        raise UsageError(reason)
    from largetensor.memory.command import launch

    command = arguments.command[arguments.command[:1] == ["--"] :]
    # Taking the interpreter down in order would add to every command's time.
    os._exit(launch.run(command, arguments.budget, arguments.ample_memory))


def _find_limit(arguments: argparse.Namespace) -> int:
    from largetensor.suite.limits import print_limits

    options = _options(arguments)
    searched, failing = print_limits(_selection(options), options["strict"])
    return FAILED if failing else 0 if searched else NOTHING_RAN


def _repro(arguments: argparse.Namespace) -> int:
    from largetensor.suite.repro import emit_scripts, scripts_from

    scripts = scripts_from(arguments.source, arguments.id, _options(arguments))
    return 0 if emit_scripts(scripts, arguments.output) else NOTHING_RAN


def _add_report_options(report: argparse.ArgumentParser) -> None:
    report.add_argument("results", nargs="+", metavar="RESULTS", help="files, or nightly's folders")
    for kind, text in _REPORT_FILES.items():
        report.add_argument(f"--{kind}", metavar="FILE", help=text)
    report.add_argument("-o", "--output", metavar="DIR", help="write all four to this folder")
    report.add_argument("--baseline", metavar="FILE", help="earlier results, to compare with")
    report.add_argument(
        "--fail-on",
        choices=OPTIONS["fail-on"]["choices"],
        default="never",
        help="the failures that give exit status 1 (default: never)",
    )


def _parser(chosen: str) -> argparse.ArgumentParser:
    """Only the chosen command gets its shared options, since `exec` has to start quickly."""
    parser = argparse.ArgumentParser(prog="largetensor", description=largetensor.__doc__)
    parser.add_argument("--version", action="version", version=largetensor.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Any, text: str, options: Iterable[str], specs: Specs = OPTIONS
    ) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=text, description=text)
        own.set_defaults(action=action)
        for option in options if name == chosen else ():
            if option == "paths":
                own.add_argument("paths", nargs="*", metavar="PATH", help=specs[option]["help"])
            elif option == "op" and "paths" not in specs:
                own.add_argument(
                    "op", nargs="*", metavar="OP", help="operators or case ids (default: all)"
                )
            else:
                short = [_SHORT[option]] if option in _SHORT else []
                own.add_argument(*short, f"--{option}", **undefaulted(specs[option]))
        return own

    running = {**OPTIONS, **WORKER_OPTIONS}
    run = command("run", _run, "check a library's operators", running, running)
    run.add_argument(
        "-k", dest="keyword", default="", help="only the cases that match, as in pytest"
    )
    for own in (
        command(
            "list",
            _list,
            "list the operators and their cases",
            ("op", "backend", "profile", "dtype", "shard", "baseline", "tier"),
        ),
        command("doctor", _doctor, "say what this machine can run", ("portable",)),
    ):
        own.add_argument(
            "--json", nargs="?", const="-", metavar="FILE", help="write JSON here, or print it"
        )
    commands.choices["list"].set_defaults(own_defaults={"profile": "broad"})  # every operator
    unused = ("known-failures", "json", "resume", "baseline", "fail-on")
    searching = [name for name in OPTIONS if name not in unused]
    shared = [name for name in searching if name not in ("tier", "strict")]
    command("agree", _agree, "run both tiers, and list the cases on which they differ", shared)
    execute = command("exec", _exec, "run a command with its large allocations mocked", ())
    execute.add_argument(
        "--budget",
        metavar="SIZE",
        default=DEFAULT_BUDGET,
        help="real memory for all of its processes together (default: %(default)s)",
    )
    execute.add_argument(
        "--ample-memory", action="store_true", help="make psutil report 1 TiB of free memory to it"
    )
    execute.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...")
    command("find-limit", _find_limit, "find the smallest size that fails", searching)
    repeating = [
        name for name in searching if name not in ("op", "profile", "strict", "dump", "shard")
    ]
    repro = command("repro", _repro, "turn a failure into a stand-alone script", repeating)
    repro.add_argument("source", metavar="RESULTS|CASE", help="a results file, or a case to run")
    repro.add_argument("id", nargs="?", metavar="ID", help="only this case of the results file")
    repro.add_argument(
        "-o", "--output", metavar="PATH", help="a .py file, or a folder for a script per failure"
    )
    text = "run the catalog and your own tests unattended, and report what changed"
    command("nightly", _nightly, text, NIGHTLY_OPTIONS, NIGHTLY_OPTIONS)
    _add_report_options(command("report", _report, "merge results files, and report on them", ()))
    return parser


def _has_lost_its_reader(descriptor: int) -> bool:
    import select

    if sys.platform == "win32":  # which has no way to ask
        return True
    (watch := select.poll()).register(descriptor, select.POLLERR)
    return bool(watch.poll(0))


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = _parser(argv[0] if argv else "").parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # test ids and paths may hold any character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(arguments.action(arguments))
        print(end="", flush=True)
        return status
    except BrokenPipeError:
        if not _has_lost_its_reader(sys.stdout.fileno()):
            raise
        # Python flushes once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except UsageError as error:
        print(f"largetensor: {error}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED

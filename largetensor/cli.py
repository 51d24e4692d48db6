"""The `largetensor` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import largetensor
from largetensor.memory.budget import DEFAULT_BUDGET
from largetensor.model.errors import UsageError
from largetensor.suite.options import ACTIVE_INI, OPTIONS, PREFIX

FAILED, BAD_USAGE, NOTHING_RAN, INTERRUPTED = 1, 2, 5, 130
_FROM_PYTEST = {2: INTERRUPTED, 3: FAILED, 4: BAD_USAGE}


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(arguments, name.replace("-", "_"), settings.get("default"))
        for name, settings in OPTIONS.items()
    }


def _emit_json(target: str, content: Any) -> None:
    import json

    from largetensor.report import results

    if target == "-":
        print(json.dumps(content, indent=1))
    else:
        results.require_writable(Path(target))
        try:
            results.write_json(Path(target), content)
        except OSError as error:
            raise UsageError(results.cannot_write(Path(target), error)) from error


def _run(arguments: argparse.Namespace) -> int:
    import pytest

    options = _options(arguments)
    options["tier"] = options["tier"] or "mocked"
    tests = Path(largetensor.__file__).with_name("suite") / "catalog_tests.py"
    command = [str(tests), "-v", "-c", os.devnull, "--rootdir=.", "--noconftest"]
    command += ["-p", "largetensor.plugin", "-p", "xdist.plugin", "-p", "no:cacheprovider"]
    command += ["-p", "no:tmpdir"]  # xdist would leave a temporary folder behind
    command += ["-o", f"{ACTIVE_INI}=true", "--dist=worksteal", f"-k={arguments.keyword}"]
    command += [f"--numprocesses={arguments.workers}"] if arguments.workers != "1" else []
    for name, value in options.items():
        if value is True:
            command.append(PREFIX + name)
        elif value not in (None, False):
            command += [
                f"{PREFIX}{name}={each}" for each in (value if isinstance(value, list) else [value])
            ]
    # The run is the same whatever plugins and settings the user's own suite has.
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS="")
    status = int(pytest.main(command))
    return _FROM_PYTEST.get(status, status)


def _list(arguments: argparse.Namespace) -> int:
    from largetensor.backends.operators.names import aliases
    from largetensor.suite.selection import Selection

    cases: dict[str, list[str]] = {}
    for choice in Selection(_options(arguments)).choices:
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
    from largetensor.suite.selection import Selection

    selection = Selection(_options(arguments))
    print(f"seed {selection.settings.seed}", flush=True)
    cases = {
        each.id: selection.case(each, "mocked") for each in selection.choices if not each.obstacle
    }
    compared, differing = compare_all(cases, lambda line: print(line, flush=True))
    return FAILED if differing else 0 if compared else NOTHING_RAN


def _exec(arguments: argparse.Namespace) -> int:
    from largetensor.memory.command import launch

    command = arguments.command[arguments.command[:1] == ["--"] :]
    # Taking the interpreter down in order would add to every command's time.
    os._exit(launch.run(command, arguments.budget, arguments.ample_memory))


def _find_limit(arguments: argparse.Namespace) -> int:
    from largetensor.suite.limits import print_limits
    from largetensor.suite.selection import Selection

    searched, failing = print_limits(Selection(_options(arguments)), arguments.strict)
    return FAILED if failing else 0 if searched else NOTHING_RAN


def _repro(arguments: argparse.Namespace) -> int:
    from largetensor.suite.repro import emit_scripts, scripts_from

    scripts = scripts_from(arguments.source, arguments.id, _options(arguments))
    return 0 if emit_scripts(scripts, arguments.output) else NOTHING_RAN


def _workers(text: str) -> str:
    if text not in ("auto", "logical") and not (
        text.isascii() and text.isdigit() and int(text) <= 1024
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not 'auto' or a number up to 1024")
    return text


def _parser(chosen: str) -> argparse.ArgumentParser:
    """Only the chosen command gets its shared options, since `exec` has to start quickly."""
    parser = argparse.ArgumentParser(prog="largetensor", description=largetensor.__doc__)
    parser.add_argument("--version", action="version", version=largetensor.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Any, text: str, options: Sequence[str]
    ) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=text, description=text)
        own.set_defaults(action=action)
        for option in options if name == chosen else ():
            if option == "op":
                own.add_argument(
                    "op", nargs="*", metavar="OP", help="operators or case ids (default: all)"
                )
            else:
                own.add_argument(f"--{option}", **OPTIONS[option])
        return own

    run = command("run", _run, "check a library's operators", list(OPTIONS))
    run.add_argument(
        "-n", dest="workers", type=_workers, default="1", help="how many at once, or auto"
    )
    run.add_argument(
        "-k", dest="keyword", default="", help="only the cases that match, as in pytest"
    )
    for own in (
        command(
            "list",
            _list,
            "list the operators and their cases",
            ("op", "backend", "profile", "dtype", "shard"),
        ),
        command("doctor", _doctor, "say what this machine can run", ()),
    ):
        own.add_argument(
            "--json", nargs="?", const="-", metavar="FILE", help="write JSON here, or print it"
        )
    commands.choices["list"].set_defaults(profile="broad")  # which has every operator
    searching = [name for name in OPTIONS if name not in ("known-failures", "json", "resume")]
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
    running = [
        name for name in searching if name not in ("op", "profile", "strict", "dump", "shard")
    ]
    repro = command("repro", _repro, "turn a failure into a stand-alone script", running)
    repro.add_argument("source", metavar="RESULTS|CASE", help="a results file, or a case to run")
    repro.add_argument("id", nargs="?", metavar="ID", help="only this case of the results file")
    repro.add_argument(
        "-o", "--output", metavar="PATH", help="a .py file, or a folder for a script per failure"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = _parser(argv[0] if argv else "").parse_args(argv)
    try:
        return int(arguments.action(arguments))
    except UsageError as error:
        print(f"largetensor: {error}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED

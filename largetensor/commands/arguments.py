"""The arguments that several commands share."""

import argparse
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from largetensor.config import pyproject
from largetensor.config.options import NIGHTLY_OPTIONS, OPTIONS, Specs, resolved, without_default
from largetensor.model.switches import PORTABLE_VARIABLE
from largetensor.report.files import save

# Only a run under pytest has a results file, a baseline and known failures.
OF_PYTEST_RUNS = ("known-failures", "json", "resume", "baseline", "fail-on")
_SHORT = {"workers": ["-n"], "output": ["-o"]}


def options_named(*names: str) -> Specs:
    return {name: OPTIONS[name] for name in names}


def options_except(*names: str) -> Specs:
    return {name: spec for name, spec in OPTIONS.items() if name not in names}


def add_options(parser: argparse.ArgumentParser, specs: Specs) -> None:
    """The positional arguments are the paths of tests where there are any, or else operators."""
    for name, spec in specs.items():
        if name == "paths":
            parser.add_argument("paths", nargs="*", metavar="PATH", help=spec["help"])
        elif name == "op" and "paths" not in specs:
            parser.add_argument(
                "op", nargs="*", metavar="OP", help="operators or case ids (default: all)"
            )
        else:
            parser.add_argument(*_SHORT.get(name, []), f"--{name}", **without_default(spec))


def read_options(
    arguments: argparse.Namespace, specs: Specs = OPTIONS, defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """With the project's settings, and then the defaults, for those that were not given."""
    given = {}
    for name, value in vars(arguments).items():
        given[name.replace("_", "-")] = None if value == [] else value
    settings = pyproject.settings_in(pyproject.nearest(Path.cwd()), specs is NIGHTLY_OPTIONS)
    taken = {name: value for name, value in settings.items() if name in given}
    options = resolved(given, {**(defaults or {}), **taken}, specs)
    if options["portable"]:
        os.environ[PORTABLE_VARIABLE] = "1"
    return options


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="write JSON here, or print it"
    )


def emit_json(target: str, content: Any) -> None:
    text = json.dumps(content, indent=1)
    if target == "-":
        print(text)
    else:
        save(Path(target), text + "\n")

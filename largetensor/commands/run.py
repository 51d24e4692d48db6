"""`largetensor run`: the catalog, under a pytest that is set up for it."""

import argparse
import os

import pytest

from largetensor.commands.arguments import add_options, read_options
from largetensor.config.options import OPTIONS, WORKER_OPTIONS
from largetensor.model.statuses import BAD_USAGE, FAILED, INTERRUPTED
from largetensor.plugin import launch

_FROM_PYTEST: dict[int, int] = {
    pytest.ExitCode.INTERRUPTED: INTERRUPTED,
    pytest.ExitCode.INTERNAL_ERROR: FAILED,
    pytest.ExitCode.USAGE_ERROR: BAD_USAGE,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, {**OPTIONS, **WORKER_OPTIONS})
    parser.add_argument(
        "-k", dest="keyword", default="", help="only the cases that match, as in pytest"
    )


def run(arguments: argparse.Namespace) -> int:
    options = read_options(arguments)
    options["tier"] = options["tier"] or "mocked"
    if arguments.backend is None and options["backend"] == OPTIONS["backend"]["default"]:
        options["backend"] = None  # with none named, the physical tier runs CuPy too
    command = launch.catalog_arguments(options, arguments.workers, arguments.tx)
    os.environ.update(launch.CATALOG_ENVIRONMENT)
    status = int(pytest.main([*command, f"-k={arguments.keyword}"]))
    return _FROM_PYTEST.get(status, status)

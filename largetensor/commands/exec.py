"""`largetensor exec`: any command, with its large allocations mocked. It imports little."""

import argparse
import os

from largetensor.memory.budget import DEFAULT_BUDGET
from largetensor.memory.command import why_unavailable
from largetensor.model.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        metavar="SIZE",
        default=DEFAULT_BUDGET,
        help="real memory for all of its processes together (default: %(default)s)",
    )
    parser.add_argument(
        "--ample-memory", action="store_true", help="make psutil report 1 TiB of free memory to it"
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- COMMAND ...",
        help="the program to run, with its arguments",
    )


def run(arguments: argparse.Namespace) -> int:
    if reason := why_unavailable():
        raise UsageError(reason)
    from largetensor.memory.command import launch  # imports what only Linux has

    command = arguments.command
    if command and command[0] == "--":
        command = command[1:]
    # Taking the interpreter down in order would add to every command's time.
    os._exit(launch.run(command, arguments.budget, arguments.ample_memory))

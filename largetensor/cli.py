"""The entry point of the `largetensor` command. Each of its commands is a file in `commands/`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import largetensor
from largetensor.commands import COMMANDS
from largetensor.model.errors import UsageError
from largetensor.model.statuses import BAD_USAGE, INTERRUPTED, PIPE_CLOSED


def _parser(chosen: str) -> argparse.ArgumentParser:
    """Only the chosen command is imported, since `exec` has to start quickly."""
    parser = argparse.ArgumentParser(prog="largetensor", description=largetensor.__doc__)
    parser.add_argument("--version", action="version", version=largetensor.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, text in COMMANDS.items():
        own = commands.add_parser(name, help=text, description=text)
        if name == chosen:
            module = importlib.import_module(f"largetensor.commands.{name.replace('-', '_')}")
            module.add_arguments(own)
            own.set_defaults(action=module.run)
    return parser


def _parse(chosen: str, argv: list[str]) -> argparse.Namespace:
    """argparse cannot take options between a positional argument and the remainder."""
    if chosen != "scan" or "--" not in argv:
        return _parser(chosen).parse_args(argv)
    end = argv.index("--")
    arguments = _parser(chosen).parse_args(argv[:end])
    arguments.command = argv[end + 1 :]
    return arguments


def _has_lost_its_reader(descriptor: int) -> bool:
    import select

    if sys.platform == "win32":  # which has no way to ask
        return True
    watch = select.poll()
    watch.register(descriptor, select.POLLERR)
    return bool(watch.poll(0))


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # test ids and paths may hold any character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        chosen = next((word for word in argv if word in COMMANDS), "")
        arguments = _parse(chosen, list(argv))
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

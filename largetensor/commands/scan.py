"""`largetensor scan`: the small calls that a command makes, checked at large sizes."""

import argparse

from largetensor.commands.arguments import add_options, read_options
from largetensor.config.options import SCAN_OPTIONS, names_in
from largetensor.model.errors import UsageError
from largetensor.scan.session import run_scan

_EXAMPLE = "largetensor scan mylibrary -- pytest tests"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PACKAGE[,PACKAGE...] [options] -- COMMAND ..."
    parser.add_argument(
        "packages", metavar="PACKAGE", help="whose calls to record; several with commas between"
    )
    add_options(parser, {name: spec for name, spec in SCAN_OPTIONS.items() if name != "op"})
    parser.add_argument("--op", **SCAN_OPTIONS["op"])
    parser.add_argument(
        "command", nargs="*", metavar="-- COMMAND", help="the program to run, with its arguments"
    )


def run(arguments: argparse.Namespace) -> int:
    packages = names_in(arguments.packages)
    for package in packages:
        if not all(part.isidentifier() for part in package.split(".")):
            raise UsageError(
                f"{package!r} is not the name of a package: give the one that `import` takes, "
                f"as in `{_EXAMPLE}`"
            )
    if not arguments.command:
        raise UsageError(f"there is no command to record: give it after --, as in `{_EXAMPLE}`")
    options = read_options(arguments, SCAN_OPTIONS)
    options["op"] = arguments.op  # a project's setting names operators of the catalog
    return run_scan(packages, arguments.command, options)

"""`largetensor nightly`: the catalog and a project's own tests, unattended."""

import argparse

from largetensor.commands.arguments import add_options, read_options
from largetensor.config.options import NIGHTLY_OPTIONS
from largetensor.nightly.night import run_night


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, NIGHTLY_OPTIONS)


def run(arguments: argparse.Namespace) -> int:
    return run_night(read_options(arguments, NIGHTLY_OPTIONS))

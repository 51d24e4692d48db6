"""`largetensor list`: the operators and their cases."""

import argparse

from largetensor.backends.operators.names import aliases
from largetensor.catalog.selection import Selection
from largetensor.commands.arguments import (
    add_json_option,
    add_options,
    emit_json,
    options_named,
    read_options,
)
from largetensor.model.statuses import AS_EXPECTED
from largetensor.report.history import durations_of
from largetensor.report.reading import read_baseline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ("op", "backend", "profile", "dtype", "shard", "baseline", "tier")
    add_options(parser, options_named(*names))
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    options = read_options(arguments, defaults={"profile": "broad"})  # which has every operator
    durations = durations_of(read_baseline(options["baseline"]), options["tier"] or "mocked")
    ids_by_op: dict[str, list[str]] = {}
    for case in Selection(options, durations=durations).cases:
        ids_by_op.setdefault(case.entry.op, []).append(case.id)
    if arguments.json:
        rows = [{"op": op, "aliases": aliases(op), "cases": ids} for op, ids in ids_by_op.items()]
        emit_json(arguments.json, rows)
    if arguments.json != "-":
        for op, ids in ids_by_op.items():
            print(op, *(f"(also {alias})" for alias in aliases(op)))
            for case_id in ids:
                print(f"  {case_id}")
    return AS_EXPECTED

"""`largetensor agree`: whether mocked and physical memory give the same verdicts."""

import argparse

from largetensor.catalog.selection import Selection
from largetensor.commands.arguments import OF_PYTEST_RUNS, add_options, options_except, read_options
from largetensor.engine.agreement import compare_all
from largetensor.model.statuses import AS_EXPECTED, FAILED, NOTHING_RAN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, options_except(*OF_PYTEST_RUNS, "tier", "strict"))


def run(arguments: argparse.Namespace) -> int:
    selection = Selection(read_options(arguments))
    print(f"seed {selection.settings.seed}", flush=True)
    cases = {
        case.id: selection.engine_case(case, "mocked")
        for case in selection.cases
        if not case.why_unsupported
    }
    compared, differing = compare_all(cases, lambda line: print(line, flush=True))
    if differing:
        return FAILED
    return AS_EXPECTED if compared else NOTHING_RAN

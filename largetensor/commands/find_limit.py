"""`largetensor find-limit`: the smallest size at which each case fails."""

import argparse
import dataclasses
import textwrap

from largetensor.catalog.selection import Selection
from largetensor.commands.arguments import OF_PYTEST_RUNS, add_options, options_except, read_options
from largetensor.engine.limit_search import search_limit
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.statuses import AS_EXPECTED, FAILED, NOTHING_RAN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, options_except(*OF_PYTEST_RUNS))


def _heading(outcome: Outcome) -> str:
    if outcome.limit is not None:
        return f"limit N = {outcome.limit:,}, after {len(outcome.large_sizes)} large runs"
    if outcome.verdict is Verdict.PASSED:
        top = max(outcome.sizes, key=lambda size: size.n)
        return f"no limit up to N = {top.n:,} ({top.elements:,} elements)"
    return outcome.verdict.value


def run(arguments: argparse.Namespace) -> int:
    options = read_options(arguments)
    selection = Selection(options)
    print(f"seed {selection.settings.seed}", flush=True)
    verdicts = []
    for case in selection.cases:
        if case.why_unsupported:
            print(f"{case.id}: unsupported; {case.why_unsupported}")
            continue
        searched = selection.engine_case(case, selection.settings.tier)
        outcome = search_limit(dataclasses.replace(searched, gradcheck=None))
        diagnosis = textwrap.indent(outcome.diagnosis, "  ")
        print(f"{case.id}: {_heading(outcome)}\n{diagnosis}".strip(), flush=True)
        verdicts.append(outcome.verdict)
    if any(verdict.fails(options["strict"]) for verdict in verdicts):
        return FAILED
    return AS_EXPECTED if Verdict.PASSED in verdicts else NOTHING_RAN

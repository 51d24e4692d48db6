"""What a check of a Triton kernel costs in the interpreter, beyond importing the libraries."""

import sys
from pathlib import Path

from measuring import MIB, Targets

import largetensor as lt

sys.path.insert(0, str(Path(__file__).parents[1] / "tools/planted_faults"))
from planted_triton import PLANTED


def outcome_of(planted, wide):
    try:
        return planted.check(wide, device="interpreter")
    except lt.CheckFailed as failure:
        return failure.outcome


if __name__ == "__main__":
    targets = Targets()
    outcome_of(PLANTED["indirect"], wide=True)  # the worker imports PyTorch and Triton
    for name, planted in PLANTED.items():
        for wide in (True, False):
            outcome, label = outcome_of(planted, wide), f"{name}, {'twin' if wide else 'faulty'}"
            if (outcome.verdict == "passed") != wide:
                sys.exit(f"{label}: {outcome.verdict}\n{outcome.diagnosis}")
            programs = f"{outcome.programs_run:,} of {outcome.programs:,} programs"
            targets.at_most(label, outcome.seconds, 10, " s", programs)
            targets.at_most(label, outcome.peak_bytes / MIB, 512, " MiB")
    sys.exit(targets.missed > 0)

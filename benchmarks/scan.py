"""What recording costs a suite that we did not write, and how soon a scan's first verdict comes.

python benchmarks/scan.py [PACKAGE -- COMMAND ...]
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import COMMAND, MIB, Targets

from largetensor.scan.recording import read_recording, recording_environment

PYTEST = (sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", "-m", "not slow")
SUITE = ("scipy.ndimage", "--", *PYTEST, "--pyargs", "scipy.ndimage")
ROUNDS = 3


def processor_seconds(command, environment=None):
    """And the last line of what it printed, without its time."""

    def so_far():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    before = so_far()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return so_far() - before, done.stdout.strip().rpartition("\n")[2].partition(" in ")[0]


def measure_recording(targets, packages, command):
    alone, recorded = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            alone.append(processor_seconds(command))
            recorded.append(processor_seconds(command, recording_environment(folder, packages)))
            calls = len(read_recording(folder).calls)
            size = sum(path.stat().st_size for path in folder.iterdir())
    (plain, ending), (slowed, recorded_ending) = min(alone), min(recorded)
    print(f"alone:    {plain:.1f} s, {ending}\nrecorded: {slowed:.1f} s, {recorded_ending}")
    detail = f"{calls:,} calls kept, in {size / MIB:.0f} MiB"
    targets.at_most("processor time while recording", slowed / plain, 1.5, " times", detail)


def measure_first_verdict(targets, arguments):
    """From the suite's last line to the first case with a verdict at a large size."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*COMMAND, "scan", f"--output={folder}", "--time-budget=4m", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as scan:
            ended, seconds, first = None, float("inf"), ""
            for line in scan.stdout:
                if line.startswith("largetensor scan: the command ended"):
                    break
                ended = time.monotonic()
            for line in scan.stdout:
                if re.match(r" *\d+/\d+ (clean|passed|weakly|wrong|crashed|refused)", line):
                    seconds, first = time.monotonic() - ended, " ".join(line.split())
                    break
            scan.terminate()
            scan.communicate()
    targets.at_most("first verdict after the suite's end", seconds, 60, " s", first)


def main(arguments):
    targets = Targets()
    measure_recording(targets, arguments[0].split(","), arguments[2:])
    measure_first_verdict(targets, arguments)
    return targets.missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or SUITE))

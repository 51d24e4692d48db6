"""Replays real bugs under exec, through lt.check and through the catalog, and prints a table."""

import argparse
import functools
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from bug import bugs

from largetensor.memory.reservations import Gate

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.append(str(ROOT / "benchmarks"))
from measuring import GIB, MIB, real_memory  # noqa: E402

LIBRARIES = ROOT / ".venv-replay"
LARGETENSOR = [sys.executable, "-m", "largetensor"]
ENDINGS = {0: "right", 3: "wrong", 4: "refused"}
_MOST_MEMORY, _MOST_PHYSICAL = 512 * MIB, 7 * GIB


def _is_here(requirement):
    name, _, version = requirement.partition("==")
    found = (each.version.partition("+")[0] for each in importlib.metadata.distributions(name=name))
    return version in found


@functools.cache
def environment(packages):
    """They go in a folder of their own, in front of this environment's."""
    folder = LIBRARIES / re.sub(r"[^\w.]+", "-", packages)
    if not (all(map(_is_here, packages.split())) or (folder / "installed").exists()):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--upgrade"]
        subprocess.run(
            [*pip, "--no-warn-conflicts", f"--target={folder}", *packages.split()], check=True
        )
        (folder / "installed").touch()
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (folder, ROOT, HERE)))}


def watched(command, packages):
    """How it ended, and the peak of its processes' real memory."""
    peak, quiet = 0, {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment(packages), **quiet) as run:
        while run.poll() is None:
            family = (run, *psutil.Process(run.pid).children(recursive=True))
            peak = max(peak, sum(real_memory(each.pid) for each in family))
            time.sleep(0.05)
    is_signal = run.returncode in (-11, -7, 128 + 11, 128 + 7, 255)  # MXNet's handler exits so
    return "crashed" if is_signal else ENDINGS.get(run.returncode, f"exit {run.returncode}"), peak


def _with_cause(verdict, diagnosis):
    cause = re.search("likely cause: (.*)", diagnosis)
    return verdict + (f": {cause[1]}" if cause else "")


class Replay:
    def __init__(self, name, bug):
        self._bug, self.problems = bug, []
        self._command = [sys.executable, HERE / "bug.py", name]

    def _require(self, holds, problem):
        self.problems += [] if holds else [problem]

    def under_exec(self):
        command = [*LARGETENSOR, "exec", "--", *self._command]
        small, imported = watched([*command, "small"], self._bug.broken)
        large, peak = watched([*command, "large"], self._bug.broken)
        self._require(
            (small, large) == ("right", self._bug.verdict), f"exec: {small}, then {large}"
        )
        self._require(peak - imported <= _MOST_MEMORY, "exec took too much memory")
        return f"{large}, {max(0, peak - imported) // MIB} MiB"

    def on_physical_memory(self):
        with Gate().reserved(_MOST_PHYSICAL):
            ending, peak = watched([*self._command, "large"], self._bug.broken)
        self._require(ending == self._bug.verdict, f"on physical memory it is {ending}")
        return f"{ending}, {peak / GIB:.1f} GiB"

    def _outcome(self, packages, task="check"):
        run = subprocess.run(
            [*self._command, task], env=environment(packages), capture_output=True, text=True
        )
        if run.returncode:
            return {"verdict": "error", "diagnosis": run.stderr}
        return json.loads(run.stdout.splitlines()[-1])

    def checked(self):
        verdict, diagnosis = self._outcome(self._bug.broken).values()
        self._require(
            verdict == self._bug.verdict and self._bug.diagnosis in diagnosis, diagnosis or verdict
        )
        return _with_cause(verdict, diagnosis)

    def from_its_small_call(self):
        if not self._bug.example:
            return ""
        verdict, diagnosis = self._outcome(self._bug.broken, "example").values()
        self._require(verdict in ("wrong", "crashed", "refused"), diagnosis or verdict)
        return _with_cause(verdict, diagnosis)

    def when_fixed(self):
        if not self._bug.fixed:
            return ""
        verdict, diagnosis = self._outcome(self._bug.fixed).values()
        self._require(verdict == "passed", diagnosis)
        return f"{verdict} on {self._bug.fixed.split()[0].partition('==')[2]}"

    def in_the_catalog(self):
        if not self._bug.case:
            return ""
        (case, backend), found = self._bug.case.split(), ""
        options = [f"--backend={backend}", "--profile=full"]
        with tempfile.TemporaryDirectory() as folder:
            # By its operator and -k, so that it counts only if the full profile has it.
            chosen = [case.partition("-")[0], f"-k=[{case}]", f"--json={folder}/found.json"]
            subprocess.run(
                [*LARGETENSOR, "run", *options, *chosen],
                env=environment(self._bug.broken),
                capture_output=True,
            )
            for result in json.loads(Path(folder, "found.json").read_text())["results"]:
                found = " ".join(size["verdict"] for size in result["sizes"])
        self._require(self._bug.verdict in found, f"{case}: {found or 'there is no such case'}")
        return f"`{case.rsplit('-', 2)[0]}`"


COLUMNS = {
    "physical": ("Physical memory", Replay.on_physical_memory),
    "exec": ("Under `exec`", Replay.under_exec),
    "check": ("`lt.check`", Replay.checked),
    "example": ("`lt.check_example`", Replay.from_its_small_call),
    "fixed": ("Fixed release", Replay.when_fixed),
    "catalog": ("Case of `full`", Replay.in_the_catalog),
}


def main():
    known = bugs()
    parser = argparse.ArgumentParser(prog="ci/replay", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(known)}")
    parser.add_argument("--physical", action="store_true", help="on real memory too, up to 7 GiB")
    parser.add_argument("--only", action="append", choices=COLUMNS, help="just this column")
    options = parser.parse_args()
    if unknown := set(options.names) - known.keys():
        parser.error(f"there is no bug {min(unknown)!r}. The names: {', '.join(known)}")
    columns = [COLUMNS[c] for c in options.only or list(COLUMNS)[not options.physical :]]
    headings, problems = ["Bug", "Release", *(heading for heading, _ in columns)], []
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}", flush=True)
    for name in options.names or known:
        replay, release = (
            Replay(name, known[name]),
            known[name].broken.split()[0].partition("==")[2],
        )
        print(
            f"| {' | '.join([name, release, *(run(replay) for _, run in columns)])} |", flush=True
        )
        problems += [f"{name}: {problem}" for problem in replay.problems]
    print(*problems, sep="\n\n", file=sys.stderr)
    return int(bool(problems))


sys.exit(main())

"""Runs the parts of the GPU check under one deadline, and writes one results file."""

import argparse
import os
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
_WINDING_UP = 25  # seconds
_WORKERS = 8
# On millions of small matrices, a library takes minutes for each of these.
_SLOW = ("svd", "svdvals", "pinv", "matrix_rank", "qr", "eig", "eigvals", "lstsq", "lu")


def _arguments():
    parser = argparse.ArgumentParser(prog="ci/gpu-check", description=__doc__)
    parser.add_argument(
        "--wheels", default=ROOT / "wheels", help="for the packages that are missing"
    )
    parser.add_argument("--json", type=Path, default="gpu-check.json", help="the results file")
    parser.add_argument("--seconds", type=float, default=470, help="the time that it may take")
    parser.add_argument("--bits", type=int, choices=(16, 32), default=32, help="16 is a rehearsal")
    parser.add_argument("--libraries", default="cupy,torch,jax", help="whose catalog to run")
    parser.add_argument("--broad", default="torch", help="whose broad profile to run too")
    return parser.parse_args()


def _add_missing_packages(wheels, prefix):
    """Into a folder of their own. The project itself runs from the checkout."""
    import tomllib

    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", f"--prefix={prefix}"]
    if subprocess.run(
        [*pip, "--no-warn-script-location", f"--find-links={wheels}", *wanted]
    ).returncode:
        sys.exit(f"ci/gpu-check: put the missing wheels in {wheels}: see docs/contributing.md")
    added = sysconfig.get_path("purelib", vars={"base": prefix})
    site.addsitedir(added)
    sys.path.insert(0, str(ROOT))
    paths = [os.environ.get("PYTHONPATH"), ROOT, added, ROOT / "tools/planted_faults", HERE]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))


class Parts:
    """Each is a process that writes its results as it goes, and lists what it did not reach."""

    def __init__(self, folder, deadline):
        self._folder, self._deadline = folder, deadline
        self._running, self.seconds = {}, {}

    def start(self, name, *command):
        with (self._folder / f"{name}.log").open("w") as log:
            arguments = [sys.executable, *command, f"--json={self._folder / name}.json"]
            process = subprocess.Popen(
                arguments, stdout=log, stderr=subprocess.STDOUT, cwd=self._folder
            )
        self._running[name] = process, time.monotonic()
        self.seconds[name] = 0

    def wait(self, *names):
        """For these, or else for all. At the deadline they are stopped."""
        for stop, grace in ((signal.SIGINT, 0), (signal.SIGKILL, _WINDING_UP / 2)):
            while self._unfinished(names) and time.monotonic() < self._deadline + grace:
                time.sleep(0.1)
            for process in self._unfinished(names):
                process.send_signal(stop)

    def _unfinished(self, names):
        for name, (process, began) in self._running.items():
            if process.returncode is None:
                self.seconds[name] = time.monotonic() - began
                process.poll()
        chosen = (self._running[name][0] for name in names or self._running)
        return [process for process in chosen if process.returncode is None]

    def run(self, name, *command):
        self.start(name, *command)
        self.wait(name)


def _catalog(library, tier, workers, bits, *more):
    where = f"--backend={library}", "--device=cuda", f"--tier={tier}", f"-n={workers}"
    small = ["--boundaries=2^17"] if bits == 16 else []
    return "-m", "largetensor", "run", *where, *small, *more


def _run_parts(parts, options, folder):
    import summary

    bits, kernels = options.bits, (HERE / "kernels.py", f"--bits={options.bits}")
    workers = min(_WORKERS, len(os.sched_getaffinity(0)))
    libraries = [each for each in options.libraries.split(",") if each and find_spec(each)]
    on_host = [part for part in summary.PARTS if part.endswith("-interpreted")]
    for part in on_host:
        parts.start(part, *kernels, part)

    # What is timed has the GPU to itself.
    parts.run("targets", HERE / "targets.py", f"--bits={bits}")
    if "cupy" in libraries:
        parts.run("cupy-physical", *_catalog("cupy", "physical", workers, bits))
    if "jax" in libraries:  # it spends its time compiling, so it hardly disturbs the others
        for tier in ("mocked", "physical"):
            parts.start(f"jax-{tier}", *_catalog("jax", tier, -(-workers // 4), bits))
    broad = [each for each in options.broad.split(",") if each in libraries]
    for library in broad:
        profile = "--profile=broad", "-k", " and ".join(f"not [{op}-" for op in _SLOW)
        parts.run(f"{library}-broad", *_catalog(library, "mocked", workers, bits, *profile))

    for part in summary.PARTS:
        if part not in on_host:
            parts.start(part, *kernels, part)
    for library in libraries:
        for tier in ("mocked", "physical"):
            if f"{library}-{tier}" not in parts.seconds:
                parts.start(f"{library}-{tier}", *_catalog(library, tier, -(-workers // 3), bits))
    parts.wait()

    for (library, tier, profile), cases in summary.without_room(folder, parts.seconds).items():
        again = _catalog(library, tier, 0, bits, f"--profile={profile}", *cases)
        parts.run(f"{library}-{tier}-{profile}{summary.ALONE}", *again)


def main():
    options, began = _arguments(), time.monotonic()
    # A background job ignores this signal, and its children would then never stop in order.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _add_missing_packages(options.wheels, folder / "packages")
        import summary

        if reason := summary.why_cannot_run(options.json):
            print(f"ci/gpu-check: {reason}", file=sys.stderr)
            return 2
        parts = Parts(folder, began + options.seconds - _WINDING_UP)
        _run_parts(parts, options, folder)
        return summary.write(folder, parts.seconds, options.json, time.monotonic() - began)


sys.exit(main())

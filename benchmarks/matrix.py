"""Times each feature with each library, cold and warm, on shapes drawn from a seed.

A warm check may take twice its kernel's own time plus a second. The kernel's time is that of the
calls whose sizes the outcome lists, with the paging that they cause. The worst cells come first.
JAX 0.10 is itself wrong on some shapes that end in a short axis: see docs/findings.md.
"""

import argparse
import functools
import importlib
import itertools
import json
import math
import random
import subprocess
import sys
import tempfile
import time
import warnings
from typing import NamedTuple

from measuring import COMMAND, Targets

import largetensor as lt

LIBRARIES = {"numpy": "numpy", "torch": "torch", "jax": "jax.numpy"}
MOST_AXES, MOST_SAMPLE_BITS = 6, 27
_EXEC_PROGRAM = """\
import importlib, json, sys, time
started = time.perf_counter()
xp = importlib.import_module(sys.argv[1])
imported = time.perf_counter()
assert xp.max(-xp.ones(json.loads(sys.argv[2]), dtype=xp.int8)) == -1
print(imported - started, time.perf_counter() - imported)
"""


def draw_shape(draw, most_bits):
    """None stands for N."""
    axes, is_aligned = draw.randint(1, MOST_AXES), draw.random() < 0.5
    bits, shares = draw.uniform(0, most_bits), [draw.random() for _ in range(axes - 1)]
    wanted = (bits * share / sum(shares) for share in shares)
    shape = [2 ** round(each) if is_aligned else int(2**each) | 1 for each in wanted]
    if math.prod(shape) > 2**most_bits:
        return draw_shape(draw, most_bits)
    shape.insert(draw.randrange(axes), None)
    return shape


def wrapping_negative(library, limit, x):
    """Its reads start again after `limit` elements."""
    xp, flat = importlib.import_module(LIBRARIES[library]), x.reshape(-1)
    if len(flat) > limit:
        parts = [flat[: min(limit, len(flat) - start)] for start in range(0, len(flat), limit)]
        flat = xp.concatenate(parts)
    return -flat.reshape(x.shape)


def largest_along(library, axis, x):
    return importlib.import_module(LIBRARIES[library]).amax(x, axis)


class Cell(NamedTuple):
    feature: str
    library: str
    shape: list
    bits: int  # of the last boundary

    def __str__(self):
        lengths = ", ".join(str(each or "N") for each in self.shape)
        return f"{self.feature} | {self.library} | ({lengths})"

    def with_n(self, n):
        return tuple(each or n for each in self.shape)

    def x(self, dtype="int8"):
        return lt.virtual(self.with_n(lt.N), dtype)

    @property
    def axis(self):
        return self.shape.index(None)

    @property
    def options(self):
        first = 2 ** (self.bits - 1)
        return {"backend": self.library, "boundaries": [lt.under(first), first, 2 * first]}

    @property
    def faulty(self):
        return functools.partial(wrapping_negative, self.library, 2**self.bits)


def _find_limit(cell):
    return lt.find_limit(cell.faulty, cell.x(), expect=lambda x: -x, **cell.options).outcome


def _check_example(cell):
    options = cell.options
    x = lt.virtual(cell.with_n(3), "int8").dense()
    given = importlib.import_module(LIBRARIES[options.pop("backend")]).asarray(x)
    return lt.check_example(lambda x: -x, given, axes=[(0, cell.axis)], **options)


def _repro(cell):
    with tempfile.TemporaryDirectory() as folder:
        return lt.check(cell.faulty, cell.x(), expect=lambda x: -x, dump=folder, **cell.options)


CHECKS = {
    "expect": lambda cell: lt.check(lambda x: -x, cell.x(), expect=lambda x: -x, **cell.options),
    "rows": lambda cell: lt.check(lambda x: -x, cell.x(), **cell.options),
    "combine": lambda cell: lt.check(
        functools.partial(largest_along, cell.library, cell.axis),
        cell.x(),
        combine="max",
        **cell.options,
    ),
    "backward": lambda cell: lt.check(
        lambda x: -x, cell.x("float16"), backward=True, **cell.options
    ),
    "consistency": lambda cell: lt.check_consistency(
        [lambda x: -x, lambda x: 0 - x], cell.x(), backward=False, **cell.options
    ),
    "find_limit": _find_limit,
    "check_example": _check_example,
    "failure": lambda cell: lt.check(cell.faulty, cell.x(), **cell.options),
    "repro": _repro,
}
FEATURES = [*CHECKS, "exec"]
_FAULTY = ("find_limit", "failure", "repro")


class Timing(NamedTuple):
    seconds: float
    kernel_seconds: float
    verdict: str

    @property
    def share_of_allowance(self):
        return self.seconds / (2 * self.kernel_seconds + 1)

    def __str__(self):
        return f"{self.seconds:.1f} s | {self.kernel_seconds:.1f} s"


def time_check(cell):
    started = time.perf_counter()
    try:
        outcome = CHECKS[cell.feature](cell)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        outcome = error.outcome
    kernel_seconds = sum(size.kernel_seconds for size in outcome.sizes)
    return Timing(time.perf_counter() - started, kernel_seconds, outcome.verdict.value)


def time_exec(cell):
    """A command always starts cold, so the warm time leaves out the import of its library."""
    shape = cell.with_n(2**cell.bits // math.prod(cell.with_n(1)) + 1)
    program = [sys.executable, "-c", _EXEC_PROGRAM, LIBRARIES[cell.library], json.dumps(shape)]
    started = time.perf_counter()
    run = subprocess.run([*COMMAND, "exec", "--", *program], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if run.returncode:
        return [Timing(seconds, 0, "no_room" if run.returncode == 75 else "error")] * 2
    importing, kernel = map(float, run.stdout.split())
    return [Timing(seconds, kernel, "passed"), Timing(seconds - importing, kernel, "passed")]


def time_here(cell, skips_cold):
    if cell.feature == "exec":
        return time_exec(cell)
    warnings.simplefilter("ignore", lt.WeakCheckWarning)
    first = cell._replace(shape=[None], bits=17) if skips_cold else cell
    return [time_check(first), time_check(cell)]


def time_apart(cell, options):
    """In a process of its own, so that the first check is cold."""
    command = [sys.executable, __file__, "--cell", json.dumps(cell)]
    command += ["--warm-only"] * options.warm_only
    try:
        printed = subprocess.check_output(command, timeout=options.timeout, text=True)
    except subprocess.TimeoutExpired:
        return [Timing(options.timeout, 0, "stopped")] * 2
    return [Timing(*each) for each in json.loads(printed.splitlines()[-1])]


def cells(options):
    """A cell's shape does not depend on which others are asked for."""
    for turn, feature, library in itertools.product(range(options.shapes), FEATURES, LIBRARIES):
        is_asked = feature in options.features and library in options.libraries
        if is_asked and (feature, library) != ("backward", "numpy"):  # which has no gradients
            draw = random.Random(f"{options.seed} {turn} {feature} {library}")
            shape = draw_shape(draw, min(MOST_SAMPLE_BITS, options.bits - 5))
            yield Cell(feature, library, shape, options.bits)


def main(options):
    rows = []
    for cell in cells(options):
        cold, warm = time_apart(cell, options)
        line = f"| {cell} | {'- | -' if options.warm_only else cold} | {warm} | "
        line += f"{warm.share_of_allowance:.2f} | {warm.verdict} |"
        print(line, file=sys.stderr, flush=True)
        is_right = warm.verdict == ("wrong" if cell.feature in _FAULTY else "passed")
        rows.append((not is_right, warm.share_of_allowance, line))
    print("| Feature | Library | Shape | Cold | Kernel | Warm | Kernel | Of allowance | Verdict |")
    print("| --- " * 9 + "|")
    print(*(line for *_, line in sorted(rows, reverse=True)), sep="\n")
    targets, total = Targets(), f"of {len(rows)}"
    targets.at_most("cells without the right verdict", sum(row[0] for row in rows), 0, "", total)
    targets.at_most("warm cells over their time", sum(row[1] > 1 for row in rows), 0, "", total)
    return targets.missed > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=1, help="for each feature and library")
    parser.add_argument("--bits", type=int, default=32, help="of the last boundary")
    parser.add_argument("--timeout", type=float, default=1200, help="seconds for each cell")
    parser.add_argument("--warm-only", action="store_true", help="warm up on a small check")
    parser.add_argument("--cell", help="run this one here, and print its times as JSON")
    given = parser.parse_args()
    if given.cell:
        print(json.dumps(time_here(Cell(*json.loads(given.cell)), given.warm_only)))
    else:
        sys.exit(main(given))

"""The mocked tier's targets. The comparison with physical memory takes 8 GiB."""

import sys

import numpy as np
from measuring import GIB, MIB, Targets, best_seconds, watched_run

import largetensor as lt
from largetensor.catalog import Trait, operators
from largetensor.memory.reservations import Gate

FOUNDING = ("ravel_multi_index", "unravel_index", "take", "pick", "diag")


def negative_against_physical(targets):
    tile = np.resize(np.arange(1, 30, dtype=np.int8), 2**18)
    expected = -tile
    with Gate().reserved(8 * GIB + 256 * MIB):
        x, y = (np.ones((2**32 // tile.size, tile.size), np.int8) for _ in range(2))

        def plain():
            x[:] = tile
            np.negative(x, out=y)
            assert all(np.array_equal(row, expected) for row in y)

        def mocked():
            lt.check(np.negative, lt.virtual((lt.N,), "int8"), expect=np.negative, n=[2**32])

        physical, paged = best_seconds(plain, mocked, rounds=5)
    detail = f"lt.check {paged:.2f} s, plain {physical:.2f} s"
    targets.at_most("negative, against warm physical memory", paged / physical, 1, "x", detail)


def memory_at_ten_times_the_size(targets):
    small, large = (watched_run("negative", f"--boundaries={n}") for n in (2**32, 10 * 2**32))
    detail = f"{small.largest_process / MIB:.0f} MiB, then {large.largest_process / MIB:.0f} MiB"
    ratio = large.largest_process / small.largest_process
    targets.at_most("memory at 10 times the elements", ratio, 1.1, "x", detail)


def profiles(targets):
    cases = [
        f"{e.op}-{e.variant}" for op in FOUNDING for e in operators()[op] if Trait.QUICK in e.traits
    ]
    classic = [case for case in cases if "large_indices" not in case]
    seconds = watched_run(*classic).seconds
    targets.at_most("founding operators", seconds, 20, " s", f"{len(classic)} cases, one worker")
    quick = watched_run("-n2")
    targets.at_most("quick profile", quick.seconds, 240, " s", f"{len(quick.results)} cases, -n 2")
    targets.at_most("memory of its largest case", quick.largest_process / MIB, 512, " MiB")


if __name__ == "__main__":
    targets = Targets()
    for benchmark in (negative_against_physical, memory_at_ten_times_the_size, profiles):
        benchmark(targets)
    sys.exit(targets.missed > 0)

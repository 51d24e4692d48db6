"""Mocked memory against a plain test on warm physical memory, and against the kernel alone.

The plain tests take 10.2 GiB. Name workloads, such as `numpy-cast-1001`, to run only those.
"""

import argparse
import itertools
import math
import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from measuring import GIB, MIB, Targets, best_seconds

import largetensor as lt
from largetensor.memory.reservations import Gate

WIDTH, ODD_WIDTH = 1024, 1001
BLOCK_BYTES = 2 * MIB  # of the limit's larger buffer
TABLES = {n: lt.virtual((29, n), "int8", seed=1).dense() for n in (WIDTH, ODD_WIDTH)}
_ARENA = 10 * GIB + 128 * MIB
_COMPARED_BYTES = 256 * 1024  # at a time, so that the plain test's comparison stays in cache


class Workload(NamedTuple):
    """Its kernels take rows of `width`, and write to `out` unless that is None."""

    name: str
    numpy: Callable
    torch: Callable
    expect: Callable | None  # None leaves it to the row-wise oracle
    dtypes: tuple[str, str] = ("int8", "int8")  # in and out
    elements: int = 2**32
    width: int = WIDTH
    made_width: int = WIDTH  # of the output's rows
    streams: bool = True
    pattern: object = None

    def rows(self, elements):
        return elements // (self.made_width if self.width == 1 else self.width)

    def with_odd_rows(self):
        widths = {WIDTH: ODD_WIDTH, 8: 7, 1: 1}
        own = self._replace(width=widths[self.width], made_width=ODD_WIDTH)
        return own._replace(**_gathers(TABLES[ODD_WIDTH])) if self.name == "gather" else own


def _numpy_cast(x, out):
    if out is None:
        return x.astype("float32")
    np.copyto(out, x)
    return out


def _numpy_transpose(x, out):
    if out is None:
        return np.ascontiguousarray(x.T)
    np.copyto(out, x.T)
    return out


def _numpy_softmax(x, out):
    """In place and in blocks, as it is written where memory is short."""
    for block in np.array_split(x, max(1, len(x) // 128)):
        block -= block.max(axis=1, keepdims=True)
        np.exp(block, out=block)
        block /= block.sum(axis=1, keepdims=True)
    return x


def _halves(x):
    return [x[: len(x) // 2], x[len(x) // 2 :]]


def _few(x):
    return np.linspace(0, len(x) - 1, 64).astype(np.int64)


def _many(x):
    return np.random.default_rng(0).integers(0, math.prod(x.shape), 2**20)


def _gathers(table):
    return {
        "numpy": lambda ids, out: np.take(table, ids[:, 0], 0, out, "clip"),
        "torch": lambda ids, out: torch.index_select(
            torch.from_numpy(table), 0, ids[:, 0], out=out
        ),
    }


WORKLOADS = [
    Workload(
        "elementwise",
        lambda x, out: np.negative(x, out=out),
        lambda x, out: torch.neg(x, out=out),
        lambda x: -x,
    ),
    Workload(
        "cast",
        _numpy_cast,
        lambda x, out: x.float() if out is None else out.copy_(x),
        lambda x: x.astype("float32"),
        ("int8", "float32"),
        2**31,
    ),
    Workload(
        "sum",
        lambda x, _: x.sum(axis=1),
        lambda x, _: x.sum(1),
        lambda x: x.sum(axis=1),
        ("float32", ""),
        2**31,
    ),
    Workload("max", lambda x, _: x.max(), lambda x, _: x.amax(), lambda x: x.max(), ("int8", "")),
    Workload(
        "scan",
        lambda x, out: np.cumsum(x, 1, "int8", out),
        lambda x, out: torch.cumsum(x, 1, dtype=torch.int8, out=out),
        None,
    ),
    Workload(
        "gather",
        *_gathers(TABLES[WIDTH]).values(),
        None,
        ("int64", "int8"),
        width=1,
        pattern=lt.integers(0, 29),
    ),
    Workload(
        "lookup",
        lambda x, _: x[_few(x)],
        lambda x, _: x[torch.from_numpy(_few(x))],
        lambda x: x[_few(x)],
        ("int8", ""),
        streams=False,
    ),
    Workload(
        "random_gather",
        lambda x, _: x.take(_many(x)),
        lambda x, _: x.take(torch.from_numpy(_many(x))),
        lambda x: x[np.divmod(_many(x), x.shape[1])],
        ("int8", ""),
        streams=False,
    ),
    Workload(
        "column_sums",
        lambda x, _: x.sum(axis=0),
        lambda x, _: x.sum(0),
        lambda x: x.sum(axis=0),
        ("float32", ""),
        2**31,
    ),
    Workload(
        "concatenation",
        lambda x, out: np.concatenate(_halves(x), out=out),
        lambda x, out: torch.cat(_halves(x), out=out),
        lambda x: x,
    ),
    Workload(
        "transpose",
        _numpy_transpose,
        lambda x, out: x.T.contiguous() if out is None else out.copy_(x.T),
        lambda x: x.T,
        width=8,
        streams=False,
    ),
    Workload(
        "softmax",
        _numpy_softmax,
        lambda x, _: torch.softmax(x, 1, out=x),
        None,
        ("float32", ""),
        2**31,
    ),
]


class Columns:
    def __init__(self, workload, library, arena):
        self._workload, self._library, self._arena = workload, library, arena
        self._kernel, self._wrap = (
            getattr(workload, library),
            torch.from_numpy if library == "torch" else np.asarray,
        )
        widest = max(
            np.dtype(each).itemsize for each in workload.dtypes[workload.width == 1 :] if each
        )
        self._part = workload.rows(_COMPARED_BYTES // widest)
        self._block = self._part * (BLOCK_BYTES // _COMPARED_BYTES)
        self._rows = (workload.rows(workload.elements) // self._block + 1) * self._block
        self._tile = self._input(self._part).dense()
        self._right = np.asarray(self._kernel(self._wrap(self._tile.copy()), None))

    def _input(self, rows):
        return lt.virtual(
            (rows, self._workload.width), self._workload.dtypes[0], self._workload.pattern
        )

    def _buffers(self, rows):
        workload, (given, made) = self._workload, self._workload.dtypes
        shape = (rows, workload.width)
        x = np.ndarray(shape, given, self._arena)
        shape = shape[::-1] if workload.name == "transpose" else (rows, workload.made_width)
        return x, np.ndarray(shape, made, self._arena, x.nbytes) if made else None

    def _run(self, x, out):
        return np.asarray(self._kernel(self._wrap(x), None if out is None else self._wrap(out)))

    def mocked(self):
        kernel, workload = self._kernel, self._workload
        options = {"mutates": [0]} if workload.name == "softmax" else {"expect": workload.expect}
        lt.check(
            lambda x: kernel(x, None),
            self._input(lt.N),
            backend=self._library,
            n=[self._rows],
            **options,
        )

    def plain(self):
        x, out = self._buffers(self._rows)
        x.reshape(-1, *self._tile.shape)[...] = self._tile
        result, name = self._run(x, out), self._workload.name
        summaries = {
            "max": lambda: self._right,
            "lookup": lambda: self._tile[_few(x) % self._part],
            "random_gather": lambda: self._tile.take(_many(x) % self._tile.size),
        }
        if name == "column_sums":  # a float32 total of two million rows is rounded
            right = self._right * (self._rows // self._part)
            assert np.allclose(result, right, rtol=0, atol=0.02 * np.abs(right).max())
            return
        if name in summaries:
            assert np.array_equal(result, summaries[name]())
            return
        for start in range(0, self._rows, self._part):
            part = np.s_[start : start + self._part]
            assert np.array_equal(
                result[:, part] if name == "transpose" else result[part], self._right
            )

    def limit(self):
        x, out = self._buffers(self._block)
        x.reshape(-1, *self._tile.shape)[...] = self._tile
        given = self._wrap(x), None if out is None else self._wrap(out)
        for _ in range(
            1 if self._workload.name in ("lookup", "random_gather") else self._rows // self._block
        ):
            self._kernel(*given)


def side_by_side(names, rounds, targets):
    ratios, streaming = {}, []
    with Gate().reserved(_ARENA + GIB // 2):
        arena = np.ones(_ARENA, np.uint8)
        print("| Workload | Mocked | Plain test | Limit | Mocked / plain | Mocked / limit |")
        print("| --- " * 6 + "|")
        for library in ("numpy", "torch"):
            lt.check(abs, lt.virtual((lt.N,), "int8"), backend=library, n=[2**24])  # a warm worker
            for workload in itertools.chain(WORKLOADS, map(Workload.with_odd_rows, WORKLOADS)):
                name = f"{library}-{workload.name}-{workload.made_width}"
                if names and name not in names:
                    continue
                columns = Columns(workload, library, arena)
                mocked, plain, limit = best_seconds(
                    columns.mocked, columns.plain, columns.limit, rounds=rounds
                )
                ratios[name] = mocked / plain
                streaming += [mocked / limit] * workload.streams
                over_limit = f"{mocked / limit:.1f}" if workload.streams else ""
                times = " | ".join(f"{each:.2f} s" for each in (mocked, plain, limit))
                print(f"| {name} | {times} | {mocked / plain:.2f} | {over_limit} |", flush=True)
    targets.at_most(
        "geometric mean against the plain test",
        statistics.geometric_mean(ratios.values()),
        0.4,
        "x",
    )
    targets.at_most(
        "NumPy's int8 negative", ratios.get("numpy-elementwise-1024", math.nan), 0.5, "x"
    )
    targets.at_most(
        "the worst workload", max(ratios.values()), 1.5, "x", max(ratios, key=ratios.get)
    )
    targets.at_most(
        "geometric mean against the limit",
        statistics.geometric_mean(streaming or [math.nan]),
        2,
        "x",
    )


def scaling(targets):
    for workload in (
        each for each in WORKLOADS if each.name in ("elementwise", "max", "concatenation")
    ):
        x, kernel = lt.virtual((lt.N, WIDTH), "int8"), workload.numpy
        sizes = [2**bits // WIDTH for bits in (32, 36)]
        outcome = lt.check(
            lambda x, kernel=kernel: kernel(x, None), x, expect=workload.expect, n=sizes
        )
        small, large = outcome.large_sizes
        detail = f"{small.seconds:.1f} s, then {large.seconds:.1f} s"
        targets.at_most(
            f"{workload.name}: time per element at 2^36 over 2^32",
            large.seconds / small.seconds / 16,
            1.2,
            "x",
            detail,
        )
        detail = f"after {small.peak_bytes / MIB:.0f} MiB at 2^32"
        targets.at_most(
            f"{workload.name}: memory at 2^36",
            large.peak_bytes / MIB,
            min(256, small.peak_bytes / MIB + 8),
            " MiB",
            detail,
        )
    table, ids = lt.virtual((lt.N, WIDTH), "int8"), lt.indices((1024,), "int64", into=lt.N)
    gather = lt.check(lambda x, i: x[i], table, ids, expect=lambda x, i: x[i], boundaries=[2**40])
    targets.at_most("1,024 rows from 2^40 elements", gather.seconds, 1, " s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, or `scaling`")
    parser.add_argument("--rounds", type=int, default=3)
    options, targets = parser.parse_args(), Targets()
    if options.names != ["scaling"]:
        side_by_side(options.names, options.rounds, targets)
    if not options.names or "scaling" in options.names:
        scaling(targets)
    sys.exit(targets.missed > 0)

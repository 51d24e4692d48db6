"""Which cases each batch of a scan has."""

import math
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from largetensor.growth.example import Example
from largetensor.model.outcome import Verdict
from largetensor.nightly.plan import Stage, Task
from largetensor.report.result import Result
from largetensor.scan.batch import Depth
from largetensor.scan.checking import _thin_axes_first
from largetensor.scan.order import CaseOrder

NAMES = [f"{op}{turn}" for turn in range(6) for op in ("fast", "slow", "broken")]
FIELDS = dict.fromkeys(("backend", "device", "tier", "dtype"), "")


def checked(task, depth):
    op = task.unreached.op
    elements = 2**24 if (op, depth) == ("slow", Depth.QUICK_LOOK) else 2**31
    verdict = Verdict.PASSED if depth is Depth.ALL_SIZES else Verdict.NOT_RUN
    sizes = [SimpleNamespace(verdict=Verdict.PASSED, elements=elements)]
    if op == "broken":
        verdict, sizes = Verdict.WRONG, []
    return replace(task.unreached, verdict=verdict, sizes=sizes, seconds=1000)


def batches(deadline=math.inf, are_costly=True, begun=(), thin=()):
    cases = [SimpleNamespace(id=n, turn=int(n[-1]), has_thin_axis=n in thin) for n in NAMES]
    results = [Result(id=name, op=name[:-1], verdict=Verdict.NOT_RUN, **FIELDS) for name in NAMES]
    tasks = [Task(Stage(), each.id, each) for each in results]
    for task in tasks:
        task.results = [checked(task, Depth.QUICK_LOOK)] if task.name in begun else None
    found = []
    for depth, chosen in CaseOrder(cases, tasks, deadline).batches(are_costly):
        found.append((depth, [task.name for task in chosen]))
        for task in chosen:
            task.results = [checked(task, depth)]
    return found


def test_quick_looks_come_first_then_a_whole_size_for_the_slow_and_then_everything():
    assert batches() == [
        (Depth.QUICK_LOOK, NAMES[:3]),
        (Depth.QUICK_LOOK, NAMES[3:12]),
        (Depth.FIRST_SIZE, ["slow0"]),
        (Depth.ALL_SIZES, [name for name in NAMES if not "broken0" <= name <= "broken3"]),
    ]


def test_the_whole_size_goes_to_an_early_case_with_a_thin_axis():
    assert batches(thin=["slow2", "slow3"])[2] == (Depth.FIRST_SIZE, ["slow2"])
    assert batches(thin=["slow5"])[2] == (Depth.FIRST_SIZE, ["slow0"])


@pytest.mark.parametrize(("seconds", "count"), [(5000, 2), (1000, 0), (-5000, 0)])
def test_further_quick_looks_leave_half_of_the_time(seconds, count):
    assert batches(time.monotonic() + seconds)[1] == (Depth.QUICK_LOOK, NAMES[3 : 3 + count])


def test_a_resumed_scan_does_not_look_again():
    found = batches(begun=["fast0", "slow0", "slow1"])
    assert found[0] == (Depth.QUICK_LOOK, ["broken0"])
    assert "slow1" not in found[1][1]


def test_small_boundaries_need_no_looks():
    assert batches(are_costly=False) == [(Depth.ALL_SIZES, NAMES)]


@pytest.mark.parametrize(("shape", "first"), [((3, 5), 1), ((5, 3), 0), ((8, 64), 0)])
def test_one_whole_size_goes_to_an_axis_that_gets_long(shape, first):
    example = Example.of(np.convolve, (np.ones(shape), np.ones(2)), {})
    assert _thin_axes_first(example)[0] == (0, None, first)

"""The physical tier, at sizes that any machine has room for."""

import dataclasses
import json
import mmap
import time

import numpy as np
import pytest
from planted import FAULTS
from sampling import mostly_slow

import largetensor as lt
from largetensor.engine.agreement import compare_all, compare_tiers
from largetensor.engine.case import Case
from largetensor.engine.targets.choose import parse_settings
from largetensor.engine.targets.physical import extrapolated
from largetensor.memory import mocked, room
from largetensor.model.quantities import GIB, MIB

X = lt.virtual((lt.N,), "int8")

pytestmark = pytest.mark.usefixtures("own_ledger")


def is_real(array):
    return not mocked.describe(array.ctypes.data)


@pytest.fixture
def physical(outcome_of):
    return lambda *arguments, **options: outcome_of(*arguments, tier="physical", **options)


def test_memory_is_real_and_the_librarys_own(physical, tmp_path):
    def kernel(x):
        out = np.negative(x)
        with open(tmp_path / "calls", "a") as log:
            print(is_real(x) and is_real(out), x.size, file=log)
        return out

    outcome = physical(kernel, X, expect=np.negative, boundaries=[2**27])
    assert outcome.verdict == "passed"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert all(f"True {size.n}" in calls for size in outcome.sizes)
    assert outcome.peak_bytes > 2 * 2**27


@pytest.mark.parametrize(
    ("fn", "expect", "copies"),
    [
        (np.negative, np.negative, 2),
        (lambda x: x.astype("int32").max(), lambda x: x.astype("int32").max(), 5),
        (lambda x: x[::-1], lambda x: x[::-1], 1),
        (lambda x: np.zeros(8 * x.size, "int8"), lambda x: 0, 1),
    ],
    ids=["output", "hidden temporary", "view", "untouched zeros"],
)
def test_the_need_is_what_the_mocked_run_touches(physical, fn, expect, copies):
    size = physical(fn, X, expect=expect, boundaries=[2**27]).sizes[-1]
    assert size.verdict == "passed", size.diagnosis
    assert copies * size.n * 0.98 < size.peak_bytes <= size.need_bytes < copies * size.n + 100 * MIB


@pytest.mark.parametrize(
    "hidden", mostly_slow([3, 5]), ids=["probes in budget", "probe over budget"]
)
def test_a_need_that_mocked_memory_cannot_see_is_extrapolated(physical, hidden):
    def kernel(x):
        np.frombuffer(mmap.mmap(-1, hidden * x.size), np.uint8).fill(1)
        return x.max()

    size = physical(kernel, X, expect=np.max, boundaries=[2**27], budget="320MiB").sizes[-1]
    assert size.verdict == "passed", size.diagnosis
    assert (hidden + 0.9) * size.n < size.peak_bytes <= size.need_bytes


def test_extrapolation_follows_lines_and_powers():
    assert extrapolated((100, 30 * MIB), (300, 70 * MIB), 1000) == 210 * MIB
    assert extrapolated((100, 10 * MIB), (300, 90 * MIB), 1000) == pytest.approx(1000 * MIB)
    assert extrapolated((100, 9 * MIB), (300, 8 * MIB), 1000) == 9 * MIB


def test_the_size_that_fits_runs_and_the_other_says_what_it_needs(physical):
    options = {"expect": np.negative, "boundaries": [2**26, 2**40], "max_memory": "1GiB"}
    outcome = physical(np.negative, X, **options)
    assert [size.verdict for size in outcome.sizes] == ["passed"] * 4 + ["no_room"]
    assert "needs 2.1 TiB of real memory, and the room is 896 MiB" in outcome.diagnosis
    assert "past 2^26 passed" in outcome.diagnosis
    with pytest.raises(lt.CheckFailed):
        lt.check(np.negative, X, tier="physical", strict=True, **options)


def test_a_run_that_outgrows_its_reservation_is_stopped(physical):
    def kernel(x):
        if is_real(x) and x.size > 2**27:  # on physical memory alone
            hoard = [np.ones(2**22, np.uint8) for _ in range(256)]
            time.sleep(len(hoard))
        return x.max()

    size = physical(kernel, X, expect=np.max, boundaries=[2**27]).sizes[-1]
    assert size.verdict == "no_room"
    assert "outgrew its reservation" in size.diagnosis
    assert size.peak_bytes < GIB


def test_a_run_is_stopped_when_the_machine_runs_short(physical, monkeypatch, tmp_path):
    def kernel(x):
        if is_real(x) and x.size > 2**27:
            (tmp_path / "short").touch()
            time.sleep(60)
        return x.max()

    def limits(_):
        yield room.MemoryLimit(
            "the host", 64 * GIB, MIB if (tmp_path / "short").exists() else 8 * GIB
        )

    monkeypatch.setattr(room.MemoryMonitor, "limits", limits)
    size = physical(kernel, X, expect=np.max, boundaries=[2**27]).sizes[-1]
    assert size.verdict == "no_room"
    assert "memory ran short: 1 MiB was left of the host" in size.diagnosis


def test_an_absurd_allocation_is_refused_on_both_tiers(physical):
    outcome = physical(
        lambda x: np.empty(2**62 if x.size > 2**27 else 1, "i1").size,
        X,
        expect=lambda x: 1,
        boundaries=[2**27],
    )
    assert outcome.verdict == "refused"
    assert "absurd allocation" in outcome.cause


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
@pytest.mark.slow
def test_the_tiers_agree_on_each_planted_fault(planted_library, fault):
    boundaries = [2**25] if fault.name == "float_index" else [2**16]
    timeout = 0.3 if fault.name == "endless_loop" else 60
    fn, inputs, expect = fault.arguments(planted_library(16), 16)
    case = Case(fn, inputs, expect, boundaries=boundaries, settings=parse_settings(timeout=timeout))
    agreement = compare_tiers(case)
    assert agreement.physical.verdict.is_size_bug, agreement.physical.diagnosis
    assert agreement.large_pairs
    assert agreement.differences == []
    if fault.name != "signed_counter":  # what lies below an unguarded buffer is a matter of chance
        assert agreement.physical.cause == agreement.mocked.cause


def test_a_difference_is_listed():
    def kernel(x):
        return x + np.int8(is_real(x) and x.size > 2**16)

    case = Case(kernel, (X,), lambda x: x, boundaries=[2**16], settings=parse_settings())
    lines = []
    assert compare_all(
        {"odd": case, "fine": dataclasses.replace(case, fn=np.copy)}, lines.append
    ) == (2, 1)
    assert lines[:2] == [
        "odd DIFFERS: past 2^16 passed on mocked, wrong on physical",
        "fine agrees: at 2^16 passed, past 2^16 passed, aligned past 2^16 passed",
    ]


def test_run_reaches_the_tier(cli, tmp_path):
    names = ["ravel_multi_index-random", "unravel_index-random", "take-last_rows", "diag-main"]
    done = cli("run", *names, "--tier", "physical", "--boundaries", "2^16", "--json", "out.json")
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert done.returncode == 0, done.output
    assert [(each["tier"], each["verdict"]) for each in results] == [("physical", "passed")] * 4
    assert all(each["predicted_bytes"] >= each["peak_bytes"] for each in results)

"""Sizes on idle cores, workers that stay warm, and sizes that have no room."""

import gc
import os
import threading
import time

import numpy as np
import pytest
from small_checks import outcome_of

import largetensor as lt
from largetensor.engine import side_by_side
from largetensor.engine.worker import idle_cores, pool
from largetensor.engine.worker.watchdog import SharedMemory

X = lt.virtual((lt.N,), "int8")
SMALL = [lt.under(2**16), 2**16, 2**17]
FIRST = 2**16 - 1


@pytest.fixture
def idle(monkeypatch):
    monkeypatch.setattr(idle_cores, "may_be_used", lambda: True)
    monkeypatch.setattr(idle_cores.IdleCores, "count", lambda _: 1)
    monkeypatch.setattr(side_by_side, "_LEAST_PATIENCE", 300)
    yield
    pool.retire_idle_workers()


def logged(path, kernel=np.negative):
    def run(x):
        with open(path, "a") as log:
            log.write(f"{os.getpid()} {x.size}\n")
        return kernel(x)

    return run


def calls(path):
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()]


def in_company(path, kernel=np.negative):
    """Its first large call lasts until another worker has begun one."""

    def run(x):
        while x.size == FIRST and max(map(int, path.read_text().split()[1::2])) == FIRST:
            time.sleep(0.01)
        return kernel(x)

    return logged(path, run)


def test_sizes_share_two_workers_and_each_runs_once(idle, tmp_path):
    log = tmp_path / "log"
    outcome = lt.check(in_company(log), X, expect=np.negative, boundaries=SMALL)
    assert len({pid for pid, _ in calls(log)}) == 2
    large = sorted(size for _, size in calls(log) if size >= FIRST)
    assert large == sorted(size.n for size in outcome.large_sizes)


def test_a_budget_too_small_to_divide_is_not_divided(idle, tmp_path):
    def slow(x):
        time.sleep(0.3 * (x.size == FIRST))
        return -x

    log = tmp_path / "log"
    lt.check(logged(log, slow), X, expect=np.negative, boundaries=SMALL, max_memory="200MiB")
    assert len({pid for pid, _ in calls(log)}) == 1


def test_guests_leave_when_all_together_reach_the_limit():
    memory = SharedMemory(100)
    guest = threading.Thread(target=memory.count, args=[40])
    guest.start()
    guest.join()
    memory.count(60)
    memory.count(60)
    assert not memory.guests_leave.is_set()
    memory.count(61)
    assert memory.guests_leave.is_set()


@pytest.mark.parametrize("victim", ["the first", "a guest"])
def test_a_kernel_that_fails_only_beside_itself_is_not_blamed(idle, tmp_path, victim):
    log = tmp_path / "log"

    def kernel(x):
        words = log.read_text().split()
        if victim == "the first":
            return x if x.size == FIRST and words[1::2].count(str(FIRST)) == 1 else -x
        return x if x.size > FIRST and words[0] != str(os.getpid()) else -x

    lt.check(in_company(log, kernel), X, expect=np.negative, boundaries=SMALL)


def test_a_fault_is_found_as_it_is_alone(idle, tmp_path):
    kernel = in_company(tmp_path / "log", lambda x: -np.resize(x[: 2**17], x.shape))
    outcome = outcome_of(kernel, X, expect=np.negative, boundaries=SMALL)
    assert (outcome.verdict, outcome.cause) == ("wrong", "reads wrap at 2^17 elements")


@pytest.mark.parametrize("variable", ["PYTEST_XDIST_WORKER", "LARGETENSOR_ONE_WORKER"])
def test_no_core_is_idle_under_xdist_or_with_the_switch(monkeypatch, variable):
    def count():
        cores = idle_cores.IdleCores()
        cores._started -= 1
        return cores.count()

    monkeypatch.setattr(idle_cores, "usable_cpus", lambda: 4)
    monkeypatch.setattr(idle_cores, "_idle_seconds", iter([0, 1e6]).__next__)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.delenv("LARGETENSOR_ONE_WORKER", raising=False)
    assert count() == 3
    monkeypatch.setenv(variable, "1")
    assert count() == 0


def test_a_refusal_keeps_the_worker(tmp_path):
    def refusing(x):
        if x.size >= 2**16:
            raise ValueError("too large")
        return -x

    log = tmp_path / "log"
    outcome = outcome_of(logged(log, refusing), X, expect=np.negative, boundaries=SMALL)
    assert outcome.verdict == "refused"
    assert len({pid for pid, _ in calls(log)}) == 1


def test_a_wrong_kernel_keeps_its_worker_and_the_next_gets_one_started_ahead(idle, tmp_path):
    log, options = tmp_path / "log", {"expect": np.negative, "n": [2**16, 2**17]}
    kernel = logged(log, lambda x: x if x.size >= 2**16 else -x)
    assert outcome_of(kernel, X, **options, budget="64MiB").verdict == "wrong"
    (used,) = {pid for pid, _ in calls(log)}
    spare = pool._idle[-1]._spare.popen.pid
    lt.check(logged(log), X, **options, budget="64MiB")
    assert calls(log)[-1][0] == spare != used


def test_an_input_that_is_let_go_late_costs_no_worker(tmp_path, monkeypatch):
    def lets_go_late(x):
        """As JAX does: a thread hands the input over, for the next collection to free."""
        held, handed_over = [x], threading.Event()

        def free(*_):
            if handed_over.is_set():
                held.clear()

        def hand_over_after_a_collection(phase, info):
            if phase == "stop" and info["generation"] == 2:
                handed_over.set()

        gc.callbacks.extend([free, hand_over_after_a_collection])
        return -x

    log = tmp_path / "log"
    monkeypatch.setattr(idle_cores, "may_be_used", lambda: False)
    lt.check(logged(log, lets_go_late), X, expect=np.negative, n=[2**27, 2**27 + 1])
    pool.retire_idle_workers()
    assert len({pid for pid, _ in calls(log)}) == 1


def hoards(x):
    """Real memory in blocks too small to mock, and more of it than the least budget."""
    kept = [bytearray(b"x" * 4000) for _ in range(x.size // 4)]
    return -x + 0 * len(kept[:1])


def test_larger_sizes_are_not_tried_after_one_without_room(tmp_path):
    log = tmp_path / "log"
    outcome = outcome_of(
        logged(log, hoards), X, expect=np.negative, n=[2**17, 2**18], budget="64MiB"
    )
    assert [size.verdict for size in outcome.large_sizes] == ["no_room"] * 2
    assert max(size for _, size in calls(log)) == 2**17
    assert 'tier="auto"' in outcome.diagnosis


def test_one_size_past_a_boundary_is_tried_after_no_room_under_it():
    def refuses_or_hoards(x):
        if x.size > 2**18:
            raise ValueError("too large")
        return hoards(x)

    options = {"boundaries": [lt.under(2**18), 2**18, 2**19], "budget": "64MiB"}
    under, past, *larger = outcome_of(
        refuses_or_hoards, X, expect=np.negative, **options
    ).large_sizes
    assert (under.verdict, past.verdict) == ("no_room", "refused")
    assert larger
    assert all("not tried" in size.diagnosis for size in larger)


@pytest.mark.slow
def test_auto_runs_a_size_without_room_on_physical_memory(own_ledger):
    def scatters(x):
        """A correct copy, in an order that no budget of the least size holds."""
        out = np.empty_like(x)
        for column in range(x.shape[1]):
            out[:, column] = x[:, column]
        return out

    x, options = lt.virtual((lt.N, 2**14), "int8"), {"n": [100, 2**13], "budget": "64MiB"}
    refused = outcome_of(scatters, x, expect=lambda x: x, **options)
    assert refused.verdict == "no_room"
    outcome = lt.check(scatters, x, expect=lambda x: x, tier="auto", **options)
    assert ["physical" in size.label for size in outcome.large_sizes] == [False, True]
    advised = refused.diagnosis.partition('budget="')[2].partition('"')[0]
    lt.check(scatters, x, expect=lambda x: x, n=[2**13], budget=advised)


def test_the_longest_size_is_not_run_twice_where_a_guest_has_failed_at_its_like(idle, tmp_path):
    def wrapping(x):
        time.sleep(0.5 * (x.size > 2**17))
        return -np.resize(x[: 2**17], x.shape)

    log = tmp_path / "log"
    outcome = outcome_of(in_company(log, wrapping), X, expect=np.negative, boundaries=SMALL)
    (failed,) = (size.n for size in outcome.large_sizes if size.verdict == "wrong")
    assert calls(log).count((calls(log)[0][0], failed)) == 1

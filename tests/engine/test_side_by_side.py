"""Sizes on idle cores, workers that stay warm, and sizes that have no room."""

import os

import numpy as np
import pytest
from small_checks import outcome_of

import largetensor as lt
from largetensor.engine import side_by_side
from largetensor.engine.worker import idle_cores, pool

X = lt.virtual((lt.N,), "int8")
SMALL = [lt.under(2**16), 2**16, 2**17]


@pytest.fixture
def idle(monkeypatch):
    monkeypatch.setattr(idle_cores.IdleCores, "count", lambda _: 1)
    monkeypatch.setattr(side_by_side, "_WORTH_A_WORKER", 1e-9)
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


def test_sizes_share_two_workers_and_each_runs_once(idle, tmp_path):
    log = tmp_path / "log"
    outcome = lt.check(logged(log), X, expect=np.negative, boundaries=SMALL)
    assert len({pid for pid, _ in calls(log)}) == 2
    assert sorted(size for _, size in calls(log)) == sorted(size.n for size in outcome.sizes)


def test_a_budget_too_small_to_divide_is_not_divided(idle, tmp_path):
    log = tmp_path / "log"
    lt.check(logged(log), X, expect=np.negative, boundaries=SMALL, max_memory="100MiB")
    assert len({pid for pid, _ in calls(log)}) == 1


def test_a_kernel_that_fails_only_beside_itself_is_not_blamed(idle, tmp_path):
    owner = tmp_path / "owner"

    def kernel(x):
        if not owner.exists():
            owner.write_text(str(os.getpid()))
        is_alone = not os.path.exists(f"/proc/{owner.read_text()}")
        return -x if is_alone or owner.read_text() == str(os.getpid()) else x

    lt.check(kernel, X, expect=np.negative, boundaries=SMALL)


def test_a_fault_is_found_as_it_is_alone(idle):
    def wrapping(x):
        return -np.resize(x[: 2**17], x.shape)

    outcome = outcome_of(wrapping, X, expect=np.negative, boundaries=SMALL)
    assert (outcome.verdict, outcome.cause) == ("wrong", "reads wrap at 2^17 elements")


def test_xdist_workers_see_no_idle_cores(monkeypatch):
    cores = idle_cores.IdleCores()
    cores._started -= 1
    monkeypatch.setattr(idle_cores, "usable_cpus", lambda: 4)
    monkeypatch.setattr(idle_cores, "_idle_seconds", lambda: cores._idle + 1e6)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    assert cores.count() == 3
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw0")
    assert cores.count() == 0


def test_a_refusal_keeps_the_worker(tmp_path):
    def refusing(x):
        if x.size >= 2**16:
            raise ValueError("too large")
        return -x

    log = tmp_path / "log"
    outcome = outcome_of(logged(log, refusing), X, expect=np.negative, boundaries=SMALL)
    assert outcome.verdict == "refused"
    assert len({pid for pid, _ in calls(log)}) == 1


def test_the_worker_after_a_failure_is_started_ahead(idle, tmp_path):
    log, options = tmp_path / "log", {"expect": np.negative, "n": [2**16]}
    kernel = logged(log, lambda x: x if x.size >= 2**16 else -x)
    assert outcome_of(kernel, X, **options).verdict == "wrong"
    spare = pool._idle[-1]._spare.popen.pid
    assert outcome_of(kernel, X, **options).verdict == "wrong"
    assert outcome_of(kernel, X, **options).verdict == "wrong"
    assert calls(log)[-1][0] == spare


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


@pytest.mark.slow
def test_auto_runs_a_size_without_room_on_physical_memory(own_ledger):
    def scatters(x):
        """A correct copy, in an order that no budget of the least size holds."""
        out = np.empty_like(x)
        for column in range(x.shape[1]):
            out[:, column] = x[:, column]
        return out

    x, options = lt.virtual((lt.N, 4096), "int8"), {"n": [300, 2**15], "budget": "64MiB"}
    refused = outcome_of(scatters, x, expect=lambda x: x, **options)
    assert refused.verdict == "no_room"
    outcome = lt.check(scatters, x, expect=lambda x: x, tier="auto", **options)
    assert ["physical" in size.label for size in outcome.large_sizes] == [False, True]
    advised = refused.diagnosis.partition('budget="')[2].partition('"')[0]
    lt.check(scatters, x, expect=lambda x: x, n=[2**15], budget=advised)

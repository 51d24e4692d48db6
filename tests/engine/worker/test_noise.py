"""Data that does not repeat is given up once it is plain that it cannot fit, and only then."""

import time

import numpy as np
import pytest

import largetensor as lt
from largetensor.engine.worker import watchdog
from largetensor.memory import spill
from largetensor.model.quantities import GIB, MIB

BLOCK = 2 * MIB
FOLDER = spill.spill_folder()
pytestmark = pytest.mark.skipif(
    not FOLDER or spill.spill_limit(FOLDER) < spill.SPILL_LIMIT, reason="too little free disk"
)


@pytest.fixture
def writing_noise(outcome_of, tmp_path, monkeypatch):
    """Gives the outcome, and how far each large call wrote."""
    monkeypatch.setenv("LARGETENSOR_ONE_WORKER", "1")

    def check(room, filled, period=None, **sizes):
        def kernel(x):
            if x.size > 2**17:
                buffer = np.empty(room, np.uint8)
                for start in range(0, filled, BLOCK):
                    noise = np.random.PCG64(start % (period or room)).random_raw(BLOCK // 8)
                    buffer[start : start + BLOCK] = noise.view(np.uint8)
                    (tmp_path / f"{x.size}.reach").write_text(str(start + BLOCK))
            return x.copy()

        x = lt.virtual((lt.N,), "int8")
        outcome = outcome_of(kernel, x, expect=lambda x: x, **(sizes or {"n": [2**20]}))
        paths = sorted(tmp_path.glob("*.reach"), key=lambda path: int(path.stem))
        return outcome, [int(path.read_text()) for path in paths]

    return check


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(watchdog, "_STORING_SECONDS", 0)


def test_a_buffer_that_cannot_fit_is_not_filled_until_it_does_not(writing_noise, at_once):
    outcome, (reach,) = writing_noise(8 * GIB, 8 * GIB)
    assert (outcome.verdict, "does not repeat" in outcome.diagnosis) == ("no_room", True)
    assert reach < 512 * MIB


@pytest.mark.slow
def test_the_size_past_the_boundary_gets_no_second_chance(writing_noise, monkeypatch):
    monkeypatch.setattr(watchdog, "_STORING_SECONDS", 1000)
    outcome, (under, past) = writing_noise(8 * GIB, 8 * GIB, boundaries=[lt.under(2**20), 2**20])
    assert outcome.verdict == "no_room"
    assert past < 512 * MIB < 2 * GIB < under


@pytest.mark.slow
@pytest.mark.parametrize(
    ("room", "period"), [(GIB, None), (8 * GIB, 200 * MIB), (8 * GIB, 256 * MIB)]
)
def test_what_will_fit_is_kept(writing_noise, at_once, room, period):
    outcome, reaches = writing_noise(room, GIB, period)
    assert (outcome.verdict, reaches) == ("passed", [GIB])


@pytest.mark.slow
def test_a_buffer_may_be_filled_in_part(writing_noise):
    assert writing_noise(8 * GIB, 512 * MIB)[0].verdict == "passed"


def noise_into(buffer, seed):
    buffer[...] = np.random.PCG64(seed).random_raw(buffer.size // 8).view(np.uint8)


def in_small_chunks_first(rows):
    for column in range(4):
        rows[:, column] = 1
    for i in range(512):
        noise_into(rows[i, : 2**16], i)


def beside_a_buffer_that_is_done(rows):
    for i in range(128):
        noise_into(rows[i], i)
    time.sleep(watchdog._STORING_SECONDS + 0.5)
    return np.empty_like(rows[:16])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "seconds"), [(in_small_chunks_first, 0), (beside_a_buffer_that_is_done, 6)]
)
def test_a_short_run_of_noise_stops_nothing(outcome_of, monkeypatch, before, seconds):
    monkeypatch.setattr(watchdog, "_STORING_SECONDS", seconds)

    def kernel(x):
        if x.size > 2**17:
            rows = np.empty((2048, 4 * MIB), np.uint8)
            other = before(rows)
            for i, row in enumerate(rows[1024:1040] if other is None else other):
                noise_into(row, 9999 + i)
        return x.copy()

    x = lt.virtual((lt.N,), "int8")
    assert outcome_of(kernel, x, expect=lambda x: x, n=[2**20]).verdict == "passed"

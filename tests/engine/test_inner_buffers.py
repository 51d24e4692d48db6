"""A kernel's own buffers repeat with its inputs' rows, however large a row is."""

import numpy as np
import pytest

import largetensor as lt
from largetensor.memory import core
from largetensor.model.quantities import KIB

ROWS = 160


@pytest.mark.parametrize("seed", range(2))
def test_a_buffer_of_large_rows_takes_the_room_of_one_period(outcome_of, seed):
    rng = np.random.default_rng(seed)
    plane = 256 * KIB + seed * int(rng.integers(1, 999))  # aligned, and then not
    planes = int(rng.integers(12, 24))

    def plane_of(row):
        return np.random.default_rng(row.view(np.uint8)).integers(256, size=plane, dtype=np.uint8)

    def kernel(x):
        if len(x) == ROWS:
            buffer, taken = np.empty((ROWS, planes, plane), np.uint8), []
            for row, sample in zip(x, buffer, strict=True):
                sample[:] = plane_of(row)
                taken.append(core.status().stored_bytes + core.status().spilled_bytes)
            assert taken[-1] - taken[ROWS // 2] < taken[ROWS // 2] // 4, taken
            assert all((a == plane_of(b)).all() for a, b in zip(buffer, x, strict=True))
        return x.copy()

    x = lt.virtual((lt.N, 1001), "int32")
    outcome = outcome_of(kernel, x, expect=lambda x: x, n=[ROWS])
    assert outcome.verdict == "passed", outcome.diagnosis

import os
from types import SimpleNamespace

import pytest

from largetensor.memory import meter


@pytest.mark.parametrize(("cost", "pause"), [(1e-5, 0.1), (0.007, 0.7)])
def test_a_costly_sample_is_taken_less_often(monkeypatch, cost, pause):
    spent, pauses = [], []

    def real_memory(pid):
        spent.append(cost)
        return 5 if pid == os.getpid() else 0

    def wait(seconds):
        pauses.append(seconds)
        return len(pauses) == 3

    monkeypatch.setattr(meter, "real_memory", real_memory)
    monkeypatch.setattr(meter, "time", SimpleNamespace(thread_time=lambda: sum(spent)))
    peak = meter.PeakMeter(os.getpid())
    peak._stopped = SimpleNamespace(wait=wait)
    peak._watch()
    assert pauses == pytest.approx([0.1, pause, pause])
    assert peak.peak == 5

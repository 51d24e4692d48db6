"""Real processes compete for a small room."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from largetensor.memory.reservations import Claim, Gate
from largetensor.model.errors import NoRoom, UsageError
from largetensor.model.quantities import MIB

LIMIT = 400 * MIB  # which leaves a room of 300 MiB
CLAIMANT = f"""
import sys
from largetensor.memory.reservations import Gate
need = int(sys.argv[1]) * {MIB}
with Gate({LIMIT}).reserved(need, lambda: print("waiting", flush=True)):
    memory = b"x" * (need // 2)
    print("holding", flush=True)
    sys.stdin.read()
"""


class Claimant(subprocess.Popen):
    def says(self):
        return self.stdout.readline().strip()

    def leave(self):
        self.stdin.close()
        assert self.wait(30) == 0


@pytest.fixture
def claim(own_ledger):
    started = []

    def start(mib, then):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(Claimant([sys.executable, "-c", CLAIMANT, str(mib)], **pipes))
        assert started[-1].says() == then
        return started[-1]

    yield start
    for each in started:
        with each:
            each.kill()


def granted_mib(ledger):
    time.sleep(0.4)  # several turns of every waiting process
    rows = json.loads((ledger / "ledger.json").read_text())
    return [row["need"] // MIB for row in rows if row["granted"]]


def test_holders_are_measured_only_when_room_is_short(claim, monkeypatch):
    """With many workers, measuring all of them under the lock held up every case."""
    claim(100, "holding")
    measured = []
    monkeypatch.setattr(Claim, "used", lambda claim: measured.append(claim) or 0)
    with Gate(LIMIT).reserved(100 * MIB):
        assert Gate(LIMIT).room(enough=MIB).room == 300 * MIB
    assert not measured
    Gate(LIMIT).room()
    assert measured


def test_a_claim_waits_until_the_holder_leaves(claim, own_ledger):
    first, second = claim(200, "holding"), claim(150, "waiting")
    assert granted_mib(own_ledger) == [200]
    first.leave()
    assert second.says() == "holding"
    second.leave()
    assert [path.name for path in own_ledger.iterdir()] in ([], ["ledger.lock"])


def test_a_killed_holder_frees_its_reservation(claim):
    first, second = claim(300, "holding"), claim(300, "waiting")
    first.kill()
    assert second.says() == "holding"


def test_small_claims_pack_around_a_big_one_without_starving_it(claim, own_ledger):
    first, big = claim(100, "holding"), claim(250, "waiting")
    claim(40, "holding")  # the big one fits beside it
    greedy = claim(40, "waiting")  # it would fit now, but then the big one would wait for it too
    first.leave()
    assert big.says() == "holding"
    assert granted_mib(own_ledger) == [250, 40]
    big.leave()
    assert greedy.says() == "holding"


def test_what_can_never_fit_is_refused_at_once(claim):
    claim(200, "holding")
    with pytest.raises(NoRoom, match=r"needs 301 MiB .* room is 300 MiB, set by the memory limit"):
        Gate(LIMIT).reserved(301 * MIB).__enter__()


def test_a_claim_inside_another_draws_on_it(own_ledger):
    with Gate(LIMIT).reserved(250 * MIB), Gate(LIMIT).reserved(280 * MIB):
        assert granted_mib(own_ledger) == [250, 30]


def test_a_folder_that_others_can_write_to_is_refused(own_ledger):
    own_ledger.mkdir()
    own_ledger.chmod(0o777)
    with pytest.raises(UsageError, match="LARGETENSOR_RESERVATIONS"):
        Gate().room()


def test_claims_inside_one_reservation_take_turns(claim):
    with Gate(LIMIT).reserved(250 * MIB):
        first, second = claim(250, "holding"), claim(250, "waiting")
        first.leave()
        assert second.says() == "holding"


def test_any_thread_may_draw_on_a_marked_tests_reservation(own_ledger):
    def inner():
        with Gate(LIMIT).reserved(250 * MIB):
            return granted_mib(own_ledger)

    with Gate(LIMIT).reserved(250 * MIB, for_all_threads=True), ThreadPoolExecutor() as pool:
        assert pool.submit(inner).result(30) == [250, 0]

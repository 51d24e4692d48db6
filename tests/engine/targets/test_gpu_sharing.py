"""Several runs share one stand-in GPU, which has the proportions of a real one."""

import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
import types

import pytest

from largetensor.engine.targets.cuda.trial import requested_bytes
from largetensor.memory.cuda import driver, processes
from largetensor.memory.cuda.gate import GpuGate
from largetensor.model.quantities import GIB, MIB

CARD, CONTEXT = 640 * MIB, 64 * MIB
HEADER = """
import json, pathlib, sys, time
import cupy, largetensor as lt
from largetensor.memory.cuda import driver

def with_temporary(factor, then=lambda: None):
    def kernel(x):
        temporary = cupy.empty(int(factor * x.size), "int8")
        if x.size > 2**23:
            then()
        return x[-3:].copy()
    return kernel

def check(kernel, **options):
    x = lt.virtual((lt.N,), "int8")
    try:
        outcome = lt.check(kernel, x, expect=lambda x: x[-3:], backend="cupy", n=[2**24], **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        outcome = error.outcome
    print(json.dumps({**vars(outcome.sizes[-1]), "queued": outcome.queued_seconds}), flush=True)

def wait_for(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.02)
"""


@pytest.fixture
def start(gpu_environment, tmp_path):
    """Starts a script. A large input is 16 MiB, so a factor of 10 is a temporary of 160 MiB."""
    started = []

    def run(source, **variables):
        environment = gpu_environment | {
            "STANDIN_SHARED": str(tmp_path / "card"),
            "STANDIN_MEMORY": str(CARD),
            "STANDIN_CONTEXT": str(CONTEXT),
            "STANDIN_GRANULE": str(2**16),
            "LARGETENSOR_RESERVATIONS": str(tmp_path / "ledger"),
            **variables,
        }
        command = [sys.executable, "-c", HEADER + textwrap.dedent(source)]
        started.append(
            subprocess.Popen(command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE)
        )
        return started[-1]

    yield run
    for each in started:
        with each:
            each.kill()


def size_of(process):
    return types.SimpleNamespace(**json.loads(process.stdout.readline()))


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def claims_in(folder):
    ledgers = list(folder.glob("ledger/gpu-*/ledger.json"))
    try:
        return json.loads(ledgers[0].read_text()) if ledgers else []
    except FileNotFoundError:
        return []


HOLDING = "check(with_temporary(20, lambda: (pathlib.Path('in').touch(), wait_for('go'))))"


@pytest.mark.parametrize(
    "hidden",
    [{}, pytest.param({"STANDIN_HIDES_PROCESSES": "1"}, marks=pytest.mark.slow)],
    ids=["seen", "hidden"],
)
def test_a_case_waits_for_a_siblings_temporaries(start, tmp_path, hidden):
    first = start(HOLDING, **hidden)
    until((tmp_path / "in").exists)
    (holder,) = claims_in(tmp_path)
    assert 320 * MIB < holder["need"] < 420 * MIB  # learnt from a run of a sixteenth
    second = start("check(with_temporary(20))", **hidden)
    until(lambda: len(claims_in(tmp_path)) == 2)
    time.sleep(1)
    (tmp_path / "go").touch()
    one, other = size_of(first), size_of(second)
    assert (one.verdict, other.verdict) == ("passed", "passed"), other.diagnosis
    assert other.queued > 0.5 > one.queued
    assert 320 * MIB <= other.allocated_bytes < 322 * MIB < other.need_bytes


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["", ", max_memory='5GiB'"], ids=["gpu queue", "host queue"])
def test_a_case_that_fits_only_without_the_other_contexts_gets_the_whole_card(start, limit):
    busy = start(f"while True: check(with_temporary(0){limit})")
    assert size_of(busy).verdict == "passed"
    # 544 MiB, where two contexts leave 512.
    hungry = start(f"for _ in range(3): check(with_temporary(34){limit})")
    assert [size_of(hungry).verdict for _ in range(3)] == ["passed"] * 3
    busy.kill()
    assert {json.loads(line)["verdict"] for line in busy.stdout.readlines()[:-1]} <= {"passed"}


@pytest.mark.slow
def test_a_worker_that_is_idle_outside_the_queue_makes_way_too(start, tmp_path):
    idle = start("check(with_temporary(0)); wait_for('go'); check(with_temporary(0))")
    assert size_of(idle).verdict == "passed"
    assert size_of(start("check(with_temporary(34))")).verdict == "passed"
    (tmp_path / "go").touch()
    assert size_of(idle).verdict == "passed"


def test_what_cannot_fit_is_no_room_and_an_absurd_request_is_a_refusal(start):
    run = start(
        """
        def allocating(amount):
            return lambda x: (cupy.empty(amount(x.size), "int8"), x[-3:].copy())[1]

        check(with_temporary(40))
        check(allocating(lambda n: 2494 * 2**30 if n > 2**23 else 1))
        check(allocating(lambda n: n * n))
        """
    )
    too_large, absurd, square = size_of(run), size_of(run), size_of(run)
    assert (too_large.verdict, too_large.need_bytes >= 640 * MIB) == ("no_room", True)
    assert re.match(r"needs at least .* of GPU memory, and the room is \d", too_large.diagnosis)
    assert (absurd.verdict, absurd.cause[:28]) == ("refused", "absurd allocation of 2.4 TiB")
    assert (square.verdict, "grows faster than its tensors" in square.diagnosis) == (
        "no_room",
        True,
    )


@pytest.mark.parametrize(
    ("message", "size"),
    [
        ("CUDA out of memory. Tried to allocate 2494.00 GiB. GPU 0 has a total", 2494 * GIB),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", 2**60),
        (
            "Out of memory allocating 34,896,621,568 bytes (allocated so far: 69 bytes).",
            34896621568,
        ),
        ("Out of memory while trying to allocate 32.50GiB with allocator", 32.5 * GIB),
        ("CUBLAS_STATUS_ALLOC_FAILED", 0),
    ],
)
def test_each_library_says_what_it_could_not_allocate(message, size):
    assert requested_bytes(RuntimeError(message)) == size


class User:
    """Of a card of 80 GiB, on which `HELD` says who has what."""

    def __init__(self, pid, held):
        self.pid, self.held = pid, held

    def describe(self):
        return driver.Description(
            "0" * 32, "card", (9, 0), 80 * GIB, 80 * GIB - sum(self.held.values())
        )


def is_made_to_wait(gate, need):
    waited = []

    def claim():
        def give_up():
            waited.append(True)
            raise TimeoutError

        try:
            with gate.reserved(need, give_up):
                pass
        except TimeoutError:
            pass

    thread = threading.Thread(target=claim)
    thread.start()
    thread.join()
    return bool(waited)


@pytest.mark.parametrize(
    ("taken", "foreign", "need", "waits"),
    [
        (0, 0, 45, False),
        (30, 0, 45, False),
        (30, 0, 47, True),
        (60, 0, 17, True),
        (60, 0, 15, False),
        (10, 20, 27, True),
    ],
)
def test_room_beside_a_claim_is_what_it_holds_or_will_hold(
    own_ledger, monkeypatch, taken, foreign, need, waits
):
    held = {os.getpid(): foreign * GIB}
    monkeypatch.setattr(processes, "holdings", lambda _: dict(held))
    first, second = (GpuGate(user.describe(), user) for user in (User(1, held), User(2, held)))
    with first.reserved(30 * GIB):
        held[1] = taken * GIB
        assert is_made_to_wait(second, need * GIB) == waits
        elsewhere = GpuGate(User(3, {}).describe()._replace(uuid="1" * 32), User(3, {}))
        assert not is_made_to_wait(elsewhere, 70 * GIB)

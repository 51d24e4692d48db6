"""A call that is given mocked memory does what it does on real memory, or the core says why not."""

import re
import signal
import subprocess
import sys

import pytest
from building import HERE, PLAIN

CHANNELS = re.findall(r"^ +CHANNEL\((\w+)", (HERE / "sequences.c").read_text(), re.M)
STOPS = {
    "inner_pointer": "setsockopt: it may hand the system mocked memory",
    "unlisted_call": "syscall: it may hand the system mocked memory",
    "polled_ring": "io_uring_setup: it may hand the system mocked memory",
    "older_polled_ring": "io_uring: it may hand the system mocked memory",
    "too_much_at_once": "aio_read: it needs its buffer in real memory",
    "other_writer": "write: a large transfer of mocked memory goes in parts",
}
each_channel = pytest.mark.parametrize("channel", CHANNELS)


def under_exec(program, *arguments):
    command = [sys.executable, "-m", "largetensor", "exec", "--", program, *map(str, arguments)]
    return subprocess.run(command, cwd=program.parent, capture_output=True, text=True)


def lines_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def compare(built, target, *arguments):
    same_library = "musl" if target == "musl" else "native"
    real = lines_of(built(same_library, PLAIN).run("sequences", *arguments))
    assert lines_of(built(target).run("sequences", *arguments)) == real
    assert any(re.search(r": [1-9]\d{3,},", line) for line in real)


@each_channel
def test_a_sequence_of_calls_gives_what_it_gives_on_real_memory(built, channel):
    compare(built, "native", 1, 40 if "waiting" in channel else 120, channel)


@pytest.mark.slow
@each_channel
@pytest.mark.parametrize("seed", range(2, 8))
def test_longer_sequences(built, channel, seed):
    compare(built, "native", seed, 400, channel)


@pytest.mark.slow
@each_channel
@pytest.mark.parametrize("target", ["musl", "address", "undefined"])
def test_sequences_in_other_builds(built, target, channel):
    compare(built, target, 8, 120, channel)


@pytest.mark.slow
@each_channel
def test_sequences_under_exec(built, channel):
    plain = built("native", PLAIN)
    mocked = under_exec(plain.program("sequences"), 9, 200, channel)
    assert lines_of(mocked) == lines_of(plain.run("sequences", 9, 200, channel))
    assert "mocked 64 MiB" in mocked.stderr


@pytest.mark.parametrize("scenario", STOPS)
def test_a_call_that_cannot_work_stops_the_process(built, scenario):
    done = built("native").run("stops", scenario)
    assert done.returncode == -signal.SIGABRT
    assert f"largetensor: no room in mocked memory: {STOPS[scenario]}" in done.stderr


def test_exec_names_the_call_that_stopped_it(built):
    done = under_exec(built("native", PLAIN).program("stops"), "inner_pointer")
    assert done.returncode == 75
    assert STOPS["inner_pointer"] in done.stderr

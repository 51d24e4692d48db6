"""`largetensor exec`: programs run unchanged, within a budget."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from largetensor.model.quantities import GIB, MIB, parse_bytes

EXEC = [sys.executable, "-m", "largetensor", "exec"]


def figures(stderr):
    last = re.fullmatch(r"largetensor: mocked (.+), used (.+)", stderr.splitlines()[-1])
    return [0 if size == "0 bytes" else parse_bytes(size) for size in last.groups()]


@pytest.fixture
def execute(cli):
    def run(source, *options, status=0):
        done = cli("exec", *options, "--", sys.executable, "-c", textwrap.dedent(source))
        assert done.returncode == status, done.output
        done.mocked, done.used = figures(done.stderr)
        return done

    return run


def test_large_arrays_are_zeroed_and_cost_little(execute):
    done = execute("""
        import numpy as np
        x = np.empty(2**32 + 9, np.int8)
        x[2**32] += 3
        print(x[2**32 - 1 : 2**32 + 2].tolist(), np.ones(2**30, np.int8).sum())
    """)
    assert done.stdout == f"[0, 3, 0] {2**30}\n"
    assert done.mocked == 5 * GIB
    assert 10 * MIB < done.used < 128 * MIB


def test_freed_arrays_leave_the_budget_to_small_objects(execute):
    source = """
        import time
        data = b"x" * 2**26
        assert [data.count(b"y") for _ in range(5)] == [0] * 5  # passes that grow the pool
        del data
        blocks = [b"x" * n for n in [2**20] * 190]
        time.sleep(0.5)
    """
    assert execute(source, "--budget=256MiB").used > 190 * MIB


def test_the_figures_cover_every_process(execute):
    done = execute("""
        import subprocess, sys
        hold = "x = bytes(2**32); y = [b'y' * n for n in [2**20] * 50]; print(flush=True); input()"
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        children = [subprocess.Popen([sys.executable, "-c", hold], **pipes) for _ in range(3)]
        for child in children:
            child.stdout.readline()
        subprocess.run(["sleep", "1"])
        for child in children:
            child.communicate(b"\\n")
    """)
    assert done.mocked == 12 * GIB
    assert 150 * MIB < done.used < 250 * MIB


def test_streams_arguments_and_status_pass_through(cli):
    script = 'cat; echo "$@"; echo warning >&2; yes | head -1; exit 42'
    done = cli("exec", "--", "sh", "-c", script, "sh", "--", "--budget", input="input\n")
    assert (done.returncode, done.stdout) == (42, "input\n-- --budget\ny\n")
    assert done.stderr.splitlines()[:-1] == ["warning"]  # `yes` complains if SIGPIPE is ignored
    assert figures(done.stderr)[0] == 0


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGINT])
def test_death_by_a_signal_passes_through(cli, number):
    done = cli("exec", "--", "sh", "-c", f"ulimit -c 0; kill -{number:d} $$")
    assert done.returncode == -number
    assert figures(done.stderr)[0] == 0


def test_a_signal_to_the_launcher_reaches_the_command():
    script = "trap 'echo caught; exit 7' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*EXEC, "--", "sh", "-c", script], stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"ready\n"
        launcher.terminate()
        assert (launcher.stdout.read(), launcher.wait()) == (b"caught\n", 7)


def test_the_command_does_not_outlive_a_killed_launcher(tmp_path):
    with subprocess.Popen(
        [*EXEC, "--", "sh", "-c", "echo ready; exec sleep 600"],
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as launcher:
        assert launcher.stdout.readline() == b"ready\n"
        launcher.kill()
        assert launcher.communicate(timeout=60)[0] == b""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-program"], 127, "cannot run 'no-such-program': command not found"),
        (["--", os.devnull], 126, "Permission denied"),
        (["--"], 2, "exec needs a command"),
        (["--budget=1MiB", "--", "true"], 2, "too small: the least is 64 MiB"),
    ],
)
def test_bad_commands_are_refused_with_the_cause(cli, arguments, status, message):
    done = cli("exec", *arguments)
    assert done.returncode == status
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_an_escape_in_an_orphan_stops_every_process(execute):
    source = """
        import os, time
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                print(os.getpid(), flush=True)
                blocks = [bytearray(b"x") * 2**13 for _ in range(2**15)]
                time.sleep(100)
            os._exit(0)
        time.sleep(100)
    """
    done = execute(source, "--budget=64MiB", status=75)
    assert "with a budget of 64 MiB" in done.stderr
    assert "allocations escaped mocked memory" in done.stderr
    assert done.used > 64 * MIB
    assert not psutil.pid_exists(int(done.stdout))


def test_incompressible_data_in_a_subprocess_stops_the_command(execute):
    source = """
        import os, subprocess, sys
        os.environ["LARGETENSOR_EXEC_SPILL_LIMIT"] = str(2**24)
        subprocess.run([sys.executable, "-c", "import os; os.urandom(2**28)"])
    """
    done = execute(source, "--budget=128MiB", status=75)
    assert "the data does not repeat" in done.stderr


def test_memory_guards_see_ample_room_on_request(execute):
    source = "import psutil; memory = psutil.virtual_memory(); print(memory.total, memory.percent)"
    assert execute(source, "--ample-memory").stdout == f"{2**40} 0.0\n"
    assert int(execute(source).stdout.split()[0]) == psutil.virtual_memory().total


def test_a_command_may_use_largetensor_itself(execute):
    done = execute("""
        import numpy as np, largetensor as lt
        x = lt.virtual((2**28,), "int8")
        with lt.mocked_memory("128MiB"):
            print(np.empty(2**30, np.uint8)[-1])
            lt.assert_matches(-x.to("numpy"), -x)
        print(np.empty(2**33, np.uint8)[-1])
        small = lt.virtual((lt.N,), "int8")
        print(lt.check(np.negative, small, expect=lambda x: -x, boundaries=[2**24]).verdict.value)
    """)
    assert done.stdout.split() == ["125", "0", "passed"]
    assert done.mocked == 8 * GIB

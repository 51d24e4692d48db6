"""What an install must do on Windows, or where there was no compiler."""

import ctypes
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import largetensor as lt
from largetensor.memory.reservations import Gate
from largetensor.model.statuses import NOTHING_RAN

IS_WINDOWS = sys.platform == "win32"
REASON = "the C core runs on Linux and macOS" if IS_WINDOWS else "the C core cannot be built"
ADVICE = "Use WSL 2" if IS_WINDOWS else "Install a wheel"
LIMIT = 2**16
SMALL = ("--tier=physical", "--boundaries=2^16", "--strict")


def outcome_of(fn, expect=np.negative, **options):
    x = lt.virtual((lt.N,), "int8")
    try:
        return lt.check(fn, x, expect=expect, boundaries=[LIMIT], tier="physical", **options)
    except lt.CheckFailed as error:
        return error.outcome


def soon(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_right_kernel_passes_and_its_output_is_shown(capsys):
    assert outcome_of(lambda x: print("from the kernel" * 999) or -x).verdict == "passed"
    assert "from the kernel" in capsys.readouterr().out


def test_a_wrapping_kernel_is_found():
    outcome = outcome_of(lambda x: np.resize(-x[:LIMIT], x.shape))
    assert outcome.verdict == "wrong"
    assert "reads wrap at 2^16" in str(outcome)


def test_a_crash_is_reported():
    def kernel(x):
        stray = np.lib.stride_tricks.as_strided(x, (2,), (2**46,))
        return -x if x.size <= LIMIT else stray.copy()

    outcome = outcome_of(kernel)
    assert outcome.verdict == "crashed"
    assert ("access violation" if IS_WINDOWS else "SIGSEGV") in str(outcome)


def test_a_hang_times_out_and_what_it_started_ends_too():
    def kernel(x):
        if x.size > LIMIT:
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path("pid").write_text(str(child.pid))
            child.wait()
        return -x

    assert outcome_of(kernel, timeout=5).verdict == "timeout"
    soon(lambda: has_ended(int(Path("pid").read_text())))


def test_a_kernel_that_outgrows_its_reservation_is_stopped():
    def kernel(x):
        if x.size > LIMIT:
            _held = np.ones(2**30, np.int8)
            time.sleep(60)
        return -x

    with pytest.raises(lt.CheckSkipped, match="outgrew its reservation"):
        outcome_of(kernel, max_memory="512MiB")


def test_a_worker_ends_with_its_killed_caller():
    script = """
        import os, pathlib, time, largetensor as lt
        def kernel(x):
            pathlib.Path("new").write_text(f"{os.getppid()} {os.getpid()}")
            os.replace("new", "pids")
            time.sleep(600)
        x = lt.virtual((lt.N,), "int8")
        lt.check(kernel, x, expect=lambda x: -x, boundaries=[2**16], tier="physical")
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)]):
        soon(Path("pids").exists)
        caller, worker = map(int, Path("pids").read_text().split())
        psutil.Process(caller).kill()
    soon(lambda: has_ended(worker))


@pytest.mark.parametrize("way", ["library", "function"])
def test_a_ctypes_kernel_travels(way):
    library = ctypes.CDLL("msvcrt" if IS_WINDOWS else "libc.so.6")
    function = library.memcpy
    function.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
    holder = library if way == "library" else function

    def copy(x):
        out = np.empty_like(x)
        getattr(holder, "memcpy", holder)(out.ctypes.data, x.ctypes.data, x.size)
        return out

    assert outcome_of(copy, expect=lambda x: x).verdict == "passed"


def test_the_catalog_runs_and_is_reported(results_of, cli):
    results = results_of("negative-flat", "take-last_rows", "argmax-flat", "-n2", *SMALL)
    assert [result["verdict"] for result in results] == ["passed"] * 3
    cli("report", "results.json", "--output=report")
    assert "3 passed" in Path("report/summary.md").read_text("utf-8")


def test_a_night_runs(cli):
    cli("nightly", "--op=negative-flat", "--profile=quick", "--output=night", *SMALL)
    assert "1 passed" in Path("night/summary.md").read_text("utf-8")


def test_mocked_cases_skip_with_the_reason(results_of):
    (result,) = results_of("negative-flat", status=NOTHING_RAN)
    assert result["verdict"] == "no_room"
    assert REASON in json.dumps(result)


def test_another_projects_suite_runs():
    suite = """
        import numpy as np, pytest, largetensor as lt
        def test_unrelated(): pass
        @pytest.mark.needs_memory("10MiB")
        def test_reserving(): pass
        @pytest.mark.mocked_memory
        def test_marked(): assert False
        def test_checking(): lt.check(np.negative, lt.virtual((lt.N,), "int8"))
    """
    Path("test_theirs.py").write_text(textwrap.dedent(suite))
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rs"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "2 passed, 2 skipped" in output
    assert REASON in output


def test_exec_is_refused_with_the_reason(cli):
    assert ("needs Linux" if IS_WINDOWS else REASON) in cli("exec", "--", "python", status=2)


def test_doctor_says_what_to_do(cli):
    output = cli("doctor")
    for words in (REASON, ADVICE, "its cases are skipped", "physical: the room is"):
        assert words in output


def test_a_reservation_waits_for_its_holder_to_die():
    script = """
        import os, time
        from largetensor.memory.reservations import Gate
        with Gate(2**30).reserved(600 * 2**20):
            print(os.getpid(), flush=True)
            time.sleep(600)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        holder = psutil.Process(int(process.stdout.readline()))
        with Gate(2**30).reserved(600 * 2**20, waiting=holder.kill):
            soon(lambda: has_ended(holder.pid))
    assert "ledger.json" not in os.listdir("reservations")

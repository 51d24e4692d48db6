"""Portable mode: mocked memory with only what macOS also has."""

import ctypes
import json
import os
import signal
import tempfile

import numpy as np
import pytest
from planted import FAULTS, ragged_verdicts

import largetensor as lt

X = lt.virtual((lt.N,), "int8")


@pytest.fixture
def portable(monkeypatch):
    monkeypatch.setenv("LARGETENSOR_PORTABLE", "1")


def in_ci(fault):
    is_quick = fault.name in ("signed_counter", "lost_write")
    return pytest.param(fault, id=fault.name, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("fault", [in_ci(fault) for fault in FAULTS])
def test_a_planted_fault_is_named(portable, planted_library, outcome_of, fault):
    fn, inputs, expect = fault.arguments(planted_library(32), 32)
    timeout = 20 if fault.name == "endless_loop" else None
    outcome = outcome_of(fn, *inputs, expect=expect, boundaries=[2**31, 2**32], timeout=timeout)
    assert ragged_verdicts(outcome) == fault.verdicts.split(), outcome.diagnosis
    assert outcome.cause.startswith(fault.cause_at(32)), outcome.diagnosis


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_its_twin_passes(portable, planted_library, fault):
    fn, inputs, expect = fault.arguments(planted_library(32), 32, twin=True)
    assert lt.check(fn, *inputs, expect=expect).sizes[-1].elements > 2**32


def test_it_mocks_numpys_arrays_without_a_memfd(portable, python):
    done = python(
        """
        import ctypes, faulthandler, pathlib
        with lt.mocked_memory():
            x = np.zeros(2**40, np.int8)
            other = bytearray(2**23)
        x[-1] = 5
        assert (x[0], x[-1]) == (0, 5) and mocked.describe(x.ctypes.data)
        assert not mocked.describe(np.frombuffer(other).ctypes.data)
        assert "memfd" not in pathlib.Path("/proc/self/maps").read_text()
        faulthandler.enable()  # it takes the signals, until mocked memory is next used
        y = lt.virtual((2**33,), "int8").to("numpy")
        print(y[-1] != 0, x[2**39], flush=True)
        ctypes.string_at(y.ctypes.data - 4096, 1)
        """,
        check=False,
    )
    assert (done.returncode, done.stdout) == (-signal.SIGBUS, "True 0\n"), done.stderr
    assert done.stderr.count("Fatal Python error: Bus error") == 1


@pytest.mark.parametrize("handlers", [2, 6])
def test_handlers_that_came_later_each_see_a_crash_once(portable, python, handlers):
    done = python(
        f"""
        import ctypes, os, signal
        libc, kept = ctypes.CDLL(None), []
        def install(name):
            found = ctypes.create_string_buffer(256)
            @ctypes.CFUNCTYPE(None, ctypes.c_int)
            def hand_back(number):
                os.write(1, name)
                libc.sigaction(number, found, None)
            kept.append(hand_back)
            libc.sigaction(signal.SIGSEGV, None, found)
            libc.signal(signal.SIGSEGV, hand_back)
        for turn in range({handlers}):
            lt.virtual((2**33,), "int8").to("numpy")
            install(b"%d" % turn)
        assert lt.virtual((2**33,), "int8").to("numpy")[-1]
        libc.strlen(8)
        """,
        check=False,
    )
    assert (done.returncode, done.stdout) == (-signal.SIGSEGV, {2: "10", 6: "5"}[handlers])


def test_a_handler_that_recovers_goes_on_working(portable, python):
    python("""
        import ctypes, mmap, signal
        libc, page = ctypes.CDLL(None), np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.int8)
        def protect(how):
            assert libc.mprotect(ctypes.c_void_p(page.ctypes.data), page.size, how) == 0
        lt.virtual((2**33,), "int8").to("numpy")
        recover = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda number: protect(3))
        libc.signal(signal.SIGSEGV, recover)
        x = lt.virtual((2**33,), "int8").to("numpy")
        for turn in range(3):
            protect(0)
            ctypes.memset(page.ctypes.data, turn, 1)
            x[turn << 31] = turn
            assert page[0] == x[turn << 31] == turn
    """)


def written_to_a_file(x):
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
    return x.copy()


def read_from_a_file(x):
    with tempfile.TemporaryFile() as file:
        file.write(x.tobytes())
        file.seek(0)
        return np.fromfile(file, x.dtype)


def in_foreign_memory(x):
    return np.frombuffer(bytearray(x), x.dtype)


def with_signals_blocked(x):
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, signal.valid_signals() if x.size > 2**23 else []
    )
    copy = x.copy()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return copy


@pytest.mark.parametrize(
    ("kernel", "size"),
    [
        (written_to_a_file, 2**23),
        (read_from_a_file, 2**23),
        (in_foreign_memory, 2**29),
        (with_signals_blocked, 2**23),
    ],
)
def test_what_it_cannot_do_is_no_fault_of_the_kernel(portable, outcome_of, kernel, size):
    outcome = outcome_of(kernel, X, expect=lambda x: x, boundaries=[size], budget="64MiB")
    assert outcome.verdict == "no_room"
    assert "n portable mode" in outcome.diagnosis


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (lambda: os.lseek(0, 0, 99), "refused"),
        (lambda: ctypes.string_at(8), "crashed"),
        (lambda: signal.raise_signal(signal.SIGSEGV), "crashed"),
    ],
)
def test_a_fault_of_the_kernel_is_still_one(portable, outcome_of, fault, verdict):
    def kernel(x):
        return fault() if x.size > 2**16 else x.copy()

    assert outcome_of(kernel, X, expect=lambda x: x, boundaries=[2**16]).verdict == verdict


def test_whole_programs_are_refused_with_the_reason(portable, cli, python, tmp_path):
    done = cli("exec", "--", "true")
    assert (done.returncode, "needs Linux" in done.stderr) == (2, True)
    (tmp_path / "test_it.py").write_text(
        "import pytest\n@pytest.mark.mocked_memory\ndef test_it(): assert False"
    )
    report = python("import pytest; pytest.main(['-rs', 'test_it.py'])").stdout
    assert "1 skipped" in report
    assert "needs Linux" in report


def test_the_flag_is_recorded_and_a_resumed_run_keeps_to_it(cli, tmp_path):
    command = ("run", "negative-flat", "--boundaries=2^23", "--json=out.json")
    assert cli(*command, "--portable").returncode == 0
    content = json.loads((tmp_path / "out.json").read_text())
    assert content["environment"]["portable"] is True
    assert [each["verdict"] for each in content["results"]] == ["passed"]
    assert "the mode was portable, and is now the default" in cli(*command, "--resume").output


@pytest.mark.slow
def test_the_nightly_job_hands_the_flag_on(cli, tmp_path, own_ledger):
    (tmp_path / "test_it.py").write_text(
        "import numpy as np, largetensor as lt\n"
        "def copy(x):\n"
        "    assert 'core-portable' in open('/proc/self/maps').read()\n"
        "    return x.copy()\n"
        "def test_it():\n"
        "    lt.check(copy, lt.virtual((lt.N,), 'int8'), expect=lambda x: x, boundaries=[2**12])\n"
    )
    command = ("nightly", "test_it.py", "--no-catalog", "--tier=mocked")
    assert [cli(*command, *flag).returncode for flag in (["--portable"], [])] == [0, 1]

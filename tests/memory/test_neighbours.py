"""Mocked memory beside other tools, other users and a modest kernel."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import largetensor as lt
from largetensor.memory.reservations import Gate

NOBODY = 65534
PR_SET_THP_DISABLE = 41
OPENMP = """
void negate(const char *x, char *out, long n, int wraps) {
    #pragma omp parallel for num_threads(8) schedule(dynamic, 100003)
    for (long i = 0; i < n; i++) out[i] = -x[wraps ? i % (1 << 26) : i];
}
"""


@pytest.mark.parametrize("portable", ["0", "1"])
def test_openmp_threads_share_chunks(outcome_of, tmp_path, monkeypatch, portable):
    monkeypatch.setenv("LARGETENSOR_PORTABLE", portable)
    command = ["cc", "-O2", "-fopenmp", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "omp.so"]
    subprocess.run(command, input=OPENMP, text=True, check=True)
    negate = ctypes.CDLL(str(tmp_path / "omp.so")).negate

    def kernel(x, wraps):
        out = np.empty_like(x)
        negate(x.ctypes.data_as(ctypes.c_void_p), out.ctypes, ctypes.c_long(x.size), wraps)
        return out

    x, options = lt.virtual((lt.N,), "int8"), {"expect": lambda x, _: -x, "boundaries": [2**26]}
    assert outcome_of(kernel, x, 0, **options).verdict == "passed"
    assert outcome_of(kernel, x, 1, **options).cause == "reads wrap at 2^26 elements"


def test_coverage_a_profilers_timer_and_faulthandler_all_go_on_working(python, tmp_path):
    done = python("""
        import coverage, faulthandler, signal, sys
        (measurement := coverage.Coverage(include=[__file__], config_file=False)).start()
        ticks = []
        def work():
            with lt.mocked_memory("64MiB"):
                x = np.ones(2**29, np.int8)
                tick = lambda *_: ticks.append(x[len(ticks) % 512 << 20])
                signal.signal(signal.SIGPROF, tick)
                signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
                faulthandler.enable()
                faulthandler.register(signal.SIGUSR1, sys.stdout)
                assert sum((-x[i << 24 :][: 2**24]).max() for i in range(32)) == -32
                faulthandler.disable()
                signal.raise_signal(signal.SIGUSR1)
                signal.setitimer(signal.ITIMER_PROF, 0)
                assert x.min() == 1
        work()
        measurement.stop()
        assert set(ticks) == {1} and len(measurement.get_data().lines(__file__)) >= 11
    """)
    assert " in work\n" in done.stdout


@pytest.mark.parametrize("portable", ["0", "1"])
def test_spill_files_have_no_name_and_no_other_reader(python, tmp_path, monkeypatch, portable):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o1777)
    monkeypatch.setenv("LARGETENSOR_PORTABLE", portable)
    python(
        f"""
        import os, pathlib
        with lt.mocked_memory("64MiB"):
            core.library().lt_set_spill({bytes(shared)!r}, 2**30)
            noise = np.random.default_rng(0).random(2**23)
        links = [link for link in pathlib.Path("/proc/self/fd").iterdir() if link.exists()]
        files = [link for link in links if "/largetensor-" in os.readlink(link)]
        assert core.status().spilled_bytes and any("/shared/" in os.readlink(f) for f in files)
        for file in files:
            assert (file.stat().st_mode & 0o777, file.stat().st_nlink) == (0o600, 0)
            assert not os.get_inheritable(int(file.name))
        """,
        umask=0,
    )
    assert not list(shared.iterdir())


def test_reservations_are_private_whatever_the_umask(own_ledger):
    before = os.umask(0)
    try:
        with Gate().reserved(2**20):
            modes = {path.suffix: path.stat().st_mode & 0o777 for path in own_ledger.iterdir()}
    finally:
        os.umask(before)
    assert {".claim": 0o600, ".json": 0o600}.items() <= modes.items()
    assert (set(modes.values()), own_ledger.stat().st_mode & 0o777) == ({0o600}, 0o700)


@pytest.mark.parametrize("trap", ["link", "folder"])
def test_a_reservation_folder_that_someone_planted_is_refused(own_ledger, tmp_path, trap):
    (target := tmp_path / "target").mkdir(0o700)
    if trap == "link":
        own_ledger.symlink_to(target)
    elif os.getuid():
        pytest.skip("only root can give a folder away")
    else:
        os.chown(target := target.rename(own_ledger), NOBODY, NOBODY)
    with pytest.raises(lt.UsageError, match="only this user"), Gate().reserved(2**20):
        pass
    assert not list(target.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("who", ["this_user", "nobody"])
def test_all_works_without_huge_pages(who):
    script = f"""
import ctypes, json, os, sys
import largetensor.cli, largetensor.memory.core as core
assert ctypes.CDLL(None).prctl({PR_SET_THP_DISABLE}, 1, 0, 0, 0) == 0
sys.exit(largetensor.cli.main(sys.argv[1:]))
"""
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        steps_down = who == "nobody" and os.getuid() == 0
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if steps_down else {}
        variables = {"HOME": home, "XDG_CACHE_HOME": Path(home, ".cache")}
        variables |= {"LARGETENSOR_RESERVATIONS": Path(home, "reservations")}

        def run(*arguments):
            command, environment = (
                [sys.executable, "-c", script, *arguments],
                os.environ | variables,
            )
            try:
                done = subprocess.run(
                    command, cwd=home, env=environment, capture_output=True, text=True, **user
                )
            except PermissionError:
                pytest.skip("only root can read this Python; `ci/long versions` has another")
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        assert "frames use small pages" in run("doctor")
        for more in ([], ["--portable"], ["--tier=physical", "--boundaries=2^26"]):
            run("run", "negative-flat", "take-flat", "--json=out.json", *more)
            results = json.loads(Path(home, "out.json").read_text())["results"]
            assert [each["verdict"] for each in results] == ["passed"] * 2
        program = "import numpy as np; print(np.ones(2**32 + 5, np.int8).max())"
        assert run("exec", "--", sys.executable, "-c", program) == "1\n"

"""The markers beside popular plugins, which ci/plugins installs."""

import json
import os
import sqlite3
import time
from pathlib import Path

import pytest
from other_suite import Suite

FOLDER = os.environ.get("PLUGINS_FOLDER", "")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDER, reason="ci/plugins runs it")]

SUBTESTS = ["subtests"] if Path(FOLDER, "pytest_subtests").exists() else []
OTHERS = ["timeout", "pytest_cov", "randomly", "pytest_forked", "repeat", "asyncio", "pytest_order"]
EVERY = ["flaky", "rerunfailures", *OTHERS, *SUBTESTS, "xdist"]


@pytest.fixture
def suite(tmp_path, own_ledger):
    return Suite(tmp_path, [FOLDER])


@pytest.fixture(params=["first", "last"])
def beside(request):
    """Gives the plugins in order of loading, with largetensor at one end."""
    return lambda *names: ["largetensor", *names][:: 1 if request.param == "first" else -1]


@pytest.fixture
def as_unmarked(suite):
    """Gives the marked run, once it has ended as the same tests do without the marker."""

    def run(source, *arguments, plugins):
        plain = suite.run(source, *arguments, plugins=plugins, marked=False)
        expected = (plain.returncode, plain.counts, plain.runs, suite.junit())
        done = suite.run(source, *arguments, plugins=plugins)
        assert (done.returncode, done.counts, done.runs, suite.junit()) == expected, done.output
        return done

    return run


def skip_if_forking_is_broken(suite, arguments):
    """Some releases of pytest-forked and pytest cannot run any test together."""
    if "--forked" not in arguments:
        return
    if suite.run("def test_it(): pass", "--forked", plugins=["pytest_forked"]).returncode:
        pytest.skip("pytest-forked fails with this pytest, even without largetensor")


RETRIED = """
    @marked
    def test_second_time(): assert ran("second") == 2
    @marked
    def test_never(): raise ValueError(ran("never"))
"""


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ("--reruns=2", {"failed": 1, "passed": 1, "rerun": 3}),
        ("--reruns=2 -n1", {"failed": 1, "passed": 1, "rerun": 3}),
        ("--reruns=2 --only-rerun=ValueError", {"failed": 2, "rerun": 2}),
        ("--reruns=2 --max-suite-reruns=2", {"failed": 1, "passed": 1, "rerun": 2}),
        ("--reruns=2 --fail-on-flaky -k second", {"passed": 1, "rerun": 1, "deselected": 1}),
    ],
)
def test_reruns(as_unmarked, beside, arguments, counts):
    done = as_unmarked(RETRIED, *arguments.split(), plugins=beside("rerunfailures", "xdist"))
    assert done.counts == counts


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_flaky(as_unmarked, beside, workers):
    source = """
        from flaky import flaky
        tries = []
        @marked
        def test_plain(): ran("plain")
        @marked
        @flaky(max_runs=4, min_passes=2)
        def test_later():
            tries.append(ran("later"))
            assert len(tries) > 1
        @marked
        @pytest.mark.flaky
        def test_never(): assert not ran("never")
    """
    done = as_unmarked(source, workers, plugins=beside("flaky", "xdist"))
    assert done.runs == ["later"] * 3 + ["never"] * 2 + ["plain"]
    assert done.output.count("test_later passed 2 out of the required 2 times. Success!") == 1


@pytest.mark.parametrize(
    ("plugin", "times", "reruns"), [("flaky", "max_runs=3", {}), ("rerunfailures", 2, {"rerun": 4})]
)
def test_a_crash_is_an_attempt_like_any_other(suite, beside, plugin, times, reruns):
    source = f"""
        @marked
        @pytest.mark.flaky({times})
        def test_third_time():
            attempt = ran("third")
            assert attempt > 1
            if attempt == 2: ctypes.string_at(0)
        @marked
        @pytest.mark.flaky({times})
        def test_always(): ran("always"), ctypes.string_at(0)
        @marked
        def test_once(): ran("once"), ctypes.string_at(0)
    """
    done = suite.run(source, plugins=beside(plugin))
    assert done.counts == {"failed": 2, "passed": 1, **reruns}, done.output
    assert done.runs == ["always"] * 3 + ["once"] + ["third"] * 3
    assert "killed by signal 11" in done.output


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_a_timeout_ends_the_test_and_its_processes(suite, beside, method):
    suite.write("conftest.py", "import time; time.sleep(1.1)")  # starting up is not timed
    source = """
        @marked
        def test_hangs(): ran("hangs"), start_sleeper(), time.sleep(100)
        @marked
        def test_quick(): pass
    """
    done = suite.run(source, "--timeout=1", f"--timeout-method={method}", plugins=beside("timeout"))
    assert suite.survivors() == []
    assert (done.counts, done.runs) == ({"failed": 1, "passed": 1}, ["hangs"]), done.output
    assert "Timeout" in done.output


@pytest.mark.parametrize(
    ("hang", "counts"),
    [
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]); time.sleep(100)", {}),
        ("threading.Thread(target=time.sleep, args=[100]).start(); time.sleep(100)", {"error": 1}),
    ],
)
@pytest.mark.parametrize("func_only", [False, True])
def test_a_timeout_ends_what_its_signal_cannot(suite, hang, counts, func_only):
    source = f"""
        import signal, threading
        @marked
        @pytest.mark.timeout(1, func_only={func_only})
        def test_hangs(): start_sleeper(); {hang}
    """
    began = time.monotonic()
    done = suite.run(source, plugins=["largetensor", "timeout"])
    assert suite.survivors() == []
    assert done.counts == {"failed": 1, **counts}, done.output
    assert "Timeout (>1.0s)" in done.output
    assert time.monotonic() - began < 60


def test_each_rerun_has_a_timeout(suite, beside):
    source = "@marked\ndef test_hangs(): ran('hangs'), time.sleep(100)"
    done = suite.run(
        source, "--timeout=1", "--reruns=1", plugins=beside("timeout", "rerunfailures")
    )
    assert done.counts == {"failed": 1, "rerun": 1}, done.output


@pytest.mark.parametrize("arguments", ["-n0", "-n2", "--forked"])
def test_coverage_counts_every_test(suite, beside, arguments):
    suite.write("theirs.py", "".join(f"def {name}():\n    return 1\n" for name in "abc"))
    source = """
        import theirs
        def test_a(): theirs.a()
        @marked
        def test_b(): ran("b"), theirs.b()
        @marked
        def test_c(): ran("c"), theirs.c()
    """
    if arguments == "--forked":  # which loses the coverage of an unmarked test
        source = source.replace("def test_a", "@marked\n        def test_a")
    options = ["--cov=theirs", "--cov-fail-under=100", "--cov-report=json", "--cov-context=test"]
    plugins = beside("pytest_cov", "xdist", "pytest_forked")
    done = suite.run(source, arguments, *options, plugins=plugins)
    assert (done.returncode, done.counts) == (0, {"passed": 3}), done.output
    assert json.loads((suite.folder / "coverage.json").read_text())["totals"]["covered_lines"] == 6
    assert [path.name for path in suite.folder.glob(".coverage*")] == [".coverage"]
    data = sqlite3.connect(suite.folder / ".coverage")
    assert ("test_it.py::test_b|run",) in data.execute("select context from context").fetchall()
    data.close()


def test_a_forked_test_runs_once(suite, beside):
    source = "@marked\n@pytest.mark.forked\ndef test_it(): ran('it')"
    done = suite.run(source, plugins=beside("pytest_forked"))
    assert (done.counts, done.runs) == ({"passed": 1}, ["it"]), done.output


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_the_random_seed_is_the_runs(suite, beside, workers):
    source = "import random\n@marked\ndef test_it(): ran(str(random.random()))"
    plugins = beside("randomly", "xdist")
    done = suite.run(source, workers, plugins=plugins)
    seed = next(word for word in done.output.split() if word.startswith("--randomly-seed="))
    assert done.counts == {"passed": 1}
    assert done.runs == suite.run(source, seed, plugins=plugins, marked=False).runs


WITH_SUBTESTS = """
    @marked
    def test_fixture(subtests):
        attempt = ran("fixture")
        for i in range(3):
            with subtests.test(i=i): assert i != attempt
    class TestCase(unittest.TestCase):
        @marked
        def test_method(self):
            ran("method")
            for i in range(3):
                with self.subTest(i=i): self.assertNotEqual(i, 1)
"""


@pytest.mark.parametrize("arguments", ["-v", "-q", "-v -n1"])
def test_subtests(as_unmarked, beside, arguments):
    done = as_unmarked(WITH_SUBTESTS, *arguments.split(), plugins=beside(*SUBTESTS, "xdist"))
    assert done.returncode == 1


@pytest.mark.skipif(bool(SUBTESTS), reason="pytest-rerunfailures knows only pytest's own")
def test_subtests_of_a_repeated_attempt_do_not_count(suite, beside):
    arguments = ["--reruns=2", "-k", "fixture", "-v"]
    done = suite.run(WITH_SUBTESTS, *arguments, plugins=beside("rerunfailures"))
    assert done.counts == {"passed": 1, "deselected": 1, "rerun": 2, "subtests passed": 3}
    assert done.returncode == 0


MIXED = """
    @pytest.fixture
    def broken(): raise OSError
    @marked
    @pytest.mark.order(1)
    @pytest.mark.repeat(2)
    def test_repeated(): ran("repeated")
    @marked
    @pytest.mark.asyncio
    async def test_async(): assert not ran("async")
    @marked
    def test_error(broken): ran("error")
    @marked
    @pytest.mark.xfail(strict=True)
    def test_expected(): assert not ran("expected")
    @marked
    class TestCase(unittest.TestCase):
        def test_method(self): ran("method")
    @pytest.mark.needs_memory("10MiB")
    def test_real():
        assert "granted" in open(os.environ["LARGETENSOR_RESERVATIONS"] + "/ledger.json").read()
"""


@pytest.mark.parametrize("arguments", ["--reruns=1", "--reruns=1 -n2", "--forked"])
def test_all_together(suite, as_unmarked, beside, arguments):
    skip_if_forking_is_broken(suite, arguments)
    options = ["--timeout=100", "--cov=.", *arguments.split()]
    done = as_unmarked(MIXED, *options, plugins=beside(*EVERY))
    done.counts.pop("rerun", None)  # whichever of the two is loaded last does the repeating
    assert done.counts == {"failed": 1, "passed": 4, "xfailed": 1, "error": 1}


@pytest.mark.parametrize(
    ("plugin", "arguments"),
    [
        ("flaky", "--force-flaky"),
        ("rerunfailures", "--reruns=1"),
        ("pytest_forked", "--forked"),
        ("timeout", "--timeout=50"),
    ],
)
def test_needs_memory_holds_in_every_attempt(suite, beside, own_ledger, plugin, arguments):
    skip_if_forking_is_broken(suite, arguments)
    source = f"""
        import json
        @pytest.mark.needs_memory("10MiB")
        def test_real():
            assert len(json.load(open("{own_ledger}/ledger.json"))) == 1
            assert ran("real") == {2 if plugin in ("flaky", "rerunfailures") else 1}
        @pytest.mark.needs_memory("900TiB")
        def test_huge(): ran("huge")
    """
    done = suite.run(source, arguments, plugins=beside(plugin), marked=False)
    done.counts.pop("rerun", None)
    assert done.counts == {"passed": 1, "skipped": 1}, done.output
    assert not (own_ledger / "ledger.json").exists()


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_waiting_for_memory_is_not_timed(suite, method):
    source = """
        @pytest.mark.needs_memory("600MiB")
        @pytest.mark.parametrize("i", range(2))
        def test_turn(i): time.sleep(2)
    """
    options = ["-n2", "--lt-max-memory=1GiB", "--timeout=3", f"--timeout-method={method}"]
    done = suite.run(source, *options, plugins=["largetensor", "xdist", "timeout"])
    assert done.counts == {"passed": 2}, done.output

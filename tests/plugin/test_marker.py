"""The `mocked_memory` marker: one test runs unchanged under `exec`."""

import subprocess
import sys
import textwrap
import time

import pytest
from other_suite import Suite

MARKED_TESTS = """
    import ctypes, os, time
    import psutil, pytest

    @pytest.fixture(scope="module")
    def wide():
        yield
        with open("teardowns", "a") as file:
            file.write("x")

    def test_before(wide):
        assert "LARGETENSOR_EXEC_BUDGET" not in os.environ

    @pytest.mark.mocked_memory("128MiB", ample_memory=True)
    @pytest.mark.parametrize("last", [0, 1])
    def test_large(wide, last):
        assert psutil.virtual_memory().total == 2**40
        assert bytes(2**40)[-1] == last

    @pytest.mark.mocked_memory
    def test_skip():
        pytest.skip("for a reason")

    @pytest.mark.mocked_memory
    def test_crash():
        ctypes.string_at(0)

    @pytest.mark.mocked_memory(budget="96MiB")
    def test_escape():
        blocks = [bytearray(b"x") * 2**13 for _ in range(2**15)]
        time.sleep(100)

    @pytest.mark.mocked_memory(size=1)
    def test_misuse():
        pass
"""


def test_the_marker_runs_one_test_under_exec(tmp_path):
    (tmp_path / "test_first.py").write_text(textwrap.dedent(MARKED_TESTS))
    (tmp_path / "test_second.py").write_text("def test_after(): pass")
    command = [sys.executable, "-m", "pytest", "-v", "-rs", "--strict-markers"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    for expected in (
        "3 failed, 3 passed, 1 skipped, 1 error",
        "assert 0 == 1",
        "largetensor: mocked 1 TiB",
        "for a reason",
        "the test's process was killed by signal 11",
        " in test_crash\n",
        "allocations escaped mocked memory",
        'mocked_memory: it takes only budget="512MiB"',
    ):
        assert expected in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "teardowns").read_text() == "xxx"


@pytest.mark.slow
def test_the_marker_leaves_the_outer_runs_workers_and_files_alone(tmp_path):
    (tmp_path / "test_two.py").write_text(
        "import pytest\n"
        "def test_plain(tmp_path): (tmp_path / 'kept').touch()\n"
        "@pytest.mark.mocked_memory\n"
        "def test_marked(tmp_path): assert bytes(2**40)[-1] == 0\n"
    )
    command = [sys.executable, "-m", "pytest", "-n1", "--basetemp=base", "--junit-xml=out.xml"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    assert 'errors="0" failures="0" skipped="0" tests="2"' in (tmp_path / "out.xml").read_text()
    assert list(tmp_path.glob("base/**/kept"))


def test_the_unused_plugin_loads_nothing(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_modules(request):\n"
        "    assert request.config.pluginmanager.has_plugin('largetensor')\n"
        "    assert not {'numpy', 'largetensor.memory'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True, timeout=300)


# Like flaky and pytest-rerunfailures, it runs every test itself, and asks to be first.
RETRYING_PLUGIN = """
    import pytest
    from _pytest.runner import runtestprotocol

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(item, nextitem):
        for attempt in range(3):
            reports = runtestprotocol(item, nextitem=nextitem, log=False)
            if not any(report.failed for report in reports):
                break
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        return True

    def pytest_runtest_logreport(report):
        with open("heard", "a") as file:
            print(report.when, file=file)
"""


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def test_another_plugin_repeats_a_marked_test_on_mocked_memory(suite):
    suite.write("retrying.py", RETRYING_PLUGIN)
    source = """
        @marked
        def test_third_time():
            attempt = ran("it")
            assert attempt > 1
            if attempt == 2: os._exit(3)
    """
    done = suite.run(source, plugins=["largetensor", "retrying"])
    assert (done.counts, done.runs) == ({"passed": 1}, ["it"] * 3), done.output
    assert (suite.folder / "heard").read_text().split() == ["setup", "call", "teardown"]


def test_subtests_are_reported_once_and_a_failure_leaves_no_process(suite):
    pytest.importorskip("pytest", minversion="9")
    source = """
        @marked
        def test_it(subtests):
            start_sleeper(), time.sleep(0.3)
            for i in range(3):
                with subtests.test(i=i): assert i != 1
    """
    done = suite.run(source, "-v")
    assert suite.survivors() == []
    assert (done.returncode, done.counts) == (1, {"failed": 2, "subtests passed": 2}), done.output


def test_a_marked_test_fails_in_pytests_own_process(suite):
    suite.write(
        "conftest.py",
        """
        import pytest
        from _pytest import runner

        class Usurper:
            @pytest.hookimpl(tryfirst=True)
            def pytest_runtest_protocol(self, item, nextitem):
                if item.name != "test_called_bare":
                    return runner.pytest_runtest_protocol(item, nextitem)
                call = pytest.CallInfo.from_call(item.runtest, "call")
                report = pytest.TestReport.from_item_and_call(item, call)
                item.ihook.pytest_runtest_logreport(report=report)
                return True

        def pytest_sessionstart(session):
            session.config.pluginmanager.register(Usurper())
        """,
    )
    source = """
        @pytest.fixture
        def large(): ran("fixture")
        @pytest.fixture
        def late(request): request.applymarker(marked)
        @marked
        def test_taken_over(large): ran("taken")
        @marked
        @pytest.mark.xfail
        def test_expected_to_fail(): ran("expected")
        @marked
        def test_called_bare(): ran("bare")
        def test_marked_late(late): ran("late")
        @pytest.mark.usefixtures("late")
        class TestCase(unittest.TestCase):
            def test_marked_late(self): ran("method")
        def test_marks_itself(request): request.applymarker(marked)
    """
    done = suite.run(source)
    assert (done.counts, done.runs) == ({"failed": 4, "errors": 2}, []), done.output
    assert done.output.count("\nmocked_memory: the test was stopped, because it is in pytest") == 6


@pytest.mark.parametrize(
    "lost", ["LARGETENSOR_EXEC_THRESHOLD", pytest.param("LD_PRELOAD", marks=pytest.mark.slow)]
)
def test_a_marked_test_fails_where_the_preload_is_lost(suite, lost):
    suite.write(
        "sitecustomize.py",
        f"""
        import os, sys
        if "LARGETENSOR_EXEC_STATUS" in os.environ and os.environ.pop("{lost}", None):
            os.execv(sys.executable, sys.orig_argv)
        """,
    )
    done = suite.run("@marked\ndef test_it(): ran('it')")
    assert (done.counts, done.runs) == ({"error": 1}, []), done.output
    assert "because its process has real memory" in done.output


@pytest.mark.slow
def test_a_marked_test_does_not_outlive_a_killed_run(suite):
    source = """
        @marked
        def test_it():
            pathlib.Path("new").write_text(str(os.getpid())), os.rename("new", "pids")
            time.sleep(100)
    """
    with suite.start(source, TMPDIR=str(suite.folder)) as run:
        while not (suite.folder / "pids").exists():
            assert run.poll() is None
            time.sleep(0.05)
        run.kill()
    assert suite.survivors() == []

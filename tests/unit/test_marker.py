"""The `mocked_memory` marker: one test runs unchanged under `exec`."""

import subprocess
import sys
import textwrap

import pytest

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

"""The plugin, in this project's suite and in other people's."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The others are slow to collect.
ONLY_THE_CATALOG = [
    f"--ignore={each}"
    for each in ROOT.glob("tests/*")
    if each.name not in ("mocked", "nightly", "conftest.py")
]


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "PYTEST_ADDOPTS": ""}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


@pytest.fixture
def suite(tmp_path, own_ledger):
    def run(source, *arguments):
        (tmp_path / "test_theirs.py").write_text("import pytest\n" + textwrap.dedent(source))
        return run_pytest(tmp_path, "-p", "no:hypothesispytest", "-ra", *arguments).stdout

    return run


def test_unused_it_imports_no_numpy_and_changes_nothing(suite):
    output = suite("""
        import sys
        @pytest.mark.physical
        def test_theirs(request):
            assert "numpy" not in sys.modules and "psutil" not in sys.modules
            assert "core-" not in open("/proc/self/maps").read()
    """)
    assert "1 passed" in output
    assert "largetensor:" not in output


@pytest.mark.parametrize(
    ("arguments", "mocked", "physical"),
    [
        (["tests", *ONLY_THE_CATALOG], True, False),
        (["-m", "mocked"], True, False),
        (["-m", "not mocked", *ONLY_THE_CATALOG], False, False),
        (["-m", "physical"], False, True),
        (["tests/nightly"], False, True),
    ],
)
def test_physical_cases_are_collected_only_when_asked_for(arguments, mocked, physical):
    output = run_pytest(ROOT, "--collect-only", "-q", *arguments).stdout
    assert ("::test_mocked[" in output, "::test_physical[" in output) == (mocked, physical)


def test_a_skipped_check_is_a_skip(suite):
    output = suite("""
        import largetensor as lt
        def test_big():
            x = lt.virtual((lt.N,), "int8")
            lt.check(abs, x, expect=abs, tier="physical", max_memory="1GiB")
    """)
    assert "1 skipped" in output
    assert "the room is 896 MiB" in output


MARKED = """
    @pytest.mark.needs_memory("10 MB")
    def test_small(): pass
    @pytest.mark.needs_memory("900TiB")
    def test_huge(): raise AssertionError
"""


def test_needs_memory_skips_without_room_or_fails_when_strict(suite):
    output = suite(MARKED, "--strict-markers")
    assert "1 passed, 1 skipped" in output
    assert "needs 900 TiB of real memory, and the room is" in output
    assert "1 passed, 1 error" in suite(MARKED, "--lt-strict")


def test_needs_memory_refuses_other_sizes(suite):
    output = suite(MARKED.replace("900TiB", "plenty"))
    assert "cannot read 'plenty' as a size: write it like 512MiB, 20GB" in output


def test_needs_memory_holds_when_a_fixture_adds_it(suite):
    source = """
        @pytest.fixture
        def late(request): request.applymarker(pytest.mark.needs_memory("900TiB"))
        def test_huge(late): raise AssertionError
    """
    assert "1 skipped" in suite(source)


def test_marked_tests_take_turns_across_workers(suite):
    source = """
        import pathlib, time
        @pytest.fixture
        def alone():
            pathlib.Path("busy").mkdir()
            yield
            time.sleep(0.3)
            pathlib.Path("busy").rmdir()
        @pytest.mark.needs_memory("600MiB")
        @pytest.mark.parametrize("i", range(6))
        def test_turn(alone, i): pass
    """
    assert "6 passed in" in suite(source, "-n", "2", "--lt-max-memory", "1GiB")


def test_one_switch_skips_checks_and_marked_tests(suite):
    source = """
        import largetensor as lt
        def test_check(): lt.check(lambda x: 1 / 0, lt.virtual((lt.N,), "int8"))
        @pytest.mark.needs_memory("1MB")
        def test_physical(): raise AssertionError
        @pytest.mark.mocked_memory
        def test_mocked(): raise AssertionError
        def test_small(): pass
    """
    assert "1 passed, 3 skipped" in suite(source, "--lt-skip")

"""The product under the real gVisor, whose /proc has less than Linux's and overstates the rest."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from largetensor.memory import core
from largetensor.model.quantities import MIB, parse_bytes

pytestmark = pytest.mark.slow
LARGETENSOR = [sys.executable, "-m", "largetensor"]
NO_ROOM = 75


@pytest.fixture(scope="module")
def runsc(tmp_path_factory):
    if not shutil.which("runsc"):
        pytest.skip("needs gVisor's runsc")
    state = tmp_path_factory.mktemp("runsc")
    rootless = ["--rootless"] if os.geteuid() else []
    command = ["runsc", f"--root={state}", "--network=none", "--ignore-cgroups", *rootless, "do"]
    tried = subprocess.run([*command, "true"], capture_output=True, text=True, timeout=60)
    if tried.returncode:
        pytest.skip(f"runsc cannot start a sandbox here: {tried.stderr}")
    core.library_path()  # what is built in the sandbox goes with it
    return command


@pytest.fixture
def sandboxed(runsc, tmp_path, own_ledger):
    def run(*command, status=0):
        done = subprocess.run(
            [*runsc, *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def script(tmp_path):
    def write(source, name="script.py"):
        header = "import mmap, os, time\nimport numpy as np\nimport largetensor as lt\n"
        (tmp_path / name).write_text(header + textwrap.dedent(source))
        return [sys.executable, str(tmp_path / name)]

    return write


def test_the_doctor_finds_both_tiers(sandboxed):
    findings = json.loads(sandboxed(*LARGETENSOR, "doctor", "--json").stdout)
    found = {each["name"]: each for each in findings}
    assert "gVisor" in found
    assert found["mocked"]["ok"], found["mocked"]
    assert found["physical"]["detail"].startswith("the room is")


def test_catalog_cases_pass_past_2_to_the_32(sandboxed):
    cases = ["-k", "negative-flat-int8 or take-flat-int8", "negative", "take"]
    done = sandboxed(*LARGETENSOR, "run", "--strict", "--backend", "numpy", *cases)
    assert "2 passed" in done.stdout


def test_a_right_kernel_passes_and_one_that_wraps_fails(sandboxed, script):
    source = """
        def last(x):
            return x[len(x) - 9 :].copy()

        def wrapping(x):
            return x[(len(x) - 9) % 2**32 :][:9].copy()

        options = dict(expect=lambda x: x[-9:], boundaries=[2**32], strict=True)
        print(lt.check(last, lt.virtual((lt.N,), "int8"), **options).verdict)
        try:
            lt.check(wrapping, lt.virtual((lt.N,), "int8"), **options)
        except lt.CheckFailed as error:
            print(error.outcome.verdict)
    """
    assert sandboxed(*script(source)).stdout.split() == ["passed", "wrong"]


def test_a_crash_is_a_verdict(sandboxed, script):
    source = """
        import ctypes

        def stray(x):
            if len(x) > 2**31:
                ctypes.string_at(x.ctypes.data - 2**30, 1)
            return x[-9:].copy()

        try:
            lt.check(stray, lt.virtual((lt.N,), "int8"), expect=lambda x: x[-9:])
        except lt.CheckFailed as error:
            print(error.outcome.verdict)
    """
    assert sandboxed(*script(source)).stdout.split() == ["crashed"]


def test_the_physical_tier_runs(sandboxed, script):
    source = """
        x = lt.virtual((lt.N,), "int8")
        options = dict(tier="physical", boundaries=[2**27], strict=True)
        print(lt.check(np.negative, x, expect=lambda x: -x, **options).verdict)
    """
    assert sandboxed(*script(source)).stdout.split() == ["passed"]


def test_mocked_memory_holds_an_array_in_little(sandboxed, script):
    source = """
        import psutil
        from largetensor.memory import meter

        before = psutil.virtual_memory().available
        with lt.mocked_memory():
            x = np.ones(2**32 + 9, np.int8)
            print(x.sum(), meter.real_memory(os.getpid()))
            print(before - psutil.virtual_memory().available)
    """
    total, measured, taken = map(int, sandboxed(*script(source)).stdout.split())
    assert total == 2**32 + 9
    assert 10 * MIB < measured < 128 * MIB
    assert taken < 128 * MIB


def test_the_marker_mocks(sandboxed, script):
    source = """
        import pytest

        @pytest.mark.mocked_memory
        def test_large():
            x = np.zeros(2**33, np.int8)
            x[2**32] = 3
            assert x[2**32 - 1 : 2**32 + 1].tolist() == [0, 3]
    """
    _, path = script(source, "test_marked.py")
    report = sandboxed(sys.executable, "-m", "pytest", "-rP", path).stdout
    assert "1 passed" in report
    assert "mocked 8 GiB" in report


# Ways to hold memory that the pager does not see, for long enough to be measured.
HOLDING = """
    import subprocess, sys

    def blocks(mib):
        return [np.ones(2**13, np.uint8) for _ in range(128 * mib)]  # too small to be mocked

    def shared(mib, touched, descriptor=-1):
        mapping = mmap.mmap(descriptor, mib << 20)
        np.frombuffer(mapping, np.uint8)[: touched << 20] = 1
        return mapping

    def in_file(mib, touched):
        os.ftruncate(descriptor := os.memfd_create("held"), mib << 20)
        return shared(mib, touched, descriptor)

    def forks(count, action=lambda: None):
        for _ in range(count):
            if not os.fork():
                held = action()
                time.sleep(3)
                os._exit(0)

    def orphan(mib):
        source = f"import time; held = [b'x' * 2**13 for _ in range({128 * mib})]; time.sleep(3)"
        subprocess.run(["sh", "-c", '"$0" -c "$1" &', sys.executable, source])

    def written_by_forks(mib, count):
        held = blocks(mib)
        forks(count, lambda: [each.fill(2) for each in held])
        return held

    def read_by_forks(held, count):
        forks(count, lambda: np.frombuffer(held, np.uint8).max())
        return held
"""
ESCAPES = {
    "small blocks": "blocks(400)",
    "shared memory": "shared(400, 400)",
    "a file in memory": "in_file(400, 400)",
    "children": "forks(4, lambda: blocks(100))",
    "pages that forks have written": "written_by_forks(90, 4)",
}
FITS = {
    "small blocks": "blocks(100)",
    "sparse shared memory": "shared(2048, 60)",
    "a sparse file in memory": "in_file(2048, 60)",
    "pages that forks have in common": "blocks(100), forks(4)",
    "shared memory that forks read": "read_by_forks(shared(80, 80), 4)",
}


def holding(script, how):
    return script(f"{HOLDING}\n    big = np.ones(2**28, np.int8)\n    held = {how}; time.sleep(3)")


@pytest.mark.parametrize("how", [*ESCAPES.values(), "orphan(400)"], ids=[*ESCAPES, "an orphan"])
def test_exec_stops_a_command_that_escapes_its_budget(sandboxed, script, how):
    command = [*LARGETENSOR, "exec", "--budget", "256MiB", "--", *holding(script, how)]
    assert "escaped mocked memory" in sandboxed(*command, status=NO_ROOM).stderr


@pytest.mark.parametrize("how", FITS.values(), ids=FITS)
def test_exec_leaves_a_command_that_is_within_it(sandboxed, script, how):
    done = sandboxed(*LARGETENSOR, "exec", "--budget", "256MiB", "--", *holding(script, how))
    assert 60 * MIB < parse_bytes(done.stderr.rpartition("used ")[2]) < 256 * MIB


@pytest.mark.parametrize("how", FITS.values(), ids=FITS)
def test_processes_are_measured_as_what_the_sandbox_gave_them(sandboxed, script, how):
    source = f"""{HOLDING}
    import psutil
    from largetensor.memory import linux

    def figures():
        family = [os.getpid(), *linux.descendants(os.getpid()).now()]
        return np.array([sum(map(linux.proportional_usage, family)), -psutil.virtual_memory().free])

    before, held = figures(), ({how})
    time.sleep(1.5)
    print(*figures() - before)
    """
    measured, taken = map(int, sandboxed(*script(source)).stdout.split())
    assert taken > 50 * MIB
    assert measured == pytest.approx(taken, abs=16 * MIB)


# gVisor copies 2 MiB for each page that a fork writes, so a worker's forks take more than on Linux.
@pytest.mark.parametrize(
    ("ways", "budget", "verdict"),
    [(ESCAPES, "256MiB", "no_room"), (FITS, "384MiB", "passed")],
    ids=["escaping", "within"],
)
def test_a_kernel_is_held_to_its_budget(sandboxed, script, ways, budget, verdict):
    table = ", ".join(f"{name!r}: lambda: ({how})" for name, how in ways.items())
    source = f"""{HOLDING}
    for name, hold in {{{table}}}.items():
        def kernel(x):
            if len(x) > 2**20:
                held = hold()
                time.sleep(3.5)
            return x[-9:].copy()

        x, options = lt.virtual((lt.N,), "int8"), dict(boundaries=[2**31], budget="{budget}")
        try:
            outcome = lt.check(kernel, x, expect=lambda x: x[-9:], strict=True, **options)
        except lt.CheckFailed as error:
            outcome = error.outcome
        print(name, outcome.verdict, sep=": ")
    """
    assert sandboxed(*script(source)).stdout.splitlines() == [f"{name}: {verdict}" for name in ways]


def test_a_worker_ends_with_its_caller(sandboxed, script):
    caller = script("""
        import ctypes

        def stuck(x):
            with open("worker", "w") as file:
                file.write(str(os.getpid()))
            ctypes.PyDLL(None).sleep(600)

        lt.check(stuck, lt.virtual((lt.N,), "int8"), expect=lambda x: x)
    """)
    source = f"""
        import pathlib, psutil, subprocess

        caller, note = subprocess.Popen({caller}), pathlib.Path("worker")
        while not (note.exists() and note.read_text()):
            assert caller.poll() is None
            time.sleep(0.1)
        worker = psutil.Process(int(note.read_text()))
        caller.kill()
        worker.wait(20)
    """
    sandboxed(*script(source, "killer.py"))

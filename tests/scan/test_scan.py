"""`largetensor scan` from end to end, on a library with 16-bit faults."""

import ast
import os
import signal
import subprocess
import sys
import time

import pytest

from largetensor.model.outcome import Verdict
from largetensor.report.reading import read_results
from largetensor.report.result import Result
from largetensor.scan import emit
from largetensor.scan.inventory import public_name

LIBRARY = """
    import numpy as np
    __version__ = "1.2"

    def negate(x):
        return -x

    def wrapping_copy(x):
        return x[np.arange(len(x)).astype("uint16")]

    def ordered(x):
        return x / np.abs(x).sum()

    def save(x, path):
        np.save(path, x)

    def make(n):
        return np.ones(n)

    def unused(x):
        pass
"""
CALLS = """
    import numpy as np, lib
    def test_all():
        for length in (12, 13):
            x = np.linspace(-1, 1, length, dtype="float32")
            lib.negate(x), lib.wrapping_copy(x), lib.ordered(x)
        lib.save(lib.make(3), "mine.npy")
    if __name__ == "__main__":
        test_all()
        raise SystemExit(7)
"""


@pytest.fixture
def scan(cli, write, tmp_path):
    write("lib/__init__.py", "from lib._own import *\nfrom lib._own import __version__")
    write("lib/_own.py", LIBRARY)
    write("test_calls.py", CALLS)

    def run(*options, package="lib", command=(sys.executable, "test_calls.py")):
        done = cli("scan", package, "--boundaries=2^16", *options, "--", *command)
        if done.returncode != 2:
            done.content = read_results(tmp_path / "largetensor-scan")
            done.results = {each.op.removeprefix("lib."): each for each in done.content.results}
        return done

    return run


def test_a_scan_says_where_each_function_breaks_and_what_it_left(scan, tmp_path):
    done = scan("--json=out.json", "--emit=test_large.py")
    assert done.returncode == 1, done.output
    assert len(done.content.results) == 3
    verdicts = {name: each.verdict for name, each in done.results.items()}
    assert verdicts == {"negate": "passed", "wrapping_copy": "wrong", "ordered": "unsupported"}
    broken = (
        "lib.wrapping_copy: wrong from axis 0 of `x` = 65,537 "
        "(called by test_calls.py:6, in test_all)"
    )
    for text in (done.stdout, (tmp_path / "largetensor-scan/summary.md").read_text()):
        assert broken in text
        assert "lib.save: it takes a path" in text
        assert "lib.make: it takes no array" in text
        assert "has no oracle" in text
    assert done.content.environment["scan"]["never_called"] == ["lib.unused"]
    assert done.content.environment["libraries"]["lib"] == "1.2"
    assert read_results(tmp_path / "out.json") == done.content
    assert (tmp_path / "mine.npy").stat().st_size < 200
    assert "lt.check(lib.wrapping_copy, x" in (tmp_path / "test_large.py").read_text()


@pytest.mark.slow
def test_the_emitted_file_and_the_command_of_a_failure_repeat_it(scan, tmp_path):
    pytest_command = [sys.executable, "-m", "pytest", "-q"]
    done = scan("--emit=test_large.py", "-n2", command=[*pytest_command, "-n2", "test_calls.py"])
    failure = done.results["wrapping_copy"]
    assert failure.caller == "test_calls.py::test_all"
    assert failure.reproducer
    emitted = subprocess.run(
        [*pytest_command, "test_large.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "FAILED test_large.py::test_lib_wrapping_copy" in emitted.stdout
    assert "1 failed" in emitted.stdout
    again = subprocess.run(
        f"{sys.executable} -m {failure.command}", shell=True, cwd=tmp_path, capture_output=True
    )
    assert again.returncode == 1
    assert read_results(tmp_path / "largetensor-scan/repeated").results[0].id == failure.id


@pytest.mark.slow
def test_baselines_known_failures_and_shards(scan, cli, write, tmp_path):
    assert scan("--fail-on=new").returncode == 1
    assert scan("--fail-on=new").returncode == 0
    entry = '[[failure]]\ncases = "lib.wrapping_copy"\nversions = "{}"\nreason = "It wraps."'
    for versions, status in (("==1.2", 0), ("<1.2", 1)):
        write("known.toml", entry.format(versions))
        done = scan("--known-failures=known.toml", "--op=lib.wrap*")
        assert (done.returncode, done.results["wrapping_copy"].known) == (status, not status)
    shards = [scan(f"--shard={i}/2", f"--json={i}.json").results for i in (1, 2)]
    assert sorted([*shards[0], *shards[1]]) == ["negate", "ordered", "wrapping_copy"]
    merged = cli("report", "1.json", "2.json")
    assert "wrong from axis 0 of `x` = 65,537" in merged.stdout
    assert "INCOMPLETE" not in merged.stdout


@pytest.mark.slow
def test_a_budget_ends_it_in_order_and_it_resumes(scan, write, tmp_path):
    slow = """
        import os, time
        def slow(x):
            while x.size > 2**15 and os.path.exists({!r}):
                time.sleep(0.1)
            return -x
        def quick(x):
            return -x
    """
    write("lib/_own.py", slow.format(str(tmp_path / "hold")) + '    __version__ = "1"')
    write("hold", "")
    write("test_calls.py", "import lib, numpy as np\nlib.slow(np.ones(9)), lib.quick(np.ones(9))")
    first = scan("--time-budget=30s")
    assert (first.results["slow"].verdict, first.results["quick"].verdict) == ("not_run", "passed")
    (tmp_path / "hold").unlink()
    second = scan("--resume")
    assert second.results["slow"].verdict == "passed"
    assert second.results["quick"].seconds == first.results["quick"].seconds
    assert "boundaries was" in scan("--resume", "--boundaries=2^15").stderr


@pytest.mark.slow
def test_a_quick_look_finds_a_fault_that_shows_at_once_and_passes_nothing_slow(scan, write):
    functions = """
        import time
        import numpy as np
        __version__ = "1"
        def slow(x):
            time.sleep(14 if x.size > 2**28 else 0)
            return -x
        def short(x):
            return -x.reshape(x.size % 2**28)
    """
    write("lib/_own.py", functions)
    write(
        "test_calls.py",
        "import lib, numpy\nx = numpy.arange(9, dtype='i1')\nlib.slow(x), lib.short(x)",
    )
    done = scan("--boundaries=2^28")
    quick, _, later = done.stdout.partition("largetensor scan: one whole size")
    assert ("refused lib.short" in quick, "not_run lib.slow" in quick) == (True, True), done.output
    assert later.index("clean so far lib.slow") < later.index("passed  lib.slow")
    assert done.results["short"].breaks_from == "refused from axis 0 of `x` = 268,435,456"


@pytest.mark.slow
def test_a_function_that_writes_files_harms_none_and_is_not_blamed(scan, write, tmp_path):
    writers = """
        import os
        __version__ = "1"
        def beside(x):
            with open("log.bin", "wb") as file:
                file.write(b"small" if x.size < 100 else b"large")
                file.truncate(5 if x.size < 2**15 else 2**31)
            return -x
        def at_home(x):
            with open(os.path.join(os.path.dirname(__file__), "kept"), "w") as file:
                file.write(str(x.size))
            return -x
    """
    write("lib/_own.py", writers)
    write(
        "test_calls.py", "import lib, numpy as np\nlib.beside(np.ones(9)), lib.at_home(np.ones(9))"
    )
    done = scan()
    assert not any(each.has_failed for each in done.results.values()), done.output
    assert "it writes to a file" in done.results["beside"].diagnosis
    assert (tmp_path / "log.bin").read_bytes() == b"small"
    assert (tmp_path / "lib/kept").read_text() == "9"
    assert "Permission denied" in done.results["at_home"].diagnosis


@pytest.mark.slow
def test_a_suite_for_gpus_is_scanned_in_the_interpreter(scan, write):
    pytest.importorskip("triton")
    kernels = """
        import torch, triton, triton.language as tl
        __version__ = "1"
        assert torch.cuda.is_available()

        @triton.jit
        def _scale(x, w, y, WIDTH: tl.constexpr):
            offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
            tl.store(y + offsets, tl.load(x + offsets) * tl.load(w + tl.arange(0, WIDTH)))

        class Scale(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.rand(width))

            def forward(self, x):
                assert x.is_cuda
                y = torch.empty_like(x)
                _scale[(len(x),)](x, self.weight, y, x.shape[1])
                return y
    """
    calls = """
        import torch, lib
        layer, x = lib.Scale(1024).cuda(), torch.randn(4, 1024, device="cuda")
        assert torch.equal(layer(x), x * layer.weight)
        assert torch.cuda.mem_get_info()[1] == 2**28
        try:
            torch.empty(2**30, device="cuda")
        except RuntimeError:
            print("it has no room")
    """
    write("lib/_own.py", kernels)
    write("test_calls.py", calls)
    done = scan("--device=interpreter", "--boundaries=2^31", "--max-memory=256MiB")
    assert "it has no room" in done.stdout, done.output
    assert done.results["Scale"].breaks_from == "crashed from axis 0 of `x` = 2,097,153"


@pytest.mark.slow
def test_a_signal_stops_the_command_and_leaves_nothing(write, tmp_path):
    write("wait.py", "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(100)")
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "largetensor", "scan", "json", "--", sys.executable, "wait.py"]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as process:
        pid, started = int(process.stdout.readline()), time.monotonic()
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, list(scratch.iterdir())) == (130, [])
    assert time.monotonic() - started < 60
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(
    ("package", "code", "words"),
    [
        ("absent", "pass", "the package absent cannot be imported: ModuleNotFoundError"),
        ("lib", "import lib", "the command made no call into lib"),
    ],
)
def test_nothing_to_scan_is_said(scan, package, code, words):
    done = scan(package=package, command=[sys.executable, "-c", code])
    assert (done.returncode, words in done.stderr) == (2, True), done.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["lib"], "there is no command to record"),
        (["scikit-image", "--", "true"], "is not the name of a package"),
        (["lib", "--", "no-such-program"], "cannot run no-such-program"),
        (["lib", "--time-budget=soon", "--", "touch", "ran"], "as a time budget"),
        (["lib", "--device=tpu", "--", "touch", "ran"], "tpu"),
        (["lib", "--tier=fast", "--", "touch", "ran"], "fast"),
        (["lib", "--emit=mine.py", "--", "touch", "ran"], "which no scan has written"),
    ],
)
def test_bad_usage_shows_before_the_command_runs(
    arguments, words, write, tmp_path, monkeypatch, capsys
):
    from largetensor.cli import main

    write("mine.py", "def test_mine(): pass")
    monkeypatch.chdir(tmp_path)
    assert main(["scan", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_what_users_have_named_stays_text_in_the_emitted_file():
    hostile = '"""\nraise SystemExit\r# coding: utf-7\x00\u2028\ud800'
    source = emit.check_source(["import math"], [["x = 1", "", "y = 2"], ["z = 3"]])
    fields = dict.fromkeys(("id", "op", "call", "caller", "breaks_from"), hostile)
    fields |= dict.fromkeys(("backend", "device", "tier", "dtype"), "")
    result = Result(**fields, verdict=Verdict.WRONG, check_source=source)
    text, count = emit.pytest_file(hostile, [result, result])
    head, *tests = ast.parse(text.encode()).body
    assert (ast.unparse(head), count, len({each.name for each in tests})) == ("import math", 4, 4)
    assert [len(each.body) for each in tests] == [2, 1, 2, 1]


def test_a_function_is_named_after_the_subpackage_that_defines_it(write, tmp_path, monkeypatch):
    write("named/__init__.py", "")
    write("named/measure/_label.py", "def label(x): pass")
    write("named/measure/__init__.py", "from named.measure._label import label")
    write("named/shapes.py", "from named.measure import label")
    monkeypatch.syspath_prepend(tmp_path)
    assert public_name("named.shapes:label") == "named.measure.label"

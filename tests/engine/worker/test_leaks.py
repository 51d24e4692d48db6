"""A thousand cases in a row leave nothing behind, in the caller or in its worker."""

import pytest

SCRIPT = """
import ctypes, gc, pathlib, re, tempfile, psutil

def wraps(x): return np.resize(-x[: 2**22], x.shape)
def refuses(x): return -x if x.size < 2**22 else 1 / 0
def crashes(x): return -x if x.size < 2**22 else ctypes.string_at(8)
def spills(x): return np.random.default_rng(0).random(x.size * 2).min().astype("int8") - x

def run(kernels, count):
    for seed in range(count):
        kernel, verdict = kernels[seed % len(kernels)]
        x = lt.virtual((lt.N,), "int8")
        options = dict(boundaries=[2**22], budget="96MiB", seed=seed, tier=TIER)
        try:
            outcome = lt.check(kernel, x, expect=np.negative, **options)
        except lt.CheckFailed as error:
            outcome = error.outcome
        assert outcome.verdict == verdict, outcome.diagnosis

def memory_of(process):  # without the libraries' pages, which other processes share on and off
    status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
    sizes = re.findall("(?:RssAnon|RssShmem|VmPTE|VmSwap):(.*)kB", status)
    assert len(sizes) == 4
    return 1024 * sum(map(int, sizes))

def holdings():
    gc.collect()
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    files = sorted(pathlib.Path(tempfile.gettempdir()).rglob("*"))
    exact = [(p.pid, p.num_fds(), p.num_threads()) for p in processes], files
    mappings = sum(len(p.memory_maps(grouped=False)) for p in processes)
    return exact, mappings, sum(map(memory_of, processes))

def require_no_growth(kernels, count, settle=lambda: None):
    run(kernels, 100), settle()
    exact, mappings, memory = holdings()
    run(kernels, count), settle()
    now = holdings()
    print(now[1] - mappings, "mappings and", now[2] - memory, "bytes more")
    assert now[0] == exact, (now[0], exact)
    # The allocators' own pools come and go. One mapping or 4 KiB a case would be far more.
    assert now[1] - mappings <= 8 and now[2] - memory < 2**21

PASSES = [(np.negative, "passed")]
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["mocked", "portable", "physical"])
@pytest.mark.parametrize(
    "run",
    [
        "require_no_growth(PASSES * 19 + [(spills, 'passed')], 1000)",
        """
from largetensor.engine.worker.pool import retire_idle_workers
# Each of these failures costs its worker.
kernels = PASSES * 17 + [(wraps, "wrong"), (crashes, "crashed"), (refuses, "refused")]
require_no_growth(kernels, 1000, retire_idle_workers)
""",
    ],
    ids=["one_worker", "many_workers"],
)
def test_a_thousand_cases(python, monkeypatch, tmp_path, mode, run):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("LARGETENSOR_RESERVATIONS", str(temporary / "reservations"))
    monkeypatch.setenv("LARGETENSOR_PORTABLE", str(int(mode == "portable")))
    monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", "0")  # or the heap moves in steps of 2 MiB
    tier = "physical" if mode == "physical" else "mocked"
    print(python(f"TIER = {tier!r}\n{SCRIPT}\n{run}", timeout=3600).stdout)

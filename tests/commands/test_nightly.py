"""`largetensor nightly`, as a CI system calls it."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import filelock
import jsonschema
import psutil
import pytest
from made_up import changed, result, saved

import largetensor as lt
from largetensor import cli as command_line
from largetensor.engine.run_defaults import RUN
from largetensor.memory.reservations import Gate
from largetensor.report.reading import SCHEMA, read_results

SMALL = "--boundaries=2^12"
OWN = ("nightly", "tests", "--no-catalog")
HEADER = """
import os, pathlib, time, warnings
import numpy as np, pytest
import largetensor as lt

def check(kernel, **options):
    x = lt.virtual((lt.N,), "int8")
    lt.check(kernel, x, expect=np.negative, boundaries=[2**12], **options)

def wraps(x):
    return np.resize(-x[: 2**12], x.shape)

def is_first(name):
    path = pathlib.Path(name)
    return not path.exists() and not path.touch()
"""
KERNELS = """
def test_two():
    check(np.negative)
    check(np.negative, seed=3)
    check(wraps)
def test_flaky(): assert not is_first("flaky")
def test_plain(): pass
def test_skipped(): pytest.skip("not today")
"""
WRAPPING_FLIP = "import numpy as np\nnp.flip = lambda x, axis: np.resize(x[: 2**12], x.shape)[::-1]"


@pytest.fixture
def project(tmp_path, monkeypatch, own_ledger):
    def with_tests(source):
        (tmp_path / "tests").mkdir(exist_ok=True)
        (tmp_path / "tests/test_k.py").write_text(HEADER + source)

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Hypothesis takes a second to load
    return with_tests


def left_in(folder, name="largetensor-nightly/results.json"):
    content = json.loads((folder / name).read_text())
    jsonschema.validate(content, json.loads(SCHEMA.read_text()))
    short = {r["id"].removeprefix("tests/test_k.py::"): r for r in content["results"]}
    return content["environment"], short


def verdicts(results):
    return {name: each["verdict"] for name, each in results.items()}


def test_two_nights_of_own_tests(cli, project, tmp_path):
    project(KERNELS)
    first = cli(*OWN, "--fail-on=new")
    about, results = left_in(tmp_path)
    assert (first.returncode, verdicts(results)) == (
        1,
        {
            "test_two::negative": "passed",
            "test_two::negative#2": "passed",
            "test_two::wraps": "wrong",
            "test_flaky": "error",
            "test_plain": "passed",
            "test_skipped": "unsupported",
        },
    ), first.output
    wrong, seed, first_date = results["test_two::wraps"], about["seed"], about["started"][:10]
    assert (wrong["attempts"], wrong["flaky"], results["test_flaky"]["flaky"]) == (2, False, True)
    assert (wrong["seed"], results["test_two::negative#2"]["seed"]) == (seed, 3)
    assert wrong["command"] == f"pytest tests/test_k.py::test_two --lt-seed={seed}"
    assert (wrong["op"], wrong["dtype"], wrong["sizes"][-1]["wrong"][0][0]) == (
        "wraps",
        "int8",
        4096,
    )
    assert wrong["kernel_seconds"] < wrong["seconds"]
    assert (
        command_line.main(["repro", str(tmp_path / "largetensor-nightly"), "-o", str(tmp_path)])
        == 0
    )
    (script,) = tmp_path.glob("*wraps*.py")
    assert (
        "wrong at (4096,)"
        in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    )
    folder = tmp_path / "largetensor-nightly"
    assert ElementTree.parse(folder / "junit.xml").getroot().get("failures") == "1"
    assert "1 case is broken" in (folder / "report.html").read_text()
    assert first.stdout.splitlines()[-1].startswith("3 passed, 1 wrong, 1 flaky error")

    project(KERNELS.replace("test_plain", "test_renamed") + "def wraps(x): return -x")
    second = cli(*OWN, "--fail-on=new")
    about, results = left_in(tmp_path)
    assert (second.returncode, results["test_two::wraps"]["seed"]) == (0, seed)
    assert about["seed"] != seed == left_in(folder, "baseline.json")[0]["seed"]
    summary = (folder / "summary.md").read_text()
    assert "### Fixed (1)\n\n- `tests/test_k.py::test_two::wraps`" in summary
    assert results["test_two::wraps"]["history"] == [[first_date, "wrong"]]
    assert "### Stopped running (1)\n\n- `tests/test_k.py::test_plain`" in summary


def test_the_catalog_on_both_tiers_with_a_failure_replayed(cli, tmp_path, own_ledger):
    (tmp_path / "sitecustomize.py").write_text(WRAPPING_FLIP)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.largetensor]\nmax-memory = "1GiB"\n[tool.largetensor.nightly]\noutput = "out"'
    )
    flip = "flip-flat-int8-numpy"
    saved(
        tmp_path / "old.json",
        [result(flip, "wrong", seed=7), result(flip, "wrong", seed=8, tier="physical")],
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    chosen = ("--op=flip-flat,negative", SMALL, "--seed=1", "--baseline=old.json")
    done = cli("nightly", *chosen, "--fail-on=new", env=environment)
    results = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert [(r["tier"], r["verdict"], r["seed"]) for r in results] == [
        ("mocked", "wrong", 7),
        ("mocked", "passed", 1),
        ("physical", "wrong", 8),
        ("physical", "passed", 1),
    ], done.output
    assert (done.returncode, results[0]["attempts"]) == (0, 2)
    assert {"--seed=7", "--max-memory=1GiB"} < set(shlex.split(results[0]["command"]))
    assert "np.flip" in results[0]["reproducer"]


def test_a_spent_budget_lists_every_case_as_not_run(tmp_path, capsys):
    command = ["nightly", "--op=abs,negative", "--time-budget=0.001", "-o", str(tmp_path)]
    for shard in (1, 2):
        assert (
            command_line.main([*command[:-1], str(tmp_path / str(shard)), f"--shard={shard}/2"])
            == 5
        )
    assert (
        command_line.main(["report", str(tmp_path / "1"), str(tmp_path / "2"), "-o", str(tmp_path)])
        == 0
    )
    assert command_line.main([*command, "--strict"]) == 1
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [(r["diagnosis"], r["waited"]) for r in results] == [("the time budget ran out", 2)] * 4
    assert command_line.main([*command, f"--baseline={tmp_path}/none.json"]) == 5
    assert not (tmp_path / "baseline.json").exists()
    assert command_line.main([*command, "--fail-on=never"]) == 5


SWITCHABLE = """
def test_small(): pass
def test_check(): check(np.negative)
@pytest.mark.needs_memory("1MiB")
def test_marked(): pass
"""


def test_a_strict_night_with_checks_switched_off_fails(cli, project, tmp_path):
    project(SWITCHABLE)
    done = cli(*OWN, "--strict", env={**os.environ, "LARGETENSOR_SKIP": "1"})
    found = list(verdicts(left_in(tmp_path)[1]).values())
    assert (done.returncode, found) == (1, ["passed", "not_run", "not_run"]), done.output
    assert "nightly: 2 not run; nothing ran at a large size; only 1 of 3 cases" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "status"),
    [
        ("def test_a(): pass", 5),
        ("def test_a(): lt.check_consistency([np.negative, lambda x: -x], np.arange(5))", 5),
        ("def test_a(): check(np.negative)", 0),
        ("@pytest.mark.needs_memory('1MiB')\ndef test_a(): pass", 0),
        ("@pytest.mark.mocked_memory\ndef test_a(): pass", 0),
    ],
)
def test_a_night_is_green_only_if_something_large_was_judged(cli, project, test, status):
    project(test)
    assert cli(*OWN).returncode == status


def test_the_deadline_stops_a_kernel_in_its_call(outcome_of, monkeypatch):
    monkeypatch.setattr(RUN, "deadline", time.monotonic() + 1)
    outcome = outcome_of(lambda x: time.sleep(600), lt.virtual((lt.N,), "int8"), expect=abs)
    assert (outcome.verdict, "the time budget ran out" in outcome.diagnosis) == ("not_run", True)


@pytest.mark.slow
@pytest.mark.parametrize("waiting", ["check(lambda x: time.sleep(600))", "time.sleep(600)"])
def test_what_the_budget_cut_off_goes_first_the_next_night(cli, project, tmp_path, waiting):
    tests = "def test_a(): pass\ndef test_b(): {}\ndef test_c(): pass"
    project(tests.format(waiting))
    first = cli(*OWN, "--time-budget=15s")
    about, results = left_in(tmp_path)
    assert list(verdicts(results).values()) == ["passed", "not_run", "not_run"], first.output
    assert (first.returncode, about["problems"]) == (5, [])  # no large size got a verdict
    assert [each["seconds"] > 1 for each in results.values()] == [False, True, False]
    project(tests.format("pass"))
    assert re.findall(r"(?m)^\d/3 passed +\S+::test_(.)", cli(*OWN).stdout) == ["b", "c", "a"]


@pytest.mark.slow
def test_tests_of_every_kind(cli, project, tmp_path):
    project("""
def test_dies(): os.abort()
def test_dies_once(): is_first("once") and os.abort()
def test_flaky_kernel(): check(wraps if is_first("kernel") else np.negative)
@pytest.mark.xfail
def test_expected(): check(wraps)
def test_caught():
    with pytest.raises(lt.CheckFailed): check(wraps)
    check(np.negative)
    assert False
def test_skips(): lt.check(abs, lt.virtual((lt.N,), "int8"), expect=abs, tier="physical")
def test_limit():
    assert lt.find_limit(wraps, lt.virtual((lt.N,), "int8"), expect=np.negative, n=[5000]) is None
def test_variants(): lt.check_consistency([np.negative, lambda x: -x], np.arange(5))
def test_room():
    lt.check(abs, lt.virtual((lt.N,), "int8"), expect=abs, tier="physical", strict=True)
def test_odd_text():
    def kernel(x): raise ValueError("\\ud800\\x00")
    check(kernel)
@pytest.mark.mocked_memory
def test_marked(): check(np.negative)
@pytest.mark.needs_memory("9TiB")
def test_huge(): pass
@pytest.mark.parametrize("n", [1])
def test_mocked(n): assert not n
def test_unsendable(record_property):
    record_property("count", np.int64(1))
    warnings.warn("\\udcff")
    print("\\udcff")
    raise ValueError("\\ud800")
def test_flaky_first():
    check(wraps if is_first("first") else np.negative)
    check(lambda x: -x)
""")
    (tmp_path / "pytest.ini").write_text("[pytest]\nrequired_plugins = largetensor pytest-xdist")
    (tmp_path / "tests/test_broken.py").write_text("import nothing_by_this_name")
    done = cli(*OWN, "--max-memory=1GiB", "--seed=4")
    about, results = left_in(tmp_path)
    labels = {
        name: r["verdict"] + " known" * r["known"] + " flaky" * r.get("flaky", False)
        for name, r in results.items()
    }
    assert labels == {
        "tests/test_broken.py": "error",
        "test_dies": "crashed",
        "test_dies_once": "crashed flaky",
        "test_flaky_kernel::wraps": "wrong flaky",
        "test_expected::wraps": "wrong known",
        "test_caught::wraps": "wrong known",
        "test_caught::negative": "passed",
        "test_caught": "error",
        "test_skips::abs": "no_room",
        "test_limit::wraps": "wrong",
        "test_limit": "error",
        "test_variants::check_consistency": "passed",
        "test_room::abs": "no_room",
        "test_odd_text::kernel": "error",
        "test_marked::negative": "passed",
        "test_huge": "no_room",
        "test_mocked[1]": "error",
        "test_unsendable": "error",
        "test_flaky_first::wraps": "wrong flaky",
        "test_flaky_first::<lambda>": "passed",
    }, done.output
    assert (about["problems"], results["test_marked::negative"]["seed"]) == ([], 4)
    assert results["test_room::abs"]["strict"]


@pytest.mark.slow
def test_subtests_count_once_and_are_run_again(cli, project, tmp_path):
    pytest.importorskip("pytest", minversion="9")
    project("""
def test_always(subtests):
    with subtests.test(): check(wraps)
def test_once(subtests):
    with subtests.test(): assert not is_first("once")
""")
    cli(*OWN)
    results = left_in(tmp_path)[1]
    assert [name for name in results if "wraps" in name] == ["test_always::wraps"]
    assert [results[name]["flaky"] for name in ("test_always::wraps", "test_once")] == [False, True]


@pytest.mark.slow
def test_plugins_hear_of_each_attempt_and_auto_counts_usable_cores(cli, project, tmp_path):
    project("def test_a(): assert False")
    (tmp_path / "conftest.py").write_text("""
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    with open("clocks", "a") as file: file.write("started ")
    return (yield)
def pytest_xdist_auto_num_workers(): return 3
def pytest_xdist_setupnodes(specs): print(len(specs), "workers")
""")
    one_core = [min(os.sched_getaffinity(0))]
    done = cli(*OWN, "-nauto", preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert (tmp_path / "clocks").read_text() == "started " * 2
    assert re.findall(r"(\d+) workers", done.stdout) == ["1"]


@pytest.mark.slow
def test_strict_holds_for_own_checks_but_not_for_those_behind_a_skip(cli, project, tmp_path):
    large = 'lt.check(abs, lt.virtual((lt.N,), "int8"), expect=abs, tier="physical")'
    tests = "def test_a(): check(np.negative)\ndef test_b(): {}"
    project(tests.format(large))
    assert cli(*OWN, "--strict", "--max-memory=1GiB").returncode == 1
    project(tests.format("pytest.skip()"))
    assert cli(*OWN, "--strict").returncode == 0
    assert verdicts(left_in(tmp_path)[1])["test_b::abs"] == "not_run"


@pytest.mark.slow
def test_a_listing_that_breaks_off_is_not_taken_for_all_tests(cli, project, tmp_path):
    project("def test_a(): pass")
    (tmp_path / "tests/test_z.py").write_text(HEADER + 'if is_first("z"): raise KeyboardInterrupt')
    done = cli(*OWN)
    assert (done.returncode, "pytest cannot collect" in done.stderr) == (2, True), done.output


@contextlib.contextmanager
def night_in_its_test(folder, *arguments):
    """Starts it, and waits until something has made the file `in`."""
    command = [sys.executable, "-m", "largetensor", *arguments]
    with subprocess.Popen(command, cwd=folder, start_new_session=True) as run:
        while not (folder / "in").exists():
            assert run.poll() is None
            time.sleep(0.1)
        family = psutil.Process(run.pid).children(recursive=True)
        yield run
    assert not [p for p in psutil.wait_procs(family, 30)[1] if p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_failure_outlasts_its_second_attempt_and_a_volley_of_signals(project, tmp_path, number):
    project("def test_a():\n assert not is_first('a')\n is_first('in'); time.sleep(600)")
    with night_in_its_test(tmp_path, *OWN) as run:
        time.sleep(2)  # for the controller to hear of the first
        while run.poll() is None and not (tmp_path / "largetensor-nightly/report.html").exists():
            os.killpg(run.pid, number)
            time.sleep(0.02)
    about, results = left_in(tmp_path)
    assert about["problems"] == ["the night was interrupted"]
    assert verdicts(results) == {"test_a": "error"}


@pytest.mark.slow
def test_pytest_does_not_outlive_a_night_that_alone_was_killed(project, tmp_path):
    project("def test_a(): is_first('in'); time.sleep(600)")
    with night_in_its_test(tmp_path, *OWN) as run:
        run.kill()


@pytest.mark.slow
def test_a_terminated_night_leaves_its_report_and_no_process(project, tmp_path):
    project("def test_a(): pass\ndef test_b(): check(lambda x: is_first('in') and time.sleep(600))")
    with night_in_its_test(tmp_path, *OWN) as run:
        run.send_signal(signal.SIGTERM)
    about, results = left_in(tmp_path)
    assert (run.returncode, about["problems"]) == (130, ["the night was interrupted"])
    assert verdicts(results) == {"test_a": "passed", "test_b": "not_run"}


@pytest.mark.slow
def test_a_killed_night_leaves_a_baseline_and_no_stale_report(project, tmp_path):
    project("def test_a(): pass\ndef test_b(): time.sleep(600)")
    (folder := tmp_path / "largetensor-nightly").mkdir()
    (folder / "report.html").write_text("the last night's")
    path = saved(folder / "results.json", [])
    command = [sys.executable, "-m", "largetensor", *OWN]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as run:
        while '"passed"' not in path.read_text():
            assert run.poll() is None
            time.sleep(0.2)
        os.killpg(run.pid, signal.SIGKILL)
    about, results = left_in(tmp_path)
    assert verdicts(results) == {"test_a": "passed", "test_b": "not_run"}
    assert ("killed" in about["problems"][0], (folder / "report.html").exists()) == (True, False)


@pytest.mark.slow
def test_several_backends_and_a_step_that_cannot_start(cli, tmp_path):
    pytest.importorskip("torch")
    chosen = ("nightly", "--op=negative", SMALL, "--tier=mocked", "--backend=numpy,torch")
    assert cli(*chosen, "--device=cpu").returncode == 0
    assert [each["backend"] for each in left_in(tmp_path)[1].values()] == ["numpy", "torch"]
    done = cli(*chosen, "--tx=popen//python=./missing", "--fail-on=new")
    assert (done.returncode, "cannot start the workers" in done.output) == (1, True)
    assert "torch on the mocked tier: pytest ended" in left_in(tmp_path)[0]["problems"][1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["take"], "no file or folder take. Operators are chosen with --op"),
        (["--no-catalog"], "nothing to run"),
        ([".", "--no-catalog", "--max-memory=lots"], "as a memory limit"),
        (["--tier=real"], "unknown tier"),
        (["--op=abs", "--backend=numpy,nothing_such"], "unknown backend"),
        (["--op=abs", "--known-failures=none.toml"], "none.toml"),
        (["--time-budget=soon"], "as a time budget"),
        (["--shard=3/2"], "counting from 1"),
        (["-n", "many"], "not 'auto' or a number"),
        (["--baseline=torn.json"], "torn.json is cut short"),
        (["--output=torn.json"], "cannot write"),
        (["--output=busy"], "another nightly is writing"),
    ],
)
def test_bad_usage_costs_no_earlier_night(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "torn.json").write_text('{"format": 1, "res')
    (folder := tmp_path / "largetensor-nightly").mkdir()
    (folder / "report.html").write_text("kept")
    before = saved(folder / "results.json", [result("a")]).read_text()
    with filelock.FileLock(tmp_path / "busy/.lock"):
        assert command_line.main(["nightly", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert [(folder / n).read_text() for n in ("results.json", "report.html")] == [before, "kept"]


SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("main_thread_only")
listening = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print(listening.getsockname()[1], flush=True)
socketserver.startserver(listening, loop=True)
"""


@pytest.fixture
def hosts(tmp_path):
    """Two of execnet's servers on loopback, each with a folder and reservations of its own."""
    with contextlib.ExitStack() as stack:
        servers = {}
        for folder in (tmp_path / "host1", tmp_path / "host2"):
            folder.mkdir()
            environment = {**os.environ, "LARGETENSOR_RESERVATIONS": str(folder / "ledger")}
            servers[folder] = server = subprocess.Popen(
                [sys.executable, "-c", SERVER], env=environment, stdout=subprocess.PIPE, text=True
            )
            stack.enter_context(server)
            stack.callback(server.kill)
        yield {
            folder: f"--tx=socket=127.0.0.1:{int(server.stdout.readline())}//chdir={folder}"
            for folder, server in servers.items()
        }


def test_socket_workers_share_a_night_and_reserve_on_their_own_hosts(
    cli, hosts, tmp_path, own_ledger
):
    chosen = ("--op=abs,negative,square,sign", "--tier=physical", "--max-memory=1GiB", SMALL)
    # All the room of the controller's host is taken, which holds up no other host.
    with Gate(2**30).reserved(Gate(2**30).room().room):
        done = cli("nightly", *chosen, *hosts.values())
    about, results = left_in(tmp_path)
    assert (done.returncode, list(verdicts(results).values())) == (0, ["passed"] * 4), done.output
    assert {each["seed"] for each in results.values()} == {about["seed"]}
    assert set(re.findall(r"passed .* on (gw\d)", done.stdout)) == {"gw0", "gw1"}
    assert [[path.name for path in host.iterdir()] for host in hosts] == [["ledger"]] * 2
    assert re.search(r"4 cases in .*\n\n.*: Nothing is broken\n.*\n4 passed; seed", done.stdout), (
        done.stdout
    )


@pytest.mark.slow
def test_socket_workers_run_own_tests_after_the_catalog(cli, hosts, project, tmp_path):
    project(
        KERNELS.replace("test_flaky(): assert not", "test_here(): ") + "def wraps(x): return -x"
    )
    for host in hosts:
        (host / "tests").symlink_to(tmp_path / "tests")
    done = cli("nightly", "tests", "--op=negative", "--tier=mocked", SMALL, *hosts.values())
    results = left_in(tmp_path)[1]
    assert (done.returncode, len(results)) == (0, 7), done.output
    assert [path.parent in hosts for path in tmp_path.rglob("flaky")] == [True]


def test_plain_pytest_ends_with_the_summary_of_its_checks(project, tmp_path):
    project("def test_a(): check(wraps)\ndef test_b(): pass")
    (tmp_path / "pyproject.toml").write_text("[tool.largetensor]\nseed = 9")
    command = [sys.executable, "-m", "pytest", "-plargetensor.plugin", "-pxdist.plugin", "-n1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "test_a --lt-seed=9" in done.stdout
    assert done.stdout.splitlines()[-4:-1] == [
        "FAILED, 1 case: reads wrap at 2^12 elements",
        "  wrong: tests/test_k.py::test_a::wraps",
        "1 wrong",
    ]


@pytest.mark.slow
def test_run_compares_with_a_baseline_and_starts_with_the_longest(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WRAPPING_FLIP)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = ("run", "negative", "flip-flat", SMALL, "--baseline=old.json", "--fail-on=new")
    assert cli(*command, "--json=old.json", env=environment).returncode == 1
    old = read_results(tmp_path / "old.json").results
    saved(tmp_path / "old.json", [old[0], changed(old[1], seconds=99)])
    done = cli(*command, env=environment)
    assert (done.returncode, "since the baseline: new failures 0" in done.stdout) == (0, True)
    assert re.findall(r"(?m)^\d/2 \w+ +(\w+)", done.stdout) == ["flip", "negative"]

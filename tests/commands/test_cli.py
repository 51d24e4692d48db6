import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

SMALL = ("--boundaries", "2^15,2^16")


def saved(folder):
    return json.loads((folder / "out.json").read_text())


def test_run_writes_the_results_of_the_contract(cli, tmp_path):
    done = cli(
        "run", "Take-last_rows", "amax", "--json", "out.json", "-n", "2", "-k", "not columns"
    )
    content = saved(tmp_path)
    seed = int(re.search(r"largetensor: seed (\d+)", done.output)[1])
    assert (done.returncode, content["format"], content["environment"]["seed"]) == (0, 1, seed)
    take, maximum = content["results"]
    assert (take["id"], maximum["op"]) == ("take-last_rows-int8-numpy", "max")
    expected = {
        "op": "take",
        "backend": "numpy",
        "device": "cpu",
        "tier": "mocked",
        "dtype": "int8",
    }
    expected |= {"verdict": "passed", "known": False, "diagnosis": "", "seed": seed}
    assert take.items() >= expected.items()
    assert take["seconds"] > 0
    assert 0 < take["peak_bytes"] < 2**29
    assert (
        take["sizes"][-1].items() >= {"elements": 5 * 10**9, "wrong": [], "unwritten": []}.items()
    )


def test_a_failure_comes_with_a_command_that_repeats_it(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import numpy as np\nnp.flip = lambda x, axis: np.resize(x[: 2**16], x.shape)[::-1]\n"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path}
    first = cli("run", "flip-flat", *SMALL, env=environment)
    command = shlex.split(re.search(r"repeat with: largetensor (.*)", first.output)[1])
    again = cli(*command, env=environment)
    assert first.returncode == again.returncode == 1
    assert "reads wrap at 2^16 elements\n  wrong: flip-flat-int8-numpy" in first.output
    assert (
        re.findall("first wrong.*", first.output)[0] == re.findall("first wrong.*", again.output)[0]
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            ["tkae"],
            "unknown operator 'tkae'. Did you mean 'take'? The choices are: ravel_multi_index",
        ),
        (["--dtype", "float99"], "unknown dtype 'float99'"),
        (["--backend", "tensorflow"], "unknown backend 'tensorflow'"),
        (["--tier", "real"], "mocked, physical"),
        (["--profile", "slow"], "unknown profile"),
        (["--budget", "1MiB"], "too small"),
        (["--max-memory", "lots"], "like 512MiB"),
        (["--seed", "x"], "whole number"),
        (["--boundaries", "2^99"], "from 2^8 to 2^40"),
        (["--known-failures", "missing.toml"], "missing.toml"),
        (["--json", "."], "cannot write"),
        (["-n", "many"], "not 'auto' or a number"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(cli, arguments, words):
    done = cli("run", *arguments)
    assert (done.returncode, "Traceback" in done.output) == (2, False)
    assert words in done.output


def test_selecting_nothing_exits_5(cli):
    assert cli("run", "take", "-k", "nothing").returncode == 5
    unsupported = cli("run", "negative", "--dtype", "bool")
    assert (unsupported.returncode, "NOTHING RAN" in unsupported.output) == (5, True)
    assert "- negative-flat-bool-numpy: this case takes" in unsupported.output


def test_no_room_is_loud_and_strict_makes_it_fail(cli, own_ledger):
    command = ("run", "negative", "--tier", "physical", "--max-memory", "1GiB")
    done = cli(*command)
    assert done.returncode == 5
    assert "needs 8.3 GiB of real memory, and the room is 896 MiB" in done.output
    assert "a machine with 10 GiB of free memory" in done.output
    assert "NOTHING RAN" in done.output
    assert cli(*command, "--strict").returncode == 1


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_leaves_the_results_and_nothing_else(tmp_path, workers):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    command = [sys.executable, "-m", "largetensor", "run", "take-flat", "cumsum", "-n", workers]
    with subprocess.Popen(
        [*command, "--json", "out.json"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(temporary)},
        start_new_session=True,
        stdout=subprocess.PIPE,
        text=True,
    ) as run:
        while not (path := tmp_path / "out.json").exists() or '"passed"' not in path.read_text():
            assert run.poll() is None
            time.sleep(0.1)
        time.sleep(1)
        family = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        run.communicate(timeout=60)
    assert run.returncode == 130
    assert family
    assert not [p for p in psutil.wait_procs(family, 5)[1] if p.status() != psutil.STATUS_ZOMBIE]
    assert [result["verdict"] for result in saved(tmp_path)["results"]] == ["passed", "not_run"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out.json", "tmp"]


def test_list(cli, tmp_path):
    assert "take-last_rows-int8-numpy" in cli("list", "--json", "out.json").stdout
    founding = {"ravel_multi_index", "unravel_index", "take", "pick", "diag"}
    assert founding < {row["op"] for row in saved(tmp_path)}
    assert json.loads(cli("list", "concatenate", "--json").stdout)[0]["op"] == "concat"


def test_doctor_says_what_works_and_what_to_do(cli, own_ledger):
    done = cli("doctor", "--json", env={**os.environ, "SLURM_MEM_PER_NODE": "1024"})
    found = {row["name"]: row for row in json.loads(done.stdout)}
    assert all(found[name]["ok"] for name in ("C core", "allocation hooks", "numpy", "mocked"))
    assert not found["physical"]["ok"]
    assert "Slurm" in found["physical"]["detail"]
    assert "9 GiB" in found["physical"]["advice"]


def test_agree(cli, own_ledger):
    done = cli("agree", "negative", *SMALL)
    assert done.returncode == 0
    assert "1 of 1 cases compared, at 6 large sizes; 0 differ" in done.stdout

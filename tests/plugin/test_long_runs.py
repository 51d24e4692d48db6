"""Shards, and results that outlive a kill or a full disk."""

import errno
import fcntl
import json
import os
import random
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from made_up import result, stored

import largetensor as lt
from largetensor.catalog.shards import Division
from largetensor.report import locks
from largetensor.report.json_format import result_from_json
from largetensor.report.live_file import LiveFile
from largetensor.report.locks import writing_results

RUN = ("run", "negative", "add", "flip", "--boundaries=2^16", "--json=out.json")
# Only saving is limited: a worker's mocked memory is a file too.
LIMITED = """
import resource, sys
from largetensor import cli
from largetensor.report.live_file import LiveFile

def limited(*arguments, save=LiveFile.save):
    resource.setrlimit(resource.RLIMIT_FSIZE, ({}, -1))
    try:
        save(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))

LiveFile.save = limited
sys.exit(cli.main())
"""


def saved(folder):
    return json.loads((folder / "out.json").read_text())


def finished(folder):
    return [each for each in saved(folder)["results"] if each["verdict"] != "not_run"]


@pytest.mark.parametrize("count", [1, 7, 150])
def test_shards_are_disjoint_complete_and_even(count):
    cases = [SimpleNamespace(id=f"case-{i}") for i in range(100)]
    divisions = (Division(cases, f"{i + 1}/{count}", None) for i in range(count))
    shards = [[c.id for c in each.own(cases)] for each in divisions]
    assert sorted(i for shard in shards for i in shard) == sorted(c.id for c in cases)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert {c.id for c in Division(cases[::-1], f"1/{count}", None).own(cases)} == set(shards[0])


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "2", "-1/2", "a/b", "", "1/2/3"])
def test_a_bad_shard_is_a_usage_error(text):
    with pytest.raises(lt.UsageError, match="counting from 1"):
        Division([], text, None)


def test_an_empty_shard_ran_nothing(cli):
    assert cli(*RUN, "--shard=999/999").returncode == 5


@pytest.mark.parametrize("has_links", [True, False])
def test_the_file_is_whole_after_each_result(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links")

    monkeypatch.setattr(os, "fsync", lambda _: None)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    live, results = LiveFile(tmp_path / "out.json"), {i: result(f"{i:02}") for i in range(80)}
    for i in [79, 0, 0, *random.Random(0).sample(range(80), 80)]:
        live.save({"step": i}, results)
        assert sorted(
            map(result_from_json, saved(tmp_path)["results"]), key=lambda r: r.id
        ) == list(results.values())
        results[i] = result(f"{i:02}", text="é" * i)
    live.tidy()
    assert os.listdir(tmp_path) == ["out.json"]


def test_saving_a_result_does_not_write_the_others_again(tmp_path, monkeypatch):
    live, results = LiveFile(tmp_path / "out.json"), {i: result(str(i)) for i in range(5000)}
    live.save({}, results)
    live.save({}, results)
    dumped, dumps = [], json.dumps
    monkeypatch.setattr(json, "dumps", lambda value, **_: dumped.append(value) or dumps(value))
    live.save({}, results | {7: result("7", "wrong")})
    assert dumped == [stored("7", "wrong"), {}]


@pytest.mark.parametrize("workers", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_a_killed_run_is_resumed(cli, tmp_path, workers):
    command = [sys.executable, "-m", "largetensor", *RUN, "--resume", "-n", workers]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        next(line for line in run.stdout if " passed" in line)
        os.killpg(run.pid, signal.SIGKILL)
    content = saved(tmp_path)
    first = next(each for each in content["results"] if each["verdict"] == "passed")
    first["verdict"] = "wrong"
    (tmp_path / "out.json").write_text(json.dumps(content))
    kept = finished(tmp_path)

    done = cli(*RUN, "--resume", "-n", workers)
    assert (done.returncode, f"wrong: {first['id']}" in done.output) == (1, True)
    assert len(after := finished(tmp_path)) == len(content["results"])
    assert all(each in after for each in kept)
    assert {each["seed"] for each in after} == {first["seed"]}
    assert os.listdir(tmp_path) == ["out.json"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_full_disk_stops_the_run_and_spares_the_file(cli, tmp_path, workers):
    assert cli(*RUN).returncode == 0
    whole = (tmp_path / "out.json").stat().st_size
    (tmp_path / "limited.py").write_text(LIMITED.format(whole * 2 // 3))
    command = [sys.executable, "limited.py", *RUN, "-n", workers]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "--resume" in done.stderr) == (2, True), done.stdout
    assert finished(tmp_path)
    for _ in range(2):  # the second time, nothing is left to do
        assert cli(*RUN, "--resume", "-n", workers).returncode == 0
        assert len(finished(tmp_path)) == len(saved(tmp_path)["results"])


def test_resume_refuses_other_settings_and_other_files(cli, tmp_path):
    cli(*RUN, "--seed=1", "-k=nothing")
    before = (tmp_path / "out.json").read_text()
    done = cli(*RUN, "--resume", "--seed=2", "--boundaries=2^15")
    assert (done.returncode, (tmp_path / "out.json").read_text()) == (2, before)
    assert "boundaries was [65536], and is now [32768]; the seed was 1, and is now 2" in done.output
    (tmp_path / "out.json").write_text("[]")
    assert "is not a results file" in cli(*RUN, "--resume").output


@pytest.mark.parametrize(
    "command",
    [
        (*RUN, "--resume"),
        ("report", "out.json", "--json=link"),
        ("scan", "json", "--json=out.json", "--", "true"),
    ],
)
def test_a_second_writer_of_one_file_is_refused(cli, tmp_path, command):
    (tmp_path / "link").symlink_to("out.json")
    (path := tmp_path / "out.json").write_text("the first run's")
    with writing_results(path):
        done = cli(*command)
    assert (done.returncode, "another run is writing to" in done.stderr) == (2, True)
    assert path.read_text() == "the first run's"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_without_flock_still_has_one_writer(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    path, lease = tmp_path / "out.json", tmp_path / ".out.json.lock.lease"
    with writing_results(path):
        left_by_another_node = lease.read_text().replace(socket.gethostname(), "node9")
    lease.write_text(left_by_another_node)
    with writing_results(path):
        monkeypatch.setattr(locks, "_PATIENCE", 0)
        with pytest.raises(lt.UsageError, match="another run"), writing_results(path):
            pass
    assert os.listdir(tmp_path) == []


def test_a_full_disk_is_named(cli):
    done = cli(*RUN, "-k=nothing", "--json=/dev/full")
    assert (done.returncode, "the disk is full" in done.stderr) == (2, True)

"""The workflows and the Slurm script."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import browser
import pytest

from largetensor import cli

ROOT = Path(__file__).parents[2]
WORKFLOWS = sorted([*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("ci/recipes/*.yml")])
# The first major versions that do not run on the retired Node 20.
LEAST_VERSIONS = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}


def with_program(folder, name, script):
    """The environment in which a program of this name is on PATH."""
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return {**os.environ, "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflows_pass_actionlint():
    command = ["actionlint", "-config-file", ROOT / ".github/actionlint.yaml", *WORKFLOWS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (len(WORKFLOWS), done.returncode) == (4, 0), done.stdout


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_the_workflows_make_valid_calls_and_paste_nothing_into_them(path):
    jobs = pytest.importorskip("yaml").safe_load(path.read_text())["jobs"].values()
    scripts = [step["run"] for job in jobs for step in job["steps"] if "run" in step]
    assert not [script for script in scripts if "${{" in script]
    calls = [shlex.split(script.replace("ci/nightly", "largetensor nightly")) for script in scripts]
    calls = [call[1:] for call in calls if call[0] == "largetensor"]
    assert calls or path.name == "wheels.yml"
    for call in calls:
        cli._parser(call[0]).parse_args(call)


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_no_action_is_retired_and_hosted_runners_get_torch_for_the_cpu(path):
    for job in pytest.importorskip("yaml").safe_load(path.read_text())["jobs"].values():
        for action in (step["uses"] for step in job["steps"] if "uses" in step):
            name, version = action.removeprefix("actions/").split("@v")
            assert int(version) >= LEAST_VERSIONS[name]
        with_torch = [step for step in job["steps"] if "torch" in json.dumps(step)]
        if with_torch and "self-hosted" not in job["runs-on"]:
            assert with_torch[0]["run"].strip().endswith("download.pytorch.org/whl/cpu")


def test_the_browser_is_chrome_where_that_starts_and_else_chromium(tmp_path, monkeypatch):
    errors, broken = pytest.importorskip("selenium.common.exceptions"), []

    def started(program, *_):
        if Path(program).name in broken:
            raise errors.SessionNotCreatedException("no usable sandbox")
        return open(program)

    for name in ("chromium", "google-chrome", "chromedriver"):
        with_program(tmp_path, name, "")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(browser, "_started", started)
    for name in ("google-chrome", "chromium"):
        with browser.chromium() as chosen:
            broken.append(Path(chosen.name).name)
        assert broken[-1] == name
    with pytest.raises(errors.SessionNotCreatedException), browser.chromium():
        pass


def test_slurm_takes_stepped_arrays_and_ids_with_a_cluster(tmp_path):
    def submitted(*arguments, **variables):
        variables = {f"SLURM_ARRAY_{name}": str(value) for name, value in variables.items()}
        command, given = [ROOT / "ci/nightly.sbatch", *arguments], environment | variables
        done = subprocess.run(command, cwd=tmp_path, env=given, capture_output=True, text=True)
        return done.stdout + done.stderr

    environment = with_program(tmp_path, "largetensor", 'echo "$@"')
    array = {"JOB_ID": 7, "TASK_MIN": 2, "TASK_COUNT": 3}
    shards = [submitted(**array, TASK_STEP=5, TASK_ID=task).split()[2] for task in (2, 7, 12)]
    assert shards == ["1/3", "2/3", "3/3"]
    assert "not a list" in submitted(**array, TASK_STEP=1, TASK_ID=12)
    assert submitted("merge", "7;blue").startswith("report largetensor-nightly/7/shard-*/")


def test_the_wheels_are_tested_by_files_that_exist():
    text = "".join(
        (ROOT / name).read_text() for name in ("pyproject.toml", ".github/workflows/wheels.yml")
    )
    named = set(re.findall(r"ci/installed/\w+\.py", text))
    assert {ROOT / name for name in named} == set(ROOT.glob("ci/installed/test_*.py"))


def test_each_tier_and_profile_fetches_the_baseline_that_it_left():
    text = (ROOT / ".github/workflows/nightly.yml").read_text()
    left = re.findall(r"name: (results-.*)", text.replace("${{ env.PROFILE }}", "$PROFILE"))
    assert left == ["results-mocked-$PROFILE", "results-physical-$PROFILE"]
    assert set(re.findall(r'fetch-baseline "?([^" ]+)', text)) == set(left)


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not on PATH")
def test_the_baseline_is_this_branchs_latest(tmp_path):
    def artifact(run, branch="main", head=1, expired=False):
        about = {"id": run, "head_branch": branch, "head_repository_id": head, "repository_id": 1}
        return {"expired": expired, "workflow_run": about}

    def fetched(*artifacts):
        (tmp_path / "answer").write_text(json.dumps({"artifacts": artifacts}))
        command = [ROOT / "ci/fetch-baseline", "results", "old"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    gh = 'if [ "$1" = api ]; then for last; do :; done; jq "$last" answer; else echo "$@"; fi'
    environment = with_program(tmp_path, "gh", gh)
    environment |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_REF_NAME": "main", "GITHUB_RUN_ID": "9"}
    unfit = [artifact(9), artifact(8, head=2), artifact(7, "other"), artifact(6, expired=True)]
    assert fetched(*unfit) == ""
    assert fetched(*unfit, artifact(4), artifact(5)).startswith("run download 5 --repo o/r")


@pytest.mark.slow
def test_a_slurm_array_runs_and_merges(tmp_path):
    def submitted(*arguments, **variables):
        command = [ROOT / "ci/nightly.sbatch", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment | variables).returncode

    def task(number):
        chosen = ("--op=abs,negative", "--boundaries=2^12", "--tier=mocked", "-n1")
        return submitted(*chosen, SLURM_ARRAY_TASK_ID=number)

    python = shlex.quote(sys.executable)
    environment = with_program(tmp_path, "largetensor", f'exec {python} -m largetensor "$@"')
    environment |= {
        f"SLURM_ARRAY_{k}": v for k, v in [("JOB_ID", "7"), ("TASK_MIN", "0"), ("TASK_COUNT", "2")]
    }
    assert [task("0"), task("1"), submitted("merge", "7")] == [0, 0, 0]
    assert "2 passed" in (tmp_path / "largetensor-nightly/latest/summary.md").read_text()
    environment["SLURM_ARRAY_JOB_ID"] = "8"
    assert [task("1"), submitted("merge", "8")] == [0, 1]
    assert (
        "shard 1/2 is missing" in (tmp_path / "largetensor-nightly/latest/summary.md").read_text()
    )

import json
import subprocess
import sysconfig
from pathlib import Path

import pytest

import largetensor


@pytest.fixture(autouse=True)
def only_what_was_installed(monkeypatch, tmp_path):
    """No core may come from a checkout, a cache or a compiler."""
    assert Path(largetensor.__file__).is_relative_to(sysconfig.get_path("platlib"))
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LARGETENSOR_RESERVATIONS", str(tmp_path / "reservations"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    def run(*arguments, status=0):
        command = [Path(sysconfig.get_path("scripts"), "largetensor"), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def results_of(cli):
    def run(*arguments, **options):
        cli("run", *arguments, "--json=results.json", **options)
        return json.loads(Path("results.json").read_bytes())["results"]

    return run

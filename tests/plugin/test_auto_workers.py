"""Another suite's `-n auto`, on a machine of 64 cores of which the process may use 3."""

import os
from importlib import metadata

import psutil
import pytest
from _pytest.config import _prepareconfig

USABLE, PHYSICAL, LOGICAL = 3, 64, 128


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Stands in for the packages of the environment."""
    packages = {}

    def add(name, *requirements, **files):
        (about := tmp_path / f"{name}-1.dist-info").mkdir(exist_ok=True)
        lines = [f"Name: {name}", *(f"Requires-Dist: {each}" for each in requirements)]
        for file, text in {"METADATA": "\n".join(lines), **files}.items():
            (about / file).write_text(text)
        packages[name] = metadata.PathDistribution(about)

    monkeypatch.setattr(metadata, "distributions", packages.values)
    add("largetensor", "psutil>=5.9")
    add("pytest-xdist", 'psutil>=3.0; extra == "psutil"')
    add("psutil", INSTALLER="pip\n")
    return add


@pytest.fixture
def count(tmp_path, monkeypatch, install):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: LOGICAL if logical else PHYSICAL)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(USABLE)))
    monkeypatch.delattr(os, "process_cpu_count", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for name in ("PYTEST_XDIST_AUTO_NUM_WORKERS", "PYTHON_CPU_COUNT", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)

    def of(workers="auto", hook=None, plugins=("xdist.plugin", "largetensor.plugin")):
        arguments = [f"-n{workers}", "-s", *(word for name in plugins for word in ("-p", name))]
        own = [type("Own", (), {"pytest_xdist_auto_num_workers": hook})]
        config = _prepareconfig(arguments, own if hook else [])
        try:
            return config.hook.pytest_xdist_auto_num_workers(config=config)
        finally:
            config._ensure_unconfigure()

    return of


def test_the_count_is_what_it_would_be_without_psutil(count):
    assert count(plugins=["xdist.plugin"]) == PHYSICAL
    assert count() == count(plugins=["largetensor.plugin", "xdist.plugin"]) == USABLE


def test_a_suite_that_has_chosen_keeps_its_count(count, monkeypatch):
    assert count("logical") == LOGICAL
    assert count(hook=pytest.hookimpl(tryfirst=True)(lambda: PHYSICAL)) == PHYSICAL
    assert count(hook=pytest.hookimpl(tryfirst=True)(lambda: None)) == USABLE
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "7")
    assert count() == 7


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("psutil", PHYSICAL),
        ("pytest-xdist[psutil]>=3", PHYSICAL),
        ("psutil; extra == 'unused'", USABLE),
        ("psutil; python_version < '3'", USABLE),
        ("types-psutil", USABLE),
    ],
)
def test_psutil_counts_where_another_package_brings_it(count, install, requirement, expected):
    install("theirs", requirement)
    assert count() == expected


@pytest.mark.parametrize(("installer", "expected"), [("pip", PHYSICAL), ("uv", USABLE)])
def test_psutil_counts_where_it_was_installed_by_name(count, install, installer, expected):
    install("psutil", INSTALLER=installer, REQUESTED="")
    assert count() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pytest-xdist[psutil]", PHYSICAL),
        ("psutil==7.0\n    # via\n    #   largetensor\n    #   theirs\n", PHYSICAL),
        ("psutil==7.0\n    # via largetensor\n", USABLE),
        ("types-psutil  # not psutil", USABLE),
    ],
)
def test_psutil_counts_where_the_project_lists_it(count, tmp_path, text, expected):
    (tmp_path / "requirements-test.txt").write_text(text)
    assert count() == expected

"""Other plugins work on a `mocked_memory` test in its own pytest. This carries over what they
keep for a whole run: a seed, counts of reruns, a summary, the lines that were covered."""

import shutil
import sys
import uuid
from pathlib import Path
from typing import Any

import pytest

from largetensor.engine.run_defaults import RUN

_COVERAGE = "coverage"


def settled_options(config: pytest.Config) -> dict[str, Any]:
    options: dict[str, Any] = {} if RUN.seed is None else {"lt_seed": str(RUN.seed)}
    if (seed := config.getoption("randomly_seed", None)) is not None:
        options["randomly_seed"] = seed
    if (most := config.getoption("max_suite_reruns", None)) is not None:
        options["max_suite_reruns"] = max(0, most - vars(config)["failures_db"].get_suite_reruns())
    return options


def may_try_again(config: pytest.Config) -> bool:
    """Whether any other plugin has a say in how often a test is run."""
    return any(
        not (hook.wrapper or hook.hookwrapper)
        and hook.function.__module__.partition(".")[0] not in ("_pytest", "largetensor")
        for hook in config.hook.pytest_runtest_protocol.get_hookimpls()
    )


def count_reruns(item: pytest.Item, reports: list[pytest.TestReport]) -> None:
    """For --fail-on-flaky and --max-suite-reruns of pytest-rerunfailures."""
    if reruns := max(getattr(report, "rerun", 0) for report in reports):
        vars(item)["execution_count"] = reruns + 1
        if item.config.getoption("max_suite_reruns", None) is not None:
            for _ in range(reruns):
                vars(item.config)["failures_db"].increment_suite_reruns()


def is_subtest(report: pytest.TestReport) -> bool:
    """Of pytest's own kind, or of pytest-subtests."""
    return hasattr(report, "context")


def without_retried_subtests(reports: list[pytest.TestReport]) -> list[pytest.TestReport]:
    """pytest-rerunfailures takes back the subtests of an attempt that it repeats."""
    last = max((i for i, each in enumerate(reports) if str(each.outcome) == "rerun"), default=0)
    return [each for each in reports[:last] if not is_subtest(each)] + reports[last:]


def flaky_summary() -> Any:
    """The stream that `flaky` prints at the end of the run, if it is loaded."""
    module = sys.modules.get("flaky.flaky_pytest_plugin")
    return module and module.PLUGIN.stream


def _coverage_controller(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)


def coverage_environment(config: pytest.Config, folder: str) -> dict[str, str]:
    """pytest-cov starts by erasing the data files that it finds."""
    return {"COVERAGE_FILE": str(Path(folder, _COVERAGE))} if _coverage_controller(config) else {}


def only_measure_coverage(config: pytest.Config) -> None:
    if controller := _coverage_controller(config):
        options = vars(config.pluginmanager.get_plugin("_cov"))["options"]
        options.cov_report, options.cov_fail_under = {}, None
        controller.started = True  # under -n it expects no tests here, and would keep no contexts


def keep_coverage(config: pytest.Config, folder: str) -> None:
    """Under a name that pytest-cov combines with its own data."""
    if (controller := _coverage_controller(config)) and Path(folder, _COVERAGE).exists():
        own = Path(controller.topdir, controller.cov.get_option("run:data_file"))
        own.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(Path(folder, _COVERAGE), f"{own}.{uuid.uuid4().hex}")

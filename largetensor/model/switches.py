"""Switches in the environment, so that they reach every process of a run."""

import os

SKIP_VARIABLE = "LARGETENSOR_SKIP"
PORTABLE_VARIABLE = "LARGETENSOR_PORTABLE"
ONE_WORKER_VARIABLE = "LARGETENSOR_ONE_WORKER"
SWITCHED_OFF = f"large checks are switched off by --lt-skip or {SKIP_VARIABLE}"


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def reason_to_skip() -> str:
    return SWITCHED_OFF if is_switched_on(SKIP_VARIABLE) else ""

"""The one switch that skips every large check in a suite."""

import os

SKIP_VARIABLE = "LARGETENSOR_SKIP"


def reason_to_skip() -> str:
    is_on = os.environ.get(SKIP_VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off")
    return f"large checks are switched off by --lt-skip or {SKIP_VARIABLE}" if is_on else ""

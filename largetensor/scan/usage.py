"""Finds bad usage before the user's command runs, which may take long."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from largetensor.backends import get_backend
from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.catalog import known_failures
from largetensor.catalog.selection import parse_boundaries
from largetensor.catalog.shards import parse_shard
from largetensor.config.options import parse_seed
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.nightly.budget import parse_time_budget
from largetensor.plugin import launch
from largetensor.report.files import require_writable
from largetensor.scan import emit


def output_path(given: str | None) -> Path | None:
    if given is None:
        return None
    return Path("/dev/stdout" if given == "-" else given).expanduser()


def _seconds(text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise UsageError(f"a timeout must be a number of seconds, not {text!r}") from None


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `lt.check` that the user has set."""
    given = {
        "device": options["device"],
        "tier": None if options["tier"] == "mocked" else options["tier"],
        "boundaries": options["boundaries"] and list(parse_boundaries(options["boundaries"])),
        "budget": options["budget"],
        "max_memory": options["max-memory"],
        "timeout": _seconds(options["timeout"]),
    }
    return {name: value for name, value in given.items() if value is not None}


def require_usable(given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the options with their words in lower case."""
    device = given["device"] and given["device"].strip().lower()
    options = {**given, "device": device, "tier": given["tier"].strip().lower()}
    if device and not re.fullmatch(rf"cpu|cuda(:\d+)?|{INTERPRETER}", device):
        raise unknown_choice("device", device, ["cpu", "cuda", "cuda:0", INTERPRETER])
    if device == INTERPRETER:
        get_backend("torch", device)
    settings = check_options(options)
    parse_settings(**{k: v for k, v in settings.items() if k not in ("device", "boundaries")})
    parse_time_budget(options["time-budget"])
    parse_shard(options["shard"])
    parse_seed(options["seed"])
    launch.distribution(options["workers"], None)
    known_failures.load("", options["known-failures"] or ())
    for path in filter(None, map(output_path, (options["json"], options["emit"]))):
        require_writable(path)
    if emitted := output_path(options["emit"]):
        emit.require_replaceable(emitted)
    return options

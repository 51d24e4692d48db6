"""The options of `largetensor run`. pytest has the same ones, with the prefix `--lt-`."""

from collections.abc import Iterable, Mapping
from typing import Any

from largetensor.model.errors import UsageError

PREFIX = "--lt-"
ACTIVE_INI = "largetensor_catalog"

Specs = Mapping[str, Mapping[str, Any]]

OPTIONS: dict[str, dict[str, Any]] = {
    "op": {"action": "append", "help": "an operator or a case id to run; may be repeated"},
    "backend": {"default": "numpy", "help": "the array library (default: numpy)"},
    "device": {"help": "cpu, cuda or cuda:I (default: cpu, and cuda for cupy)"},
    "tier": {"help": "mocked or physical"},
    "profile": {
        "default": "quick",
        "help": "quick, broad or full (default: quick, but broad for `list`)",
    },
    "dtype": {
        "action": "append",
        "help": "run this dtype instead of each case's own; may be repeated",
    },
    "seed": {"help": "the seed of all values and coordinates (default: a new one)"},
    "boundaries": {
        "metavar": "LIST",
        "help": "the element counts to pass (default: 2^31,2^32)",
    },
    "budget": {"metavar": "SIZE", "help": "real memory for a mocked case (default: 512MiB)"},
    "max-memory": {"metavar": "SIZE", "help": "real memory for all physical cases together"},
    "timeout": {"metavar": "SECONDS", "help": "the time limit of one call (default: 300 or more)"},
    "strict": {
        "action": "store_true",
        "help": "fail, instead of skipping, where there is no room or time",
    },
    "portable": {"action": "store_true", "help": "mock memory with only what macOS also has"},
    "known-failures": {
        "action": "append",
        "metavar": "FILE",
        "help": "a TOML file of more known failures; may be repeated",
    },
    "dump": {"metavar": "DIR", "help": "write each failure's recipe, values and script here"},
    "shard": {"metavar": "I/N", "help": "run only the Ith of N parts, counting from 1"},
    "resume": {"action": "store_true", "help": "run only what the results file still lacks"},
    "json": {"metavar": "FILE", "help": "write the results to this file"},
    "baseline": {
        "metavar": "FILE",
        "help": "earlier results, to compare with and to balance shards and workers by",
    },
    "fail-on": {
        "choices": ("any", "new", "never"),
        "default": "any",
        "help": "the failures that give exit status 1 (default: any)",
    },
}
# These say what becomes of one run's results, so a project does not set them for every command.
OF_ONE_RUN = ("shard", "resume", "json", "baseline", "fail-on")

WORKER_OPTIONS: dict[str, dict[str, Any]] = {
    "workers": {"metavar": "N", "help": "how many at once on this machine, or auto"},
    "tx": {
        "action": "append",
        "metavar": "SPEC",
        "help": "a worker on another machine, as for pytest-xdist; may be repeated",
    },
}

NIGHTLY_OPTIONS: dict[str, dict[str, Any]] = {
    "paths": {"action": "append", "metavar": "PATH", "help": "your own tests, to run as well"},
    **{name: spec for name, spec in OPTIONS.items() if name not in ("resume", "json")},
    "backend": {
        "action": "append",
        "default": ["numpy"],
        "help": "an array library; may be repeated (default: numpy)",
    },
    "tier": {"action": "append", "help": "mocked or physical (default: both, in that order)"},
    "baseline": {
        "metavar": "FILE",
        "help": "the last night's results (default: those in the output folder)",
    },
    "output": {
        "metavar": "DIR",
        "default": "largetensor-nightly",
        "help": "the folder for results and reports (default: largetensor-nightly)",
    },
    "time-budget": {"metavar": "TIME", "help": "stop after this long, like 5h30m"},
    "no-catalog": {"action": "store_true", "help": "run only your own tests"},
    **WORKER_OPTIONS,
}

_OF_SCANS = ("device", "seed", "boundaries", "budget", "max-memory", "timeout", "strict")
SCAN_OPTIONS: dict[str, dict[str, Any]] = {
    "op": {"action": "append", "help": "check only this function, or those like pkg.filters.*"},
    **{name: OPTIONS[name] for name in _OF_SCANS},
    "device": {"help": "cpu, cuda, cuda:I, or interpreter for Triton (default: each call's own)"},
    "max-memory": {
        "metavar": "SIZE",
        "help": "real memory for all physical cases, and for the interpreter's GPU while recording",
    },
    "tier": {"default": "mocked", "help": "mocked or physical (default: mocked)"},
    **{name: OPTIONS[name] for name in ("portable", "known-failures", *OF_ONE_RUN)},
    "resume": {"action": "store_true", "help": "check only what the last results still lack"},
    "baseline": {
        "metavar": "FILE",
        "help": "the last scan's results (default: those in the output folder)",
    },
    "emit": {"metavar": "FILE", "help": "write the checks that ran to this file, as pytest tests"},
    "output": {
        "metavar": "DIR",
        "default": "largetensor-scan",
        "help": "the folder for results and reports (default: largetensor-scan)",
    },
    "time-budget": {"metavar": "TIME", "help": "stop checking after this long, like 10m"},
    "workers": WORKER_OPTIONS["workers"],
}


def without_default(spec: Mapping[str, Any]) -> dict[str, Any]:
    """For a parser, which must tell whether the option was given."""
    return {**spec, "default": None}


def _default(spec: Mapping[str, Any]) -> Any:
    return False if spec.get("action") == "store_true" else spec.get("default")


def resolved(given: Mapping[str, Any], settings: Mapping[str, Any], specs: Specs) -> dict[str, Any]:
    """The command line counts first, then the project's settings, then the defaults."""
    return {
        name: settings.get(name, _default(spec)) if given.get(name) is None else given[name]
        for name, spec in specs.items()
    }


def parse_seed(text: Any) -> int | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        raise UsageError(f"the seed must be a whole number, not {text!r}") from None


def names_in(values: str | Iterable[str]) -> list[str]:
    """Those of an option that may be repeated, or hold several with commas between them."""
    texts = [values] if isinstance(values, str) else values
    return list(dict.fromkeys(part.strip() for text in texts for part in text.split(",")))

"""The options of `largetensor run`. pytest has the same ones, with the prefix `--lt-`."""

from typing import Any

PREFIX = "--lt-"
ACTIVE_INI = "largetensor_catalog"

OPTIONS: dict[str, dict[str, Any]] = {
    "op": {"action": "append", "help": "an operator or a case id to run; may be repeated"},
    "backend": {"default": "numpy", "help": "the array library (default: numpy)"},
    "device": {"help": "the device (default: cpu)"},
    "tier": {"help": "mocked or physical"},
    "profile": {"default": "quick", "help": "quick, broad or full (default: %(default)s)"},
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
    "strict": {"action": "store_true", "help": "fail, instead of skipping, where there is no room"},
    "known-failures": {
        "action": "append",
        "metavar": "FILE",
        "help": "a TOML file of more known failures; may be repeated",
    },
    "dump": {"metavar": "DIR", "help": "write each failure's recipe, values and script here"},
    "shard": {"metavar": "I/N", "help": "run only the Ith of N parts, counting from 1"},
    "resume": {"action": "store_true", "help": "run only what the results file still lacks"},
    "json": {"metavar": "FILE", "help": "write the results to this file"},
}

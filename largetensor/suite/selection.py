"""From options to the cases that they choose."""

from __future__ import annotations

import dataclasses
import re
import secrets
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from largetensor.backends import get_backend
from largetensor.catalog import ALIASES, ENTRIES
from largetensor.catalog.entry import Entry
from largetensor.engine.case import Case, Settings
from largetensor.engine.repro.dump import dump_folder
from largetensor.model.dtypes import parse_dtype
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.sources import BOUNDARIES
from largetensor.suite.shards import shard_of

PROFILES = ("quick",)
OPERATORS = tuple(dict.fromkeys(entry.op for entry in ENTRIES))
# What the command that repeats a case must carry over, beyond its id, tier and seed.
_REPEATED = ("device", "boundaries", "budget", "max-memory", "timeout")


@dataclass(frozen=True)
class Choice:
    entry: Entry
    dtype: str
    backend: str

    @property
    def id(self) -> str:
        return f"{self.entry.op}-{self.entry.variant}-{self.dtype}-{self.backend}"

    @property
    def is_supported(self) -> bool:
        return self.dtype in self.entry.dtypes


def every_choice(backend: str) -> list[Choice]:
    return [Choice(entry, dtype, backend) for entry in ENTRIES for dtype in entry.dtypes]


def _number(text: Any, kind: type, what: str) -> Any:
    try:
        return None if text is None else kind(text)
    except ValueError:
        noun = "a whole number" if kind is int else "a number"
        raise UsageError(f"{what} must be {noun}, not {text!r}") from None


def _boundaries(text: str) -> tuple[int, ...]:
    matches = [
        re.fullmatch(r"\s*(2(?:\^|\*\*))?([0-9]{1,14})\s*", part) for part in text.split(",")
    ]
    counts = [2 ** min(int(m[2]), 64) if m[1] else int(m[2]) for m in matches if m]
    if not all(matches) or not all(2**8 <= count <= 2**40 for count in counts):
        raise UsageError(
            f"cannot use {text!r} as boundaries: give counts from 2^8 to 2^40, like 2^31,2^32"
        )
    return tuple(sorted(set(counts)))


def _split(values: Iterable[str] | None) -> list[str]:
    parts = (part.strip().lower() for value in values or () for part in value.split(","))
    return list(dict.fromkeys(parts))


class Selection:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        if options["profile"] not in PROFILES:
            raise unknown_choice("profile", options["profile"], PROFILES)
        seed = _number(options["seed"], int, "the seed")
        self.settings = Settings.parse(
            options["backend"],
            options["device"],
            options["tier"] or "mocked",
            options["budget"],
            options["max-memory"],
            _number(options["timeout"], float, "the timeout"),
            secrets.randbelow(10**6) if seed is None else seed,
        )
        _ = get_backend(self.settings.backend).operators  # a usage error where it has none
        given = options["boundaries"]
        self.boundaries = BOUNDARIES if given is None else _boundaries(given)
        self._dump = dump_folder(options.get("dump"))
        self._dtypes = [parse_dtype(name).name for name in _split(options["dtype"])]
        names = _split(options["op"]) or OPERATORS
        self.choices = list({c.id: c for name in names for c in self._named(name)}.values())
        self.choices = shard_of(self.choices, options.get("shard"))

    def _named(self, name: str) -> list[Choice]:
        backend = self.settings.backend
        if exact := [choice for choice in every_choice(backend) if choice.id == name]:
            return exact
        entries = [
            entry
            for entry in ENTRIES
            if name in (entry.op, f"{entry.op}-{entry.variant}", *ALIASES.get(entry.op, ()))
        ]
        if not entries:
            raise unknown_choice("operator", name, OPERATORS)
        return [Choice(e, dtype, backend) for e in entries for dtype in self._dtypes or [e.dtype]]

    def settings_on(self, tier: str) -> Settings:
        return dataclasses.replace(self.settings, tier=tier)

    def case(self, choice: Choice, tier: str) -> Case:
        entry, seed = choice.entry, self.settings.seed
        command = ["largetensor", "run", choice.id, f"--seed={seed}"]
        command += [f"--tier={tier}"] if tier != "mocked" else []
        command += [f"--{name}={self._options[name]}" for name in _REPEATED if self._options[name]]
        is_classic = entry.classic_n is not None and self.boundaries == BOUNDARIES
        tolerance = None if entry.rounds else 0
        return Case(
            entry.kernel(choice.backend),
            entry.inputs(choice.dtype),
            entry.expect,
            mutates=entry.mutates,
            boundaries=self.boundaries[:-1] if is_classic else self.boundaries,
            n=[entry.classic_n] if is_classic and entry.classic_n else (),
            rtol=tolerance,
            atol=tolerance,
            settings=self.settings_on(tier),
            name=entry.op,
            command=shlex.join(command),
            id=choice.id,
            dump=self._dump,
        )

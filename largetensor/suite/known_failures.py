"""A library's known failures, read from TOML files."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from largetensor.engine.case import TIERS
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.outcome import Verdict
from largetensor.suite.toml_file import TomlFile

BUILT_IN = Path(__file__).parent / "known"
_REQUIRED = ("cases", "versions", "reason")
_CHOICES = {
    "tier": TIERS,
    "verdict": tuple(verdict.value for verdict in Verdict if verdict.is_size_bug),
    "confirmed": ("physical", "exec", "report", "no"),
}
_KEYS = (*_REQUIRED, "link", "device", "gpu", *_CHOICES)
# Which of the two a bad access comes to depends on what lies at the address.
_ALIKE = {Verdict.WRONG, Verdict.CRASHED}


def _with_later_releases(versions: SpecifierSet) -> SpecifierSet:
    """A pin says where a bug was seen. Only an upper bound says that it is gone."""
    clauses = []
    for clause in versions:
        if clause.operator in ("==", "~="):
            # `.dev0` takes in the pre-releases, as `==2.1.*` does. A local label has no order.
            clauses.append(">=" + clause.version.replace(".*", ".dev0").partition("+")[0])
        else:
            clauses.append(str(clause))
    return SpecifierSet(",".join(clauses))


@dataclass(frozen=True)
class KnownFailure:
    place: str
    cases: str
    versions: SpecifierSet
    reason: str
    link: str = ""
    device: str = ""
    gpu: str = ""  # parts of the names of the cards on which it was seen, with commas between
    tier: str = ""
    verdict: str = "wrong"
    confirmed: str = ""

    def names(self, case_id: str) -> bool:
        return fnmatch.fnmatchcase(case_id, self.cases)

    def applies(self, case_id: str, version: str, device: str, tier: str) -> bool:
        return (
            self.names(case_id)
            and _with_later_releases(self.versions).contains(version, prereleases=True)
            and self.device in ("", device, device.partition(":")[0])
            and self.tier in ("", tier)
        )

    def was_seen_on(self, version: str, gpu: str) -> bool:
        """Only there does a pass contradict the entry. Anywhere else it is a fix."""
        is_that_card = any(name.strip() in gpu.lower() for name in self.gpu.split(","))
        return is_that_card and self.versions.contains(version, prereleases=True)

    @property
    def description(self) -> str:
        mark = "(unconfirmed)" if self.confirmed == "no" else ""
        return " ".join(filter(None, [self.reason, mark, self.link]))

    def expects(self, verdict: Verdict) -> bool:
        return verdict == self.verdict or {verdict, Verdict(self.verdict)} == _ALIKE


class _File(TomlFile):
    def failures(self) -> Iterable[KnownFailure]:
        for name, tables in self.content.items():
            if name.lower() != "failure" or not isinstance(tables, list):
                raise self.error(name, 1, f"each entry starts with [[failure]], not with {name!r}")
            for i, table in enumerate(tables):
                start = self.line(rf"\s*\[\[\s*(?-i:{name})\s*\]\]", skip=i)
                if not isinstance(table, dict):
                    raise self.error(name, 1, "each entry must be a [[failure]] table")
                yield self._failure(table, start)

    def _failure(self, table: dict[str, Any], start: int) -> KnownFailure:
        fields: dict[str, Any] = {}
        for given, value in table.items():
            key = given.lower()
            if key not in _KEYS:
                raise self.error(given, start, unknown_choice("key", given, _KEYS))
            if not isinstance(value, str) or key in fields:
                raise self.error(given, start, f"{given} must be given once, as text in quotes")
            fields[key] = value.strip() if key in ("reason", "link") else value.strip().lower()
            if key in _CHOICES and fields[key] not in _CHOICES[key]:
                raise self.error(given, start, unknown_choice(key, value, _CHOICES[key]))
        place = f"{self.path}, line {start}"
        if missing := [key for key in _REQUIRED if not fields.get(key)]:
            raise UsageError(f"{place}: this entry has no {' and no '.join(missing)}")
        try:
            fields["versions"] = SpecifierSet(
                "" if fields["versions"] == "*" else fields["versions"]
            )
        except InvalidSpecifier:
            cause = (
                f"{fields['versions']!r} is not a version range like '>=2.0,<2.3', '==2.1.0' or '*'"
            )
            raise self.error("versions", start, cause) from None
        return KnownFailure(place, **fields)


def load(backend: str, own_files: Iterable[str | Path] = ()) -> list[KnownFailure]:
    paths = [*BUILT_IN.glob(f"{backend}.toml"), *map(Path, own_files)]
    return [failure for path in paths for failure in _File(path, "known failures").failures()]

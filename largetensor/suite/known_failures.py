"""A library's known failures, read from TOML files."""

from __future__ import annotations

import fnmatch
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from largetensor.engine.case import TIERS
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.outcome import Verdict

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUILT_IN = Path(__file__).parent / "known"
_LARGEST_FILE = 2**20
_REQUIRED = ("cases", "versions", "reason")
_CHOICES = {
    "tier": TIERS,
    "verdict": tuple(verdict.value for verdict in Verdict if verdict.is_size_bug),
    "confirmed": ("physical", "exec"),
}
_KEYS = (*_REQUIRED, "link", "device", *_CHOICES)
# Which of the two a bad access comes to depends on what lies at the address.
_ALIKE = {Verdict.WRONG, Verdict.CRASHED}


@dataclass(frozen=True)
class KnownFailure:
    place: str
    cases: str
    versions: SpecifierSet
    reason: str
    link: str = ""
    device: str = ""
    tier: str = ""
    verdict: str = "wrong"
    confirmed: str = ""

    def names(self, case_id: str) -> bool:
        return fnmatch.fnmatchcase(case_id, self.cases)

    def applies(self, case_id: str, version: str, device: str, tier: str) -> bool:
        return (
            self.names(case_id)
            and self.versions.contains(version, prereleases=True)
            and self.device in ("", device, device.partition(":")[0])
            and self.tier in ("", tier)
        )

    def expects(self, verdict: Verdict) -> bool:
        return verdict == self.verdict or {verdict, Verdict(self.verdict)} == _ALIKE


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open(encoding="utf-8-sig") as file:
                self._text = file.read(_LARGEST_FILE + 1)
            if len(self._text) > _LARGEST_FILE:
                raise UsageError("it is larger than the limit of 1 MiB")
            self._content = tomllib.loads(self._text)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise UsageError(
                f"{path}, line {line}: this is not UTF-8; save the file as that"
            ) from error
        except tomllib.TOMLDecodeError as error:
            last_line = self._text.count("\n") + 1
            cause = str(error).replace("at end of document", f"at line {last_line}, the end")
            raise UsageError(f"cannot read the known failures in {path}: {cause}") from error
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read the known failures in {path}: {error}") from error

    def _line(self, pattern: str, skip: int = 0, start: int = 1) -> int:
        """TOML parsers keep no positions, so a key's line is looked up in the text."""
        lines = enumerate(self._text.split("\n"), 1)
        found = [i for i, line in lines if i >= start and re.match(pattern, line, re.IGNORECASE)]
        return found[skip] if skip < len(found) else start

    def _error(self, key: str, start: int, cause: object) -> UsageError:
        line = self._line(rf"[\s\[\"']*{re.escape(key)}[\s\"']*[=\].]", start=start)
        return UsageError(f"{self._path}, line {line}: {cause}")

    def failures(self) -> Iterable[KnownFailure]:
        for name, tables in self._content.items():
            if name.lower() != "failure" or not isinstance(tables, list):
                raise self._error(name, 1, f"each entry starts with [[failure]], not with {name!r}")
            for i, table in enumerate(tables):
                start = self._line(rf"\s*\[\[\s*(?-i:{name})\s*\]\]", skip=i)
                if not isinstance(table, dict):
                    raise self._error(name, 1, "each entry must be a [[failure]] table")
                yield self._failure(table, start)

    def _failure(self, table: dict[str, Any], start: int) -> KnownFailure:
        fields: dict[str, Any] = {}
        for given, value in table.items():
            key = given.lower()
            if key not in _KEYS:
                raise self._error(given, start, unknown_choice("key", given, _KEYS))
            if not isinstance(value, str) or key in fields:
                raise self._error(given, start, f"{given} must be given once, as text in quotes")
            fields[key] = value.strip() if key in ("reason", "link") else value.strip().lower()
            if key in _CHOICES and fields[key] not in _CHOICES[key]:
                raise self._error(given, start, unknown_choice(key, value, _CHOICES[key]))
        place = f"{self._path}, line {start}"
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
            raise self._error("versions", start, cause) from None
        return KnownFailure(place, **fields)


def load(backend: str, own_files: Iterable[str | Path] = ()) -> list[KnownFailure]:
    paths = [*BUILT_IN.glob(f"{backend}.toml"), *map(Path, own_files)]
    return [failure for path in paths for failure in _File(path).failures()]

"""A library's known failures, read from TOML files."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from largetensor.backends.registry import LIBRARIES, entry_points
from largetensor.catalog.cases import CaseName
from largetensor.catalog.selection import parse_boundaries
from largetensor.config.toml_file import TomlFile
from largetensor.engine.settings import TIERS
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import format_count

BUILT_IN = Path(__file__).with_name("known")
_REQUIRED = ("cases", "versions", "reason")
_CHOICES = {
    "tier": TIERS,
    "confirmed": ("physical", "exec", "report", "no"),
}
_KEYS = (*_REQUIRED, "library", "link", "device", "gpu", "verdict", "from", *_CHOICES)
_FIELDS = {"verdict": "verdicts", "from": "least_elements"}
_VERDICTS = tuple(verdict.value for verdict in Verdict if verdict.is_size_bug)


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


class Library(NamedTuple):
    """One of those that a run checks."""

    name: str
    version: str
    device: str


@dataclass(frozen=True)
class KnownFailure:
    place: str
    cases: str
    versions: SpecifierSet
    reason: str
    library: str = ""
    link: str = ""
    device: str = ""
    gpu: str = ""  # parts of the names of the cards on which it was seen, with commas between
    tier: str = ""
    verdicts: tuple[Verdict, ...] = (Verdict.WRONG,)
    least_elements: int = 0
    confirmed: str = ""

    def names(self, case_id: str) -> bool:
        return fnmatch.fnmatchcase(case_id.lower(), self.cases)

    def names_library_of(self, name: CaseName) -> bool:
        """By its `library`, or by a pattern that depends on the backend at the end of the id."""
        return bool(self.library) or not self.names(str(name._replace(backend="")))

    def is_for_another_than(self, libraries: Sequence[Library]) -> bool:
        """Whether it names a library that exists, and is not one of these."""
        others = {*LIBRARIES, *entry_points()} - {each.name for each in libraries}
        if self.library:
            return self.library in {name.lower() for name in others}
        ending = self.cases.rpartition("-")[2]
        sets = [name for library in others for name in LIBRARIES.get(library, [library])]
        return bool(ending.strip("*")) and bool(fnmatch.filter(sets, ending))

    def _fits(self, library: Library, versions: SpecifierSet) -> bool:
        is_on_device = self.device in ("", library.device, library.device.partition(":")[0])
        return is_on_device and versions.contains(library.version, prereleases=True)

    def applies(self, name: CaseName, tier: str, own: Library, run: Sequence[Library]) -> bool:
        """`own` is the case's library, among those of the run."""
        if not self.names(str(name)) or self.tier not in ("", tier):
            return False
        if self.names_library_of(name):
            is_own = self.library in ("", own.name.lower())
            return is_own and self._fits(own, _with_later_releases(self.versions))
        # Only the range tells whose it is, and a higher number may be another library's.
        return own == next((each for each in run if self._fits(each, self.versions)), None)

    def was_seen_on(self, version: str, gpu: str) -> bool:
        """Only there does a pass contradict the entry. Anywhere else it is a fix."""
        is_that_card = any(name.strip() in gpu.lower() for name in self.gpu.split(","))
        return is_that_card and self.versions.contains(version, prereleases=True)

    @property
    def description(self) -> str:
        mark = "(unconfirmed)" if self.confirmed == "no" else ""
        return " ".join(filter(None, [self.reason, mark, self.link]))

    @property
    def extent(self) -> str:
        start = f" from {format_count(self.least_elements)} elements" if self.least_elements else ""
        return " or ".join(self.verdicts) + start

    def covers(self, size: SizeOutcome, is_guarded: bool) -> bool:
        """Without guard ranges, a stray access crashes only if nothing lies at its address."""
        may_land = Verdict.CRASHED in self.verdicts and not is_guarded
        is_listed = size.verdict in self.verdicts or (may_land and size.verdict is Verdict.WRONG)
        return is_listed and size.elements >= self.least_elements


def _verdicts(value: Any) -> tuple[Verdict, ...]:
    listed = value if isinstance(value, list) and value else [value]
    names = [str(each).strip().lower() for each in listed]
    for name in names:
        if name not in _VERDICTS:
            raise unknown_choice("verdict", name, _VERDICTS)
    return tuple(map(Verdict, names))


def _boundary(value: Any) -> int:
    try:
        (count,) = parse_boundaries(str(value))
    except (UsageError, ValueError):
        raise UsageError(
            f'from must be one count of elements between 2^8 and 2^40, like "2^32", not {value!r}'
        ) from None
    return count


def _value_of(key: str, value: Any) -> Any:
    if key == "verdict":
        return _verdicts(value)
    if key == "from":
        return _boundary(value)
    if not isinstance(value, str):
        raise UsageError(f"{key} must be given once, as text in quotes")
    text = value.strip() if key in ("reason", "link") else value.strip().lower()
    if key in _CHOICES and text not in _CHOICES[key]:
        raise unknown_choice(key, value, _CHOICES[key])
    return text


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
            if key in fields:
                raise self.error(given, start, f"{given} must be given once")
            try:
                fields[key] = _value_of(key, value)
            except UsageError as error:
                raise self.error(given, start, error) from None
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
        return KnownFailure(place, **{_FIELDS.get(key, key): fields[key] for key in fields})


def _read(paths: Iterable[Path]) -> list[KnownFailure]:
    return [failure for path in paths for failure in _File(path, "known failures").failures()]


def load(library: str, own_files: Iterable[str | Path] = ()) -> list[KnownFailure]:
    built_in = _read(BUILT_IN.glob(f"{library}.toml"))
    return [replace(each, library=library) for each in built_in] + _read(map(Path, own_files))

"""Settings from `[tool.largetensor]`. Each stands in for an option that was not given."""

import datetime
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from largetensor.config.options import NIGHTLY_OPTIONS, OF_ONE_RUN, OPTIONS, Specs
from largetensor.config.toml_file import LARGEST_FILE, TomlFile
from largetensor.model.errors import UsageError, unknown_choice

_SHARED = {name: spec for name, spec in OPTIONS.items() if name not in OF_ONE_RUN}
_NIGHTLY = {name: spec for name, spec in NIGHTLY_OPTIONS.items() if name != "shard"}
_PATHS = ("known-failures", "dump", "baseline", "output", "paths")
_WORDS = ("profile", "tier", "fail-on", "workers")
_OUR_NAME = "large[-_]?tensor"


def _is_plain(value: Any) -> bool:
    """TOML reads a time budget like 05:30:00 as a time of day."""
    return isinstance(value, str | int | float | datetime.time) and not isinstance(value, bool)


def _as_option(name: str, value: Any, spec: Mapping[str, Any], folder: Path) -> Any:
    """What the command line would have given."""
    if spec.get("action") == "store_true":
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be true or false, without quotes, not {value!r}")
        return value
    is_repeated = spec.get("action") == "append"
    takes_list = is_repeated or name == "boundaries"
    values = value if takes_list and isinstance(value, list) else [value]
    if not all(map(_is_plain, values)):
        kinds = "text or a number, or a list of them" if takes_list else "text or a number"
        raise UsageError(f"{name} must be {kinds}, not {value!r}")
    texts = [str(each).strip() for each in values]
    if any("\0" in text for text in texts):  # no path or command line can hold one
        raise UsageError(f"{name} holds a NUL character")
    if name in _WORDS:
        texts = [text.lower() for text in texts]
    if name in _PATHS:
        texts = [str(folder / Path(text).expanduser()) for text in texts]
    if "choices" in spec and texts[0] not in spec["choices"]:
        raise unknown_choice(name, value, spec["choices"])
    return texts if is_repeated else ",".join(texts)


def _table(file: TomlFile, table: Any, specs: Specs, start: int) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(
            f"{file.path}, line {start}: settings go in the tables [tool.largetensor] and "
            "[tool.largetensor.nightly]"
        )
    settings: dict[str, Any] = {}
    for given, value in table.items():
        name, is_top = given.lower().replace("_", "-"), specs is _SHARED
        if name in settings:
            raise file.error(given, start, f"{name} is given twice")
        if is_top and name == "nightly":
            heading = file.line(rf".*{_OUR_NAME}\W+nightly|\W*nightly\b", start=1)
            settings[name] = _table(file, value, _NIGHTLY, heading)
            continue
        try:
            if is_top and name in ("backend", "tier") and isinstance(value, list):
                raise UsageError(f"a list for {given} belongs in [tool.largetensor.nightly]")
            if name in specs:
                settings[name] = _as_option(name, value, specs[name], file.path.parent)
            elif is_top and name in _NIGHTLY:
                raise UsageError(f"{given} belongs in [tool.largetensor.nightly]")
            elif name in OF_ONE_RUN:
                raise UsageError(f"{given} is for the command line alone")
            else:
                raise unknown_choice("key", given, {**specs, **_NIGHTLY, "nightly": {}})
        except (UsageError, RuntimeError) as error:  # the latter for an unknown ~user
            raise file.error(given, start, error) from None
    return settings


def nearest(folder: Path) -> Path | None:
    files = (each / "pyproject.toml" for each in (folder, *folder.parents))
    return next((each for each in files if each.is_file()), None)


def mentions_largetensor(path: Path) -> bool:
    """A suite that does not use largetensor must not fail over a file that it may never read."""
    try:
        with path.open("rb") as file:
            return bool(re.search(_OUR_NAME.encode(), file.read(LARGEST_FILE), re.IGNORECASE))
    except OSError:
        return False


def settings_in(path: Path | None, for_nightly: bool = False) -> dict[str, Any]:
    if path is None:
        return {}
    file, settings = TomlFile(path, "settings"), {}
    tools = file.content.get("tool")
    if not isinstance(tools, dict):
        return {}
    for name, table in tools.items():
        if re.fullmatch(_OUR_NAME, name, re.IGNORECASE):
            start = file.line(rf"\W*tool\W+{_OUR_NAME}")
            settings.update(_table(file, table, _SHARED, start))
    own = settings.pop("nightly", {})
    return {**settings, **own} if for_nightly else settings

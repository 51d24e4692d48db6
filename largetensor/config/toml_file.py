"""A TOML file that someone typed, with errors that name its line."""

import re
import sys
from pathlib import Path
from typing import Any

from largetensor.model.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_FILE = 2**20


class TomlFile:
    def __init__(self, path: Path, subject: str) -> None:
        self.path = path
        try:
            with path.open(encoding="utf-8-sig") as file:
                self._text = file.read(LARGEST_FILE + 1)
            if len(self._text) > LARGEST_FILE:
                raise UsageError("it is larger than the limit of 1 MiB")
            self.content: dict[str, Any] = tomllib.loads(self._text)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise UsageError(
                f"{path}, line {line}: this is not UTF-8; save the file as that"
            ) from error
        except tomllib.TOMLDecodeError as error:
            last_line = self._text.count("\n") + 1
            cause = str(error).replace("at end of document", f"at line {last_line}, the end")
            raise UsageError(f"cannot read the {subject} in {path}: {cause}") from error
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"cannot read the {subject} in {path}: {error}") from error

    def line(self, pattern: str, skip: int = 0, start: int = 1) -> int:
        """TOML parsers keep no positions, so a key's line is looked up in the text."""
        lines = enumerate(self._text.split("\n"), 1)
        found = [i for i, line in lines if i >= start and re.match(pattern, line, re.IGNORECASE)]
        return found[skip] if skip < len(found) else start

    def error(self, key: str, start: int, cause: object) -> UsageError:
        line = self.line(rf"[\s\[\"']*{re.escape(key)}[\s\"']*[=\].]", start=start)
        return UsageError(f"{self.path}, line {line}: {cause}")

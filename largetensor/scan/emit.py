"""`--emit`: a scan's checks as a pytest file."""

import collections
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.model.errors import UsageError
from largetensor.report.files import is_stream
from largetensor.report.result import Result
from largetensor.report.text import one_line

_FIRST_LINE = "# Written by `largetensor scan`, from the calls of:"


def check_source(imports: Iterable[str], checks: Iterable[Sequence[str]]) -> str:
    """What a result stores: a paragraph of imports, and then one for each check."""
    paragraphs = [sorted(set(imports)), *checks]
    return "\n\n".join("\n".join(filter(str.strip, lines)) for lines in paragraphs) + "\n"


def require_replaceable(path: Path) -> None:
    """A slip of the shell's completion must not cost the user a file of tests."""
    if not is_stream(path) and path.is_file() and path.stat().st_size:
        with path.open(errors="replace") as file:
            if file.readline().rstrip() != _FIRST_LINE:
                raise UsageError(f"--emit would replace {path}, which no scan has written")


def _tests(result: Result, names: collections.Counter[str]) -> Iterator[str]:
    """What a user's code has named stands only in comments, and as ASCII letters in names."""
    name = "test_" + re.sub(r"[^A-Za-z0-9]+", "_", result.op).strip("_")
    notes = [f"{result.call}, called by {result.caller}"]
    notes += [f"The scan found it {result.breaks_from}"] if result.breaks_from else []
    for check in (result.check_source or "").strip().split("\n\n")[1:]:
        names[name] += 1
        lines = ['@pytest.mark.xfail(reason="a known failure")'] if result.known else []
        lines.append(f"def {name}{f'__{names[name]}' if names[name] > 1 else ''}():")
        lines += [f"    # {one_line(note)}" for note in notes]
        yield "\n".join([*lines, textwrap.indent(check, "    ")])


def _import_lines(imports: set[str], is_interpreted: bool) -> list[str]:
    """A library that looks for a GPU while it loads found one in the scan, and must do so again."""
    own = imports & {"import largetensor as lt", "import pytest"}
    if not is_interpreted or imports == own:
        return sorted(imports)
    others = [f"    {line}" for line in sorted(imports - own)]
    return [*sorted(own), "", "with lt.pretend_gpu():", *others]


def pytest_file(command: str, results: Sequence[Result]) -> tuple[str, int]:
    """And the count of its tests, of which there is one for each axis of each case."""
    results = sorted((each for each in results if each.check_source), key=lambda each: each.id)
    heads = ((each.check_source or "").partition("\n\n")[0] for each in results)
    imports = {line for head in heads for line in head.splitlines()}
    imports |= {"import pytest"} if any(each.known for each in results) else set()
    names = collections.Counter[str]()
    tests = [test for result in results for test in _tests(result, names)]
    # On the third line, where Python no longer looks for an encoding.
    head = [_FIRST_LINE, "#", f"#   {one_line(command)}", ""]
    head += _import_lines(imports, any(each.device == INTERPRETER for each in results))
    return "\n\n\n".join(["\n".join(head), *tests]) + "\n", len(tests)

"""The page of the command line and of pytest's options, from their parsers."""

import argparse
import importlib
from collections.abc import Iterator
from typing import Any

from largetensor import plugin
from largetensor.commands import COMMANDS

from .markdown import joined, notice, table


class _PytestParser(argparse.ArgumentParser):
    """Takes the calls with which the plugin adds its options to pytest."""

    def getgroup(self, *_: Any, **__: Any) -> "_PytestParser":
        return self

    def addoption(self, *names: str, **settings: Any) -> None:
        self.add_argument(*names, **settings)

    def addini(self, *_: Any, **__: Any) -> None:
        pass


def _spelling(action: argparse.Action) -> str:
    name = action.dest.removeprefix("lt_").upper()
    value = str(action.metavar or "|".join(action.choices or ()) or name)
    if action.nargs in ("*", "+"):
        value += " ..."
    if action.nargs in ("?", "*"):
        value = f"[{value}]"
    return f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}".strip()


def _options(parser: argparse.ArgumentParser) -> str:
    # argparse lists its options nowhere else, and its own help varies with Python's version.
    actions = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    rows = [[f"`{_spelling(action)}`", action.help or ""] for action in actions]
    return table(["Argument", "Meaning"], rows)


def _command(name: str, purpose: str) -> Iterator[str]:
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"largetensor.commands.{name.replace('-', '_')}").add_arguments(parser)
    yield f"## `largetensor {name}`"
    yield f"{purpose[0].upper()}{purpose[1:]}."
    yield _options(parser)


def page() -> str:
    blocks = ["# Command line", notice("This page is", "the parsers")]
    blocks.append("See also the [settings and exit statuses](settings.md).")
    for name, purpose in COMMANDS.items():
        blocks += _command(name, purpose)
    parser = _PytestParser(add_help=False)
    plugin.pytest_addoption(parser)
    return joined([*blocks, "## pytest", _options(parser)])

"""What a run of the catalog shows while it runs."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUN = ("largetensor", "run", "take-flat", "negative-flat", "--boundaries=2^16")
PYTEST = ("pytest", "-m", "mocked", "--lt-op=take-flat,negative-flat", "--lt-boundaries=2^16")
LINE = r"[12]/2 passed +(take|negative)-flat-int8-numpy +\d\.\de4 elements +[\d.]+ s +[\d.]+ \w*B"


def output_of(command, on_terminal):
    reading, writing = os.openpty() if on_terminal else os.pipe()
    environment = {**os.environ, "NO_COLOR": "1", "PYTEST_ADDOPTS": ""}
    command, chunks = [sys.executable, "-m", *command], []
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=writing) as process:
        os.close(writing)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(reading, 4096):
                chunks.append(chunk)
    os.close(reading)
    assert process.returncode == 0
    return b"".join(chunks).decode()


def left_on_screen(output):
    lines = []
    for line in output.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return list(filter(None, lines))


@pytest.mark.parametrize(
    ("command", "on_terminal"),
    [
        (RUN, True),
        pytest.param(RUN, False, marks=pytest.mark.slow),
        pytest.param((*RUN, "-n2"), True, marks=pytest.mark.slow),
        pytest.param((*PYTEST, "-n2"), False, marks=pytest.mark.slow),
    ],
)
def test_each_case_has_one_short_line(command, on_terminal):
    output = output_of(command, on_terminal)
    header, first, second, *rest = lines = left_on_screen(output)
    assert header.startswith("largetensor: seed ")
    assert re.fullmatch(LINE, first)
    assert re.fullmatch(LINE, second)
    assert len(rest) == 3
    assert any(line.startswith("2 passed; seed") for line in rest)
    assert max(map(len, lines[:3])) < 80
    assert ("running take-flat-int8-numpy" in output) == on_terminal
    assert ("-numpy: past 2^16" in output) == (on_terminal and "-n2" not in command)


@pytest.mark.slow
def test_pytest_keeps_its_own_lines_when_asked_for_them():
    output = output_of((*PYTEST, "-v"), on_terminal=False)
    assert "test session starts" in output
    assert "test_mocked[take-flat-int8-numpy] passed: " in output

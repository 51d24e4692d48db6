import subprocess
import sys
import textwrap

import pytest

from largetensor.scan.recording import read_recording, recording_environment


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source))

    return write


@pytest.fixture
def recorded(tmp_path, write):
    """Runs a script, which must succeed, under the recorder alone."""

    def run(source, packages=("lib",), command=("script.py",), **options):
        write("script.py", source)
        (folder := tmp_path / "calls").mkdir()
        done = subprocess.run(
            [sys.executable, *command],
            cwd=tmp_path,
            env=recording_environment(folder, packages, **options),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return read_recording(folder)

    return run

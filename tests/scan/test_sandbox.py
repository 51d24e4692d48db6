"""What a function cannot change while it is being checked."""

import os
import subprocess
import sys

import pytest

from largetensor.scan import landlock

ENTER = """
import subprocess, sys
from pathlib import Path
from largetensor.scan import landlock, sandbox
root, home, way, attempts = sys.argv[1:]
if way == "python":
    landlock.version = lambda: 0
sandbox.Sandbox(Path(root), [])
exec(attempts)
sys.exit(subprocess.call([sys.executable, "-c", f"home = {home!r}" + attempts]))
"""
ATTEMPTS = """
import os, shutil, tempfile
mine = os.path.join(home, "mine")
os.symlink(mine, link := f"link{os.getpid()}")
for harm in [
    lambda: open(mine, "a"), lambda: open(link, "w"), lambda: open(mine + "2", "x"),
    lambda: os.remove(mine), lambda: os.rename(mine, "moved"), lambda: os.truncate(mine, 0),
    lambda: os.mkdir(mine + "3"), lambda: shutil.rmtree(home),
]:
    try:
        harm()
    except OSError:
        continue
    raise SystemExit("it was allowed")
shutil.copy(mine, "copy"), os.replace("copy", os.path.join(tempfile.mkdtemp(), "copy"))
open(os.devnull, "w").close()
"""


@pytest.mark.parametrize("way", ["landlock", "python"])
def test_only_its_own_folders_can_be_written_and_so_for_its_children(way, tmp_path):
    if way == "landlock" and landlock.version() < 3:
        pytest.skip("this system has no Landlock")
    root, home = tmp_path / "root", tmp_path / "root of the user"
    root.mkdir(), home.mkdir(), (home / "mine").write_text("kept")
    command = [sys.executable, "-c", ENTER, root, home, way, ATTEMPTS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (os.listdir(home), (home / "mine").read_text()) == (["mine"], "kept")

"""Someone else's pytest suite, with only the plugins that a test names."""

import os
import re
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import psutil

HEADER = """\
import ctypes, os, pathlib, subprocess, time, unittest, pytest
IS_MARKED = os.environ["MARKED"] == "True"
marked = pytest.mark.mocked_memory if IS_MARKED else lambda test: test
def ran(name):
    '''Gives how often it has. Without mocked memory, a marked test fails here.'''
    with open("runs", "a") as file: print(name, file=file)
    assert not IS_MARKED or bytes(2**44 // 4)[-1] == 0 < len(os.environ["LARGETENSOR_EXEC_STATUS"])
    return open("runs").read().split().count(name)
def start_sleeper():
    sleeper = subprocess.Popen(["sleep", "100"], start_new_session=True)
    with open("pids", "a") as file: print(os.getpid(), sleeper.pid, file=file)
"""


class Suite:
    def __init__(self, folder, search_path=()):
        self.folder, self._search_path = folder, search_path

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))

    def start(self, source, *arguments, plugins=("largetensor",), marked=True, **variables):
        self.write("test_it.py", HEADER + textwrap.dedent(source))
        self.write("runs", "")
        environment = os.environ | {"MARKED": str(marked), "PYTEST_ADDOPTS": "", **variables}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        paths = [self.folder, *self._search_path, *sys.path]
        environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        command = [sys.executable, "-m", "pytest", "--junit-xml=out.xml", *arguments]
        command += [word for name in plugins for word in ("-p", name)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=environment, **streams)

    def run(self, *arguments, **options):
        done = self.start(*arguments, **options)
        try:
            done.output = done.communicate(timeout=300)[0]
        finally:
            done.kill()
        assert "INTERNALERROR" not in done.output, done.output
        counts = re.findall(r"(\d+) ([a-z ]+?)(?=,| in )", done.output.splitlines()[-1])
        done.counts = {name: int(n) for n, name in counts if not name.startswith("warning")}
        done.runs = sorted((self.folder / "runs").read_text().split())
        return done

    def junit(self):
        cases = ElementTree.parse(self.folder / "out.xml").iter("testcase")
        return sorted((case.get("name"), [each.tag for each in case]) for case in cases)

    def survivors(self):
        """Of the processes that called `start_sleeper`, and their sleepers. It ends them."""
        pids = [int(pid) for pid in (self.folder / "pids").read_text().split()]
        found = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
        left = [p for p in psutil.wait_procs(found, 2)[1] if p.status() != psutil.STATUS_ZOMBIE]
        for process in left:
            process.kill()
        return left

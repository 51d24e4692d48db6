"""What small transfers of mocked memory cost under `largetensor exec`, against real memory.

Each ratio is of processor time, less that of launching a command that does nothing."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import COMMAND

TARGET = 2.0
ROUNDS = 3
EXEC = [*COMMAND, "exec", "--"]
RECORDS = """
import os, socket, tempfile
data = memoryview(bytearray(2**26))
file = tempfile.TemporaryFile()
sender, receiver = socket.socketpair(type=socket.SOCK_DGRAM)
for at in range(0, 30_000_000, 100):
    record = data[at : at + 100]
    {}
"""
FILES = "os.pwrite(file.fileno(), record, 0), os.preadv(file.fileno(), [record], 0)"
MESSAGES = "sender.sendmsg([record]), receiver.recvmsg_into([record])"


def seconds(command: list[str]) -> float:
    def once() -> float:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return usage.ru_utime + usage.ru_stime

    return min(once() for _ in range(ROUNDS))


def main() -> int:
    launch, worst = seconds([*EXEC, "true"]), 0.0
    with tempfile.TemporaryDirectory() as folder:
        lines, draw = Path(folder, "lines"), random.Random(1)
        lines.write_text("".join(f"{draw.random()}\n" for _ in range(400_000)))
        commands = {
            "GNU sort": ["sort", str(lines)],
            "records in a file": [sys.executable, "-c", RECORDS.format(FILES)],
            "messages": [sys.executable, "-c", RECORDS.format(MESSAGES)],
        }
        for name, command in commands.items():
            real = seconds(command)
            ratio = (seconds(EXEC + command) - launch) / real
            print(f"{name}: {real:.2f} s on real memory, ratio {ratio:.2f}")
            worst = max(worst, ratio)
    met = worst < TARGET
    print(f"worst ratio {worst:.2f}, target under {TARGET}: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

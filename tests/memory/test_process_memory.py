"""A process's real memory, from /proc as each generation of Linux, and gVisor, lays it out."""

import mmap
import os
import random
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from largetensor.memory import linux, meter, smaps
from largetensor.memory.command.guard import Guard
from largetensor.memory.command.pagers import Pagers
from largetensor.model.quantities import GIB, MIB

KERNELS = ["3.10", "4.9", "4.18", "5.3", "gVisor"]
LIBRARY, TABLES = 300 * MIB, MIB


class Job(NamedTuple):
    """A process and its forks. Sizes are in bytes."""

    processes: int = 1
    common: int = 0  # anonymous, and not written since the fork
    each: int = 0  # anonymous, of each process alone
    shared: int = 0  # touched by all, of a mapping of 1 GiB
    shared_name: str = "/dev/zero (deleted)"
    frames: int = 0  # of the first process, and all mapped

    def real(self, kernel):
        tables = 0 if kernel == "gVisor" else TABLES
        return self.common + self.processes * (self.each + tables) + self.shared + self.frames


def in_kilobytes(**sizes):
    return "".join(f"{name}: {size // 1024:8} kB\n" for name, size in sizes.items())


def mappings_of(job, is_first):
    """The name, device, size, resident, proportional and anonymous bytes of each."""
    count, anonymous = job.processes, job.common + job.each
    yield "/lib/torch.so", "08:01 7", LIBRARY, LIBRARY, LIBRARY // count, 0
    yield "", "00:00 0", 2 * GIB, anonymous, job.common // count + job.each, anonymous
    yield "[stack]", "00:00 0", MIB, 0, 0, 0
    if job.shared:
        device = "00:1a 8" if job.shared_name.startswith("/run") else "00:04 8"
        yield job.shared_name, device, GIB, job.shared, job.shared // count, 0
    if job.frames and is_first:
        for size in (4 * GIB, job.frames):
            yield "/memfd:largetensor (deleted)", "00:04 9", size, job.frames, job.frames // 2, 0


def files_of(kernel, job, is_first, address):
    is_gvisor, text = kernel == "gVisor", ""
    resident = anonymous = shared = pss_anonymous = pss_shared = 0
    for name, device, size, rss, pss, own in mappings_of(job, is_first):
        is_shared = device[:5] in ("00:04", "00:1a")
        if is_gvisor:
            rss = pss = size if is_shared else rss
        text += f"{address:x}-{address + size:x} rw-{'ps'[is_shared]} 00000000 {device}    {name}\n"
        text += in_kilobytes(Size=size, Rss=rss, Pss=pss, Anonymous=own, Swap=0) + "VmFlags: rd\n"
        address, resident, anonymous = address + size, resident + rss, anonymous + own
        shared, pss_shared = shared + rss * is_shared, pss_shared + pss * is_shared
        pss_anonymous += pss if own else 0
    files = {"smaps": text, "status": "Name: python\n" + in_kilobytes(VmRSS=resident)}
    if not is_gvisor:
        files["status"] += in_kilobytes(VmPTE=TABLES)
    if kernel in ("4.9", "4.18", "5.3"):
        files["status"] += in_kilobytes(RssAnon=anonymous, RssShmem=shared)
    if kernel in ("4.18", "5.3"):
        files["smaps_rollup"] = "0-f ---p 0 00:00 0 [rollup]\n" + in_kilobytes(Rss=resident)
    if kernel == "5.3":
        files["smaps_rollup"] += in_kilobytes(Pss_Anon=pss_anonymous, Pss_Shmem=pss_shared)
    return files


@pytest.fixture
def running(tmp_path_factory, monkeypatch):
    """Lays out a job beside a stranger that holds 2 GiB, and gives the job's pids."""

    def lay_out(kernel, job):
        proc = tmp_path_factory.mktemp("proc")
        pids = list(range(100, 100 + job.processes))
        folders = {pid: files_of(kernel, job, pid == 100, 2**40) for pid in pids}
        folders[7] = files_of(kernel, Job(each=2 * GIB), True, 2**41)
        folders["self"] = {"mountinfo": "9 1 0:26 / /run rw - tmpfs tmpfs rw\n"}
        in_files = job.frames + job.shared * ("zero" not in job.shared_name)
        folders[""] = {
            "meminfo": in_kilobytes(AnonPages=job.real(kernel) + 2 * GIB, Shmem=in_files)
        }
        for folder, files in folders.items():
            (proc / str(folder)).mkdir(exist_ok=True)
            for name, text in files.items():
                (proc / str(folder) / name).write_text(text)
        monkeypatch.setattr(linux, "PROC", proc)
        monkeypatch.setattr(linux, "descendants", lambda pid: SimpleNamespace(now=lambda: pids))
        return pids

    return lay_out


def guard_of(budget, job, folder):
    pagers = Pagers(folder)
    counters = {"frame_bytes": job.frames, "mapped_bytes": job.frames, "stored_bytes": 0}
    pagers.total = counters.__getitem__
    guard = Guard(budget, pagers)
    guard._monitor = SimpleNamespace(running_short=lambda: None)
    return guard


@pytest.mark.parametrize("kernel", KERNELS)
def test_children_that_hold_400_mb_are_stopped_at_128(running, tmp_path, kernel):
    running(kernel, job := Job(processes=2, each=200 * MIB))
    guard = guard_of(128 * MIB, job, tmp_path)
    guard.objection()  # one sample alone stops nothing
    assert "allocations escaped" in guard.objection()


@pytest.mark.parametrize("kernel", KERNELS)
def test_frames_and_libraries_are_not_taken_for_an_escape(running, kernel):
    [pid] = running(kernel, job := Job(each=30 * MIB, frames=200 * MIB))
    assert linux.outside_frames(linux.usage(pid), 2 * job.frames) == job.real(kernel) - job.frames
    assert meter.real_memory(pid) == job.real(kernel)


def test_idle_frames_hide_no_shared_memory_under_gvisor(running):
    [pid] = running("gVisor", Job(shared=100 * MIB))
    assert linux.outside_frames(linux.usage(pid), 200 * MIB) == 100 * MIB


@pytest.mark.parametrize("kernel", KERNELS)
def test_any_job_is_measured_as_what_it_really_takes(running, tmp_path, kernel):
    names = ["/dev/zero (deleted)", "/memfd:x (deleted)", "/dev/shm/x", "/run/a b"]
    for seed in range(15):
        draw = random.Random(seed)
        sizes = [draw.choice([0, 24 * MIB * draw.randint(1, 9)]) for _ in range(4)]
        job = Job(draw.randint(1, 4), *sizes[:3], draw.choice(names), sizes[3])
        running(kernel, job)
        measured = guard_of(GIB, job, tmp_path)._measure()
        assert measured == pytest.approx(job.real(kernel), abs=1024), (seed, job)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_process_that_has_gone_takes_nothing(running, kernel):
    running(kernel, Job())
    assert (linux.usage(5).private, linux.proportional_usage(5)) == (0, 0)


def test_the_sum_over_mappings_is_the_kernels_own():
    if "Pss_Anon" not in linux._sizes(os.getpid(), "smaps_rollup"):
        pytest.skip("needs Linux 5.3")
    with mmap.mmap(-1, GIB) as shared:
        shared.write(bytes(32 * MIB))
        summed = smaps.proportional(smaps.read(Path("/proc"), os.getpid()))
        own = linux.proportional_usage(os.getpid()) - linux.usage(os.getpid()).page_tables
    assert summed == pytest.approx(own, abs=16 * MIB)

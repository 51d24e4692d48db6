"""The gate, against cgroup files laid out as real systems have them."""

import os
import random
from types import SimpleNamespace

import psutil
import pytest

from largetensor.memory import cpus, room, slurm
from largetensor.memory.reservations import Gate
from largetensor.model.errors import UsageError
from largetensor.model.quantities import GIB, MIB, parse_bytes

V2 = "35 24 0:30 {} /sys/fs/cgroup{} rw,nosuid,relatime shared:9 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "41 32 0:36 {} /sys/fs/cgroup/{kind} rw,nosuid,relatime shared:17 - cgroup cgroup rw,{kind}"
V1_UNLIMITED = 9223372036854771712


def stat_of(**counters):
    return "".join(f"{name} {value}\n" for name, value in counters.items())


def v2(limit, used=0, cache=0, high="max", active=0, shmem=0, dirty=0, writeback=0, slab=0):
    stat = stat_of(
        file=cache + active + shmem,
        shmem=shmem,
        file_dirty=dirty,
        file_writeback=writeback,
        inactive_file=cache,
        active_file=active,
        slab_reclaimable=slab,
    )
    return {"memory.max": limit, "memory.high": high, "memory.current": used, "memory.stat": stat}


def v1(limit, used=0, cache=0, above=V1_UNLIMITED, active=0, shmem=0, dirty=0, writeback=0):
    stat = stat_of(
        inactive_file=0,
        active_file=0,
        dirty=0,
        hierarchical_memory_limit=min(limit, above),
        total_cache=cache + active + shmem,
        total_shmem=shmem,
        total_dirty=dirty,
        total_writeback=writeback,
        total_inactive_file=cache,
        total_active_file=active,
    )
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


V1_CONTAINER = ("4:memory:/pod/app", [V1.format("/pod/app", kind="memory")])
V2_CONTAINER = ("0::/", [V2.format("/", "")])

# The process's cgroups, the mounts, each folder's files, and the free memory that follows.
LAYOUTS = {
    "v2 without limits": (
        "0::/user.slice/s.scope",
        [V2.format("/", "")],
        {"user.slice/s.scope": v2("max", GIB)},
        60,
    ),
    "v2 container": ("0::/", [V2.format("/", "")], {"": v2(8 * GIB, 3 * GIB, cache=GIB)}, 6),
    "v2 soft limit": ("0::/a", [V2.format("/", "")], {"a": v2(8 * GIB, GIB, high=4 * GIB)}, 3),
    "v2 pod under a fuller parent": (
        "0::/kubepods/pod1/app",
        [V2.format("/", "")],
        {
            "kubepods": v2(30 * GIB, 28 * GIB),
            "kubepods/pod1": v2("max"),
            "kubepods/pod1/app": v2(8 * GIB),
        },
        2,
    ),
    "v1 container that sees the host's path": (
        "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
        [V1.format("/docker/abc", kind="cpu"), V1.format("/docker/abc", kind="memory")],
        {"memory": v1(8 * GIB, 4 * GIB, cache=GIB), "cpu": v1(GIB)},
        5,
    ),
    "v1 job above an unlimited step": (
        "4:memory:/slurm/job_7/step_0",
        [V1.format("/", kind="memory")],
        {
            "memory": v1(V1_UNLIMITED),
            "memory/slurm/job_7": v1(16 * GIB, GIB),
            "memory/slurm/job_7/step_0": v1(V1_UNLIMITED),
        },
        15,
    ),
    "mixed": (
        "4:memory:/a b\n0::/c",
        [V2.format("/", "/unified"), V1.format("/a\\040b", kind="memory")],
        {"memory": v1(9 * GIB, 2 * GIB), "unified/c": {"cgroup.procs": 1}},
        7,
    ),
    "v1 container under a limit that it cannot see": (
        *V1_CONTAINER,
        {"memory": v1(V1_UNLIMITED, GIB, above=4 * GIB)},
        3,
    ),
    "v1 parent that keeps its limit to itself": (
        "4:memory:/a/b",
        [V1.format("/", kind="memory")],
        {"memory/a": v1(GIB) | {"memory.use_hierarchy": 0}, "memory/a/b": v1(8 * GIB)},
        8,
    ),
    "v1 with swap in use": (
        *V1_CONTAINER,
        {
            "memory": v1(8 * GIB, GIB)
            | {"memory.memsw.limit_in_bytes": 8 * GIB, "memory.memsw.usage_in_bytes": 3 * GIB}
        },
        5,
    ),
    "v1 of gVisor, with no statistics": (
        *V1_CONTAINER,
        {"memory": {"memory.limit_in_bytes": 8 * GIB, "memory.usage_in_bytes": GIB}},
        7,
    ),
    "v1 full of files": (*V1_CONTAINER, {"memory": v1(8 * GIB, 8 * GIB, active=7 * GIB)}, 7),
    "v2 full of files": (*V2_CONTAINER, {"": v2(8 * GIB, 8 * GIB, active=7 * GIB)}, 7),
    "v2 with shared memory": (*V2_CONTAINER, {"": v2(8 * GIB, 6 * GIB, shmem=5 * GIB)}, 2),
    "v2 with the kernel's caches": (*V2_CONTAINER, {"": v2(8 * GIB, 6 * GIB, slab=4 * GIB)}, 4),
    "over its limit": ("0::/", [V2.format("/", "")], {"": v2(GIB, 2 * GIB)}, -1),
    "no cgroups": ("", [], {}, 60),
}


@pytest.fixture(autouse=True)
def host(monkeypatch, own_ledger):
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=60 * GIB)
    )
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    slurm._request_on_record.cache_clear()


def lay_out(root, own, mounts, folders):
    files = {"proc/self/cgroup": own, "proc/self/mountinfo": "\n".join(mounts)}
    for folder, content in folders.items():
        files.update({f"sys/fs/cgroup/{folder}/{name}": value for name, value in content.items()})
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n".lstrip("\n").replace("\n\n", "\n"))
    return root


def gauge_for(root, *system):
    return room.MemoryMonitor(lay_out(root, *system))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_counts(tmp_path, layout):
    *system, free = LAYOUTS[layout]
    monitor = gauge_for(tmp_path, *system)
    limit = monitor.tightest()
    assert limit.free == free * GIB
    assert limit.room == max(0, free * GIB - max(limit.total // 20, 128 * MIB))
    assert ("cgroup" in limit.source) == (free != 60)
    assert bool(monitor.running_short()) == (free < 0)


def test_a_limit_from_above_is_named_once_and_as_that(tmp_path):
    own, mounts = "4:memory:/pod/app", [V1.format("/pod", kind="memory")] * 2
    folders = {each: v1(V1_UNLIMITED, above=4 * GIB) for each in ("memory", "memory/app")}
    _, limit = gauge_for(tmp_path, own, mounts, folders).limits()
    assert limit.source == f"the cgroup limit of 4 GiB above {tmp_path}/sys/fs/cgroup/memory"


def test_dirty_files_are_no_room_but_stop_no_run(tmp_path):
    full = v1(8 * GIB, 8 * GIB, cache=6 * GIB, dirty=5 * GIB, writeback=GIB)
    monitor = gauge_for(tmp_path, *V1_CONTAINER, {"memory": full})
    assert monitor.tightest().room == 0
    assert monitor.running_short() is None


def random_chain(draw, version):
    """The files of nested cgroups from the outermost in, and the memory and processors of each."""
    files, frees, quotas, above = [], [], [], V1_UNLIMITED
    for _ in range(draw.randint(1, 4)):
        anonymous, cache, active, shmem = (draw.randrange(4 * GIB) for _ in range(4))
        dirty, writeback = draw.randint(0, cache), draw.randint(0, active)
        used = anonymous + cache + active + shmem
        limit = draw.choice([None, used + draw.randrange(GIB, 30 * GIB)])
        quota, period = (
            draw.choice([None, draw.randrange(1000, 900_000)]),
            draw.choice([1, 2]) * 50_000,
        )
        counters = {"active": active, "shmem": shmem, "dirty": dirty, "writeback": writeback}
        if version == 1:
            memory = v1(limit or V1_UNLIMITED, used, cache, above, **counters)
            cpu = {"cpu.cfs_quota_us": quota or -1, "cpu.cfs_period_us": period}
        else:
            memory = v2(limit or "max", used, cache, **counters)
            cpu = {"cpu.max": f"{quota or 'max'} {period}"}
        above = min(above, limit or above)
        kept = anonymous + shmem + dirty + writeback
        files.append(memory | cpu)
        frees.append(((limit or V1_UNLIMITED) - kept, above - kept))
        quotas.append(-(-quota // period) if quota else 64)
    return files, frees, quotas


def test_any_nesting_of_cgroups_gives_its_tightest_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12), raising=False)
    for seed in range(40):
        draw = random.Random(seed)
        version = draw.choice([1, 2])
        files, frees, quotas = random_chain(draw, version)
        hidden = draw.randrange(len(files))  # a container's mount starts further in
        mounted, path = "/" + "a/" * hidden, "/" + "a/" * (len(files) - 1)
        if version == 1:  # beside an empty v2, as systemd has it
            own, top = f"3:cpu,memory:{path}\n0::/", "cpu,memory/"
            mounts = [V2.format("/", "/unified"), V1.format(mounted, kind="cpu,memory")]
        else:
            own, top, mounts = f"0::{path}", "", [V2.format(mounted, "")]
        folders = {top + "a/" * depth: each for depth, each in enumerate(files[hidden:])}
        root = lay_out(tmp_path / str(seed), own, mounts, folders)

        expected = [60 * GIB, *(free for free, _ in frees[hidden:])]
        if version == 1:
            expected.append(frees[hidden][1])
        assert min(limit.free for limit in room.MemoryMonitor(root).limits()) == min(expected), seed
        assert cpus.usable_cpus(root) == min(12, *quotas[hidden:]), seed


@pytest.mark.parametrize(
    ("quota", "slurm_cpus", "count"),
    [("max", "", 12), ("200000", "", 2), ("150000", "", 2), ("1000", "", 1), ("max", "3", 3)],
)
def test_processors_are_counted_by_the_tightest_limit(
    tmp_path, monkeypatch, quota, slurm_cpus, count
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12), raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", slurm_cpus)
    root = lay_out(tmp_path, *V2_CONTAINER, {"": {"cpu.max": f"{quota} 100000"}})
    assert cpus.usable_cpus(root) == count


BOTH = {"SLURM_MEM_PER_NODE": "32768", "SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "2"}


@pytest.mark.parametrize(
    ("variables", "gib"),
    [
        ({"SLURM_MEM_PER_NODE": "16384"}, 16),
        ({"SLURM_MEM_PER_NODE": "16G"}, 16),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "6"}, 12),
        ({"SLURM_MEM_PER_GPU": "10240", "SLURM_GPUS_ON_NODE": "2"}, 20),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_JOB_CPUS_PER_NODE": "4(x2),2"}, 8),
        ({"SLURM_MEM_PER_GPU": "10240", "SLURM_JOB_GPUS": "0,2,3"}, 30),
        (BOTH, 4),
        (BOTH | {"SLURM_MEM_PER_NODE": "1024"}, 1),
        (BOTH | {"SLURM_MEM_PER_NODE": "0"}, 4),
        ({"SLURM_MEM_PER_NODE": "16384", "SLURM_MEM_PER_GPU": "1024"}, 16),  # and it has no GPU
        ({"SLURM_MEM_PER_NODE": "0"}, 64),
        ({"SLURM_MEM_PER_NODE": "999999"}, 64),
    ],
)
def test_a_slurm_request_lowers_the_room(tmp_path, monkeypatch, variables, gib):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Gate(monitor=room.MemoryMonitor(tmp_path)).room().total == gib * GIB


@pytest.mark.parametrize(
    ("record", "gib"),
    [
        ("MinMemoryNode=32G MinTmpDiskNode=0", 32),
        ("MinMemoryCPU=1.50G MinTmpDiskNode=0", 3),
        ("MinMemoryNode=0 MinTmpDiskNode=0", 64),
        ("MinMemoryNode=0 MemPerTres=gres:gpu:10240", 20),
        ("MinMemoryTRES=0 MemPerTres=gres/gpu:10240 TresPerNode=gres/gpu:2", 20),
        ("in words that are not known", 4),
        (None, 4),
    ],
)
def test_the_controller_says_which_request_is_the_jobs_own(tmp_path, monkeypatch, record, gib):
    if record:
        other_task = "JobId=71 ArrayJobId=7 MinMemoryNode=1G"
        (scontrol := tmp_path / "scontrol").write_text(
            f'#!/bin/sh\n[ "$*" = "--oneliner show job 7" ] || exit 1\n'
            f"echo {other_task}; echo JobId=7 JobName=x {record}\n"
        )
        scontrol.chmod(0o700)
    job = {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "2", "PATH": str(tmp_path)}
    for name, value in (BOTH | job).items():
        monkeypatch.setenv(name, value)
    assert Gate(monitor=room.MemoryMonitor(tmp_path)).room().total == gib * GIB


def test_a_request_that_cannot_be_read_is_named(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "lots")
    with pytest.raises(UsageError, match="SLURM_MEM_PER_CPU='lots'"):
        room.slurm_request()


def test_max_memory_lowers_the_room_and_never_raises_it(tmp_path):
    monitor = gauge_for(tmp_path, *LAYOUTS["v2 container"][:3])
    assert Gate(4 * GIB, monitor).room().room == 4 * GIB - 4 * GIB // 20
    assert Gate(100 * GIB, monitor).room().free == 6 * GIB


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("20GB", 20 * 10**9),
        ("20 GiB", 20 * GIB),
        ("1.5g", 1536 * MIB),
        (" 512mib ", 512 * MIB),
        ("4Gi", 4 * GIB),
        ("1000", 1000),
        ("64 bytes", 64),
        (2**35, 2**35),
        (20e9, 20 * 10**9),
    ],
)
def test_sizes_read_as_people_write_them(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    "text",
    [
        "",
        "lots",
        "20 gigs",
        "-1GB",
        "0",
        "1,5GB",
        "1.5",
        "GB",
        1.5,
        -1,
        True,
        None,
        float("nan"),
        float("inf"),
    ],
)
def test_other_sizes_are_refused_with_examples(text):
    with pytest.raises(UsageError, match="like 512MiB, 20GB"):
        parse_bytes(text)

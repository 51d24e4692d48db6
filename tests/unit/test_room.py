"""The gate, against cgroup files laid out as real systems have them."""

from types import SimpleNamespace

import psutil
import pytest

from largetensor.memory import room
from largetensor.memory.reservations import Gate
from largetensor.model.errors import UsageError
from largetensor.model.quantities import GIB, MIB, parse_bytes

V2 = "35 24 0:30 {} /sys/fs/cgroup{} rw,nosuid,relatime shared:9 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "41 32 0:36 {} /sys/fs/cgroup/{kind} rw,nosuid,relatime shared:17 - cgroup cgroup rw,{kind}"
V1_UNLIMITED = 9223372036854771712


def v2(limit, used=0, cache=0, high="max"):
    stat = f"anon {used - cache}\nfile {cache}\ninactive_file {cache}\nactive_file 0\n"
    return {"memory.max": limit, "memory.high": high, "memory.current": used, "memory.stat": stat}


def v1(limit, used=0, cache=0):
    stat = f"cache {cache}\ninactive_file 0\ntotal_inactive_file {cache}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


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
    "over its limit": ("0::/", [V2.format("/", "")], {"": v2(GIB, 2 * GIB)}, -1),
    "no cgroups": ("", [], {}, 60),
}


@pytest.fixture(autouse=True)
def host(monkeypatch, own_ledger):
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=60 * GIB)
    )
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"):
        monkeypatch.delenv(name, raising=False)


def gauge_for(root, own, mounts, folders):
    files = {"proc/self/cgroup": own, "proc/self/mountinfo": "\n".join(mounts)}
    for folder, content in folders.items():
        files.update({f"sys/fs/cgroup/{folder}/{name}": value for name, value in content.items()})
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n".lstrip("\n").replace("\n\n", "\n"))
    return room.Gauge(root)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_counts(tmp_path, layout):
    *system, free = LAYOUTS[layout]
    gauge = gauge_for(tmp_path, *system)
    limit = gauge.tightest()
    assert limit.free == free * GIB
    assert limit.room == max(0, free * GIB - max(limit.total // 20, 128 * MIB))
    assert ("cgroup" in limit.source) == (free != 60)
    assert bool(gauge.running_short()) == (free < 0)


@pytest.mark.parametrize(
    ("variables", "gib"),
    [
        ({"SLURM_MEM_PER_NODE": "16384"}, 16),
        ({"SLURM_MEM_PER_NODE": "16G"}, 16),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "6"}, 12),
        ({"SLURM_MEM_PER_GPU": "10240", "SLURM_GPUS_ON_NODE": "2"}, 20),
        ({"SLURM_MEM_PER_NODE": "0"}, 64),
        ({"SLURM_MEM_PER_NODE": "999999"}, 64),
    ],
)
def test_a_slurm_request_lowers_the_room(tmp_path, monkeypatch, variables, gib):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Gate(gauge=room.Gauge(tmp_path)).room().total == gib * GIB


def test_max_memory_lowers_the_room_and_never_raises_it(tmp_path):
    gauge = gauge_for(tmp_path, *LAYOUTS["v2 container"][:3])
    assert Gate(4 * GIB, gauge).room().room == 4 * GIB - 4 * GIB // 20
    assert Gate(100 * GIB, gauge).room().free == 6 * GIB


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

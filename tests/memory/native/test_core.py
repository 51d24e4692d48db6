"""The core's own programs: on this machine, under each sanitizer, on musl and on AArch64."""

import re
import subprocess
import sys

import pytest
from building import PLAIN, TARGETS, imports_of, scenarios

from largetensor.memory.native import build
from largetensor.model.quantities import MIB

SCENARIOS = scenarios("mappings", "allocators", "transfers", "pins", "handlers")
# Threads, budget and largest block. The least leaves room for a dozen small frames.
SHAPES = {
    "one_thread": (1, 3 * MIB // 2, MIB),
    "many_threads": (16, 4 * MIB, MIB),
    "huge_chunks": (1, 24 * MIB, 11 * MIB),
    "huge_chunks_many_threads": (6, 40 * MIB, 9 * MIB),
}
PATTERNS = ["streams", "near_misses", "strides", "questions", "few_descriptors", "twins"]
IN_OTHER_HANDLERS = ["interrupts", "masks", "other_masks", "older_threads", "other_processes"]
SANITIZERS = ["address", "undefined", "thread"]
# What the tools say when a scenario crashes a child, or asks for too much.
PLANNED = re.compile(r".*(qemu: uncaught target signal|Sanitizer failed to allocate).*\n")


def slow(*values):
    return [pytest.param(each, marks=pytest.mark.slow) for each in values]


each_target = pytest.mark.parametrize("target", ["native", *slow(*SANITIZERS, "musl", "aarch64")])
each_kind = pytest.mark.parametrize("kind", build.KINDS)


def succeeded(done):
    assert (done.returncode, PLANNED.sub("", done.stderr)) == (0, ""), done.args
    return done


@each_target
@each_kind
@pytest.mark.parametrize("shape", SHAPES)
def test_mocked_memory_matches_plain_memory(built, target, kind, shape):
    operations = 3000 if "huge" in shape else 30_000
    done = succeeded(built(target, kind).run("model", 1, operations, *SHAPES[shape]))
    faults, _, spilling, *_ = done.stdout.split()
    assert int(faults) > 100
    assert int(spilling) or "huge" in shape


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 12))
@pytest.mark.parametrize("shape", SHAPES)
def test_ten_million_operations(built, shape, seed):
    operations = 50_000 if "huge" in shape else 500_000
    kind = build.PORTABLE if seed % 5 == 0 else build.LINUX
    succeeded(built("native", kind).run("model", seed, operations, *SHAPES[shape]))


@each_target
def test_codecs_give_back_what_they_were_given(built, target):
    succeeded(built(target).run("codecs", 1, 400))


@pytest.mark.slow
def test_a_fuzzer_finds_no_data_that_does_not_come_back(built):
    options = "-seed=1", "-runs=20000", "-max_len=128", "-len_control=0"
    done = built("fuzzer").run("codecs", *options, timeout=2400)  # its course varies, seed or not
    assert done.returncode == 0, done.stderr[-4000:]
    assert "Done 20000 runs" in done.stderr


@each_target
@pytest.mark.parametrize(("program", "scenario"), SCENARIOS)
def test_scenario(built, target, program, scenario):
    if target == "thread" and scenario in IN_OTHER_HANDLERS:
        pytest.skip("this sanitizer blocks SIGSEGV in every other signal's handler")
    if target == "thread" and scenario in ("dead_owner", "handler_during_a_raw_call"):
        pytest.skip("this sanitizer knows neither C11's threads nor a wait for signals by number")
    if target == "address" and scenario == "interrupts":
        pytest.skip("here the store is the sanitizer's malloc, which the handler has interrupted")
    if TARGETS[target].emulator and scenario == "older_threads":
        pytest.skip("/proc shows the emulator's signal masks, not the program's")
    if TARGETS[target].emulator and built(target, PLAIN).run(program, scenario).returncode:
        pytest.skip("the emulator fails it on real memory too")
    succeeded(built(target).run(program, scenario))


@each_kind
@pytest.mark.parametrize("target", ["native", *slow("address", "undefined")])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern(built, target, kind, pattern):
    succeeded(built(target, kind).run("patterns", pattern))


@each_target
@each_kind
@pytest.mark.parametrize("pattern", ["crowd", "collisions"])
def test_threads_move_their_streams_side_by_side(built, target, kind, pattern):
    succeeded(built(target, kind).run("patterns", pattern))


@each_target
@each_kind
@pytest.mark.parametrize(("program", "scenario"), scenarios("slides"))
def test_streams_that_only_read(built, target, kind, program, scenario):
    succeeded(built(target, kind).run(program, scenario))


@pytest.mark.slow
def test_outputs_are_compared_without_wide_vectors_too(built):
    succeeded(built("aarch64").run("patterns", "near_misses"))


@each_kind
def test_a_freed_region_is_counted_until_it_is_unmapped(built, kind):
    succeeded(built("native", kind).run("counters"))


def test_paging_time_counts_each_moment_once(built):
    succeeded(built("native").run("patterns", "paging_time"))


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("pattern", ["jumps", "columns"])
def test_the_pager_stops_when_it_makes_no_progress(built, kind, pattern):
    succeeded(built("native", kind).run("patterns", pattern))


@pytest.mark.parametrize("pattern", ["short_strides", "many_streams"])
def test_chunks_take_the_size_that_needs_fewer_faults(built, pattern):
    succeeded(built("native").run("patterns", pattern))


@pytest.mark.parametrize(("program", "scenario"), SCENARIOS)
def test_a_scenario_holds_on_real_memory_and_under_exec(built, tmp_path, program, scenario):
    succeeded(built("native", PLAIN).run(program, scenario))
    launcher = [sys.executable, "-m", "largetensor", "exec", "--budget=128MiB", "--ample-memory"]
    command = [*launcher, "--", built("native", PLAIN).program(program), scenario]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "largetensor: mocked" in done.stderr
    assert "mocked 0 B" not in done.stderr


def test_the_portable_core_uses_nothing_that_only_linux_has(built):
    only_linux = {"memfd_create", "dl_iterate_phdr", "getauxval", "mremap", "mprotect", "fopen"}
    assert only_linux <= imports_of(built("native").library)
    assert not only_linux & imports_of(built("native", build.PORTABLE).library)
    assert b"/proc" not in built("native", build.PORTABLE).library.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("machine", "code"), [("aarch64", 0x0100000C), ("x86_64", 0x01000007)])
def test_the_portable_core_builds_for_macos(tmp_path, machine, code):
    compiler = f"{sys.executable} -m ziglang cc -target {machine}-macos"
    build.compile_library(build.PORTABLE, tmp_path / "core.so", "-Werror", compiler=compiler)
    start = (tmp_path / "core.so").read_bytes()[:8]
    assert start == b"\xcf\xfa\xed\xfe" + code.to_bytes(4, "little")  # Mach-O, for that processor

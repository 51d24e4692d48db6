"""Where the C core cannot be built or loaded, all else works."""

import json

import pytest

from largetensor.memory import core
from largetensor.memory.native import build

RUN = ("run", "negative-flat", "--boundaries=2^16", "--json=out.json")


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch, tmp_path, own_ledger):
    monkeypatch.setenv(build.FLAGS_VARIABLE, "-DNOT_INSTALLED")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CC", "absent-cc")


def result_in(folder):
    (result,) = json.loads((folder / "out.json").read_text())["results"]
    return result


def test_mocked_cases_skip_with_the_reason(cli, tmp_path):
    done = cli(*RUN)
    assert result_in(tmp_path)["verdict"] == "no_room"
    assert "there is no C compiler: 'absent-cc' was not found" in done.output
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.mark.parametrize(("mode", "words"), [(0o644, "cannot be run"), (0o755, "failed\ncaf")])
def test_an_unusable_compiler_is_a_build_error(tmp_path, mode, words):
    (compiler := tmp_path / "cc").write_bytes(b"#!/bin/sh\necho caf\xe9 >&2; exit 1")
    compiler.chmod(mode)
    with pytest.raises(build.BuildError, match=words):
        build.compile_library(build.LINUX, tmp_path / "core.so", compiler=str(compiler))


def test_unlike_machines_keep_their_own_cores(monkeypatch):
    folders = {core.cache_folder()}
    for name, answer in (("machine", "riscv64"), ("libc_ver", ("musl", "1"))):
        monkeypatch.setattr(f"platform.{name}", lambda answer=answer: answer)
        folders.add(core.cache_folder())
    assert len(folders) == 3


def test_the_physical_tier_still_tells_right_from_wrong(python):
    python("""
        import ctypes, pytest
        def check(fn):
            x = lt.virtual((lt.N,), "int8")
            return lt.check(fn, x, expect=np.negative, boundaries=[2**16], tier="physical")
        assert check(np.negative).verdict == "passed"
        with pytest.raises(lt.CheckFailed, match="reads wrap at 2.16"):
            check(lambda x: np.resize(-x[: 2**16], x.shape))
        with pytest.raises(lt.CheckFailed, match="crashed past 2.16"):
            check(lambda x: ctypes.string_at(8) if x.size > 2**16 else -x)
    """)


def test_a_library_that_does_not_load_is_named_and_a_strict_check_fails(python):
    (cache := core.cache_folder()).mkdir(parents=True)
    (cache / build.library_name(build.LINUX)).write_text("damaged")
    python("""
        import pytest
        x = lt.virtual((lt.N,), "int8")
        with pytest.raises(lt.CheckSkipped, match="cannot be built or loaded: .*core-linux"):
            lt.check(np.negative, x)
        with pytest.raises(lt.CheckFailed, match="no mocked memory"):
            lt.check(np.negative, x, strict=True)
        with pytest.raises(OSError, match="Install a wheel or install gcc"), lt.mocked_memory():
            pass
    """)


@pytest.mark.slow
def test_doctor_says_what_to_do(cli):
    output = cli("doctor").output
    for words in ("'absent-cc' was not found", "Install a wheel or install gcc", "the room is"):
        assert words in output

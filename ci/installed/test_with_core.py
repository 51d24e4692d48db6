"""What every wheel must do with its own library. A skipped case is a failure here."""

import sys
from pathlib import Path

import numpy as np
import pytest

import largetensor as lt
from largetensor.memory.native import build

MODES = {build.LINUX: [], build.PORTABLE: ["--portable"]}


def test_each_core_was_installed():
    """They are optional to the build, which therefore succeeds without them."""
    found = {path.name for path in build.SOURCES.glob("*.so")}
    assert found
    assert found == set(map(build.library_name, build.kinds_here()))


@pytest.mark.parametrize("kind", build.kinds_here())
def test_real_cases_pass_beyond_32_bits(results_of, cli, kind):
    results = results_of("negative-flat", "take-last_rows", "--strict", *MODES[kind])
    assert [result["verdict"] for result in results] == ["passed", "passed"]
    for result in results:
        assert max(size["elements"] for size in result["sizes"]) > 2**32
    cli("report", "results.json", "--html=page.html")
    assert "take-last_rows" in Path("page.html").read_text("utf-8")


def test_a_wrapping_index_is_found():
    def last(x):
        return x[np.arange(x.size - 9, x.size).astype(np.uint32)]

    x = lt.virtual((lt.N,), "int8")
    with pytest.raises(lt.CheckFailed) as failure:
        lt.check(last, x, expect=lambda x: x[-9:], boundaries=[2**32], strict=True)
    assert failure.value.outcome.verdict == "wrong"


@pytest.mark.skipif(sys.platform != "linux", reason="exec needs Linux")
def test_a_whole_program_runs_on_the_preloaded_core(cli):
    program = (
        "import numpy as np; x = np.ones(2**32 + 1, np.int8); print('count', np.count_nonzero(x))"
    )
    assert f"count {2**32 + 1}" in cli("exec", "--", sys.executable, "-c", program)

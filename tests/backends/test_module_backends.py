"""Libraries that are known only by their module, or through an entry point."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import largetensor as lt
from largetensor.backends import Backend, get_backend, registry
from largetensor.memory import mocked

X = lt.virtual((lt.N,), "int8")
# It copies what it is given, computes only when it is read, and gives a copy each time.
LAZY = """
import signal
import numpy as np

signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # as MXNet does, on being imported

class Array:
    def __init__(self, compute): self.compute = compute
    def __array__(self, dtype=None, copy=None): return self.compute()
    def __setitem__(self, _, other): self.compute = other.compute

def asarray(values):
    if values.size > 2**20 and values.dtype == "uint8":
        raise OverflowError("too long")
    own = values.astype("float32" if values.dtype == "float64" else values.dtype)
    return Array(own.copy)

def negative(x):
    compute = x.compute
    return Array(lambda: -compute())

def wrapping(x):
    return Array(lambda: np.resize(x.compute()[: 2**16], x.compute().shape))
"""


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    # The tests' own process keeps its handler.
    guard = 'if "pytest" not in __import__("sys").modules: signal.signal('
    (folder / "lazy_arrays.py").write_text(LAZY.replace("signal.signal(", guard))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(registry, "_added", {})
        yield get_backend("lazy_arrays").module


def test_a_copy_lands_on_mocked_memory(lazy):
    assert mocked.describe(
        lt.virtual((2**23,), "int8").to("lazy_arrays").compute.__self__.ctypes.data
    )


def test_lazy_results_are_judged_within_the_budget(lazy, outcome_of):
    options = {"backend": "lazy_arrays", "budget": "128MiB"}
    assert lt.check(lazy.negative, X, expect=lambda x: -x, n=[2**28], **options).peak_bytes < 2**27
    assert "wrap at 2^16" in outcome_of(lazy.wrapping, X, expect=lambda x: x, **options).cause


def test_written_arguments_are_read_from_the_librarys_copy(lazy, outcome_of):
    def verdict(fn, *inputs, **options):
        return outcome_of(fn, *inputs, backend="lazy_arrays", **options).verdict

    def negate(x):
        x[...] = lazy.negative(x)

    def fill(x, out):
        out[...] = x

    assert verdict(negate, X, expect=lambda x: -x, mutates=[0]) == "passed"
    assert verdict(fill, X, lt.empty((lt.N,), "int8"), expect=lambda x, _: x) == "passed"
    assert verdict(negate, X, expect=lambda x: x, mutates=[0]) == "error"
    assert verdict(lambda x: negate(x) or x, X, expect=lambda x: -x) == "error"


def test_what_the_library_cannot_hold(lazy, outcome_of):
    def outcome(dtype):
        x = lt.virtual((lt.N,), dtype)
        return outcome_of(lambda x: x, x, expect=lambda x: x, backend="lazy_arrays", n=[2**21])

    assert outcome("float64").verdict == "unsupported"
    assert get_backend("lazy_arrays").nearest_dtype("add", "float64") == "float32"
    assert (too_long := outcome("uint8")).verdict == "refused"
    assert "OverflowError: too long" in too_long.diagnosis


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("no_such.core", "run `pip install no-such`"),
        ("json", "json is no array library"),
        ("array", "array cannot serve as a backend"),
        ("../numpy", "unknown backend"),
        ("", "unknown backend"),
    ],
)
def test_a_bad_module_is_a_usage_error(name, words):
    with pytest.raises(lt.UsageError, match=re.escape(words)):
        get_backend(name)


def test_the_manuals_entry_point(cli, installed, tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/extending.md").read_text()
    section = page[page.index("## Adding a backend") :]
    source, table = (
        re.search(f"```{k}\n(.*?)```", section, re.DOTALL)[1] for k in ("python", "toml")
    )
    environment = installed("masked_backend", source, table + "broken = no_such_library:BACKEND\n")

    small = ("--boundaries=2^16", "--json=out.json")
    done = cli("run", "negative", "--backend=masked", *small, env=environment)
    assert done.returncode == 0, done.output
    content = json.loads((tmp_path / "out.json").read_text())
    assert content["results"][0]["backend"] == "masked"
    assert content["environment"]["libraries"]["masked"] == np.__version__
    done = cli("list", "--backend=broken", env=environment)
    assert (done.returncode, "pip install no-such-library" in done.output) == (2, True)


# What the released manual lets another package's backend override.
RELEASED_MEMBERS = """
    version operators owns from_numpy to_numpy may_copy holds nearest_dtype lacks is_out_of_memory
    finish poison_pool spelling vjp has_gradients threads promoted arithmetic settings prepare
    devices select from_device to_device device_bytes empty_pools in_tf32
"""


def test_every_released_member_is_still_one_of_backend():
    assert [name for name in RELEASED_MEMBERS.split() if not hasattr(Backend, name)] == []

"""What the recorder sees of a command, and that the command sees nothing of it."""

import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from largetensor.scan.recorder import calls, saving
from largetensor.scan.recorder.calls import Recorder
from largetensor.scan.recorder.signatures import arrays_in
from largetensor.scan.recording import read_recording

LIBRARY = """
    import functools, warnings
    import numpy as np
    from numpy import asarray  # for its own use

    add = np.add
    __all__ = ["add", "inner", "outer"]
    doubled = functools.partial(np.multiply, 2)

    def inner(x, scale=1.0):
        "Its docstring."
        return x * scale

    def outer(x, callback=None):
        return inner(callback(x) if callback else x)

    def warns(x):
        warnings.warn("look", stacklevel=2)

    def knows(fn):
        return fn is inner

    def in_place(x):
        x += 1

    def refuses(x):
        if x.min() < 0:
            raise ValueError("negative")

    class Filter:
        def __init__(self, x):
            self.weights = self.prepare(x)
        def prepare(self, x):
            return x
        def __call__(self, x):
            return self.prepare(x)
        @staticmethod
        def static(x):
            return x
        @classmethod
        def make(cls, x):
            return cls(x)
"""


def places(calls):
    return sorted(each.place for each in calls)


def arguments(call):
    return pickle.loads(Path(call.arguments).read_bytes())


def test_outermost_calls_of_every_kind_are_recorded_and_the_command_cannot_tell(recorded, write):
    write("lib/__init__.py", LIBRARY)
    write("lib/tests/test_shipped.py", "import lib\ndef run(x): lib.refuses(x)")
    recording = recorded("""
        import copy, inspect, os, pickle, subprocess, sys, threading, warnings
        from unittest import mock
        import numpy as np
        import lib
        from lib import inner
        from lib.tests.test_shipped import run

        x = np.ones((3, 4))
        lib.outer(x, callback=lambda x: lib.inner(x))
        lib.add(x, x), lib.add.reduce(x), lib.asarray(x), getattr(lib, "doubled")(x)
        layer = lib.Filter(x)
        layer(x), layer.static(x), lib.Filter.make(x)
        thread = threading.Thread(target=lib.in_place, args=(x,))
        thread.start(), thread.join()
        for each in (-x, x):
            try:
                run(each)
            except ValueError:
                pass
        subprocess.run([sys.executable, "-c", "import lib, numpy; lib.warns(numpy.ones(2))"])

        assert inner is lib.inner and lib.knows(inner) and isinstance(lib.add, np.ufunc)
        assert lib.add == np.add and {np.add: 1}[lib.add] and lib.add.nin == 2
        assert inspect.isfunction(inner) and str(inspect.signature(inner)) == "(x, scale=1.0)"
        assert (inner.__doc__, inner.__module__) == ("Its docstring.", "lib")
        assert "x * scale" in inspect.getsource(inner) and "function inner" in repr(inner)
        assert pickle.loads(pickle.dumps(inner)) == inner == copy.deepcopy(inner)
        assert type(lib.__loader__).__name__ == "SourceFileLoader"
        assert not any(entry.endswith("startup") for entry in sys.path)
        with warnings.catch_warnings(record=True) as caught:
            lib.warns([])
        assert caught[0].filename == __file__
        with mock.patch("lib.inner", return_value=7) as patched:
            assert lib.outer([]) == 7 and lib.inner is patched
        lib.inner = inner
        assert lib.knows(inner)
    """)
    assert places(recording.calls) == [
        *("lib:Filter.__call__", "lib:Filter.make", "lib:Filter.static", "lib:add"),
        *("lib:add.reduce", "lib:doubled", "lib:in_place", "lib:outer", "lib:refuses", "lib:warns"),
    ]
    by_place = {each.place: each for each in recording.calls}
    assert arguments(by_place["lib:in_place"])[0][0].max() == 1  # as it was before the call
    assert arguments(by_place["lib:refuses"])[0][0].min() > 0
    assert by_place["lib:Filter.__call__"].shown == "float64[3, 4]"
    assert by_place["lib:outer"].caller == "script.py:10"


def test_another_sitecustomize_still_runs(recorded, write, tmp_path, monkeypatch):
    write("own/sitecustomize.py", "IS_OWN = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "own"))
    recorded(
        "import sitecustomize, sys\nassert sitecustomize.IS_OWN and 'numpy' not in sys.modules"
    )


@pytest.mark.slow
def test_xdist_workers_record_and_name_their_tests(recorded, write):
    write("lib.py", LIBRARY)
    write(
        "test_lib.py",
        """
        import numpy as np, pytest, lib
        @pytest.mark.parametrize("dtype", ["int8", "float32"])
        def test_inner(dtype):
            lib.inner(np.ones(3, dtype))
        """,
    )
    recording = recorded("", command=["-m", "pytest", "-n2", "-Werror", "test_lib.py"])
    callers = {each.caller for each in recording.calls}
    assert callers == {"test_lib.py::test_inner[int8]", "test_lib.py::test_inner[float32]"}


@pytest.mark.slow
def test_compilers_meet_the_original(recorded, write):
    for library in ("numba", "torch"):
        pytest.importorskip(library)
    write("lib.py", "import numba\n@numba.njit\ndef fast(x): return x + 1\ndef plain(x): return -x")
    recording = recorded("""
        import numba, numpy as np, torch, lib
        from lib import fast, plain
        assert numba.njit(lambda x: fast(lib.fast(x)))(np.ones(2))[0] == 3
        assert numba.njit(plain)(np.ones(2))[0] == -1 and fast(np.ones(2))[0] == 2
        compiled = torch.compile(lambda x: plain(lib.plain(x)), fullgraph=True, backend="eager")
        assert compiled(torch.ones(2))[0] == 1 == -torch.jit.script(plain)(torch.ones(2))[0]
    """)
    assert places(recording.calls) == ["lib:fast"]


@pytest.mark.slow
def test_layers_functions_and_operators_of_torch(recorded, write):
    pytest.importorskip("torch")
    write(
        "lib.py",
        """
        import torch
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return 2 * x
            @staticmethod
            def backward(ctx, dy):
                return twice(dy)
        def twice(x):
            return 2 * x
        class Layer(torch.nn.Module):
            def forward(self, x):
                return Twice.apply(x)
        """,
    )
    recording = recorded(
        """
        import threading, torch, lib
        x = torch.ones(3, 4, requires_grad=True)
        (lib.Layer()(x) + lib.Twice.apply(x)).sum().backward()
        assert x.grad[0, 0] == 4 and x.size(0) == 3
        with torch.no_grad():
            torch.nn.LayerNorm(4)(x)
        thread = threading.Thread(target=torch.cumsum, args=(x, 0))
        thread.start(), thread.join()
        """,
        packages=("lib", "torch"),
    )
    found = {each.place: arrays_in(each.signature) for each in recording.calls}
    assert {place for place in found if "init" not in place and "_" not in place[-1]} == {
        *("lib:Layer.forward", "lib:Twice.apply", "torch:Tensor.add", "torch:Tensor.sum"),
        *("torch.nn.functional:layer_norm", "torch:cumsum"),
    }
    assert found["lib:Layer.forward"][0]["is_trained"]
    assert not found["torch.nn.functional:layer_norm"][0]["is_trained"]


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "_running_test", str)
    recorder = Recorder(str(tmp_path), ["lib"])

    def call(*args, fn=lambda *args, **kwargs: None, place="lib:f", **kwargs):
        recorder.call(place, fn, None, args, kwargs)

    return call


class Holder:
    def __init__(self, held):
        self.held = held


def test_a_call_with_a_path_a_file_or_a_connection_is_left_out(call, tmp_path, monkeypatch):
    import socket

    monkeypatch.chdir(tmp_path)
    Path("notes").touch()
    with open("notes") as file, socket.socket() as connection:
        given = ["/data/x", "out.npy", Path("x"), file, connection, "notes", "example.test:80"]
        given += [Holder({"log": "~/log"}), [b"/data/x"], lambda: file]
        for place, each in enumerate(given):
            call(np.ones(3), each, place=f"lib:f{place}")
    call(np.ones(3), "results", fn=lambda x, out_dir: None)
    call(np.ones(3), "reflect", "ij,jk->ik", np.float32(1), lambda x: np.sum(x), place="lib:kept")
    recording = read_recording(tmp_path)
    assert places(recording.calls) == ["lib:kept"]
    assert len(recording.refused) == len(given) + 1
    assert all(" a path " in each.reason or " a file " in each.reason for each in recording.refused)


def test_a_recording_is_bounded(call, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "LARGEST_RECORDING", 2**21)
    for number in range(2000):
        call(np.ones(3), number)
    call(np.ones((1024, 1024), "float32"), place="lib:floats")
    for number in range(50):
        call(np.ones(2**17, "int8"), number, place="lib:integers")
    call(np.ones(2**17, "int8"), place="lib:late")
    call(np.broadcast_to(np.int8(1), 2**40), place="lib:huge")
    recording = read_recording(tmp_path)
    assert places(recording.calls).count("lib:f") == calls._MOST_SIGNATURES
    assert {"lib:floats", "lib:late"} < set(places(recording.calls))
    assert "lib:huge" in places(recording.refused)
    assert sum(map(os.path.getsize, tmp_path.iterdir())) < 2**21


def test_trouble_in_the_recorder_does_not_reach_the_command(tmp_path):
    class Touchy:
        def __reduce__(self):
            raise RuntimeError("no")

    for folder in (tmp_path, tmp_path / "gone"):
        recorder = Recorder(str(folder), ["lib"])
        for args in [(np.ones(2),), (np.ones(2), Touchy())]:
            assert recorder.call("lib:f", lambda *args: 5, None, args, {}) == 5
    assert "cannot be saved: no" in read_recording(tmp_path).refused[0].reason


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_saved_arrays_keep_their_values_layout_and_identity(library):
    module, rng = pytest.importorskip(library), random.Random(0)
    for _ in range(100):
        shape = [rng.randint(1, 5) for _ in range(rng.randint(1, 4))]
        dtype = rng.choice(["int8", "float32", "complex128", "bool"])
        array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        steps = [1, 2, -1] if library == "numpy" else [1, 2]
        array = array[tuple(slice(None, None, rng.choice(steps)) for _ in shape)]
        array = module.asarray(array.transpose(rng.sample(range(len(shape)), len(shape))))
        if rng.random() < 0.3:
            array = module.broadcast_to(array, (3, *array.shape))
        (loaded,), named = pickle.loads(saving.saved((array,), {"out": array}))
        assert named["out"] is loaded
        assert (loaded.dtype, loaded.tolist()) == (array.dtype, array.tolist())
        assert np.asarray(loaded).strides == np.asarray(array).strides

"""lt.check: its sizes, its verdicts, and what it sends to the worker."""

import ctypes
import mmap
import os
import re
import signal
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest

import largetensor as lt
from largetensor.api.keywords import DEFAULT_BOUNDARIES
from largetensor.engine.case import Case
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.outcome import SizeKind

X = lt.virtual((lt.N,), "int8")


def same(x):
    return x


def when_large(action, size=2**16):
    def kernel(x):
        if x.size > size:
            action(x)
        return x.copy()

    return kernel


def raise_(error):
    raise error


@pytest.mark.parametrize(
    ("inputs", "expect", "elements"),
    [
        ([X], same, lambda n: [n]),
        ([lt.virtual((lt.N, lt.N, 3), "int8")], same, lambda n: [3 * n * n]),
        ([lt.virtual((lt.N // 7, 4096), "int8")], same, lambda n: [n // 7 * 4096]),
        ([lt.virtual((lt.N, 4), "int8")], lambda x: x[:, 0], lambda n: [n, 4 * n]),
        ([lt.virtual((lt.N, 50), "int8")[:, 0]], same, lambda n: [50 * n]),
        ([lt.virtual((lt.N, 1), "int8")], lambda x: x + np.ones(999, "i1"), lambda n: [999 * n]),
        ([lt.indices((999,), "int64", into=lt.N * 50)], same, lambda n: [50 * n]),
        ([lt.N], same, lambda n: [n]),
    ],
)
def test_sizes_pass_each_boundary_with_little_to_spare(inputs, expect, elements):
    case = Case(
        same, tuple(inputs), expect, boundaries=DEFAULT_BOUNDARIES, settings=parse_settings()
    )
    plan = plan_sizes(case)
    under, signed, unsigned = (
        s.n for s in plan.large if s.kind in (SizeKind.UNDER, SizeKind.RAGGED)
    )
    assert max(elements(under)) < 2**31 <= max(elements(under + 1))
    for n, boundary in ((signed, 2**31), (unsigned, 2**32)):
        assert boundary + 2**20 < min(elements(n)) < boundary * 1.02
    assert 58 < plan.control.n < 2000
    assert plan.control.elements < 2**24


def test_the_design_examples_pass_at_the_default_boundaries():
    table, ids = lt.virtual((lt.N, 512), "float16"), lt.indices((64,), "int32", into=lt.N)
    outcome = lt.check(lambda t, i: t.take(i, axis=0), table, ids, expect=lambda t, i: t[i])
    assert [size.label for size in outcome.sizes] == [
        "control",
        "at 2^31 bytes",
        "under 2^31",
        "at 2^31",
        "aligned past 2^31",
        "past 2^31",
        "at 2^32",
        "aligned past 2^32",
        "past 2^32",
    ]
    assert outcome.verdict == "passed"
    assert outcome.peak_bytes < 512 * 2**20


def test_an_expectation_too_costly_to_size_is_still_checked(small_check):
    x = lt.formula((lt.N,), "int8", lambda i: i % 7)
    assert small_check(np.sum, x, expect=np.sum, boundaries=[2**22]).sizes[-1].elements > 2**22


def test_exact_sizes():
    outcome = lt.check(np.copy, X, expect=same, n=[70_000, 1000])
    assert [size.n for size in outcome.sizes[1:]] == [1000, 70_000]


@pytest.mark.parametrize(
    ("action", "verdict", "words"),
    [
        (lambda x: ctypes.string_at(8), "crashed", "SIGSEGV"),
        (lambda x: os.abort(), "crashed", "SIGABRT"),
        (
            lambda x: (print("last words", flush=True), os._exit(0)),
            "crashed",
            "status 0\n  | last words",
        ),
        (
            lambda x: ctypes.string_at(x.ctypes.data + x.size + 8192, 1),
            "crashed",
            "past the end of input 0",
        ),
        (
            lambda x: ctypes.memset(x.ctypes.data + x.size, 1, 1),
            "wrong",
            "write past the end of input 0",
        ),
        (lambda x: time.sleep(99), "timeout", "time limit of 1 s"),
        (lambda x: raise_(ValueError("too big")), "refused", "ValueError: too big"),
        (lambda x: np.empty(2**62, np.int8), "refused", "absurd allocation of 4 EiB"),
        (lambda x: mmap.mmap(-1, 2**62), "refused", "absurd allocation of 4 EiB"),
        (lambda x: mmap.mmap(-1, 2**23, mmap.MAP_PRIVATE).resize(2**62), "refused", "absurd"),
        (
            lambda x: x.__setitem__(40_000, 0),
            "wrong",
            "input 0 was changed: first wrong element at (40000,)",
        ),
        (lambda x: os.kill(os.getpid(), signal.SIGKILL), "no_room", "OOM killer"),
    ],
)
def test_what_befalls_the_worker_is_that_sizes_verdict(outcome_of, action, verdict, words):
    outcome = outcome_of(when_large(action), X, expect=same, timeout=1, boundaries=[2**16, 2**15])
    assert {size.verdict for size in outcome.sizes if size.n <= 2**16} == {"passed"}
    assert {size.verdict for size in outcome.sizes if size.n > 2**16} == {verdict}
    assert words in outcome.diagnosis
    assert outcome_of(np.copy, X, expect=same).verdict == "passed"


def test_a_workspace_that_a_library_keeps_counts_only_where_it_is_used(outcome_of):
    def keeps(x):
        if x.size > 2**15 and not hasattr(np, "workspace"):
            np.workspace = np.ones(2**30, np.int8)  # compressed, it takes next to no real memory
        return x.copy()

    def need(kernel):
        return outcome_of(kernel, X, expect=same, boundaries=[2**16]).sizes[-1].need_bytes

    assert need(keeps) > 2**30
    assert need(keeps) > 2**30
    assert need(np.copy) < 2**28


def test_every_boundary_runs_and_the_most_severe_verdict_wins(outcome_of):
    def kernel(x):
        return os.abort() if 2**15 < x.size < 2**16 else x + np.int8(x.size > 2**16)

    outcome = outcome_of(kernel, X, expect=same)
    assert [size.verdict for size in outcome.sizes] == ["passed", "crashed", "wrong"]
    assert outcome.verdict == "wrong"


def test_a_failure_reads_like_a_bug_report(small_check):
    def halve(x, scale):
        return np.resize(x.reshape(-1)[: 2**16], x.shape) * scale

    with pytest.raises(AssertionError) as caught:
        small_check(halve, lt.virtual((lt.N, 64), "int32"), 2, expect=lambda x, s: x * s, seed=12)
    text, rows = str(caught.value), caught.value.outcome.sizes[-1].n
    for part in (
        f"call: halve(int32[{rows}, 64], 2)",
        "first wrong element at (1024, 0), flat offset 65536 (2^16): got ",
        f"within flat offsets [65536, {rows * 64})",
        "likely cause: reads wrap at 2^16 elements",
        "seed: 12",
        "repeat with: pytest ",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("fn", "expect", "words"),
    [
        (np.negative, same, "no size bug"),
        (lambda x: x[1:], same, "shape is (130,), expected (131,)"),
        (lambda x: x.astype("f4"), same, "dtype is float32, expected int8"),
        (lambda x: "text", same, "is a str"),
        (lambda x: (x, x), same, "2 outputs"),
        (lambda x: 1 / 0, same, "ZeroDivisionError"),
        (lambda x: os.abort(), same, "SIGABRT"),
        (np.copy, lambda x: 1 / 0, "`expect` raised ZeroDivisionError"),
        (np.copy, lambda x: raise_(SystemExit(3)), "`expect` raised SystemExit: 3"),
        (np.copy, np.sort, "numpy.sort has no closed form"),
        (np.copy, lambda x: None, "no output to check"),
        (np.copy, lambda x: X, "use the arguments that it is given"),
    ],
)
def test_failing_when_small_is_an_error(outcome_of, fn, expect, words):
    outcome = outcome_of(fn, X, expect=expect)
    assert outcome.verdict == "error"
    assert words in outcome.diagnosis


def test_outputs_are_returned_then_mutated_or_empty(small_check):
    def kernel(out, x, scratch, *, by):
        np.negative(x, out=out)
        x += by
        scratch[:] = 0
        return x.sum(), "unchecked"

    def expect(out, x, scratch):
        return (x + 2).sum(), None, -x, x + 2

    inputs = (lt.empty((lt.N,), "int8"), X, lt.virtual((lt.N,), "int8"))
    outcome = small_check(
        kernel, *inputs, expect=expect, mutates=[1], scratch=[2], kwargs={"by": 2}
    )
    assert outcome.verdict == "passed"


def test_arguments_arrive_as_they_were_given(small_check):
    def kernel(pair, named, view, n, text):
        assert pair[0] is pair[1] or pair[0].ctypes.data == pair[1].ctypes.data
        assert (view.strides, n, text) == ((2, 50), len(pair[0]) + 1, "text")
        return pair[0] + named["y"]

    inputs = ([X, X], {"y": lt.virtual((lt.N,), "int8")}, lt.virtual((lt.N, 50), "int8").T[::2])
    outcome = small_check(kernel, *inputs, lt.N + 1, "text", expect=lambda p, d, *_: p[0] + d["y"])
    assert outcome.verdict == "passed"


def test_a_changed_dense_input_is_found(outcome_of):
    def kernel(x, weight):
        weight[1] += x.size > 2**16
        return x.copy()

    outcome = outcome_of(kernel, X, np.ones(3), expect=lambda x, weight: x)
    assert (outcome.verdict, outcome.cause) == ("wrong", "input 1 was modified")


def test_poison_avoids_the_expected_values(outcome_of):
    def kernel(out):
        out[: 2**16] = 0x7D

    assert outcome_of(kernel, lt.empty((lt.N,), "int8"), expect=lambda out: 0x7D).verdict == "wrong"


def test_a_small_output_does_not_inherit_the_right_answer(outcome_of):
    def kernel(x):
        return np.ones(9, np.int8) if x.size < 2**15 else np.empty(9, np.int8)

    outcome = outcome_of(kernel, X, expect=lambda x: 1)
    assert [size.unwritten for size in outcome.sizes] == [[], [(0, 9)], [(0, 9)]]


def escape_in_small_blocks(x):
    return [bytearray(b"x") * 2**13 for _ in range(2**17)]


def escape_in_shared_memory(x):
    np.frombuffer(mmap.mmap(-1, 2**30, mmap.MAP_SHARED), np.uint8).fill(1)


def test_a_private_mapping_is_mocked_and_checked_as_an_output(outcome_of):
    def through_an_arena(x, lost=0):
        arena = np.frombuffer(mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE), x.dtype)
        arena[x.size + 5 :] = 1
        out = arena[5 : x.size + 5]
        out[: x.size - lost] = x.reshape(-1)[: x.size - lost]
        return out.reshape(x.shape)

    assert outcome_of(through_an_arena, X, expect=same, budget="128MiB").verdict == "passed"
    faulty = outcome_of(lambda x: through_an_arena(x, x.size > 2**15), X, expect=same)
    assert faulty.verdict == "wrong"


@pytest.mark.parametrize("escape", [escape_in_small_blocks, escape_in_shared_memory])
def test_escaping_allocations_are_stopped_at_the_budget(small_check, escape):
    with pytest.raises(lt.CheckFailed, match=r"(?s)escaped mocked memory.*strict=False") as caught:
        small_check(when_large(escape), X, expect=same, budget="128MiB")
    assert caught.value.outcome.verdict == "no_room"
    assert "past 2^15 passed" in caught.value.outcome.diagnosis
    assert caught.value.outcome.peak_bytes < 400 * 2**20
    with pytest.raises(lt.CheckSkipped):
        small_check(when_large(escape), X, expect=same, budget="128MiB", strict=False)


def test_paging_without_progress_is_no_room(outcome_of):
    def written_by_columns(x):
        out = np.empty_like(x)
        for column, row in enumerate(x):
            out[:, column] = row
        return out

    square = lt.virtual((lt.N, lt.N), "int8")
    outcome = outcome_of(
        written_by_columns,
        square,
        expect=lambda x: x.T,
        boundaries=[2**29],
        budget="64MiB",
        timeout=15,
    )
    assert outcome.verdict == "no_room"
    assert "paging makes no progress" in outcome.diagnosis


@pytest.mark.slow
def test_one_runs_stall_is_not_held_against_the_next():
    def stalls_briefly(x):
        out, until = np.empty_like(x), time.thread_time() + 3 * (x.size > 2**28)
        while time.thread_time() < until:
            out[:, 0] = x[:, 0]
        return x[:1, :1].copy()

    square = lt.virtual((lt.N, lt.N), "int8")
    options = {"expect": lambda x: x[:1, :1], "boundaries": [2**29], "budget": "64MiB"}
    for _ in range(5):
        assert lt.check(stalls_briefly, square, strict=True, **options).verdict == "passed"


class Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_int64), ("bounds", ctypes.c_int64 * 2))


def test_ctypes_functions_travel_with_their_types(planted_library, small_check):
    library = ctypes.CDLL(planted_library(16)._name)
    array = np.ctypeslib.ndpointer(np.int8, flags="C")
    library.signed_counter_twin.argtypes = [array, array, ctypes.c_int64]
    library.signed_counter_twin.restype = None
    inputs = (X, lt.empty((lt.N,), "int8"), lt.N)
    libc, span = ctypes.CDLL(None), Span(3)
    libc.memmove.argtypes = [ctypes.POINTER(ctypes.c_int8), ctypes.c_void_p, ctypes.c_size_t]

    def through_closure(x, out, n):
        libc.memmove(out.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)), x.ctypes.data, n)
        library.signed_counter_twin(x, out, n + span.start - Span(3).start)

    for fn in (library.signed_counter_twin, through_closure):
        assert small_check(fn, *inputs, expect=lambda x, out, n: -x).verdict == "passed"


def test_a_rebuilt_library_is_not_judged_by_its_old_code(tmp_path, outcome_of):
    path = tmp_path / "kernel.so"
    for value, verdict in ((1, "passed"), (2, "error")):
        source = f"int answer(void) {{ return {value}; }}"
        subprocess.run(
            ["cc", "-shared", "-xc", "-", "-o", path], input=source, text=True, check=True
        )
        outcome = outcome_of(lambda x: ctypes.CDLL(str(path)).answer(), X, expect=lambda x: 1)
        assert outcome.verdict == verdict


def test_a_function_sent_by_value_keeps_its_file_and_source_lines(outcome_of):
    diagnosis = outcome_of(when_large(lambda x: raise_(KeyError())), X, expect=same).diagnosis
    assert f'File "{__file__}"' in diagnosis
    assert "    raise error" in diagnosis


def test_what_cannot_be_sent_is_named(small_check):
    lock, callback = threading.Lock(), ctypes.CFUNCTYPE(None)(lambda: None)
    with pytest.raises(TypeError, match="fn -> closure variable 'lock' -> a lock"):
        small_check(lambda x: lock and x, X, expect=same)
    with pytest.raises(TypeError, match=r"input 1 -> item 'hook'.*no shared library exports"):
        small_check(same, X, {"hook": callback}, expect=same)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "tensorflow"}, "unknown backend 'tensorflow'.*numpy"),
        ({"device": "cuda"}, "unknown numpy device 'cuda'.*cpu"),
        ({"tier": "real"}, "unknown tier.*mocked, physical"),
        ({"budget": "1MiB"}, "too small: the least is 64 MiB"),
        ({"budget": "lots"}, "write it like 512MiB"),
        ({"boundaries": []}, "no large size"),
        ({"boundaries": [-1]}, "above zero"),
        ({"mutates": [3]}, "positions run from 0 to 0"),
        ({"timeout": 0}, "above zero"),
        ({"rtol": -1}, "rtol must be"),
    ],
)
def test_bad_options(small_check, options, words):
    with pytest.raises(lt.UsageError, match=words):
        small_check(np.copy, X, expect=same, **options)


def test_n_must_be_in_an_input(small_check):
    with pytest.raises(lt.UsageError, match=r"lt\.N is in no input"):
        small_check(np.copy, lt.virtual((9,), "int8"), expect=same)


def test_an_unguarded_script_runs_once(python):
    done = python("""
        print("started")
        def double(x): return x * FACTOR
        FACTOR = 2
        lt.check(double, lt.virtual((lt.N,), "int8"), expect=lambda x: x + x, boundaries=[2**16])
    """)
    assert done.stdout == "started\n"


def test_a_busy_worker_dies_with_its_caller(python, tmp_path):
    python(
        """
        import os, itertools
        caller = os.getpid()
        def kernel(x):
            open("worker", "w").write(str(os.getpid()))
            os.kill(caller, 9)
            sum(itertools.count())  # holds the interpreter's lock for good
        lt.check(kernel, lt.virtual((lt.N,), "int8"), expect=lambda x: x)
        """,
        check=False,
    )
    pid, deadline = int((tmp_path / "worker").read_text()), time.monotonic() + 10
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_crash_shows_the_native_stack(outcome_of, tmp_path):
    source, library = tmp_path / "faulty.c", tmp_path / "libfaulty.so"
    source.write_text(
        "void store(char *p) { *p = 1; }\n"
        "void kernel(long n) { if (n > 65536) store(0); }\n"
        "void give_up(long n) { if (n > 65536) __builtin_abort(); }\n"
    )
    subprocess.run(["cc", "-O0", "-shared", "-fPIC", source, "-o", library], check=True)
    faulty = ctypes.CDLL(str(library))
    for name, frames in (
        ("kernel", r"#0 store in libfaulty.so\n +#1 kernel in libfaulty.so"),
        ("give_up", r"abort in libc.*\n +#\d give_up in libfaulty.so"),
    ):
        call = getattr(faulty, name)
        outcome = outcome_of(lambda x, call=call: (call(x.size), x)[1], X, expect=same)
        assert outcome.verdict == "crashed"
        assert re.search(frames, outcome.diagnosis), outcome.diagnosis
        assert "in <lambda>" in outcome.diagnosis


@pytest.mark.parametrize(
    ("fn", "inputs", "options", "words"),
    [
        (
            lambda x: np.float32(x.size - 1),
            [X],
            {"expect": lambda x: x.size - 1, "boundaries": [2**31]},
            "float32",
        ),
        (
            lambda n: np.ones(n % 2**16, "i1"),
            [lt.N],
            {"expect": lambda n: 1},
            "length truncated to 16 bits",
        ),
        (
            lambda x: x[: x.size * (x.size < 2**15)] * 0,
            [X],
            {"expect": lambda x: 0},
            "its shape is only (0,)",
        ),
        (lambda x: x[: x.size % 2**16], [X], {"expect": same}, "length truncated to 16 bits"),
        (
            lambda a, b: a + (b if a.size < 2**15 else a),
            [X, lt.virtual((lt.N,), "int8", seed=0)],
            {"expect": np.add},
            "first wrong element",
        ),
    ],
    ids=["count", "scalar", "empty", "shape", "seeds"],
)
def test_lenient_expectations_still_catch_faults(outcome_of, fn, inputs, options, words):
    outcome = outcome_of(fn, *inputs, **options)
    assert outcome.verdict == "wrong"
    assert words in outcome.diagnosis


@pytest.mark.parametrize("parent", [lt.virtual((lt.N, 2), "int8"), lt.empty((lt.N, 2), "int8")])
def test_the_rest_of_a_written_views_parent_must_not_change(outcome_of, parent):
    def kernel(column):
        column[:] = 1
        if column.size > 2**15:
            ctypes.memset(column.ctypes.data + 1, 2, 1)

    outcome = outcome_of(
        kernel, parent[:, 0], mutates=[0], expect=lambda column: 1, boundaries=[2**13, 2**16]
    )
    assert [size.label for size in outcome.sizes if size.verdict != "passed"] == ["past 2^16"]
    assert "the parent of input 0 was changed: first wrong element at (0, 1)" in outcome.diagnosis


def test_a_pass_that_a_wrap_would_earn_too_is_warned_of(small_check):
    with pytest.warns(lt.WeakCheckWarning, match="would also pass if reads wrapped at 2\\^16"):
        small_check(np.max, X.updated(5, 127), expect=np.max)
    with pytest.warns(lt.WeakCheckWarning, match="read as zero"):
        small_check(np.sum, X.updated(slice(2**16, None), 0).updated(5, 99), expect=np.sum)
    assert not small_check(np.max, X, expect=np.max).sizes[-1].note


def test_derived_arrays_count_against_the_budget(outcome_of):
    large = lt.derived(lambda n: np.ones(n, "int8"))
    outcome = outcome_of(
        lambda x, _: x, X, large, expect=lambda x, _: x, boundaries=[2**28], budget="128MiB"
    )
    assert outcome.verdict == "no_room"


def test_an_endless_loop_that_only_pages_is_a_timeout(outcome_of):
    def kernel(x):
        while (top := x[::65536].max()) and x.size > 2**29:
            pass
        return top

    outcome = outcome_of(
        kernel, X, expect=lambda x: x[::65536].max(), boundaries=[2**28, 2**29], timeout=1
    )
    assert outcome.verdict == "timeout"


def test_one_kernels_settings_do_not_reach_the_next(small_check):
    def meddle(x):
        os.chdir("/")
        os.environ["MEDDLED"] = "1"
        np.seterr(all="raise")
        return x

    def look(x, folder):
        assert (os.getcwd(), os.environ.get("MEDDLED"), np.geterr()["divide"]) == (
            folder,
            None,
            "warn",
        )
        return x

    small_check(meddle, X, expect=same)
    assert small_check(look, X, os.getcwd(), expect=lambda x, _: x).verdict == "passed"


@pytest.mark.parametrize(("chosen", "policy"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_openmp_threads_do_not_spin_unless_asked(small_check, monkeypatch, chosen, policy):
    def kernel(x):
        assert os.environ.get("OMP_WAIT_POLICY") == policy
        return x

    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if chosen:
        monkeypatch.setenv("OMP_WAIT_POLICY", chosen)
    assert small_check(kernel, X, expect=same).verdict == "passed"


def test_dense_views_keep_their_layout_and_scratch_buffers_are_no_outputs(small_check):
    def kernel(x, whole, odd, work):
        assert (odd.strides, np.shares_memory(whole, odd), odd[1]) == ((16,), True, 3)
        return x

    whole = np.arange(8)
    inputs = (X, whole, whole[1::2], lt.empty((lt.N,), "int8"))
    assert small_check(kernel, *inputs, scratch=[3], expect=lambda x, *_: x).verdict == "passed"


def _nearly_constant(x):
    """Rows differ in this by less than the tolerance of float16."""
    return (100 + x[:, 0].astype("f4") / 8).astype("f2")


def test_a_wrap_within_tolerance_is_still_a_failure(outcome_of):
    def faulty(x):
        return _nearly_constant(np.resize(x.reshape(-1)[: 2**16], x.shape))

    rows = lt.virtual((lt.N, 8), "float16", lt.uniform(-2, 2))
    outcome = outcome_of(faulty, rows)
    assert outcome.verdict == "wrong"
    assert outcome.cause.startswith("reads wrap at 2^16")
    assert outcome_of(_nearly_constant, rows).verdict == "passed"


def test_a_large_output_that_ignores_its_input_is_warned_of(small_check):
    with pytest.warns(lt.WeakCheckWarning, match="would also pass"):
        small_check(lambda x: x * np.nan, lt.virtual((lt.N, 8), "float32"))


def test_verify_must_give_one_truth_value(outcome_of):
    outcome = outcome_of(np.negative, X, verify=lambda outputs, inputs: (False, "message"))
    assert outcome.verdict == "error"
    assert "not one truth value" in outcome.diagnosis


def test_a_late_dependence_on_position_is_pointed_out(outcome_of):
    outcome = outcome_of(lambda x: x + (np.arange(len(x)) // 256 % 2).astype(x.dtype), X)
    assert "If a row depends on its position" in outcome.diagnosis


def test_a_misspelt_keyword_is_named():
    with pytest.raises(TypeError, match="Did you mean 'boundaries'"):
        lt.check(np.negative, X, boundary=[2**16])

"""What a call touched, or left untouched, fails it where no value can."""

import ctypes
import subprocess

import numpy as np
import pytest

import largetensor as lt

X = lt.virtual((lt.N,), "int8")
LARGE = [2**29]  # the pager sees chunks of 2 MiB


def anything(outputs, inputs):
    return None


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize("is_given", [True, False], ids=["lt.empty", "returned"])
@pytest.mark.parametrize("kept", [0, 2**16, -1])
def test_verify_fails_an_output_that_was_never_written(outcome_of, dtype, is_given, kept):
    def kernel(x, *given):
        (out,) = given or [np.empty_like(x)]
        stop = kept if x.size > 2**16 else None
        out[:stop] = abs(x[:stop])
        return out

    inputs = [lt.virtual((lt.N,), dtype), *[lt.empty((lt.N,), dtype)] * is_given]
    outcome = outcome_of(kernel, *inputs, verify=anything, boundaries=[2**16])
    assert outcome.verdict == "wrong"
    assert "never written" in outcome.cause


def test_so_it_does_when_small(outcome_of):
    outcome = outcome_of(lambda x, out: None, X, lt.empty((lt.N,), "int8"), verify=anything)
    assert outcome.verdict == "error"
    assert "list it in `scratch`" in outcome.diagnosis


def with_room_to_spare(x):
    out, chosen = np.empty_like(x), x[x > 0]
    out[: chosen.size] = chosen
    return out, chosen.size


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: np.full_like(x, 0x7D),
        lambda x: np.full_like(x, 0x7D * (x.size > 1000)),
        lambda x: np.random.default_rng().integers(120, 128, x.size, np.int8),
        with_room_to_spare,
    ],
)
def test_an_output_may_look_like_poison_or_have_room_to_spare(small_check, kernel):
    small_check(kernel, X, verify=anything)


def test_a_spare_slot_may_exist_only_at_aligned_sizes(small_check):
    def pack(x, out):
        out[: -(-x.size // 8)] = np.packbits(x)

    out = lt.empty((lt.N // 8 + 1,), "uint8")
    small_check(pack, lt.virtual((lt.N,), "bool"), out, verify=anything)


def test_an_aligned_path_may_read_nothing(small_check):
    small_check(
        lambda x: np.append(x, [0] * (-x.size % 16)) if x.size % 16 else x, X, verify=anything
    )


def wrapped_reads(x):
    return np.concatenate((x[: LARGE[0]], x[: max(0, x.size - LARGE[0])]))


def truncated_length(x):
    return x[: x.size % LARGE[0]].max(initial=0)


def stops_writing(x):
    x[: LARGE[0]] += 1


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        (wrapped_reads, {}, "input 0 never read past 2^29 elements"),
        (truncated_length, {"n": [2**29 + 2**27]}, "length truncated: input 0 never read past"),
        (stops_writing, {"mutates": [0]}, "input 0 never written past 2^29 elements"),
    ],
)
def test_a_tensor_that_is_left_at_a_boundary_fails_verify(outcome_of, kernel, options, cause):
    boundaries = [lt.under(LARGE[0])] if "n" in options else LARGE
    outcome = outcome_of(kernel, X, verify=anything, boundaries=boundaries, **options)
    assert outcome.verdict == "wrong"
    assert outcome.cause.startswith(cause)


def finds_the_mark(x):
    """The marks beside a boundary are the first values outside the period's."""
    most = abs(x[:64]).max()
    return any(abs(x[i : i + 2**20]).max() > most for i in range(0, x.size, 2**20))


@pytest.mark.parametrize("kernel", [finds_the_mark, lambda x: -x[: x.size // 2], lambda x: x[0]])
def test_a_kernel_may_stop_early_or_read_a_part(small_check, kernel):
    small_check(kernel, X, verify=anything, boundaries=[2**28, 2**29])


def test_an_unread_part_gets_the_extremes(outcome_of):
    def kernel(x):
        """Only its path for ragged sizes loses the main loop's tail."""
        return max(x[: LARGE[0]].max(), x[-3:].max()) if x.size % 4 else x.max()

    assert outcome_of(kernel, X, expect=np.max, boundaries=LARGE).verdict == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "width"), [("int8", 128256), ("float32", 50257)])
def test_an_endless_loop_is_a_timeout_however_sparsely_it_reads(tmp_path, dtype, width):
    source = f"""
    #include <stdint.h>
    void walk(volatile {"int8_t" if dtype == "int8" else "float"} *x, int64_t size) {{
        for (uint32_t offset = 0; offset < size; offset += {width}) x[offset];
    }}"""
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "walk.so"]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(str(tmp_path / "walk.so"))

    def walk(x):
        library.walk(ctypes.c_void_p(x.ctypes.data), ctypes.c_int64(x.size))

    with pytest.raises(lt.CheckFailed) as caught:
        lt.check(walk, lt.virtual((lt.N, width), dtype), verify=anything, boundaries=[2**32])
    assert caught.value.outcome.verdict == "timeout"
    assert caught.value.outcome.cause.endswith("its offset wraps at 2^32 elements")

"""What a stand-alone script can spell, what it checks, and why there may be none."""

import collections
import ctypes
import functools
import math

import numpy as np
import pytest
import small_checks
from small_checks import SMALL, outcome_of

import largetensor as lt
from largetensor.api.keywords import case_of
from largetensor.backends import get_backend
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.dump import write_dump
from largetensor.engine.repro.namespace import Namespace
from largetensor.engine.repro.reproduction import reproduction
from largetensor.model.laws import move
from largetensor.model.outcome import SizeOutcome
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

pytestmark = pytest.mark.usefixtures("in_process")

X, FLOATS = lt.virtual((lt.N,), "int8"), lt.virtual((lt.N,), "float32")


def rebuilt(value):
    names, variables = Namespace(), {}
    expression = names.to_source(value)
    exec("\n".join([*names.imports, *names.functions, *names.assignments]), variables)
    return eval(expression, variables)


def main_of(script):
    variables = {"__name__": "script"}
    exec(script, variables)
    return variables["main"]


def fields_of(fn, *inputs, backward=False, **options):
    options = {"boundaries": SMALL, **options}
    outcome = outcome_of(fn, *inputs, backward=backward, **options)
    return reproduction(case_of(fn, *inputs, backward=backward, **options), outcome)


@pytest.mark.parametrize(
    "value",
    [np.uint64(2**64 - 1), np.dtype("int16"), slice(1, None, -2), len, math.floor, np.add],
    ids=repr,
)
def test_a_value_is_rebuilt(value):
    assert (type(rebuilt(value)), rebuilt(value)) == (type(value), value)


def test_a_narrow_float_brings_the_import_that_names_it():
    dtype = lt.virtual((), "bfloat16").dtype
    for value in (dtype, dtype.type(1.5), np.full(1, 1.5, dtype)):
        names = Namespace()
        names.to_source(value)
        assert "import ml_dtypes" in names.imports
        assert rebuilt(value) == value


def test_partials_and_lambdas_that_share_a_line_are_rebuilt():
    assert rebuilt(functools.partial(np.clip, a_min=0, a_max=2))(5) == 2
    if hasattr(rebuilt.__code__, "co_positions"):
        assert [each(5) for each in rebuilt([lambda x: x + 1, lambda x: x * 3])] == [6, 15]


@pytest.mark.slow
def test_the_objects_of_a_library_are_rebuilt():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    assert rebuilt(torch.int16) is torch.int16
    assert rebuilt(jax.jit(lambda x: x + 2))(1) == 3


def test_an_image_and_its_flattening_are_rebuilt():
    image = lt.virtual((70, 3, 224, 224), "int8")
    for x in (image, Virtual(move.flatten(image.tensor))):
        np.testing.assert_array_equal(rebuilt(x), x.dense(), strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((lt.N, 3, 224, 224), "float32"),
        ((8, lt.N, 12, 80), "int8"),
        ((lt.N, 3, 16, 224, 224), "int8"),
        ((lt.N, 32, 128, 128), "float16"),
    ],
)
def test_the_script_of_an_image_fits_a_results_file(shape, dtype):
    case = case_of(np.add, lt.virtual(shape, dtype), lt.virtual(shape, dtype))
    n = 2**32 // math.prod(each for each in shape if isinstance(each, int)) + 3
    crash = lt.Outcome(lt.Verdict.CRASHED, sizes=[SizeOutcome("", n, 2**32, lt.Verdict.CRASHED)])
    assert "reproducer" in reproduction(case, crash)


def test_the_script_of_an_image_fails_until_the_fault_is_mended(capsys):
    def negated(x):
        out, count = np.zeros_like(x), x.size % 2097152
        out.reshape(-1)[:count] = -x.reshape(-1)[:count]
        return out

    images = lt.virtual((lt.N, 3, 224, 224), "int8")
    script = fields_of(negated, images, expect=lambda x: -x, boundaries=[2**21])["reproducer"]
    with pytest.raises(SystemExit, match="wrong at"):
        main_of(script)()
    main_of(script.replace("% 2097152", "% 2**32"))()
    assert capsys.readouterr().out == "correct\n"


@pytest.mark.parametrize("dtype", ["float32", ">i2", "bool", "bfloat16"])
def test_a_table_of_weights_is_packed(dtype):
    table = lt.virtual((200, 512), "float32").dense().T.astype(dtype)
    np.testing.assert_array_equal(rebuilt(table), table)
    names = Namespace()
    names.to_source(table)
    assert len(names.assignments[0]) < 2**13


def counts_calls():
    global CALLS
    CALLS = 1


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Virtual(Tensor.from_array(np.random.default_rng(0).random(2**18))), "even if compressed"),
        (np.broadcast_to(1, 2**25 + 1), "33,554,433 literal values"),
        (np.array(["text"]), "dtype <U4 has no literal"),
        (counts_calls, "counts_calls assigns to variables outside itself"),
        (lambda x, weight=np.ones(3): x, "has an array as a default"),  # noqa: B008
        (small_checks, "the module small_checks, which a script cannot import"),
        (ctypes.CFUNCTYPE(None)(print), "which has no source"),
        (collections.deque(), "a deque, which has no literal"),
    ],
)
def test_what_cannot_be_spelled_is_named(value, words):
    with pytest.raises(NotPortable, match=words):
        Namespace().to_source(value)


def into_buffer(x, out):
    out[:] = x
    out[-1] += len(x) > 4096


def beside_buffer(x, out):
    out[:] = x
    return out, x + np.int8(len(x) > 4096)


def beyond_view(column):
    np.lib.stride_tricks.as_strided(column, (2,), (1,))[1] += 2 * len(column) > 4096
    return column.copy()


@pytest.mark.parametrize(
    ("fn", "inputs", "expect", "words"),
    [
        (into_buffer, [X, lt.empty((lt.N,), "int8")], lambda x, _: x, "wrong at"),
        (beside_buffer, [X, lt.empty((lt.N,), "int8")], lambda x, _: (x, x), r"wrong at \(0,\)"),
        (beyond_view, [lt.virtual((lt.N, 2), "int8")[:, 0]], lambda x: x, r"wrong at \(0, 1\)"),
        (lambda x: (x > 0) ^ (len(x) > 4096), [X], lambda y: y > 0, "wrong at"),
        (lambda x: x * (0 if len(x) > 4096 else np.nan), [FLOATS], lambda y: y * np.nan, "nan"),
        (lambda x: x.astype("i2" if len(x) > 4096 else "i1"), [X], lambda y: y, "wrong dtype"),
        (lambda x: x[: len(x) - (len(x) > 4096)], [X], lambda y: y, "wrong shape"),
    ],
    ids=["buffer", "beside a buffer", "parent", "bool", "nan", "dtype", "shape"],
)
def test_a_script_fails_until_the_fault_is_mended(fn, inputs, expect, words, capsys):
    script = fields_of(fn, *inputs, expect=expect)["reproducer"]
    with pytest.raises(SystemExit, match=words):
        main_of(script)()
    main_of(script.replace("> 4096", "> 2**20"))()
    assert capsys.readouterr().out == "correct\n"


def test_a_script_accepts_the_refusal_that_the_check_did():
    def careless(x):
        if len(x) > 4096:
            raise KeyError
        return x

    script = fields_of(careless, X, expect=lambda x: x, raises=OverflowError)["reproducer"]
    with pytest.raises(KeyError):
        main_of(script)()
    assert main_of(script.replace("raise KeyError", "raise OverflowError"))() is None


def halved_gradient(x):
    return x * 2 if len(x) <= 4096 else x + x.detach()


def test_a_wrong_gradient_is_rebuilt_from_its_result(capsys):
    pytest.importorskip("torch")
    script = fields_of(halved_gradient, FLOATS, backend="torch", backward=True)["reproducer"]
    with pytest.raises(SystemExit, match="wrong at"):
        main_of(script)()
    main_of(script.replace("<= 4096", "<= 2**20"))()
    assert capsys.readouterr().out == "correct\n"


@pytest.mark.slow
def test_a_gradient_through_a_changed_input_has_no_script():
    pytest.importorskip("torch")

    def in_place(x):
        x.add_(x.clone() if len(x) <= 4096 else x.detach().clone())

    fields = fields_of(in_place, FLOATS, mutates=[0], backend="torch", backward=True)
    assert fields["no_reproducer"] == "a script can differentiate only what a function returns"


@pytest.mark.parametrize(
    ("fn", "more", "options", "words"),
    [
        (np.negative, [], {"expect": lambda x: x}, "it failed at no large size"),
        (np.copy, [], {"verify": lambda _, x: len(x[0]) < 4096}, "no wrong element to check"),
        (
            lambda x, _: x[:4096],
            [np.random.default_rng(0).random(8_000)],
            {"expect": lambda x, _: x},
            "longer than 64 KiB",
        ),
    ],
)
def test_a_failure_without_a_script_says_why(fn, more, options, words):
    assert words in fields_of(fn, X, *more, **options)["no_reproducer"]


def test_a_backend_may_have_no_scripts(monkeypatch):
    crash = lt.Outcome(lt.Verdict.CRASHED, sizes=[SizeOutcome("", 9, 9, lt.Verdict.CRASHED)])
    monkeypatch.setattr(type(get_backend("numpy")), "spelling", lambda *_: None)
    assert "has no `spelling`" in reproduction(case_of(abs, X), crash)["no_reproducer"]


def test_a_pass_leaves_nothing(tmp_path):
    case, outcome = case_of(abs, X), outcome_of(abs, X, boundaries=SMALL)
    assert (reproduction(case, outcome), write_dump(case, outcome, tmp_path)) == ({}, "")
    assert not any(tmp_path.iterdir())

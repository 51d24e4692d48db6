"""The pattern that a kernel gets when its reads go all over a tensor of wide rows."""

import random

import numpy as np
import pytest
from sampling import mostly_slow
from small_checks import outcome_of

import largetensor as lt
from largetensor.api.keywords import case_of
from largetensor.engine.pipeline import run_case
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.values import changes as how
from largetensor.engine.values.changes import FLAT_PERIOD, MOVED_INWARD, with_changes
from largetensor.memory.system import is_portable
from largetensor.model.outcome import ValueChange
from largetensor.model.runs import fill

N, LIMIT = lt.N, 2**16
CHANGES = [
    ValueChange(how.SCALED, "4"),
    ValueChange(how.LATE_SCALED, "4"),
    ValueChange(how.HEAD, "0"),
    ValueChange(how.LONE, how.HIGH),
    ValueChange(how.HALVES[1], "0"),
]
only_paged = pytest.mark.skipif(is_portable(), reason="the portable core only pages")


def wrapped(x):
    return x.ravel()[np.arange(x.size) % LIMIT].reshape(x.shape)


@pytest.mark.parametrize("seed", range(24))
def test_its_stream_its_groups_and_its_elements_agree_under_any_changes(seed):
    draw = random.Random(seed)
    shape = [draw.choice([3, 9, 20, 35]) for _ in range(draw.randint(1, 3))]
    shape.insert(draw.randint(0, len(shape)), N)
    changes = [FLAT_PERIOD, *draw.sample(CHANGES, seed % 3), *[MOVED_INWARD] * (seed % 2)]
    case = case_of(abs, lt.virtual(tuple(shape), "int32"), boundaries=[2**9])
    (x,), _ = with_changes(case, changes).resolved(draw.choice([20, 261])).arguments
    tensor, places = x.tensor, np.ix_(*map(np.arange, x.shape))
    elements, streamed = tensor._evaluate(places), np.empty(x.shape, x.dtype)
    fill(streamed, tensor)
    assert np.array_equal(streamed, elements)
    assert np.array_equal(tensor.dense(), elements)
    assert tensor.same_stream.cells < 3000
    if tensor.groups:
        assert np.array_equal(tensor.group_values()[tensor.groups.of(places)], elements)


KERNELS = {
    "transposed": (lambda x: x.T.copy(), {"expect": lambda x: x.T}),
    "the largest of each row": (lambda x: x.max(-1), {}),
    "the largest of each column": (lambda x: x.max(0), {"combine": "max"}),
    "the total of each column": (lambda x: x.sum(0), {"combine": "sum"}),
    "where each column is largest": (lambda x: x.argmax(0), {"expect": lambda x: x.argmax(0)}),
    "not zero": (lambda x: x != 0, {}),
}


@pytest.mark.parametrize("shape", [(N, 101), (N, 5, 67)], ids=["rows", "planes"])
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.usefixtures("in_process")
def test_it_hides_no_wrap(name, shape):
    kernel, options = KERNELS[name]

    def verdict_of(fn):
        case = case_of(fn, lt.virtual(shape, "int16"), boundaries=[LIMIT], **options)
        return run_case(with_changes(case, [FLAT_PERIOD])).verdict

    assert verdict_of(kernel) == "passed"
    assert verdict_of(lambda x: kernel(wrapped(x))) == "wrong"


def by_columns(x, limit=2**40):
    rows = np.arange(len(x)) % (limit // x[0].size)
    return np.stack([x[rows, ..., j] for j in range(0, x.shape[-1], 16)])


def columns(x):
    return np.moveaxis(x[..., ::16], -1, 0)


@only_paged
@pytest.mark.parametrize("row", mostly_slow([[5003], [50257], [5, 3001]]), ids=str)
def test_wide_rows_can_be_read_by_columns(row):
    x = lt.virtual((N, *row), "int8")
    outcome = lt.check(by_columns, x, expect=columns, n=[2**28 // np.prod(row)], budget="128MiB")
    assert outcome.sizes[-1].changes[0] == FLAT_PERIOD


@only_paged
def test_a_fault_in_such_reads_has_a_script_with_the_same_inputs():
    def kernel(x):
        return by_columns(x, 2**27)

    x = lt.virtual((N, 5003), "int8")
    case = case_of(kernel, x, expect=columns, n=[2**28 // 5003], budget="128MiB")
    outcome = run_case(case)
    assert outcome.verdict == "wrong"
    assert "the ends of most rows were left unmarked" in outcome.diagnosis
    text, faulty, mended = reproduction(case, outcome)["reproducer"], {"__name__": ""}, {}
    exec(text, faulty)
    with pytest.raises(SystemExit, match="wrong at"):
        faulty["main"]()
    exec(text.replace("2 ** 27", "2 ** 40"), mended)
    mended["main"]()


@only_paged
@pytest.mark.slow
def test_an_expectation_that_needs_the_marks_keeps_them():
    def kernel(x):
        return by_columns(x), np.abs(x[:2]).argmax(1) >= x.shape[1] - 2

    x = lt.virtual((N, 5003), "int8")
    outcome = outcome_of(
        kernel, x, expect=lambda x: (columns(x), True), n=[2**28 // 5003], budget="128MiB"
    )
    assert outcome.verdict in ("passed", "no_room")
    assert FLAT_PERIOD not in outcome.sizes[-1].changes

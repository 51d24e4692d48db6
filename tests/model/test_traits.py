"""Tensors of many axes: their groups and tilings give what the plain function does."""

import math

import numpy as np
import pytest

import largetensor as lt
from largetensor.memory import mocked
from largetensor.model import faults, tensor, tiling
from largetensor.model.laws import elementwise, move, order, other_values, weighted
from largetensor.model.runs import plain_runs
from largetensor.model.sources import Setting, patterned
from largetensor.model.tensor import cell_limit


def drawn(seed):
    rng = np.random.default_rng(seed)
    while True:
        shape = tuple(rng.choice([1, 2, 3, 7, 33, 40, 64, 97], rng.integers(3, 6)).tolist())
        if 10_000 < math.prod(shape) < 200_000:
            return shape


def source(shape, seed=0, pattern=None, dtype="int16"):
    return patterned(Setting(29, seed, (2**12, 2**13)), shape, np.dtype(dtype), pattern)


def listed(length):
    return np.random.default_rng(length).integers(-length, length, min(9 * length, 600))


def ungrouped(x):
    return x._evaluate(np.ix_(*map(np.arange, x.shape)))


LAWS = {
    "pattern": lambda x: x,
    "mask": lambda x: source(x.shape, 1, lt.mask(0.3), "bool"),
    "broadcast": lambda x: elementwise.apply(np.subtract, x, source(x.shape[-2:], 1)),
    "dense operand": lambda x: elementwise.apply(np.add, x, np.arange(x.shape[-1])),
    "transposed": lambda x: move.transpose(x, (*range(1, x.ndim), 0)),
    "sliced": lambda x: move.index(x, np.s_[::-1, ..., None, ::2]),
    "gathered": lambda x: move.index(x, np.s_[:, [0, -1, 0], ..., -1]),
    "picked": lambda x: move.pick(x, source(x.shape[:-1], 1), mode="wrap"),
    "padded": lambda x: move.pad(x, [(1, 2)] * x.ndim, 5),
    "centred": lambda x: elementwise.apply(np.subtract, x, weighted.maximum(x, 1, True)),
    "inward": other_values.inward,
    "half filled": lambda x: other_values.half_filled(x, np.array(0, x.dtype), 0),
    "lone": lambda x: other_values.blended(x, source(x.shape, 1), faults.Parts.is_last),
    "main loop wraps": lambda x: faults.main_loop_wraps(x, 2**13),
    "remainder wraps": lambda x: faults.remainder_wraps(x, 2**13),
    "listed": lambda x: move.index(x, move.along(int(np.argmin(x.shape)), listed(min(x.shape)))),
    "listed rows": lambda x: move.index(source((x.shape[0] + 500, 70)), listed(500)),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("law", LAWS)
def test_the_members_of_a_group_hold_one_value(law, seed, monkeypatch):
    monkeypatch.setattr(tensor, "MOST_UNGROUPED_CELLS", math.inf)
    x = LAWS[law](source(drawn(seed)))
    groups, dense = x.groups, ungrouped(x)
    numbers = groups.of(np.ix_(*map(np.arange, x.shape)))
    assert np.array_equal(x.group_values()[numbers], dense)
    assert np.array_equal(groups.counts, np.bincount(numbers.ravel()))
    firsts = np.unique(numbers, return_index=True)[1]
    assert np.array_equal(tensor.ravel(groups.firsts, x.shape), firsts)


@pytest.mark.parametrize("seed", range(4, 10))
def test_reductions_by_groups_match_numpy(seed, monkeypatch):
    dense = ungrouped(source(drawn(seed)))
    monkeypatch.setattr(tensor, "MOST_UNGROUPED_CELLS", 0)
    monkeypatch.setattr(weighted, "_MOST_UNGROUPED_CLASSES", 0)
    x = source(dense.shape)
    assert np.array_equal(x.dense(), dense)
    for axes in (None, (0, 2), tuple(range(1, x.ndim))):
        assert np.array_equal(weighted.total(x, axes).dense(), dense.sum(axes))
        assert np.array_equal(weighted.minimum(x, axes).dense(), dense.min(axes))
    assert weighted.argmax(elementwise.apply(np.remainder, x, 7)).dense() == (dense % 7).argmax()
    values, firsts, counts = np.unique(dense, return_index=True, return_counts=True)
    assert all(map(np.array_equal, order.tally(x), (values, counts, firsts)))


@pytest.mark.parametrize("axes", [6, 10])
def test_the_cost_does_not_multiply_with_the_axes(axes):
    with cell_limit(2**12):
        x = lt.virtual((40,) * axes, "int8")
        assert (x * 0 + 1).sum() == x.size
        assert x.argmax() == x.size - 1


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("fault", [faults.wrapped, faults.without_tail])
def test_a_box_of_a_misread_tensor_has_its_values(seed, fault):
    draw, x = np.random.default_rng(seed), source(drawn(seed))
    limit = int(draw.integers(x.size // 5, x.size))
    flat, offsets = ungrouped(x).reshape(-1), np.arange(x.size)
    right = flat[offsets % limit] if fault is faults.wrapped else np.where(offsets < limit, flat, 0)
    for _ in range(10):
        ranges = [range(*sorted(draw.choice(n + 1, 2, replace=False))) for n in x.shape]
        assert np.array_equal(fault(x, limit).box(ranges), right.reshape(x.shape)[np.ix_(*ranges)])


@pytest.mark.parametrize("seed", range(10, 22))
def test_a_tiling_unfolds_to_its_tensor(seed, monkeypatch):
    for name, value in {
        "_LEAST_TENSOR": 0,
        "_CACHED_TILES": 2 ** (seed - 4),
        "_LONGEST_UNROLLED": 64,
        "_LEAST_NODE": 0,
    }.items():
        monkeypatch.setattr(tiling, name, value)
    x = list(LAWS.values())[seed % 4 * 4](source((33, *drawn(seed)[-3:])))
    dense = ungrouped(x)
    assert tiling.tiling_of(x)
    assert np.array_equal(mocked.place(x), dense)
    start, stop = x.size // 7, x.size - 11
    part = np.concatenate([run.values(0, run.length) for run in plain_runs(x, start, stop)])
    assert np.array_equal(part, dense.ravel()[start:stop])


@pytest.mark.parametrize("seed", range(3))
def test_groups_that_hold_the_same_share_a_long_tile(seed, monkeypatch):
    monkeypatch.setattr(tiling, "_CACHED_TILES", 2**19)
    monkeypatch.setattr(tiling, "MOST_TILES", 2**20)
    planes = source((33, 40 + seed, 31, 31), seed, dtype="float32")
    x = elementwise.apply(np.add, planes, np.zeros((planes.shape[1], 1, 1), "float32"))
    table = tiling.tiling_of(x).table
    assert table[2] == 31 * 31  # the first tile's length
    assert np.array_equal(mocked.place(x), ungrouped(x))

"""The search over ranges of programs, against trying every program and lane."""

import itertools
import random

import numpy as np
import pytest

from largetensor.backends.triton.addresses.search import PROGRAM_IDS, KernelEvent, Space, value_at
from largetensor.backends.triton.addresses.symbols import constant, less, symbol, variable

GRID, LANES, ITERATIONS = (37, 5, 1), 8, 6
LANE, ITERATION = variable("lane", 0, LANES), variable("iteration", 0)
VARIABLES = (*PROGRAM_IDS, ITERATION, LANE)
POINTS = np.array(list(itertools.product(*map(range, (*GRID, ITERATIONS, LANES))))).T
SHORT = (-(2**11), 2**11 - 1)
PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "rem": np.fmod,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def drawn(rng, depth):
    """A formula, and its value at every point."""
    if not depth:
        if rng.random() < 0.3:
            number = rng.choice([-16, -3, 1, 7, 64, 100])
            return constant(number), np.full(POINTS.shape[1], number)
        i = rng.choice([0, 0, 1, 3, 4])
        return VARIABLES[i], POINTS[i]
    name = rng.choice([*PLAIN, "add", "mul", "select"])
    (a, x), (b, y) = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    if name == "select":
        return symbol("select", less(a, b), b, a), np.where(x < y, y, x)
    if name in ("div", "rem", "shl", "shr"):
        number = rng.randrange(1, 6)
        b, y = constant(number), number
    if name in ("add", "sub", "mul", "shl") and rng.random() < 0.7:
        return symbol(name, a, b, fits=SHORT), (PLAIN[name](x, y) - SHORT[0]) % 2**12 + SHORT[0]
    return symbol(name, a, b), PLAIN[name](x, y)


def drawn_access(seed):
    rng = random.Random(seed)
    (formula, values), (a, x), (b, y) = drawn(rng, 3), drawn(rng, 2), drawn(rng, 1)
    if seed % 2:  # a mask on the offset itself, as most kernels have
        a, x = formula, values
    address = symbol("add", formula, constant(2**40))
    event = KernelEvent(
        "write", address, (less(a, b),), ((ITERATION, constant(ITERATIONS)),), "", 1
    )
    return event, values + 2**40, x < y


@pytest.mark.parametrize("first_seed", [0, 100])
def test_the_search_finds_a_stray_address_just_when_there_is_one(first_seed):
    for seed in range(first_seed, first_seed + 100):
        event, addresses, mask = drawn_access(seed)
        highest = addresses[mask].max(initial=0)
        space = Space(event, GRID)
        assert not space.find(lambda found, _, at=highest: found[1] > at).point, seed
        if mask.any():
            point, _ = space.find(lambda found, _, at=highest: found[1] >= at)
            assert value_at(event.formula, point) == highest, seed


def test_every_writer_of_a_range_is_listed():
    for seed in range(100):
        event, addresses, mask = drawn_access(seed)
        start = random.Random(seed).choice(addresses)
        writers = Space(event, GRID).writers(np.array([[start, start + 3]]))
        used = event.formula.leaves | event.conditions[0].leaves
        for *index, iteration, _ in POINTS.T[mask & (addresses >= start) & (addresses < start + 3)]:
            # Of programs that all do the same, the last stands for the others.
            ids = zip(PROGRAM_IDS, index, GRID, strict=True)
            index = tuple(at if each in used else length - 1 for each, at, length in ids)
            assert iteration in writers.programs[index][0], seed

"""Block pointers and descriptors, whose addresses each release of Triton works out its own way."""

import numpy as np
import pytest
from packaging.version import Version
from test_simulated_gpu import ROWS, interpreted, tl, torch, triton

RELEASE = Version(triton.__version__).release


@triton.jit
def by_block_pointers(x, y, count, INDEX: tl.constexpr):
    start = tl.program_id(1).to(INDEX) * 1024 * 4096
    count = tl.minimum(count - tl.program_id(1) * 4096, 4096)
    at = tl.program_id(0) * 8
    source = tl.make_block_ptr(x + start, (count, 1024), (1024, 1), (at, 0), (8, 256), (1, 0))
    target = tl.make_block_ptr(y + start, (count, 1024), (1024, 1), (at, 0), (8, 256), (1, 0))
    for _ in range(4):
        tl.store(target, 2 * tl.load(source, boundary_check=(0,)), boundary_check=(0,))
        source = tl.advance(source, (0, 256))
        target = tl.advance(target, (0, 256))


@triton.jit
def by_descriptors(x, y, count, INDEX: tl.constexpr):
    start = tl.program_id(1).to(INDEX) * 1024 * 4096
    count = tl.minimum(count - tl.program_id(1) * 4096, 4096)
    at = tl.program_id(0) * 8
    source = tl.make_tensor_descriptor(x + start, [count, 1024], [1024, 1], [8, 256])
    target = tl.make_tensor_descriptor(y + start, [count, 1024], [1024, 1], [8, 256])
    for column in range(0, 1024, 256):
        target.store([at, column], 2 * source.load([at, column]))


KERNELS = {"block pointers": by_block_pointers, "descriptors": by_descriptors}
if RELEASE >= (3, 9):
    del KERNELS["block pointers"]
if RELEASE < (3, 4):
    del KERNELS["descriptors"]


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_the_twin_passes_and_the_overflow_is_named(kernel):
    def doubled(x, index):
        grid = triton.cdiv(min(len(x), 4096), 8), triton.cdiv(len(x), 4096)
        kernel[grid](x, y := torch.empty_like(x), len(x), getattr(tl, index))
        return y

    twin = interpreted(doubled, ROWS, "int64", expect=lambda x, _: 2 * x)
    assert twin.verdict == "passed", twin.diagnosis
    assert not twin.sizes[-1].note
    faulty = interpreted(doubled, ROWS, "int32", expect=lambda x, _: 2 * x)
    assert "`start = tl.program_id(1)" in faulty.cause, faulty.diagnosis


@triton.jit
def with_given_fillers(x, y):
    columns = tl.arange(0, 1024)
    at, total = tl.program_id(0).to(tl.int64) * 1024 + columns, 0.0
    for _ in tl.static_range(8):  # as branches, they would make more paths than are traced
        total += tl.load(x + at, mask=columns < 1000, other=columns)
    tl.store(y + tl.where(tl.program_id(0) == 1_234_567, -at, at), total)


def test_the_filler_of_a_masked_load_is_no_branch():
    def filled(x):
        with_given_fillers[(len(x),)](x, y := torch.empty_like(x))
        return y

    def expect(x):
        return 8 * np.where(np.arange(1024) < 1000, x, np.arange(1024, dtype=x.dtype))

    small = interpreted(filled, ROWS, expect=expect, boundaries=[], n=[100_000])
    assert small.verdict == "passed", small.diagnosis
    assert not small.sizes[-1].note
    assert "program (1234567, 0, 0)" in interpreted(filled, ROWS).diagnosis

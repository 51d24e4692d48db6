"""The examples in docs/examples, at real size: each at the one boundary that shows its fault."""

import runpy
from pathlib import Path
from typing import NamedTuple

import pytest

import largetensor as lt

DOCS = Path(__file__).parents[2] / "docs"


class Example(NamedTuple):
    file: str
    kernel: str
    boundary: int
    verdict: str
    cause: str  # empty where no known fault fits, so that none may be named
    needs: str = "numpy"


EXAMPLES = [
    Example("image_resize", "shrink", 2**31, "crashed", "access 2^31 elements below input 0"),
    Example("numba_relu", "relu", 2**31, "wrong", "negative when truncated", "numba"),
    Example("cross_entropy", "cross_entropy", 2**31, "wrong", "never read past 2^31", "torch"),
    Example("paged_cache", "write", 2**32, "wrong", "writes wrap at 2^32 elements"),
    Example("ragged_rows", "find_peaks", 2**32, "wrong", "reads wrap at 2^32 elements"),
    Example("expert_routing", "route", 2**32, "wrong", "reads wrap at 2^32 elements"),
    Example("block_quantisation", "round_trip", 2**30, "wrong", "2^30 elements (2^32 bytes)"),
    Example("jax_padding", "zero_padding", 2**31, "wrong", "", "jax"),
]


def loaded(example):
    pytest.importorskip(example.needs)
    return runpy.run_path(str(DOCS / "examples" / f"{example.file}.py"))


def as_parameter(example):
    is_slow = example.file in ("cross_entropy", "expert_routing", "block_quantisation")
    return pytest.param(example, id=example.file, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("example", [as_parameter(example) for example in EXAMPLES])
def test_the_kernel_passes_and_its_twin_is_caught(example):
    names = loaded(example)
    check, options = names["check"], {"boundaries": [example.boundary], "strict": True}
    assert check(names[example.kernel], **options).sizes[-1].elements > example.boundary

    with pytest.raises(lt.CheckFailed) as failure:
        check(names[f"faulty_{example.kernel}"], **options)
    outcome = failure.value.outcome
    assert [size.verdict for size in outcome.sizes] == ["passed", example.verdict], failure.value
    assert example.cause in outcome.cause if example.cause else not outcome.cause, failure.value


def test_the_fused_loss_has_the_gradient_of_the_plain_one():
    torch = pytest.importorskip("torch")
    names = runpy.run_path(str(DOCS / "examples" / "cross_entropy.py"))
    logits = torch.randn(5, 37, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets = torch.tensor([0, 36, 4, 4, 19])
    fused, plain = (
        torch.autograd.grad(3 * names[loss](logits.clone(), targets), logits)
        for loss in ("cross_entropy", "plain_loss")
    )
    torch.testing.assert_close(fused, plain)


def test_every_example_is_run_and_listed():
    files = sorted(path.stem for path in DOCS.glob("examples/*.py"))
    assert files == sorted(example.file for example in EXAMPLES)
    page = (DOCS / "examples.md").read_text()
    assert [file for file in files if f"(examples/{file}.py)" not in page] == []

"""`lt.check_example` on Triton launchers, in the interpreter and at real size."""

import functools

import pytest
from small_checks import outcome_of

import largetensor as lt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

pytestmark = pytest.mark.slow
checked = functools.partial(outcome_of, check=lt.check_example, boundaries=[2**31])


@triton.jit
def move(source, target, n, HOW: tl.constexpr, IS_WIDE: tl.constexpr, BLOCK: tl.constexpr):
    program = tl.program_id(0)
    if IS_WIDE:
        program = program.to(tl.int64)
    i = program * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + (n - 1 - i if HOW == "reverse" else i), mask=i < n)
    tl.store(target + i, values * (i % 1000) if HOW == "by position" else values, mask=i < n)


def launch(x, how, is_wide):
    out = torch.empty_like(x)
    move[(triton.cdiv(len(x), 1024),)](x, out, len(x), how, is_wide, 1024)
    return out


@pytest.mark.parametrize(
    ("how", "verdict", "words"),
    [
        ("copy", "passed", "passed (row by row)"),
        ("reverse", "passed", "passed (reversed)"),
        ("by position", "unsupported", "ran without a fault, but has no oracle"),
    ],
)
def test_a_launcher_on_the_hosts_tensors_runs_in_the_interpreter(how, verdict, words):
    twin, faulty = (checked(launch, torch.randn(100), how, each) for each in (True, False))
    assert twin.verdict == verdict
    assert words in twin.diagnosis
    assert 'device="interpreter"' in twin.source
    assert faulty.verdict.is_size_bug
    assert "int32 overflow" in faulty.cause

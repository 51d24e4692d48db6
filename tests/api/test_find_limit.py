import numpy as np
import pytest

import largetensor as lt
from largetensor import cli

SMALL = [2**15, 2**16]
FLAT = lt.virtual((lt.N,), "int8")


def negation(fails):
    def kernel(x):
        out = -x
        if fails(x):
            out.flat[-1] += 1
        return out

    return kernel


def limit_of(fails, x=FLAT, **options):
    return lt.find_limit(
        negation(fails), x, **{"expect": np.negative, "boundaries": SMALL} | options
    )


@pytest.mark.parametrize(
    ("fails", "x", "n", "meaning"),
    [
        (lambda x: 2**15 <= x.size < 2**16, FLAT, 2**15, "2^15 elements of input 0"),
        (lambda x: x.size > 2**16, FLAT, 2**16 + 1, "2^16 + 1 elements of input 0"),
        (
            lambda x: 2**15 < x.nbytes < 2**16,
            lt.virtual((lt.N, 10), "float32"),
            820,
            "2^15 + 32 bytes of input 0",
        ),
    ],
)
def test_a_limit_at_a_boundary_is_exact_named_and_cheap(fails, x, n, meaning):
    limit = limit_of(fails, x)
    assert limit == n
    assert limit.meaning.startswith(f"fails from {meaning}")
    assert limit.meaning in limit.outcome.diagnosis
    assert len(limit.outcome.sizes[1:]) <= 12


def test_an_index_through_float32_fails_only_at_some_sizes_and_is_still_found():
    limit = lt.find_limit(
        lambda x: x[int(np.float32(len(x) - 1))], FLAT, expect=lambda x: x[-1], boundaries=[2**26]
    )
    assert (limit, limit.meaning) == (2**24 + 2, "fails from 2^24 + 2 elements of input 0")


def test_a_limit_elsewhere_is_bisected():
    limit = limit_of(lambda x: x.size >= 32_000)
    assert limit == 32_000
    assert limit.meaning == "fails from 32,000 elements of input 0, at no known boundary"


def test_an_output_can_be_what_passes_the_boundary_without_a_closed_form():
    def plain(x):
        return np.repeat(x[:, None], 16, axis=1)

    def widen(x):
        if 16 * len(x) >= 2**16:
            raise OverflowError
        return plain(x)

    limit = lt.find_limit(widen, FLAT, reference=plain, boundaries=SMALL)
    assert (limit, limit.meaning) == (2**12, "fails from 2^16 elements of output 0")
    assert limit.outcome.verdict == "refused"


def test_a_correct_kernel_has_no_limit():
    assert limit_of(lambda x: False) is None


def test_a_kernel_that_is_always_wrong_has_no_size_bug():
    with pytest.raises(lt.CheckFailed, match="no size bug"):
        limit_of(lambda x: True)


def test_no_room_is_a_skip(own_ledger):
    with pytest.raises(lt.CheckSkipped, match="the search stopped after N = ") as caught:
        limit_of(lambda x: False, boundaries=[2**32], tier="physical", max_memory="400MiB")
    assert caught.value.outcome.verdict == "no_room"


def test_the_command_line(tmp_path, monkeypatch, capsys):
    command = ["find-limit", "flip-flat", "--boundaries=2^15,2^16"]
    assert cli.main(command) == 0
    assert "flip-flat-int8-numpy: no limit up to N = " in capsys.readouterr().out
    (tmp_path / "sitecustomize.py").write_text(
        "import numpy as np\nnp.flip = lambda x, axis: x[: 2**16][::-1]\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert cli.main(command) == 1
    assert "fails from 2^16 + 1 elements of input 0" in capsys.readouterr().out
    assert cli.main(["find-limit", "flipp"]) == 2

"""The catalog's cases are right about NumPy, and the profiles choose them as documented."""

import dataclasses
import re
import time
from pathlib import Path

import numpy as np
import pytest
from catalog_cases import ENTRIES, case_of, parameters, selection
from sampling import mostly_slow

from largetensor.backends import get_backend
from largetensor.backends.operators.names import aliases
from largetensor.catalog import Trait, operators
from largetensor.catalog.profiles import variations
from largetensor.engine.pipeline import run_case
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.targets.trial import Trial
from largetensor.model.symbols import Under

IN_NUMPY = [
    entry
    for entry in ENTRIES
    if entry.op in get_backend("numpy").operators and Trait.MODEL not in entry.traits
]


def test_no_alias_is_an_operator_too():
    others = [name for op in operators() for name in aliases(op)]
    assert len({*others, *operators()}) == len(others) + len(operators())


def numpy_missorts_float16():
    """It does with AVX-512: see docs/findings.md."""
    values = np.sort(np.resize(np.arange(-16, 15, dtype="float16"), 20_000))
    return (values[1:] < values[:-1]).any()


@pytest.mark.parametrize("entry", parameters(IN_NUMPY))
@pytest.mark.parametrize(
    "part",
    [slice(None, None, 5), pytest.param(slice(None), marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_dtypes_pass_at_small_boundaries(entry, part):
    for seed, dtype in enumerate(entry.dtypes[part]):
        if dtype == "float16" and entry.op.startswith("unique") and numpy_missorts_float16():
            continue
        case = case_of(entry, dtype, tier="physical", boundaries="2^16", seed=seed)
        plan = plan_sizes(case)
        outcome = Trial(case, plan.control if entry.op == "pick" else plan.large[0]).run()
        assert outcome.verdict == "passed", f"{dtype}: {outcome.diagnosis}"


def test_broad_has_each_operator_once_and_full_has_no_case_twice():
    for op, entries in operators().items():
        (broad,) = (v for v in variations(entries, "broad") if v.entry.variant != "float_ramp")
        assert broad.boundaries == (2**31 if Trait.SLOW in broad.entry.traits else 2**32,)
        full = [(each.entry.variant, each.entry.dtype) for each in variations(entries, "full")]
        assert len(set(full)) == len(full), op


def test_full_meets_each_boundary_layout_and_dtype():
    full = {(v.entry.variant, v.entry.dtype): v for v in variations(operators()["exp"], "full")}
    changes = {variant.partition("+")[2] for variant, _ in full}
    layouts = {"transposed", "strided", "reversed", "broadcast", "wide_parent"}
    assert changes == {"", "limits", "out", "in_place", "one_thread", "gradients", *layouts}
    *counts, last = full["flat+limits", "float32"].boundaries
    assert (counts, isinstance(last, Under)) == ([2**24, 2**29, 2**30], True)  # 2^29 is in bytes
    assert full["flat", "float32"].boundaries == (2**31, 2**32)


def test_a_named_operator_runs_whatever_the_profile():
    assert [c.id for c in selection("ArcCos").cases] == ["acos-flat-float32-numpy"]
    assert [c.id for c in selection("exp-rows+strided").cases] == ["exp-rows+strided-float32-numpy"]


def test_what_mocked_memory_cannot_hold_says_why():
    chosen = selection("random_uniform")
    outcome = chosen.run(chosen.cases[0], "mocked")
    assert outcome.verdict == "no_room"
    assert "runs on the physical tier: random numbers never repeat" in outcome.diagnosis


def test_the_manuals_entry_point(cli, installed):
    page = (Path(__file__).parents[2] / "docs/reference/extending.md").read_text()
    section = page[page.index("## Adding operators") :]
    source, table = (
        re.search(f"```{k}\n(.*?)```", section, re.DOTALL)[1] for k in ("python", "toml")
    )
    environment = installed("my_operators", source, table)
    done = cli("run", "fabs", "--boundaries=2^16", "--profile=full", env=environment)
    assert done.returncode == 0, done.output
    assert "fabs-flat+strided" in cli("list", "fabs", "--profile=full", env=environment).stdout

    own_kernel = source.replace('"fabs"', '"mine"').replace(
        "traits=", "call=lambda _, x: abs(x), #"
    )
    done = cli("run", "mine", "--boundaries=2^16", env=installed("my_operators", own_kernel, table))
    assert done.returncode == 0, done.output
    done = cli("list", env=installed("my_operators", "ENTRIES = [1]", table))
    assert (done.returncode, "must be a list of" in done.output) == (2, True)


@pytest.mark.parametrize(("is_paced", "verdict"), [(True, "passed"), (False, "timeout")])
def test_a_slow_kernel_is_not_taken_for_one_that_hangs(is_paced, verdict):
    def slow(x):
        time.sleep(x.size / 2**24)
        return -x

    case = case_of(operators()["negative"][0], boundaries="2^24", timeout="0.6")
    assert run_case(dataclasses.replace(case, fn=slow, is_paced=is_paced)).verdict == verdict


@pytest.mark.slow
def test_a_kernel_too_slow_for_the_run_that_sets_its_pace_gets_more_time():
    def slow(x):
        time.sleep(2 if x.size > 2**22 else 0)
        return -x

    case = case_of(operators()["negative"][0], boundaries="2^24", timeout="0.6")
    assert run_case(dataclasses.replace(case, fn=slow, is_paced=True)).verdict == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(("is_paced", "verdict"), [(True, "passed"), (False, "timeout")])
def test_a_kernel_that_is_slow_only_when_large_gets_time_by_the_size_before(is_paced, verdict):
    def slow(x):
        time.sleep(x.size / 2**22 if x.size > 2**23 else 0)
        return -x

    case = case_of(operators()["negative"][0], boundaries="2^23,2^24", timeout="3")
    assert run_case(dataclasses.replace(case, fn=slow, is_paced=is_paced)).verdict == verdict


@pytest.mark.parametrize(
    ("is_paced", "wraps", "verdict"),
    mostly_slow([(True, True, "timeout"), (False, False, "timeout"), (True, False, "passed")], 2),
)
def test_a_kernel_that_still_reaches_new_memory_is_not_stopped(is_paced, wraps, verdict):
    def slow(x):
        out, start = np.empty_like(x), 0
        while start < x.size:
            np.negative(x[start : start + 2**23], out=out[start : start + 2**23])
            time.sleep(0.15 if x.size > 2**26 else 0)
            start = (start + 2**23) % (2**25 if wraps else 2**32)
        time.sleep(4 if x.size > 2**26 else 0)
        return out

    case = case_of(operators()["negative"][0], "int8", boundaries="2^27", timeout="1.5")
    outcome = run_case(dataclasses.replace(case, fn=slow, is_paced=is_paced))
    assert outcome.verdict == verdict
    if wraps:
        told = re.search(r"stopped after (\d+) s: .* new memory after (\d+) s", outcome.diagnosis)
        assert int(told[1]) > int(told[2]) + 2


def test_a_physical_timeout_claims_nothing_about_new_memory():
    def stuck(x):
        time.sleep(60 if x.size > 2**16 else 0)
        return -x

    case = case_of(operators()["negative"][0], tier="physical", boundaries="2^16", timeout="1")
    outcome = run_case(dataclasses.replace(case, fn=stuck, is_paced=True))
    assert (outcome.verdict, "new memory" in outcome.diagnosis) == ("timeout", False)


@pytest.mark.slow
def test_a_mean_that_rounds_beside_high_peaks_is_no_failure(cli):
    pytest.importorskip("torch")
    cases = "layer_norm-long_axis", "group_norm-long_axis"
    done = cli("run", *cases, "--backend=torch", "--boundaries=2^24", "--seed=1")
    assert (done.returncode, "2 passed" in done.output) == (0, True), done.output


@pytest.mark.parametrize(
    "name",
    mostly_slow(
        ["softmax-long_axis", "logsumexp-long_axis", "layer_norm-long_axis", "nansum-model_narrow"]
    ),
)
def test_sparse_inputs_show_a_wrap_in_a_main_loop(cli, name):
    pytest.importorskip("torch")
    done = cli("run", name, "--backend=torch", "--profile=full", "--boundaries=2^20", "--seed=1")
    assert (done.returncode, "weakly" in done.output) == (0, False), done.output


@pytest.mark.parametrize("op", ["zeros_like", "fill", "size"])
def test_an_operator_that_reads_no_values_does_not_pass_weakly(op):
    outcome = run_case(case_of(operators()[op][0], boundaries="2^17"))
    assert outcome.verdict == "passed"
    assert not any(size.note for size in outcome.sizes)


def test_a_length_summed_in_shares_of_the_largest_value_is_no_failure():
    def length(x):
        return x.max() * np.sqrt(np.cumsum(np.square(x / x.max()))[-1])

    (entry,) = (each for each in operators()["norm"] if each.variant == "long_axis_dense")
    outcome = run_case(dataclasses.replace(case_of(entry, boundaries="2^17"), fn=length))
    assert outcome.verdict == "passed", outcome.diagnosis

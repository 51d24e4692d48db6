import fnmatch
import json
import re
from pathlib import Path

import made_up
import pytest

from largetensor.catalog import known_failures, operators
from largetensor.catalog.cases import CaseName
from largetensor.catalog.judging import judge_failure, judge_pass
from largetensor.catalog.known_failures import Library
from largetensor.catalog.profiles import variations
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome, SizeOutcome, Verdict

ENTRY = '[[failure]]\ncases = "take-*"\nversions = ">=1.2,<2"\nreason = "It wraps."\n'


@pytest.fixture
def load(tmp_path):
    def read(content):
        path = tmp_path / "own.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return known_failures.load("none", [path])

    return read


def named(case_id):
    return CaseName(*case_id.split("-", 3))


def applies(entry, case_id, version, device, tier):
    library = Library("x", version, device)
    return entry.applies(named(case_id), tier, library, [library])


def test_an_entry_applies_by_case_version_device_and_tier(load):
    (entry,) = load(ENTRY + 'device = "cuda"\ntier = "physical"\n')
    where = ["take-flat-int8-x", "1.9.0rc1+cpu", "cuda:1", "physical"]
    assert applies(entry, *where)
    for i, other in enumerate(["pick-rows-int8-x", "2.0", "cpu", "mocked"]):
        assert not applies(entry, *where[:i], other, *where[i + 1 :])


@pytest.mark.parametrize(
    ("versions", "older", "seen", "carried"),
    [
        ("==2.13.*", "2.12.9", "2.13.0rc1", ["2.14.0.dev1", "3.0+cu130"]),
        ("==2.0.0b1", "2.0.0a9", "2.0.0b1", ["2.0.0", "2.1"]),
        ("~=0.10.1", "0.10.0", "0.10.7", ["0.11.2"]),
        ("==2.1.0+cpu", "2.0", "2.1.0+cpu", ["2.2+cpu"]),
    ],
)
def test_a_pin_carries_over_to_newer_releases(load, versions, older, seen, carried):
    (entry,) = load(ENTRY.replace(">=1.2,<2", versions) + 'library = "x"')
    assert not applies(entry, "take-flat-int8-x", older, "cpu", "mocked")
    for version in (seen, *carried):
        assert applies(entry, "take-flat-int8-x", version, "cpu", "mocked")
        assert entry.was_seen_on(version, "") == (version == seen)


def test_an_upper_bound_ends_a_pin_and_another_card_contradicts_nothing(load):
    (entry,) = load(
        ENTRY.replace(">=1.2,<2", "==1.2.*,<2")
        + 'library = "x"\ngpu = "H200, H100"\nconfirmed = "no"\n'
    )
    assert [applies(entry, "take-flat-int8-x", v, "cuda", "mocked") for v in ("1.9", "2")] == [
        True,
        False,
    ]
    cards = "NVIDIA H100 80GB HBM3", "NVIDIA A10"
    assert [entry.was_seen_on("1.2.3", card) for card in cards] == [True, False]
    assert entry.description == "It wraps. (unconfirmed)"


def test_a_pass_on_a_newer_release_is_a_fix_and_fails_nothing(cli, tmp_path):
    (tmp_path / "own.toml").write_text(ENTRY.replace(">=1.2,<2", "==1.2.*") + 'library = "numpy"')
    done = cli("run", "take-flat", "--known-failures=own.toml", "--strict", "--json=out.json")
    assert done.returncode == 0, done.output
    assert "fixed here, 1 case:\n  - take-flat-int8-numpy: It wraps." in done.output
    assert cli("report", "out.json", "--markdown", "out.md").returncode == 0
    assert "### Known failures that are fixed here (1)" in (tmp_path / "out.md").read_text()


def judged(entries, verdicts, tier="mocked", device="cpu"):
    """The state of a case with these verdicts past 2^31 and past 2^32."""
    sizes = [
        SizeOutcome(f"past 2^{bits}", 9, 2**bits + 9, Verdict(verdict))
        for bits, verdict in enumerate(verdicts.split(), 31)
    ]
    outcome = Outcome(Verdict.most_severe(size.verdict for size in sizes), sizes=sizes)
    name = named("take-flat-int8-x")
    about = {"operator_set": "x", "version": "1.5", "seed": 0, "tier": tier, "device": device}
    result = made_up.result(str(name), outcome.verdict, diagnosis="", **about)
    if result.has_failed:
        result = judge_failure(result, outcome, entries).result
    else:
        result = judge_pass(name, result, outcome, entries)
    return result.diagnosis.strip() if result.fails() else result.state


@pytest.mark.parametrize("where", [{}, {"tier": "physical"}, {"device": "cuda"}])
@pytest.mark.parametrize("other", ["crashed", "timeout", "refused", "error"])
def test_a_known_wrong_result_excuses_nothing_else_at_any_size(load, other, where):
    entries = load(ENTRY)
    for verdicts in ("passed wrong", "wrong wrong", "wrong no_room"):
        assert judged(entries, verdicts, **where) == "known"
    for verdicts in (f"{other} wrong", f"{other} passed"):
        said = judged(entries, verdicts, **where)
        assert said.startswith(f"no known failure covers: {other} past 2^31\n")
        assert said.endswith("own.toml, line 1 covers wrong")


def test_a_stray_access_may_land_only_where_nothing_guards_it(load):
    entries = load(ENTRY + 'verdict = "crashed"\n')
    assert judged(entries, "crashed wrong").startswith("no known failure covers: wrong past 2^32")
    assert judged(entries, "crashed wrong", tier="physical") == "known"
    assert judged(entries, "crashed wrong", device="cuda:1") == "known"


@pytest.mark.parametrize("start", ['"2^32"', '"2**32"', "4294967296"])
def test_an_entry_says_which_verdicts_it_covers_and_from_where(load, start):
    later = ENTRY + f'verdict = ["Wrong", "crashed"]\nfrom = {start}\n'
    entries = load(later)
    assert judged(entries, "passed crashed") == judged(entries, "passed wrong") == "known"
    assert judged(entries, "crashed wrong").endswith("covers wrong or crashed from 2^32 elements")
    assert judged(entries, "passed") == "passed"
    assert "but is listed as a known failure" in judged(entries, "passed passed")
    assert judged(load(later + ENTRY + 'verdict = "refused"\n'), "refused wrong") == "known"


NUMPY, CUPY = Library("numpy", "2.4.6", "cpu"), Library("cupy", "14.2.0", "cuda")


def libraries_of(entries, case):
    return [
        own.name
        for own in (NUMPY, CUPY)
        if any(
            e.applies(named(f"{case}-{own.name}"), "physical", own, [NUMPY, CUPY]) for e in entries
        )
    ]


def test_a_built_in_entry_is_its_own_librarys_alone():
    entries = known_failures.load("numpy") + known_failures.load("cupy")
    assert libraries_of(entries, "mean-columns_dense-float32") == ["numpy"]
    assert libraries_of(entries, "cumsum-flat-int8") == ["cupy"]


@pytest.mark.parametrize(
    ("cases", "versions", "more", "owner"),
    [
        ("take-*", "==2.4.*", "", ["numpy"]),
        ("take-*", "==14.2.*", "", ["cupy"]),
        ("take-*", "==2.3.*", "", []),
        ("take-*", "*", "", ["numpy"]),
        ("take-*", ">=2", 'device = "cuda"', ["cupy"]),
        ("take-*", "==2.3.*", 'library = "NumPy"', ["numpy"]),
        ("take-*", "*", 'library = "cupy"', ["cupy"]),
        ("take-*", "*", 'library = "torch"', []),
        ("take-*-numpy", "==2.3.*", "", ["numpy"]),
        ("*cupy", "*", "", ["cupy"]),
    ],
)
def test_a_users_entry_is_one_librarys(load, cases, versions, more, owner):
    entries = load(ENTRY.replace("take-*", cases).replace(">=1.2,<2", versions) + more)
    assert libraries_of(entries, "take-flat-int8") == owner


def test_a_pin_does_not_carry_over_to_another_backend_of_a_night(load):
    (entry,) = load(ENTRY.replace(">=1.2,<2", "==2.4.*"))
    torch = Library("torch", "2.13.0", "cpu")
    assert not entry.applies(named("take-flat-int8-torch"), "mocked", torch, [torch])


def test_a_file_as_people_save_it_reads_like_a_clean_one(load):
    messy = (
        ENTRY.replace("failure", "Failure")
        .replace('cases = "take', 'CASES = " Take')
        .replace("\n", "\r\n")
    )
    assert load(b"\xef\xbb\xbf" + messy.encode()) == load(ENTRY)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (ENTRY + "link = nothing\n", "Invalid value .at line 5"),
        (ENTRY + 'link = "open', "line 5"),
        (ENTRY + ENTRY + 'resaon = "x"\n', "line 9: unknown key 'resaon'. Did you mean 'reason'"),
        (ENTRY + "\n" + ENTRY.replace(">=1.2,<2", "new"), "line 8: 'new' is not a version range"),
        (ENTRY + ENTRY.replace('reason = "It wraps."\n', ""), "line 5: this entry has no reason"),
        (ENTRY + 'tier = "gpu"\n', "line 5: unknown tier 'gpu'"),
        (ENTRY + 'verdict = ["wrong", "passed"]\n', "line 5: unknown verdict 'passed'"),
        (ENTRY + "verdict = []\n", "line 5: unknown verdict"),
        (ENTRY + 'from = "2^31,2^32"\n', "line 5: from must be one count of elements"),
        (ENTRY + "from = 32\n", "line 5: from must be one count of elements"),
        (ENTRY + "link = 5\n", "line 5: link must be given once, as text"),
        (
            "# mine\n" + ENTRY.replace("[[failure]]", "[failure]"),
            r"line 2: each entry starts with \[\[failure",
        ),
        (ENTRY.encode("utf-16"), "line 1: this is not UTF-8"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=range(14),
)
def test_a_malformed_file_gets_its_line_and_cause(load, content, words):
    with pytest.raises(UsageError, match=f"own.toml.*{words}"):
        load(content)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax", "mxnet", "cupy"])
def test_each_built_in_entry_says_if_it_is_confirmed_names_a_case_and_is_in_the_findings(library):
    findings = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    failures = known_failures.load(library)
    assert failures
    for failure in failures:
        op, variant, *_ = failure.cases.split("-")
        variants = [each.entry.variant for each in variations(operators()[op], "full")]
        assert failure.confirmed
        assert fnmatch.filter(variants, variant), failure.place
        assert f"`{op}`" in findings


def test_the_catalog_finds_numpys_stalled_mean(cli, tmp_path):
    done = cli("run", "mean-columns_dense", "--json", "out.json")
    (result,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (done.returncode, result["verdict"], result["known"]) == (0, "wrong", True)
    assert "float32 total stalls at 2^24" in result["cause"]
    assert "1/1 known " in done.output


def test_a_listed_case_that_passes_fails_the_run(cli, tmp_path):
    listed = ENTRY.replace(">=1.2,<2", "*")
    others = [listed + 'library = "torch"\n', listed.replace("take-*", "take-*-mxnet_n?")]
    mistyped = [listed.replace("take-*", "tkae-*"), listed + 'library = "nmupy"\n']
    (tmp_path / "own.toml").write_text("".join([listed, *mistyped, *others]))
    done = cli("run", "take-flat", "--known-failures", "own.toml")
    assert done.returncode == 1
    assert "but is listed as a known failure in own.toml, line 1" in done.output
    assert "own.toml, line 5: the known failure 'tkae-*' matches no case" in done.output
    assert re.findall(r"line (\d+): the known failure", done.output) == ["5", "9"]


def test_entries_for_a_librarys_other_operator_set_get_no_warning(cli, tmp_path):
    pytest.importorskip("jax")
    own = ENTRY.replace("take-*", "tkae-*-jax") + ENTRY.replace("take-*", "negative-*-jax")
    (tmp_path / "own.toml").write_text(own)
    small = ("negative-flat", "--boundaries=2^17", "--known-failures=own.toml")
    done = cli("run", "--backend=jax_x64", *small)
    assert re.findall("'(.*)' matches no case", done.output) == ["tkae-*-jax"]

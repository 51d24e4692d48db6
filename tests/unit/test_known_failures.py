import fnmatch
import json
import re
from pathlib import Path

import pytest

from largetensor.catalog import operators
from largetensor.catalog.profiles import variations
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Verdict
from largetensor.suite import known_failures

ENTRY = '[[failure]]\ncases = "take-*"\nversions = ">=1.2,<2"\nreason = "It wraps."\n'


@pytest.fixture
def load(tmp_path):
    def read(content):
        path = tmp_path / "own.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return known_failures.load("none", [path])

    return read


def test_an_entry_applies_by_case_version_device_and_tier(load):
    (entry,) = load(ENTRY + 'device = "cuda"\ntier = "physical"\n')
    where = ["take-flat-int8-x", "1.9.0rc1+cpu", "cuda:1", "physical"]
    assert entry.applies(*where)
    for i, other in enumerate(["pick-rows-int8-x", "2.0", "cpu", "mocked"]):
        assert not entry.applies(*where[:i], other, *where[i + 1 :])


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
    (entry,) = load(ENTRY.replace(">=1.2,<2", versions))
    assert not entry.applies("take-flat", older, "cpu", "mocked")
    for version in (seen, *carried):
        assert entry.applies("take-flat", version, "cpu", "mocked")
        assert entry.was_seen_on(version, "") == (version == seen)


def test_an_upper_bound_ends_a_pin_and_another_card_contradicts_nothing(load):
    (entry,) = load(
        ENTRY.replace(">=1.2,<2", "==1.2.*,<2") + 'gpu = "H200, H100"\nconfirmed = "no"\n'
    )
    assert [entry.applies("take-flat", v, "cuda", "mocked") for v in ("1.9", "2")] == [True, False]
    cards = "NVIDIA H100 80GB HBM3", "NVIDIA A10"
    assert [entry.was_seen_on("1.2.3", card) for card in cards] == [True, False]
    assert entry.description == "It wraps. (unconfirmed)"


def test_a_pass_on_a_newer_release_is_a_fix_and_fails_nothing(cli, tmp_path):
    (tmp_path / "own.toml").write_text(ENTRY.replace(">=1.2,<2", "==1.2.*"))
    done = cli("run", "take-flat", "--known-failures=own.toml", "--strict", "--json=out.json")
    assert done.returncode == 0, done.output
    assert "fixed here, 1 case:\n  - take-flat-int8-numpy: It wraps." in done.output
    assert cli("report", "out.json", "--markdown", "out.md").returncode == 0
    assert "### Known failures that are fixed here (1)" in (tmp_path / "out.md").read_text()


def test_wrong_and_crashed_match_each_other_and_nothing_else(load):
    wrong, refused = load(ENTRY + ENTRY + 'verdict = "refused"\n')
    assert [verdict for verdict in Verdict if wrong.expects(verdict)] == ["wrong", "crashed"]
    assert [verdict for verdict in Verdict if refused.expects(verdict)] == ["refused"]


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
        (ENTRY + "link = 5\n", "line 5: link must be given once, as text"),
        (
            "# mine\n" + ENTRY.replace("[[failure]]", "[failure]"),
            r"line 2: each entry starts with \[\[failure",
        ),
        (ENTRY.encode("utf-16"), "line 1: this is not UTF-8"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=range(10),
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
    assert "1 xfailed" in done.output


def test_a_listed_case_that_passes_fails_the_run(cli, tmp_path):
    listed = ENTRY.replace(">=1.2,<2", "*")
    (tmp_path / "own.toml").write_text(listed + listed.replace("take-*", "tkae-*"))
    done = cli("run", "take-flat", "--known-failures", "own.toml")
    assert done.returncode == 1
    assert "but is listed as a known failure in own.toml, line 1" in done.output
    assert "own.toml, line 5: the known failure 'tkae-*' matches no case" in done.output


def test_entries_for_a_librarys_other_operator_set_get_no_warning(cli, tmp_path):
    pytest.importorskip("jax")
    own = ENTRY.replace("take-*", "tkae-*-jax") + ENTRY.replace("take-*", "negative-*-jax")
    (tmp_path / "own.toml").write_text(own)
    small = ("negative-flat", "--boundaries=2^17", "--known-failures=own.toml")
    done = cli("run", "--backend=jax_x64", *small)
    assert re.findall("'(.*)' matches no case", done.output) == ["tkae-*-jax"]

"""What kinds_of_change, merging, and the reports in text."""

import io
import os
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import HOSTILE, changed, content, hostile_result, result, saved, size
from markdown_it import MarkdownIt

from largetensor import Verdict, cli
from largetensor.commands.report import overview_of
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.outcome import Outcome, SizeOutcome
from largetensor.report.changes import compare
from largetensor.report.history import with_history
from largetensor.report.junit import junit
from largetensor.report.markdown import markdown
from largetensor.report.overview import Overview
from largetensor.report.reading import read_results
from largetensor.report.recording import result_of
from largetensor.report.terminal import summary

MIB = 2**20
FIRST = "Failed at their first verdict"


def kinds_of_change(before, now):
    kinds = compare(before, now).kinds
    return {kind: [c.result.id for c in found] for kind, found in kinds.items() if found}


def timed(name, seconds, peak=MIB, overhead=0, **more):
    cost = {"kernel_seconds": seconds, "peak_bytes": peak, "seconds": seconds + overhead}
    return result(name, sizes=[size(label="past 2^32", **cost, **more)], **cost)


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        status = cli.main(["report", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("before", "now", "kind"),
    [
        (result("a"), result("a", "wrong"), "Regressions"),
        (result("b"), result("a", "wrong"), f"{FIRST},Stopped running"),
        (result("a", "wrong", known=True), result("a", "timeout"), "Regressions"),
        (result("a", "wrong", flaky=True), result("a", "wrong"), "Regressions"),
        (result("a", "refused"), result("a", "wrong"), "Regressions"),
        (result("a", "no_room"), result("a", "wrong"), FIRST),
        (result("a", "wrong"), result("a", "crashed"), ""),
        (result("a"), result("a", "wrong", known=True), ""),
        (result("a"), result("a", "wrong", flaky=True), ""),
        (result("a", "wrong"), result("a"), "Fixed"),
        (result("a", "wrong"), result("a", "not_run"), "Stopped running"),
        (result("a"), result("a", "unsupported"), "Stopped running"),
        (result("a"), result("a", "no_room"), "Stopped running"),
        (result("a", "no_room"), result("a", "no_room"), ""),
        (
            result("a", "wrong"),
            result("a", "wrong", device="cuda:0"),
            f"{FIRST},Stopped running",
        ),
        (result("t", "error", test="t"), result("t::f", test="t"), "Fixed"),
        (timed("a", 10), timed("a", 16), "Slower"),
        (timed("a", 10), timed("a", 14), ""),
        (timed("a", 0.1), timed("a", 0.9), ""),
        (timed("a", 10), timed("a", 10, overhead=90), ""),
        (timed("a", 10), timed("a", 99, elements=10**11), ""),
        (result("a", seconds=2), result("a", seconds=9), "Slower"),
        (timed("a", 1, 100 * MIB), timed("a", 1, 140 * MIB), "More memory"),
        (timed("a", 1, 400 * MIB), timed("a", 1, 460 * MIB), ""),
        (timed("a", 1, 10 * MIB), timed("a", 1, 30 * MIB), ""),
    ],
)
def test_each_kind_of_change(before, now, kind):
    assert ",".join(kinds_of_change([before], [now])) == kind


def with_peaks(control, *large, **more):
    """In MiB. A pair is the host's and the GPU's."""
    sizes = [size(elements=99, label="control", peak_bytes=control * MIB)]
    for i, peaks in enumerate(large):
        host, gpu = peaks if isinstance(peaks, tuple) else (peaks, 0)
        costs = {"peak_bytes": host * MIB, "device_bytes": gpu * MIB, "gpu": "H100" * bool(gpu)}
        sizes.append(size(label=f"size {i}", **costs))
    return result("a", sizes=sizes, peak_bytes=max(each["peak_bytes"] for each in sizes), **more)


@pytest.mark.parametrize(
    ("before", "now", "detail"),
    [
        (with_peaks(5, 40, 40, 40), with_peaks(280, 40, 40, 40), None),
        (with_peaks(5, 40, 40, 40), with_peaks(5, 280, 40, 40), None),  # a kernel for large sizes
        (with_peaks(5, 40, 40, 40), with_peaks(205, 240, 240, 240), None),  # a cold cache
        (with_peaks(5, (9, 4000)), with_peaks(5, (280, 4000)), None),
        (with_peaks(5, 40, 40, 40), with_peaks(5, 40, 90, 99), "40 MiB of host memory, now 99 MiB"),
        (with_peaks(5, 40, 40), with_peaks(5, 40, 4096), "40 MiB of host memory, now 4 GiB"),
        (with_peaks(5, (9, 4096)), with_peaks(5, (9, 8192)), "4 GiB of GPU memory, now 8 GiB"),
    ],
)
def test_a_first_compilation_is_not_more_memory(before, now, detail):
    assert [each.detail for each in compare([before], [now]).larger] == [detail] * bool(detail)


def test_the_baseline_is_named(report, tmp_path):
    about = {"started": "2027-01-01T01:17:05+00:00", "seed": 7}
    saved(tmp_path / "old.json", [result("a")], **about, libraries={"jax": "0.9", "numpy": "2"})
    saved(tmp_path / "new.json", [result("a")], libraries={"jax": "0.10", "numpy": "2"})
    output = report("new.json", "--baseline=old.json", "-o", "out")[1]
    name = "old.json, started 2027-01-01 01:17 UTC, seed 7, jax 0.9 (now 0.10)"
    assert (name in output, name in (tmp_path / "out/summary.md").read_text()) == (True, True)


def test_a_slower_machine_is_told_once():
    before = [timed(f"a{i}", 10) for i in range(12)]
    now = [timed("a0", 50), *(timed(f"a{i}", 20) for i in range(1, 12))]
    assert kinds_of_change(before, now) == {"Slower": ["a0"]}
    assert "2.0 times as long" in compare(before, now).pace_note


def test_a_call_that_hung_is_the_operators_time():
    passed = SizeOutcome("", 1, 1, Verdict.PASSED, kernel_seconds=2, seconds=9)
    hung = SizeOutcome("", 1, 1, Verdict.TIMEOUT, seconds=300)
    outcome = Outcome(Verdict.TIMEOUT, sizes=[passed, hung])
    settings = parse_settings("numpy", None, "mocked")
    assert result_of("a", "a", "int8", settings, outcome).kernel_seconds == 302


@given(st.lists(st.sampled_from(["passed", "wrong", "not_run", "no_room"]), max_size=8))
def test_nights_without_a_verdict_forget_nothing(verdicts):
    before, last = [], None
    for verdict in verdicts:
        now = [with_history(result("a", verdict), *before or [None])]
        found = kinds_of_change(before, now)
        assert ("Regressions" in found) == ((last, verdict) == ("passed", "wrong"))
        assert (FIRST in found) == ((last, verdict) == (None, "wrong"))
        assert ("Fixed" in found) == ((last, verdict) == ("wrong", "passed"))
        before, last = now, verdict if verdict in ("passed", "wrong") else last


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 0),
        (["--fail-on=any", "--baseline=now.json"], 1),
        (["--fail-on=new", "--baseline=now.json"], 0),
        (["--fail-on=new", "--baseline=good.json"], 1),
        (["--fail-on=new", "--baseline=none.json"], 1),
    ],
)
def test_the_exit_status_can_follow_new_failures(report, tmp_path, arguments, status):
    saved(tmp_path / "now.json", [result("a", "wrong")])
    saved(tmp_path / "good.json", [result("a")])
    assert report("now.json", *arguments)[0] == status
    assert "1 case is broken" in (tmp_path / "largetensor-report.html").read_text()


def test_merging_notices_a_missing_shard_and_keeps_its_history(report, tmp_path):
    every = [result("a"), result("b", "wrong"), result("c")]
    files = [
        saved(tmp_path / f"{i}.json", [each], settings={"shard": f"{i}/3", "backend": "numpy"})
        for i, each in enumerate(every, 1)
    ]
    assert report(*files, "--json=all.json")[0] == 0
    status, output = report(files[0], files[2], files[2], "--baseline=all.json", "-o", "out")
    assert (status, "INCOMPLETE: shard 2/3 is missing (numpy)" in output) == (1, True)
    for name in ("report.html", "junit.xml", "summary.md"):
        assert "shard 2/3 is missing" in (tmp_path / "out" / name).read_text()
    lost = read_results(tmp_path / "out").results[-1]
    assert (lost.verdict, lost.last_run) == ("not_run", every[1])
    assert report("out")[0] == 1
    status, output = report("out", files[1])
    assert (status, output.splitlines()[-1][:17]) == (0, "2 passed, 1 wrong")


def test_shards_of_other_runs_do_not_fill_a_gap():
    def shard(text, division="x", backend="numpy"):
        return content([], settings={"shard": text, "backend": backend}, division=division)

    def missing(*contents):
        return overview_of(contents, None).missing

    assert missing(shard("1/2"), shard("2/2")) == []
    assert len(missing(shard("1/2"), shard("2/2", backend="jax"))) == 2
    assert "or another baseline" in missing(shard("1/2"), shard("2/2", division="y"))[0]
    assert "9/999999999 and 999999990 more are missing" in missing(shard("1/999999999"))[0]


def test_a_file_given_twice_counts_once():
    night = content([result("a")], problems=["it was killed"])
    overview = overview_of([night, night], None)
    assert (overview.totals, overview.problems) == ("1 passed", ["it was killed"])


def test_a_report_never_overwrites_its_input(report, tmp_path):
    before = saved(tmp_path / "r.json", [result("a")]).read_text()
    status, output = report("r.json", "--html", "./r.json")
    assert (status, "would overwrite" in output) == (2, True)
    assert (tmp_path / "r.json").read_text() == before


def test_a_narrow_encoding_or_a_closed_pipe_is_no_traceback(tmp_path, monkeypatch):
    path = saved(tmp_path / "r.json", [result("caf\xe9", "wrong")])
    command = ["report", str(path), f"--junit={tmp_path}/r.xml"]
    monkeypatch.setattr(sys, "stdout", narrow := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert (cli.main(command), rb"caf\xe9" in narrow.buffer.getvalue()) == (0, True)
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        monkeypatch.setattr(sys, "stdout", closed)
        assert cli.main(command) == 141


def test_the_summary_groups_by_cause_and_ends_with_the_totals():
    results = [
        result("a", "wrong", cause="reads wrap: from a"),
        result("b", "timeout"),
        result("c", "crashed", cause="reads wrap: from c", tier="physical"),
        result("d", "wrong", known=True, cause="stalls"),
        result("e"),
    ]
    assert list(summary(Overview({"seed": 3}, results))) == [
        "known, 1 case: stalls",
        "  known wrong: d",
        "FAILED, 2 cases: reads wrap",
        "  wrong: a",
        "  crashed: c [physical]",
        "FAILED, 1 case: timeout, with no cause found",
        "  timeout: b",
        "1 wrong, 1 timeout, 1 crashed, 1 known wrong, 1 passed; seed 3",
    ]


def test_a_cause_with_several_candidates_is_headed_by_them_all():
    results = [
        result("a", "wrong", cause="one of: reads wrap: from a; or a total stalls"),
        result("b", "wrong", cause="one of: a count is cut; or never written: from b"),
    ]
    assert {line for line in summary(Overview({}, results)) if line.startswith("FAILED")} == {
        "FAILED, 1 case: reads wrap; or a total stalls",
        "FAILED, 1 case: a count is cut; or never written",
    }


def test_junit_has_every_verdict():
    results = [result(verdict.value, verdict.value) for verdict in Verdict]
    results += [result("known", "wrong", known=True), result("flaky", "wrong", flaky=True)]
    results += [result("strict", "no_room", strict=True)]
    root = ElementTree.fromstring(junit(Overview({}, results)))
    tags = {case.get("name"): "".join(c.tag for c in case) for case in root.iter("testcase")}
    assert tags == {
        **dict.fromkeys(["wrong", "crashed", "timeout", "refused", "strict"], "failure"),
        **dict.fromkeys(["unsupported", "no_room", "not_run", "known"], "skipped"),
        "error": "error",
        "flaky": "flakyFailure",
        "passed": "",
    }
    counts = [root[0].get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["12", "5", "1", "4"]


def test_junit_has_only_what_the_schema_of_jenkins_xunit_allows():
    """The attributes and the children that its junit-10.xsd has, as far as they are used."""
    totals, detail = {"name", "tests", "failures", "errors", "time"}, ({"type", "message"}, set())
    details = dict.fromkeys(["failure", "error", "skipped", "flakyFailure"], detail)
    allowed = {
        "testsuites": (totals, {"testsuite"}),
        "testsuite": ({*totals, "skipped"}, {"testcase"}),
        "testcase": ({"name", "classname", "time"}, {*details, "system-out"}),
        "system-out": (set(), set()),
        **details,
    }
    results = [result(verdict.value, verdict.value) for verdict in Verdict]
    results += [result("flaky", "wrong", flaky=True), result("weak", sizes=[size(note="x")])]
    root = ElementTree.fromstring(junit(Overview({"problems": ["killed"]}, results)))
    assert {element.tag for element in root.iter()} == set(allowed)
    for element in root.iter():
        attributes, children = allowed[element.tag]
        assert (set(element.attrib) - attributes, {c.tag for c in element} - children) == (
            set(),
        ) * 2


def test_the_markdown_stays_short():
    results = [result(f"op{i}", "wrong", cause=f"cause {i % 50}") for i in range(3000)]
    text = markdown(overview_of([content(results)], content([])))
    assert "3,000 cases are broken, 3,000 new" in text
    assert len(text.splitlines()) < 40


def markup_of(text):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [token.type for block in blocks for token in (block, *(block.children or ()))]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([*HOSTILE, HOSTILE, "```", "\r", "\n\n", "\x85", "\\"])).map("".join)
)
def test_foreign_text_stays_text(text):
    def overview(words):
        failure = changed(hostile_result(), id=words, cause=words, diagnosis=words)
        return overview_of([content([failure], problems=[words])], content([]))

    hostile, plain = overview(text), overview("x")
    assert markup_of(markdown(hostile).encode().decode()) == markup_of(markdown(plain))
    tags = [
        [e.tag for e in ElementTree.fromstring(junit(o).encode()).iter()] for o in (hostile, plain)
    ]
    assert tags[0] == tags[1]
    lines = list(summary(hostile))
    assert all(line.isprintable() and not line.lstrip().startswith("::") for line in lines)

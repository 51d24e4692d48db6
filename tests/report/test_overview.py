"""What a night is said to have come to, and what it hands on to the next."""

from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import a_scan, content, result, scanned, size

from largetensor.commands.report import overview_of
from largetensor.engine.summary import summed_up
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.report.json_format import size_outcome, write_results
from largetensor.report.junit import junit
from largetensor.report.markdown import markdown
from largetensor.report.memory_use import lack_of_room, memory_use
from largetensor.report.overview import Overview, by_cause
from largetensor.report.reading import read_results
from largetensor.report.recording import result_of
from largetensor.report.terminal import costs, summary

GIB = 2**30
NOTE = "this check would also pass if reads wrapped"
WEAK = result("weak", sizes=[size(elements=99), size(note=NOTE)])
PLAIN_TEST = result("t", backend="pytest", test="t", sizes=[])


def several(verdict, count, **more):
    return [result(f"{verdict}{i}", verdict, **more) for i in range(count)]


def night(day, results, baseline=None):
    started = f"2027-01-{day:02}T01:00:00+00:00"
    before = baseline and content(baseline.results, **baseline.environment)
    return overview_of([content(results, started=started)], before)


@pytest.mark.parametrize(
    ("results", "headline", "status"),
    [
        ([result("a")], "Nothing is broken", 0),
        ([PLAIN_TEST], "Nothing ran at a large size", 5),
        ([result("a", sizes=[size(kind="small")])], "Nothing ran at a large size", 5),
        (
            [result("a", "error", known=True, sizes=[size("error")])],
            "Nothing ran at a large size",
            5,
        ),
        ([result("t", test="t", marker="mocked_memory", sizes=[])], "Nothing is broken", 0),
        (
            several("passed", 8) + several("not_run", 408),
            "Only 8 of 416 cases reached; nothing is broken in what ran",
            0,
        ),
        (
            [result("a"), result("b", "not_run")],
            "1 of 2 cases not reached; nothing is broken in what ran",
            0,
        ),
        (
            [WEAK, result("a", "no_room")],
            "Nothing is broken in what ran; 1 of 2 cases lacked room; 1 passed only weakly",
            0,
        ),
        (
            [scanned("abs"), scanned("sort", "unsupported", sizes=[])],
            "Nothing is broken in what ran; 1 of 2 functions got no verdict",
            0,
        ),
        (
            several("timeout", 9)
            + several("refused", 3)
            + [result("a", "crashed"), result("b", "wrong")],
            "1 silently wrong, 1 crashed, 9 hung, 3 refused",
            1,
        ),
    ],
)
def test_the_first_line_and_the_status(results, headline, status):
    overview = Overview({}, results)
    assert (overview.headline, overview.status("any")) == (headline, status)
    assert markdown(overview).startswith(f"## largetensor: {headline}\n")
    assert (ElementTree.fromstring(junit(overview)).get("errors") == "1") == (status == 5)


def test_causes_come_in_the_order_of_harm():
    results = several("refused", 5, cause="r") + several("timeout", 3, cause="t")
    results += [result("a", "crashed", cause="w"), result("b", "wrong", cause="w")]
    found = [(cause, each[0].verdict) for cause, each in by_cause(results)]
    assert found == [("w", "wrong"), ("t", "timeout"), ("r", "refused")]


def test_a_weak_pass_shows_as_one():
    overview = Overview({}, [WEAK, result("strong")])
    assert overview.totals == "1 weakly passed, 1 passed"
    assert f"### Weak passes (1)\n\n- `weak`: `{NOTE}`" in markdown(overview)
    assert f"  - weak: {NOTE}" in summary(overview)
    cases = ElementTree.fromstring(junit(overview)).iter("testcase")
    assert [case.findtext("system-out") for case in cases] == [f"weakly passed: {NOTE}", None]


def test_what_the_interpreter_left_out_goes_from_its_outcome_to_every_report(tmp_path):
    left_out = "the gradient of `weight` depends on programs that are skipped"
    sizes = [SizeOutcome("past 2^31", 9, 2**32, Verdict.PASSED, left_out=[left_out])] * 2
    found = result_of("norm", "norm", "float32", parse_settings("numpy", seed=1), summed_up(sizes))
    write_results(tmp_path / "results.json", {}, [found])
    overview = Overview(*read_results(tmp_path))
    assert overview.headline == "Nothing is broken; 1 passed with values left out"
    assert f"  - norm: {left_out}" in summary(overview)
    assert f"- `norm`: `` {left_out} ``" in markdown(overview)
    told = ElementTree.fromstring(junit(overview)).findtext(".//system-out")
    assert told == f"left out: {left_out}"
    assert size_outcome(overview.results[0].sizes[0]).left_out == [left_out]


@pytest.mark.parametrize("verdict", ["not_run", "no_room", "unsupported"])
def test_a_wrong_result_that_stops_running_stays_in_the_headline(verdict):
    overview = night(1, [result("a", "wrong"), result("b")])
    for day in (2, 3, 4):
        overview = night(day, [result("a", verdict), result("b")], overview)
        assert overview.headline.startswith("1 wrong result stopped running")
        assert f"- `a`: was wrong, now {verdict}" in markdown(overview)
    assert night(5, [result("b")], overview).headline == "1 wrong result stopped running"
    assert night(5, [result("a"), result("b")], overview).headline == "Nothing is broken"


@given(st.lists(st.sampled_from(["passed", "wrong", "wrong", "crashed", "no_room"]), max_size=24))
def test_results_carry_their_history(verdicts):
    overview, earlier, since = None, [], None
    for day, verdict in enumerate(verdicts, 1):
        overview = night(day, [result("a", verdict)], overview)
        (now,) = overview.results
        since = None if verdict == "passed" else since
        assert (now.history or [], now.failing_since) == (earlier[-13:], since)
        assert now.last_run is None or now.last_run.history is None
        # Merging a night again, into the folder that holds it, adds no night.
        assert night(day, [now], overview).results == [now]
        earlier.append([f"2027-01-{day:02}", verdict])
        if verdict in ("wrong", "crashed"):
            since = since or earlier[-1][0]


def test_a_later_run_is_no_history():
    assert night(1, [result("a")], night(2, [result("a", "wrong")])).results == [result("a")]


def test_junit_says_where_a_scanned_function_breaks():
    failure = ElementTree.fromstring(junit(Overview(*a_scan()))).findall(".//failure")[-1]
    assert failure.get("message").endswith("wrong from axis 0 of `x` = 65,537; called by test_zoom")


def test_merged_scans_list_as_never_called_what_none_of_them_called():
    other = a_scan([scanned("unused")], never_called=["lib.abs", "lib.rare"])
    lines = list(summary(overview_of([a_scan(), other, content([result("take")])], None)))
    start = lines.index("public functions never called, 1:")
    assert lines[start + 1] == "  - lib.rare"
    assert any(line.startswith("5 functions with cases") for line in lines)


def test_more_host_memory_is_promised_to_help_only_where_it_would():
    def advice(*places):
        sizes = [size(elements=99), size("no_room", need_bytes=10 * GIB - 1)]
        results = [result("a", "no_room", sizes=sizes, **place) for place in places]
        return [line for line in summary(Overview({}, results)) if line.startswith("a machine")]

    physical, on_gpu = {"tier": "physical"}, {"tier": "physical", "device": "cuda"}
    assert advice(physical) == ["a machine with 11 GiB of free memory would run them all"]
    assert advice(physical, on_gpu, {})[0].endswith("would run 1 of them")
    assert advice(on_gpu) == []


def test_memory_is_that_of_the_sizes_that_ran():
    def on_gpu(verdict, elements, need, host, gpu):
        costs = {"need_bytes": need * GIB, "peak_bytes": host * GIB, "device_bytes": gpu * GIB}
        return size(verdict, elements, label="large", gpu="H100", seconds=1, **costs)

    lacking = on_gpu("no_room", 10**10, 99, 3, 70) | {"diagnosis": "the call raised OOM"}
    sizes = [size(elements=9, peak_bytes=2 * GIB), on_gpu("passed", 10**9, 40, 1, 30), lacking]
    found = result("a", "no_room", sizes=sizes)
    assert memory_use(found) == (40 * GIB, GIB, 30 * GIB)
    assert costs([found]).split() == [
        "1.0e9",
        "elements",
        "1.0",
        "s",
        "1",
        "MiB,",
        "and",
        "30",
        "GiB",
        "on",
        "the",
        "GPU",
    ]
    assert lack_of_room(found) == "large: needs at least 99 GiB of GPU memory: the call raised OOM"

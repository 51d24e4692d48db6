"""What a night runs first, and how shards and workers share it."""

import collections
import random
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from made_up import changed, content, result

from largetensor import UsageError
from largetensor.catalog.shards import Division, spread_over_workers
from largetensor.nightly import plan
from largetensor.nightly.budget import parse_time_budget
from largetensor.nightly.plan import OWN_TESTS, Stage, Task
from largetensor.plugin.launch import distribution
from largetensor.report.changes import compare
from largetensor.report.history import durations_of


def tasks_of(names, baseline):
    """A capital is a case on the physical tier."""
    tiers = {name: "physical" if name.isupper() else "mocked" for name in names}
    tasks = [Task(Stage("numpy", t), n, result(n, "not_run", tier=t)) for n, t in tiers.items()]
    plan.attach_baseline(tasks, baseline)
    return tasks


def order(tasks, is_limited=True):
    return [task for _, batch in plan.batches(tasks, is_limited) for task in batch]


def night(seconds, budget, baseline):
    tasks, ran = tasks_of(seconds, baseline), []
    for task in order(tasks):
        if budget > 0:
            verdict = "passed" if seconds[task.name] <= budget else "not_run"
            spent = {
                "verdict": verdict,
                "diagnosis": "",
                "seconds": min(budget, seconds[task.name]),
            }
            task.results, budget = [changed(task.unreached, **spent)], budget - seconds[task.name]
            ran += [task.name] * (verdict == "passed")
    return ran, [each for task in tasks for each in task.tonight()]


def test_what_waited_goes_first_then_failures_then_the_longest():
    baseline = [result("a"), result("b", seconds=9), result("c", "wrong", seed=7)]
    baseline += [result("d", "not_run"), result("E", "not_run", tier="physical", waited=2)]
    tasks = tasks_of("abcdEF", baseline)
    assert "".join(task.name for task in order(tasks)) == "EdcbaF"
    assert "".join(task.name for task in order(tasks, is_limited=False)) == "dcbaEF"
    assert [task.failed_seed for task in tasks] == [None, None, 7, None, None, None]


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from("abcdeFGHIJ"), st.sampled_from([1, 2, 4, 99]), min_size=1))
@example(dict(zip("abcdeFGHI", [1, 1, 1, 2, 1, 4, 4, 4, 2], strict=True)))
def test_every_case_that_fits_a_night_has_its_turn(seconds):
    baseline, turns = [], collections.Counter()
    for _ in range(4 * len(seconds) + 2):
        ran, baseline = night(seconds, 5, baseline)
        turns.update(ran)
    assert {name for name in turns if turns[name] >= 2} == {n for n in seconds if seconds[n] < 5}


def test_a_failure_keeps_its_seed_over_nights_that_miss_it():
    baseline = [result("a", "wrong", seed=7), result("b", "wrong", seed=8, known=True)]
    for _ in range(3):
        baseline = night({"a": 1, "b": 1}, 0, baseline)[1]
    assert [task.failed_seed for task in tasks_of("ab", baseline)] == [7, None]
    assert [each.waited for each in baseline] == [3, 3]


def test_checks_after_a_failed_one_are_not_run():
    first, second = result("t::f", test="t"), result("t::g", test="t")
    task = Task(OWN_TESTS, "t", result("t", "not_run", test="t"))
    plan.attach_baseline([task], [first, second])
    assert [each.last_run for each in task.tonight()] == [first, second]
    task.results = [changed(first, verdict="wrong")]
    assert [each.verdict for each in task.tonight()] == ["wrong", "not_run"]
    task.results = [first]
    assert task.tonight(date="2027-01-01") == [changed(first, history=[["2027-01-01", "passed"]])]


@pytest.mark.parametrize("verdict", ["error", "unsupported"])
def test_a_night_that_cannot_collect_a_file_forgets_none_of_its_tests(verdict):
    failure, whole = result("f::t::g", "wrong", test="f::t", seed=7), result("f", verdict, test="f")
    file = Task(OWN_TESTS, "f", whole, results=[whole])
    plan.attach_baseline([file], [failure])
    test = Task(OWN_TESTS, "f::t", result("f::t", "not_run", test="f::t"), results=[failure])
    plan.attach_baseline([test], between := file.tonight())
    changes = compare(between, test.tonight())
    assert (test.failed_seed, changes.new_failures, changes.stopped) == (7, [], [])
    assert len(changes.fixed) == (verdict == "error")


@settings(max_examples=40)
@given(st.lists(st.floats(0, 500), max_size=40), st.integers(1, 9))
def test_shards_by_duration_are_disjoint_complete_and_even(durations, count):
    recorded = {f"c{i}": seconds for i, seconds in enumerate(durations)}
    cases = [SimpleNamespace(id=name) for name in recorded]
    shards, digests = [], set()
    for i in range(count):
        random.Random(i).shuffle(cases)
        division = Division(cases, f"{i + 1}/{count}", recorded)
        shards.append([case.id for case in division.own(cases)])
        digests.add(division.digest)
    assert (sorted(name for shard in shards for name in shard), len(digests)) == (
        sorted(recorded),
        1,
    )
    loads = [sum(map(recorded.get, shard)) for shard in shards]
    assert max(loads) - min(loads) <= max(durations, default=0) + 0.5


def test_a_long_case_has_a_shard_to_itself():
    cases = [SimpleNamespace(id=name) for name in "abcdef"]
    baseline = content([result(name, seconds=50 if name == "c" else 10) for name in "abcdef"])
    assert Division(cases, "1/2", durations_of(baseline, "mocked")).own(cases) == [cases[2]]
    assert durations_of(baseline, "physical") == {}
    assert durations_of(content(baseline.results, settings={"shard": "1/2"}), "mocked") == {}


@pytest.mark.parametrize("workers", [None, "0", "1"])
def test_few_workers_do_not_take_away_the_one_that_own_tests_have(workers):
    assert distribution(workers, None) == ["--dist=worksteal"]


def test_each_worker_starts_with_one_of_the_first():
    assert spread_over_workers(range(8), 3) == [2, 5, 1, 4, 7, 0, 3, 6]


@pytest.mark.parametrize("text", ["5400", "90m", "1.5H", "1h30m", " 1 hour 30 min", "01:30:00"])
def test_a_time_budget(text):
    assert parse_time_budget(text) == 5400


@pytest.mark.parametrize("text", ["", "0", "-5", "soon", "1:30", "1h30", "nan", "1,5h"])
def test_a_bad_time_budget(text):
    with pytest.raises(UsageError, match="write it like 6h"):
        parse_time_budget(text)

"""The format, its schema, and files that are not of it."""

import copy
import dataclasses
import json
import os
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import file_text, result, size, stored

from largetensor import UsageError, Verdict, cli
from largetensor.commands.report import overview_of
from largetensor.report.json_format import (
    FORMAT,
    file_from_json,
    result_from_json,
    result_to_json,
    results_text,
)
from largetensor.report.outputs import OUTPUTS
from largetensor.report.reading import SCHEMA, read_results
from largetensor.report.terminal import summary

RELEASED = Path(__file__).parents[1] / "support/released"
TEXT = (RELEASED / "format-1.json").read_text()
VALIDATOR = jsonschema.Draft7Validator(json.loads(SCHEMA.read_text()))


def test_the_schema_is_one_and_has_every_verdict():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert set(VALIDATOR.schema["definitions"]["verdict"]["enum"]) == {v.value for v in Verdict}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_file_of_each_released_format_is_still_read(number, tmp_path, capsys):
    path = RELEASED / f"format-{number}.json"
    VALIDATOR.validate(json.loads(path.read_text()))
    assert cli.main(["report", str(path), "--baseline", str(path), "-o", str(tmp_path)]) == 0
    assert "reads wrap at 2^16 elements\n  wrong: flip-flat-int8-numpy" in capsys.readouterr().out
    assert json.loads((tmp_path / "results.json").read_text()) == json.loads(path.read_text())
    assert "largetensor run flip-flat-int8-numpy --seed=5" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same(encoding, tmp_path):
    (tmp_path / "r.json").write_text(TEXT, encoding, newline="\r\n")
    assert read_results(tmp_path / "r.json") == file_from_json(json.loads(TEXT))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT[:3000], "is cut short"),
        ("", "is empty"),
        ("<testsuites/>", "is not JSON"),
        ("[" * 10**5, "is not JSON"),
        ('{"tests": []}', "not a results file: it lacks 'format'"),
        ('{"format": 2}', "newer largetensor: its format is 2, and this version reads 1"),
        (TEXT.replace('"format": 1', '"format": true'), "format must be integer"),
        (TEXT.replace('"known": false,', "", 1), r"results\[0\] lacks 'known'"),
        (TEXT.replace('"passed"', '"fine"', 1), r"sizes\[0\].verdict must be one of .* is 'fine'"),
        (file_text([result("a", seconds=float("nan"))]), "NaN is not a JSON number"),
        (file_text([result("a", seconds=10**400)]), "seconds must be smaller"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_its_cause(text, words, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=f"bad.json.*{words}"):
        read_results(tmp_path / "bad.json")


def test_repro_does_not_call_a_minimal_file_foreign(tmp_path, capsys):
    (path := tmp_path / "least.json").write_text(file_text([result("a", "wrong")]))
    assert cli.main(["repro", str(path)]) == 2
    assert "does not record 'pattern_version'" in capsys.readouterr().err


def test_a_failure_of_the_first_pattern_version_gets_the_script_that_it_had(capsys):
    assert cli.main(["repro", str(RELEASED / "format-1-failure.json")]) == 0
    script = capsys.readouterr().out
    assert "2,2,3,3,3,2,2,2,3,3,2,3,2,3,2,2,3,2,3,3,2,3,3,2,2,3,2,2,3,3,2,3,3,2,2,3,2" in script
    assert "[((0,), 2.467931032180786), ((4,), 2.4679312705993652)" in script


def test_fields_of_a_later_version_are_kept():
    sizes = [size(kind="spiral", colour="red", need_bytes=None)]
    last = stored("a", "wrong", sizes=sizes, other_fields=[1], predicted_bytes=None)
    given = stored("a", "not_run", last_run=last, notes={"by": None})
    read = result_from_json(given)
    assert result_to_json(read) == given
    assert (read.last_run.verdict, len(read.last_run.large_sizes)) == (Verdict.WRONG, 1)


def test_the_schema_and_the_type_have_the_same_fields():
    fields = {each.name for each in dataclasses.fields(result("a"))} - {"other_fields"}
    assert fields == set(VALIDATOR.schema["definitions"]["result"]["properties"])


def test_a_huge_file_is_refused_unread(tmp_path):
    (path := tmp_path / "huge.json").touch()
    os.truncate(path, 2**36)
    with pytest.raises(UsageError, match="limit of 1 GiB"):
        read_results(path)


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            if key != "elements":
                yield from places(value[key], (*path, key))


SAMPLE = json.loads(TEXT)


@settings(max_examples=60)
@given(
    st.sampled_from(list(places(SAMPLE))),
    st.sampled_from([..., ..., None, True, -1, 0, 1.5, 2.0, "x", [], {}, [[1]]]),
)
def test_a_file_is_refused_just_if_the_schema_does_and_else_reported(
    tmp_path_factory, place, value
):
    changed = parent = copy.deepcopy(SAMPLE)
    for key in place[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    (path := tmp_path_factory.getbasetemp() / "changed.json").write_text(json.dumps(changed))
    if not VALIDATOR.is_valid(changed):
        with pytest.raises(UsageError):
            read_results(path)
        return
    assert json.loads(results_text(*read_results(path))) == changed
    overview = overview_of([read_results(path)], file_from_json(SAMPLE))
    assert all(output.text(overview) for output in OUTPUTS.values())
    assert list(summary(overview))[-1].startswith(overview.totals)

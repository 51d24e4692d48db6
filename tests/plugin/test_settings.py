"""Settings in pyproject.toml."""

import json

import pytest

from largetensor import UsageError, cli
from largetensor.catalog.selection import Selection
from largetensor.config.options import OPTIONS
from largetensor.config.pyproject import settings_in

CLEAN = """\
[project]
name = "theirs"

[tool.largetensor]
profile = "broad"
max-memory = "2GiB"
boundaries = ["2^12", 8192]
known-failures = "known.toml"

[tool.largetensor.nightly]
profile = "full"
backend = ["numpy", "torch"]
strict = true
"""


@pytest.fixture
def read(tmp_path):
    def written(text, **options):
        (tmp_path / "pyproject.toml").write_bytes(text.encode())
        return settings_in(tmp_path / "pyproject.toml", **options)

    return written


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("max-memory", "Max_Memory").replace("broad", " Broad"),
        CLEAN.replace("largetensor", "LargeTensor").replace("nightly", "Nightly"),
    ],
    ids=range(4),
)
def test_settings_read_as_their_options_do(read, tmp_path, text):
    shared = {"profile": "broad", "max-memory": "2GiB", "boundaries": "2^12,8192"}
    shared["known-failures"] = [str(tmp_path / "known.toml")]
    assert read(text) == shared
    own = {"profile": "full", "backend": ["numpy", "torch"], "strict": True}
    assert read(text, for_nightly=True) == shared | own


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("max-memory", "max-memroy", "line 6: unknown key 'max-memroy'. Did you mean 'max-memory'"),
        ("strict", "time-bugdet", "line 13: unknown key .* Did you mean 'time-budget'"),
        (".nightly", ".nigthly", "unknown key 'nigthly'. Did you mean 'nightly'"),
        ("max-memory", "time-budget", r"belongs in \[tool.largetensor.nightly\]"),
        ("max-memory", "json", "for the command line alone"),
        ("max-memory", "PROFILE", "given twice"),
        ("true", '"yes"', "line 13: strict must be true or false"),
        ('"full"', '["full"]', "line 11: profile must be text or a number"),
        ("strict = true", 'fail-on = "neww"', "Did you mean 'new'"),
        ("[tool.largetensor.nightly]", "[[tool.largetensor.nightly]]", "go in the tables"),
        ('"2GiB"', "2GiB", "line 6"),
        ('profile = "broad"', 'backend = ["jax"]', "line 5: a list for backend belongs in"),
    ],
)
def test_a_bad_setting_gets_its_line_and_cause(read, old, new, words):
    with pytest.raises(UsageError, match=f"pyproject.toml.*{words}"):
        read(CLEAN.replace(old, new))


def test_a_time_budget_needs_no_quotes(read):
    assert read(CLEAN + "time-budget = 05:30:00", for_nightly=True)["time-budget"] == "05:30:00"


def test_the_command_line_counts_before_the_nearest_file(tmp_path, monkeypatch, capsys):
    def listed(*arguments):
        assert cli.main(["list", *arguments, "--json"]) == 0
        return [case for row in json.loads(capsys.readouterr().out) for case in row["cases"]]

    (path := tmp_path / "pyproject.toml").write_text('[tool.largetensor]\nop="abs"\ndtype="int16"')
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    assert listed() == ["abs-flat-int16-numpy"]
    assert listed("negative", "--dtype=int32") == ["negative-flat-int32-numpy"]
    path.write_text('[tool.largetensor]\nopp = "abs"')
    assert cli.main(["list"]) == 2


def test_a_repeating_command_overrules_the_settings_again():
    options = {name: spec.get("default") for name, spec in OPTIONS.items()}
    selection = Selection(options | {"op": ["abs"], "seed": 1}, configured=["backend", "tier"])
    command = selection.engine_case(selection.cases[0], "mocked").command
    assert command.endswith("--seed=1 --tier=mocked --backend=numpy")


def test_a_nul_character_is_refused(read):
    with pytest.raises(UsageError, match="output holds a NUL character"):
        read('[tool.largetensor.nightly]\noutput = "a\\u0000b"\n')

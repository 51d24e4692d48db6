"""The public functions, as an editor, `help` and a listener see them."""

import doctest
import inspect
import io
import os
import pydoc
import sys
import warnings

import numpy as np
import pytest
from small_checks import SMALL, outcome_of

import largetensor as lt
from largetensor.api import keywords
from largetensor.engine.listeners import Listener, listening

pytestmark = pytest.mark.usefixtures("in_process")

X = lt.virtual((lt.N, 8), "int8")
FUNCTIONS = [name for name in lt.__all__ if inspect.isfunction(getattr(lt, name))]
WITH_EXAMPLES = [*FUNCTIONS, "Gradients", "Variant"]


def keywords_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_in_a_docstring_runs(name):
    examples = doctest.DocTestParser().get_doctest(getattr(lt, name).__doc__, {}, name, None, 0)
    report = []
    failed, attempted = doctest.DocTestRunner().run(examples, out=report.append)
    assert attempted
    assert not failed, "".join(report)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_spelled_out_with_its_type(name):
    for parameter in inspect.signature(getattr(lt, name)).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty


def test_help_shows_and_explains_every_keyword():
    text, shared = pydoc.render_doc(lt.check), keywords_of(keywords.case_of)
    assert keywords_of(lt.check).keys() == {*shared, "strict"}
    assert keywords_of(lt.find_limit) == keywords_of(lt.check)
    for name in keywords_of(lt.check):
        assert text.count(f" {name}: ") >= 2, name


@pytest.mark.parametrize("function", [lt.check, lt.find_limit, lt.check_consistency])
def test_every_shared_keyword_reaches_the_case(function, monkeypatch):
    class Seen(Exception):
        pass

    def case_of(*_, **options):
        raise Seen(options)

    monkeypatch.setattr(sys.modules[function.__module__], "case_of", case_of)
    own = {"strict"}
    if function is lt.check_consistency:
        own |= {"backward", "backend", "device", "save", "against"}
    given = {name: object() for name in keywords_of(function).keys() - own}
    with pytest.raises(Seen) as seen:
        function(abs, X, **given)
    assert seen.value.args[0] == given


def test_a_weak_pass_is_blamed_on_the_callers_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lt.WeakCheckWarning)
        lt.check(np.zeros_like, X, boundaries=SMALL)
    assert [each.filename for each in caught] == [__file__]


class Recorder(Listener):
    def __init__(self):
        self.sizes, self.outcomes = [], []

    def on_size(self, case, size):
        self.sizes.append(size.n)

    def on_outcome(self, check):
        self.outcomes.append(check.outcome)


def test_a_listener_hears_each_size_and_every_outcome_until_it_leaves():
    recorder = Recorder()
    with listening(recorder):
        passed = lt.check(np.negative, X, boundaries=SMALL)
        assert sorted(recorder.sizes) == [size.n for size in passed.sizes]
        failed = outcome_of(np.negative, X, expect=lambda x: x, boundaries=SMALL)
        compared = lt.check_consistency([np.negative, np.negative], X, boundaries=SMALL)
        assert lt.find_limit(np.negative, X, boundaries=SMALL) is None
    lt.check(np.negative, X, boundaries=SMALL)
    assert recorder.outcomes[:3] == [passed, failed, compared]
    assert len(recorder.outcomes) == 4


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def written_to(stream, function, monkeypatch):
    monkeypatch.delitem(os.environ, "PYTEST_CURRENT_TEST")
    monkeypatch.setattr(sys, "stdout", stream)
    function(np.negative, X, boundaries=SMALL)
    return stream.getvalue()


@pytest.mark.parametrize("function", [lt.check, lt.find_limit])
@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_someone_who_watches_sees_the_size_and_then_a_clean_line(kind, function, monkeypatch):
    text, line = written_to(kind(), function, monkeypatch), ""
    assert "negative: past 2^12 (" in text
    assert "\n" not in text
    for part in text.split("\r"):
        line = part + line[len(part) :]
    assert not line.strip()


def test_a_pipe_gets_no_progress(monkeypatch):
    assert written_to(io.StringIO(), lt.check, monkeypatch) == ""

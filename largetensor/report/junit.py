"""JUnit XML, with a suite for each backend, device and tier."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from largetensor.model.outcome import Verdict
from largetensor.report.history import stopped_failure
from largetensor.report.overview import Overview, cause_of
from largetensor.report.result import Result
from largetensor.report.text import one_line, visible

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_NOTHING_RAN = "no large size got a verdict"


def _add_case(suite: Element, result: Result, is_new: bool) -> None:
    name, seconds = visible(result.id), f"{result.seconds:.3f}"
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=name, time=seconds)
    state, label = result.state, f"new {result.label}" if is_new else result.label
    if state == "passed":
        doubts = [f"{label}: {'; '.join(result.notes)}"] if result.is_weak else []
        doubts += [f"left out: {each}" for each in result.left_out]
        if doubts:  # JUnit has no warnings
            SubElement(case, "system-out").text = visible("\n".join(doubts))
        return
    reason = cause_of(result) if result.has_failed else one_line(result.diagnosis)
    if result.breaks_from:
        reason += f"; {one_line(result.breaks_from)}"
    if result.caller:
        reason += f"; called by {one_line(result.caller)}"
    if last := stopped_failure(result):
        reason += f"; {last.verdict} when it last ran"
    # flakyFailure is Maven Surefire's. A reader that does not know it sees a pass.
    tag = {"failed": "failure", "flaky": "flakyFailure"}.get(state, "skipped")
    if tag == "failure" and result.verdict is Verdict.ERROR:
        tag = "error"
    detail = SubElement(case, tag, type=result.verdict.value, message=f"{label}: {reason}")
    detail.text = visible(result.diagnosis)


def _add_totals(element: Element) -> None:
    cases = list(element.iter("testcase"))
    element.set("tests", str(len(cases)))
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    element.set("time", f"{sum(float(case.get('time', 0)) for case in cases):.3f}")


def junit(overview: Overview) -> str:
    root, suites = Element("testsuites", name="largetensor"), dict[str, Element]()
    for result in overview.results:
        name = f"{result.backend}.{result.device}.{result.tier}"
        if name not in suites:
            suites[name] = SubElement(root, "testsuite", name=visible(name))
        _add_case(suites[name], result, overview.is_new(result))
    # A reader of JUnit takes skips for success.
    if problems := overview.problems + ([] if overview.has_run else [_NOTHING_RAN]):
        suite = SubElement(root, "testsuite", name="largetensor")
        for problem in map(one_line, problems):
            case = SubElement(suite, "testcase", classname="largetensor", name=problem)
            SubElement(case, "error", type="incomplete", message=problem)
    for element in (root, *root):
        _add_totals(element)
    del root.attrib["skipped"]  # the schema of Jenkins' xUnit forbids it there
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'

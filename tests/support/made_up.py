"""Results for the tests of reports, with only the fields that the format requires."""

import json

from largetensor.report.json_format import result_from_json, result_to_json
from largetensor.report.result import ResultsFile

# Markup of every kind that a report is written in, and what none of them can hold.
HOSTILE = (
    "</script><img src=x onerror='window.hit=1'><!-- ]]> &amp; ``|*[a](b)\n"
    "::error::x\n# h \x00\x1b[31m\ud800\uffff\u202e"
)


def size(verdict="passed", elements=5 * 10**9, **more):
    return {"elements": elements, "verdict": verdict, "wrong": [], "unwritten": [], **more}


def stored(name, verdict="passed", **more):
    return {
        "id": name,
        "op": name.partition("-")[0],
        "backend": "numpy",
        "device": "cpu",
        "tier": "mocked",
        "dtype": "int8",
        "verdict": verdict,
        "known": False,
        "diagnosis": "" if verdict == "passed" else f"{name} is {verdict}",
        "seconds": 0 if verdict == "not_run" else 1,
        "peak_bytes": 2**20,
        "sizes": [] if verdict == "not_run" else [size(elements=99), size(verdict)],
        **more,
    }


def result(name, verdict="passed", **more):
    return result_from_json(stored(name, verdict, **more))


def changed(result, **fields):
    """With these fields, as they would be stored."""
    return result_from_json(result_to_json(result) | fields)


def hostile_result():
    texts = "op backend device tier dtype diagnosis cause command reproducer no_reproducer host"
    sizes = [size("wrong", label=HOSTILE, tensor=HOSTILE, wrong=[[0, 5]])]
    fields = dict.fromkeys(texts.split(), HOSTILE)
    return result(HOSTILE, "wrong", sizes=sizes, predicted_bytes=2**33, **fields)


def content(results, **environment):
    return ResultsFile(environment, list(results))


def scanned(name, verdict="passed", **more):
    more |= {"call": f"lib.{name}(int8[4])", "caller": f"test_{name}"}
    if verdict in ("wrong", "refused"):
        more["breaks_from"] = f"{verdict} from axis 0 of `x` = 65,537"
    return result(f"lib.{name}-N", verdict, **more)


def a_scan(results=None, never_called=("lib.unused",)):
    verdicts = {"abs": "passed", "pad": "refused", "sort": "unsupported", "zoom": "wrong"}
    left_out = [{"op": "lib.save", "reason": "it takes a path", "caller": HOSTILE}]
    scan = {"packages": ["lib"], "command": "pytest", "left_out": left_out}
    scan["never_called"] = list(never_called)
    return content(results or [scanned(*each) for each in verdicts.items()], scan=scan)


def file_text(results, **environment):
    listed = list(map(result_to_json, results))
    return json.dumps({"format": 1, "environment": environment, "results": listed})


def saved(path, results, **environment):
    path.write_text(file_text(results, **environment))
    return path

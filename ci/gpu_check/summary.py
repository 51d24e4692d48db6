"""Joins the parts of the GPU check, and says how it went."""

from collections import Counter

from kernels import PARTS

from largetensor.model.errors import UsageError
from largetensor.report import results
from largetensor.report.files import require_writable
from largetensor.report.merging import merged
from largetensor.report.reading import read_results
from largetensor.suite.default_gpu import DefaultGpu

__all__ = ["PARTS", "obstacle", "write"]


def obstacle(path):
    try:
        require_writable(path)
    except UsageError as error:
        return str(error)
    return DefaultGpu.find().obstacle


def _verdicts(result):
    return " ".join(size["verdict"] for size in result["sizes"]) or result["verdict"]


def _print_comparison(parts):
    interpreted = {each["id"]: each for each in parts.get("interpreter", {}).get("results", ())}
    for result in parts.get("triton", {}).get("results", ()):
        if other := interpreted.get(result["id"]):
            print(f"{result['id']}: GPU {_verdicts(result)}; interpreter {_verdicts(other)}")
    for result in parts.get("suspects", {}).get("results", ()):
        print(f"{result['id']}: {_verdicts(result)}. {result['cause']}")


def write(folder, names, path, seconds):
    """Gives the exit status: 1 if anything failed, went unchecked or missed its target."""
    parts, problems = {}, []
    for name in names:
        log = (folder / f"{name}.log").read_text(errors="replace")[-2000:]
        if not (folder / f"{name}.json").exists():
            problems.append(f"{name} wrote no results:\n{log}")
            continue
        part = parts[name] = read_results(folder / f"{name}.json")
        states = Counter(map(results.state_of, part["results"]))
        if states:
            print(f"{name}: " + ", ".join(f"{count} {state}" for state, count in states.items()))
        # A library may lack an operator, or a GPU the room, but a planted fault must be judged.
        unjudged = ("not_run", *(("unsupported", "no_room") if name in PARTS else ()))
        is_empty = states and not states["passed"] + states["known"] + states["failed"]
        if (
            any(states[each] for each in unjudged)
            or is_empty
            or part["environment"].get("is_whole") is False
        ):
            problems.append(f"{name} is incomplete:\n{log}")
    _print_comparison(parts)
    measured = parts.get("targets", {}).get("environment", {})
    targets = measured.get("targets", [])
    for each in targets:
        mark = "met   " if each["met"] else "MISSED"
        print(f"{mark} {each['name']}: {each['value']:.3g} ({each['target']})")
    content = merged(
        list(parts.values()) or [{"environment": results.environment({}, 0), "results": []}]
    )
    about = content["environment"] | {"gpu": measured.get("gpu"), "targets": targets}
    results.write_results(
        path, about | {"problems": problems, "seconds": seconds}, content["results"]
    )
    failed = [each for each in content["results"] if results.fails(each)]
    for text in (*(f"FAILED {r['id']} ({r['tier']}): {r['diagnosis']}" for r in failed), *problems):
        print(text[:2500])
    print(f"{len(failed)} failed, {len(problems)} parts incomplete, in {seconds:.0f} s: see {path}")
    return int(bool(failed or problems or not all(each["met"] for each in targets)))

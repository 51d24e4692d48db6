"""Joins the parts of the GPU check, and says how it went."""

from collections import Counter

from kernels import PARTS

from largetensor.model.errors import UsageError
from largetensor.model.outcome import Verdict
from largetensor.plugin.default_gpu import DefaultGpu
from largetensor.report.files import require_writable
from largetensor.report.json_format import write_results
from largetensor.report.merging import merged
from largetensor.report.reading import read_results
from largetensor.report.recording import environment
from largetensor.report.result import ResultsFile

__all__ = ["ALONE", "PARTS", "target", "why_cannot_run", "without_room", "write"]

ALONE = "-alone"  # ends the name of a part that runs the cases without room again, one at a time


def why_cannot_run(path):
    try:
        require_writable(path)
    except UsageError as error:
        return str(error)
    return DefaultGpu.find().why_unusable


def target(name, value, relation, limit):
    is_met = value >= limit if relation == ">=" else value <= limit
    return {"name": name, "value": value, "target": f"{relation} {limit}", "met": is_met}


def _read(folder, names):
    paths = {name: folder / f"{name}.json" for name in names}
    return {name: read_results(path) for name, path in paths.items() if path.exists()}


def _results_of(parts, name):
    return parts[name].results if name in parts else []


def without_room(folder, names):
    """The ids of the catalog's cases, by library, tier and profile."""
    found = {}
    for name, part in _read(folder, names).items():
        profile = "broad" if name.endswith("-broad") else "quick"
        for result in part.results if name not in PARTS else ():
            if any(size.verdict == "no_room" for size in result.sizes):
                found.setdefault((result.backend, result.tier, profile), []).append(result.id)
    return found


def _verdicts(result):
    return " ".join(size.verdict for size in result.sizes) or result.verdict


def _disagreements(parts):
    """Prints the GPU's verdicts beside the interpreter's, and gives those that contradict."""
    for name in ("triton", "released"):
        interpreted = {each.id: each for each in _results_of(parts, f"{name}-interpreted")}
        for result in _results_of(parts, name):
            if other := interpreted.get(result.id):
                line = f"{result.id}: GPU {_verdicts(result)}; interpreter {_verdicts(other)}"
                print(line)
                pair = result.verdict, other.verdict
                if Verdict.PASSED in pair and any(each.is_size_bug for each in pair):
                    yield f"they disagree on {line}"


def _rooms_missed(parts, alone):
    """Sizes that had no room beside other workers, and had it with the card to themselves."""
    lacked = {
        (*result.key, size.label)
        for part in parts.values()
        for result in part.results
        for size in result.sizes
        if size.verdict == "no_room"
    }
    for result in (each for part in alone.values() for each in part.results):
        for size in result.sizes:
            if size.verdict != "no_room" and (*result.key, size.label) in lacked:
                yield result.id


def _catalog_targets(parts, alone, seconds):
    for name in (each for each in parts if each.endswith("-broad")):
        passed = [each for each in parts[name].results if each.verdict == "passed"]
        kernels = sum(each.kernel_seconds for each in passed)
        own = sum(each.seconds - each.queued_seconds for each in passed) - kernels
        detail = f"{own:.0f} s against {kernels:.0f} s, in {len(passed)} passing cases"
        yield target(
            f"own time over the kernels' in {name} ({detail})", own / (kernels or 1), "<=", 1
        )
    missed = list(_rooms_missed(parts, alone))
    yield target(" ".join(["sizes without room that fit the card", *missed]), len(missed), "<=", 0)
    explained = [
        # It has no such time if the diagnosis was cut short.
        (size.judging_seconds or size.seconds, result.id)
        for part in parts.values()
        for result in part.results
        for size in result.sizes
        if size.verdict == "wrong" and size.gpu
    ]
    if explained:
        slowest, case = max(explained)
        yield target(f"seconds to explain a failure, at most ({case})", slowest, "<=", 5)
    if "cupy-physical" in parts:
        yield target(
            "seconds for CuPy's half of the physical tier", seconds["cupy-physical"], "<=", 120
        )


def _is_incomplete(name, part, states):
    # A library may lack an operator, or a GPU the room, but a planted fault must be judged.
    is_planted = name in PARTS and not name.startswith("released")
    unjudged = ("not_run", "unsupported", "no_room") if is_planted else ("not_run",)
    may_be_empty = not states or name.endswith(ALONE) or name == "released-interpreted"
    return (
        any(states[each] for each in unjudged)
        or not (may_be_empty or states["passed"] + states["known"] + states["failed"])
        or part.environment.get("is_whole") is False
    )


def write(folder, seconds_of_parts, path, seconds):
    """Gives the exit status: 1 if anything failed, went unchecked or missed its target."""
    parts, problems = _read(folder, seconds_of_parts), []
    for name, taken in seconds_of_parts.items():
        log = (folder / f"{name}.log").read_text(errors="replace")[-2000:]
        if name not in parts:
            problems.append(f"{name} wrote no results:\n{log}")
            continue
        states = Counter(each.state for each in parts[name].results)
        counts = [f"{count} {state}" for state, count in states.items()]
        print(f"{name}: " + ", ".join([*counts, f"{taken:.0f} s"]))
        if _is_incomplete(name, parts[name], states):
            problems.append(f"{name} is incomplete:\n{log}")
    problems += _disagreements(parts)
    alone = {name: parts.pop(name) for name in list(parts) if name.endswith(ALONE)}
    measured = parts["targets"].environment if "targets" in parts else {}
    targets = [*measured.get("targets", []), *_catalog_targets(parts, alone, seconds_of_parts)]
    for each in targets:
        mark = "met   " if each["met"] else "MISSED"
        print(f"{mark} {each['name']}: {each['value']:.3g} ({each['target']})")
    content = merged(list(parts.values()) or [ResultsFile(environment({}, 0), [])])
    about = content.environment | {"gpu": measured.get("gpu"), "targets": targets}
    write_results(path, about | {"problems": problems, "seconds": seconds}, content.results)
    failed = [each for each in content.results if each.fails()]
    for text in (*(f"FAILED {r.id} ({r.tier}): {r.diagnosis}" for r in failed), *problems):
        print(text[:2500])
    print(f"{len(failed)} failed, {len(problems)} parts incomplete, in {seconds:.0f} s: see {path}")
    return int(bool(failed or problems or not all(each["met"] for each in targets)))

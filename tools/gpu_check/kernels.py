"""One part of the GPU check: planted faults with their twins, or released Triton kernels."""

import argparse
import dataclasses
import functools
import runpy
from pathlib import Path

import released

import largetensor as lt
from largetensor.engine.targets.choose import parse_settings
from largetensor.report.json_format import write_results
from largetensor.report.recording import environment, result_of

EXAMPLES = Path(__file__).parents[2] / "docs/examples/gpu"


def _cuda(bits):
    from planted_cuda import PLANTED

    for name, planted in PLANTED.items():
        for is_twin in (False, True):
            check = functools.partial(planted.check, is_twin, bits)
            for tier in ("mocked", "physical"):
                yield name, is_twin, check, ("cupy", "cuda", tier)


def _triton(device, bits):
    from planted_triton import PLANTED

    for name, planted in PLANTED.items() if bits == 32 else ():
        for wide in (True, False):
            check = functools.partial(planted.check, wide, device=device)
            yield name, wide, check, ("torch", device, "mocked")


def _examples(bits):
    for file, kernel, backend in (
        ("cupy_row_sums", "row_sums", "cupy"),
        ("torch_label_scores", "label_scores", "torch"),
        ("triton_softmax", "softmax", "torch"),
    )[: 3 * (bits == 32)]:
        names = runpy.run_path(str(EXAMPLES / f"{file}.py"))
        for is_twin, fn in ((True, names[kernel]), (False, names[f"faulty_{kernel}"])):
            check = functools.partial(names["check"], fn, device="cuda")
            yield file, is_twin, check, (backend, "cuda", "mocked")


def _released(device, bits):
    for name, check in released.installed(device) if bits == 32 else ():
        yield name, None, check, ("torch", device, "mocked")


PARTS = {
    "cuda": _cuda,
    "triton": functools.partial(_triton, "cuda"),
    "triton-interpreted": functools.partial(_triton, "interpreter"),
    "examples": _examples,
    "released": functools.partial(_released, "cuda"),
    "released-interpreted": functools.partial(_released, "interpreter"),
}


def _result(part, name, is_twin, where, outcome):
    suffix = {True: "-twin", False: "-faulty", None: ""}[is_twin]
    family = part.removesuffix("-interpreted")
    result = result_of(f"{family}-{name}{suffix}", name, "", parse_settings(*where), outcome)
    if is_twin is False and outcome.verdict is lt.Verdict.PASSED:
        result = dataclasses.replace(result, diagnosis="this planted fault was not caught")
    # The interpreter cannot run every released kernel, which is no fault of the library's.
    is_excused = part == "released-interpreted" and outcome.verdict.fails()
    is_known = is_excused or (not is_twin and outcome.verdict.is_size_bug)
    return dataclasses.replace(result, known=is_known)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--bits", type=int)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    checks, unreached = list(PARTS[options.part](options.bits)), lt.Outcome(lt.Verdict.NOT_RUN)
    found = [_result(options.part, *each[:2], each[3], unreached) for each in checks]
    about = environment({}, 0)
    for i, (name, is_twin, check, where) in enumerate(checks):
        write_results(options.json, about, found)
        try:
            outcome = check(tier=where[2])
        except (lt.CheckFailed, lt.CheckSkipped) as error:
            outcome = error.outcome
        found[i] = _result(options.part, name, is_twin, where, outcome)
    write_results(options.json, about, found)


if __name__ == "__main__":
    main()

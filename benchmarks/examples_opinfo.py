"""`lt.check_example` on PyTorch's own samples: `python benchmarks/examples_opinfo.py`.

Each `OpInfo` operator that takes a float32 tensor gets one of its samples, and nothing else. They
are correct at these boundaries, so a failure is a false alarm. It needs the package `expecttest`.
"""

import argparse
import collections
import functools
import json
import random
import re
import sys
import time
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db

import largetensor as lt
from largetensor.model.nesting import leaves

LEAST_SHARE = 0.85
_MOST_SAMPLES = 60


def _call(position, *args, **kwargs):
    """By its place in the table, since many of the operators cannot be pickled."""
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db[position].op(*args, **kwargs)


def _function(position):
    op = op_db[position].op
    is_public = getattr(op, "__module__", "") and "testing" not in op.__module__
    return (
        op
        if is_public and "<" not in getattr(op, "__qualname__", "<")
        else functools.partial(_call, position)
    )


def _tensors(sample):
    found = leaves((sample.input, sample.args, sample.kwargs))
    return [each for each in found if isinstance(each, torch.Tensor)]


def sample_of(op, gradients, seed):
    """The first of those with the most axes longer than 1, up to three, in a float32 tensor. With a
    seed, any that has such an axis."""

    def axes(sample):
        floats = (each for each in _tensors(sample) if each.dtype == torch.float32)
        return max((min(3, sum(n > 1 for n in each.shape)) for each in floats), default=0)

    torch.manual_seed(0)
    requires_grad = gradients and op.supports_autograd
    samples = op.sample_inputs("cpu", torch.float32, requires_grad=requires_grad)
    first = [sample for sample, _ in zip(samples, range(_MOST_SAMPLES), strict=False)]
    filled = [each for each in first if all(tensor.numel() for tensor in _tensors(each))]
    if seed is not None:
        filled = [each for each in filled if axes(each)]
        filled = random.Random(f"{seed} {op.full_name}").sample(filled, min(1, len(filled)))
    best = max(filled, key=axes, default=None)
    return best if best is not None and axes(best) else None


def checked(position, sample, boundary):
    started = time.perf_counter()
    try:
        outcome = lt.check_example(
            _function(position),
            sample.input,
            *sample.args,
            kwargs=sample.kwargs,
            boundaries=[boundary],
        )
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        outcome = error.outcome
    except lt.UsageError as error:  # its tensors are sparse
        outcome = lt.Outcome(lt.Verdict.UNSUPPORTED, str(error))
    if outcome.verdict.fails():
        kind = "fails"
    elif outcome.verdict is lt.Verdict.PASSED:
        kind = "values checked"
    else:
        kind = "run without an oracle" if outcome.large_sizes else "left"
    seconds = round(time.perf_counter() - started, 1)
    return {"kind": kind, "seconds": seconds, "diagnosis": outcome.diagnosis}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sample", type=int, metavar="K", help="only so many operators, by a seeded lot")
    add("-k", default="", metavar="PATTERN", help="a regular expression to search for in the names")
    add("--boundary", type=int, default=2**16)
    add("--seed", type=int, help="draws the order of the operators, and a sample of each")
    add("--gradients", action="store_true", help="the samples require gradients where they can")
    add("--json", type=Path, metavar="FILE", help="keep each result, and go on from those in it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    lots = [f"{op.full_name}{'' if options.seed is None else options.seed}" for op in op_db]
    order = sorted(range(len(op_db)), key=lambda i: random.Random(lots[i]).random())
    for position in order:
        op = op_db[position]
        if len(results) == options.sample:
            break
        if op.full_name in results or not re.search(options.k, op.full_name):
            continue
        if torch.float32 not in op.supported_dtypes("cpu"):
            continue
        if (sample := sample_of(op, options.gradients, options.seed)) is None:
            continue
        result = results[op.full_name] = checked(position, sample, options.boundary)
        print(f"{op.full_name}: {result['kind']} ({result['seconds']} s)", flush=True)
        if result["kind"] != "values checked" or options.k:
            print("  " + result["diagnosis"].replace("\n", "\n  "), flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    counts = collections.Counter(each["kind"] for each in results.values())
    share = counts["values checked"] / max(1, len(results))
    print(f"{len(results)} operators: {dict(counts)}; values checked in {share:.1%}")
    return int(share < LEAST_SHARE or counts["fails"] > 0)


if __name__ == "__main__":
    sys.exit(main())

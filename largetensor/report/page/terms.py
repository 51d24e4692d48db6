"""The page's terms, each with the words that explain it wherever it stands."""

from typing import NamedTuple


class Term(NamedTuple):
    name: str
    meaning: str


# In the order of harm.
VERDICTS = {
    "wrong": Term("silently wrong", "Right when small, wrong when large, and nothing was raised"),
    "crashed": Term("crashed", "The process died, or the GPU faulted, at a large size"),
    "timeout": Term("hung", "A timeout: the call did not return in time at a large size"),
    "refused": Term("refused", "The call raised an error at a large size, so it did no damage"),
    "error": Term("in error", "Fails when small too, or outside a check, so it is no size bug"),
    "no_room": Term("without room", "Memory or another resource ran short, so a size is unchecked"),
    "not_run": Term("not run", "The run ended first, or checks were switched off"),
    "passed": Term("passed", "Right at every size that it ran"),
    "unsupported": Term("unsupported", "The library, the machine or the check lacks something"),
}

# What else a case can be. It has these as tags.
STATUSES = {
    "broken": Term("broken", "Fails the run: neither a known failure nor flaky"),
    "stale": Term("broken when last run", "Has no verdict now, so nobody has seen it fixed"),
    "unexpected": Term("unexpectedly passed", "Passes, but is listed as a known failure"),
    "strict": Term("fails as strict", "Has no verdict, and --strict or its check demands one"),
    "new": Term("new", "Broken now, and not in this way in the baseline"),
    "flaky": Term("flaky", "Failed, and passed when it was run once more"),
    "known": Term("known", "A failure that is listed or expected, and does not fail the run"),
    "weak": Term("weakly passed", "Passed, but a kernel with a 32-bit fault might have too"),
    "partial": Term("passed in part", "The interpreter left out values that need every program"),
    "outdated": Term("fixed here", "Passes, and is a known failure of another release or card"),
}

# Tags too, in the order of `Changes.kinds`.
CHANGES = {
    "regressed": Term("regression", "Its last verdict was a pass, or a milder or excused failure"),
    "first": Term("first verdict", "It never had a verdict before, so the bug may be old"),
    "fixed": Term("fixed", "It failed when it last ran, and now passes"),
    "stopped": Term("stopped running", "It had a verdict, and is now skipped or absent"),
    "slower": Term("slower", "The operator's own time, at sizes that passed in both runs"),
    "larger": Term("more memory", "At sizes that passed in both runs, apart from compiling"),
}

PLACES = {
    "mocked": "real kernels on huge tensors that take little real memory",
    "physical": "every tensor is really allocated",
    "interpreter": "Triton's kernels, run on the CPU",
}

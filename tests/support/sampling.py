"""For costly tests of many like cases: every change runs some, and ci/long the rest."""

import pytest


def mostly_slow(values, quick=1):
    """The first `quick` as they are, and the others marked `slow`."""
    values = list(values)
    return values[:quick] + [
        pytest.param(*(each if type(each) is tuple else [each]), marks=pytest.mark.slow)
        for each in values[quick:]
    ]

"""Every case in the catalog is right about NumPy, and could not miss a wrap or a lost tail."""

import numpy as np
import pytest

from largetensor.catalog import ALIASES, ENTRIES
from largetensor.engine import sizing
from largetensor.engine.case import several
from largetensor.engine.comparison import Comparison, Rules
from largetensor.engine.expectation import ClosedForm
from largetensor.engine.trial import Trial
from largetensor.model import faults
from largetensor.model.laws.elementwise import apply, as_tensor
from largetensor.model.nesting import leaves, replaced
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual, tensors_in
from largetensor.suite.options import OPTIONS
from largetensor.suite.selection import OPERATORS, Choice, Selection, every_choice

CHOICES = [Choice(entry, entry.dtype, "numpy") for entry in ENTRIES]


def case_of(choice, tier="mocked", **options):
    defaults = {name: settings.get("default") for name, settings in OPTIONS.items()}
    return Selection({**defaults, **options}).case(choice, tier)


def plan_of(case):
    return sizing.plan(case, ClosedForm(case))


def test_ids_are_unique_and_aliases_name_operators():
    ids = [choice.id for choice in every_choice("numpy")]
    assert len(set(ids)) == len(ids)
    assert set(ALIASES) <= set(OPERATORS)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: f"{entry.op}-{entry.variant}")
def test_every_dtype_passes_at_small_boundaries(entry):
    for seed, dtype in enumerate(entry.dtypes):
        case = case_of(Choice(entry, dtype, "numpy"), "physical", boundaries="2^16", seed=seed)
        size = plan_of(case).control if entry.op == "pick" else plan_of(case).large[0]
        outcome = Trial(case, size, lambda _: None).run()
        assert outcome.verdict == "passed", f"{dtype}: {outcome.diagnosis}"


def outputs(case, inputs):
    return [as_tensor(each) for each in tensors_in(several(case.expect(*inputs)))]


def differs(case, true, faulty):
    """Judged as a run is, at places that include both ends."""
    places = np.unique(
        [*np.linspace(0, true.size - 1, 5000).astype(np.int64), *range(true.size)[-300_000:]]
    )
    if faulty.shape != true.shape:
        return True
    tolerance = Tolerance.of(true, case.rtol, case.atol)
    return not tolerance.accepts(faulty.at_flat(places), true.at_flat(places)).all()


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("choice", CHOICES, ids=lambda choice: choice.id)
def test_sensitive_to_a_wrap_and_to_a_dropped_tail(choice, seed):
    others = [name for name in ("float16", "uint8") if name in choice.entry.dtypes]
    case = case_of(
        Choice(choice.entry, [choice.dtype, *others][seed % (len(others) + 1)], "numpy"), seed=seed
    )
    for size, boundary in zip(plan_of(case).large, (2**31, 2**32), strict=True):
        assert size.elements > boundary
        inputs = case.resolved(size.n).arguments[0]
        true = outputs(case, inputs)
        large = [
            each for each in leaves(inputs) if isinstance(each, Virtual) and each.size > boundary
        ]

        for fault in (faults.wrapped, faults.without_tail):
            for victim in large:
                changed = Virtual(fault(victim.tensor, boundary))
                faulty = outputs(
                    case, replaced(inputs, lambda x, a=victim, b=changed: b if x is a else x)
                )
                assert any(differs(case, *pair) for pair in zip(true, faulty, strict=True)), fault
            for output in (each for each in true if each.size > boundary):
                assert differs(case, output, fault(output, boundary)), fault

        if not large and all(each.size <= boundary for each in true):
            # Only the index space is large, so it is the offsets themselves that must not wrap.
            offsets = [
                each for each in (*true, *leaves(tensors_in(inputs))) if getattr(each, "ndim", 0)
            ]
            if choice.id.startswith("unravel_index-round_trip"):
                offsets = [apply(lambda row, column: row * 50 + column, *true)]
            assert max(each.dense().max() for each in offsets) == size.elements - 1
            assert any((each.dense() > boundary).sum() > 9 for each in offsets)


def test_differs_can_say_no():
    case = case_of(CHOICES[0], seed=0)
    (true,) = outputs(case, case.resolved(1000).arguments[0])
    assert not differs(case, true, as_tensor(true.dense()))
    assert Comparison(true.dense(), Virtual(true), Rules()).damage.count == 0

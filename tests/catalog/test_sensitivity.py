"""No case of the catalog could miss a wrap or a lost tail. Shown in closed form, at real size."""

import numpy as np
import pytest
from catalog_cases import ENTRIES, case_of, parameters

from largetensor.backends import get_backend, viewed
from largetensor.catalog import Trait
from largetensor.catalog.ops.forms import WIDTH
from largetensor.catalog.ops.model_forms.form import through
from largetensor.catalog.ops.random import Distribution
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.planning.plan import plan_sizes
from largetensor.model import faults
from largetensor.model.errors import UsageError
from largetensor.model.laws.elementwise import apply, as_tensor
from largetensor.model.nesting import leaves, replaced
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual, tensors_in

# Misread, their inputs leave the domain or select another count, and have no closed form.
DERAILED = {
    faults.wrapped: {"masked_scatter"},
    faults.without_tail: {
        *("inv", "cholesky", "lu", "advanced_index", "extract", "compress", "average")
    },
}


def with_true_tail(tensor, kept):
    """What `all` makes of a tail that it never reads."""
    return apply(np.logical_not, faults.without_tail(apply(np.logical_not, tensor), kept))


def differs(case, wanted, faulty):
    """Judged as a run is, at places that include both ends."""
    true, faulty = (as_tensor(tensors_in(each)) for each in (wanted.value, faulty))
    if faulty.shape != true.shape:
        return True
    spread = np.linspace(0, true.size - 1, 5000).astype(np.int64)
    ends = [np.arange(min(true.size, 5000)), np.arange(max(0, true.size - 2**17), true.size)]
    marked = [
        axis.marks[:: 1 + len(axis.marks) // 300] for axis in (*true.axes[:1], *faulty.axes[:1])
    ]
    rows = [each * (true.size // true.shape[0]) + i for each in marked for i in (0, 1)]
    places = np.unique(np.concatenate([spread, *ends, *rows])) % true.size
    tolerance = wanted.tolerance or Tolerance.of(true, case.rtol, case.atol)
    with np.errstate(all="ignore"):
        return not tolerance.accepts(faulty.at_flat(places), true.at_flat(places)).all()


def misread(resolved, fault, boundary):
    def root(tensor):
        return Virtual(fault(tensor, boundary) if tensor.size > boundary else tensor)

    return replaced(resolved, lambda x: viewed(x.tensor, root) if isinstance(x, Virtual) else x)


def backend_for(entry):
    """Without a closed form, the oracle needs a library that has the operator."""
    if entry.op == "bitwise_count" and not hasattr(np, entry.op):
        pytest.skip("its reference needs NumPy 2")
    for name in ("numpy", "torch", "jax_x64", "mxnet_nd"):
        pytest.importorskip(name.partition("_")[0])
        found = get_backend(name).operators
        has_dtype = entry.dtype != "bfloat16" or found.takes_bfloat16(entry.op)
        if entry.expect or (has_dtype and all(op in found for op in (entry.op, *entry.needs))):
            return name
    raise AssertionError("no library has it")


def on_a_cpu(entry):
    """The same values, for a kernel that PyTorch has only on a GPU."""
    if entry.variant in ("model_cudnn", "model_efficient"):
        return through("flash_attention", entry)
    if entry.op == "avg_pool" and "volumes" in entry.variant:
        return entry.but(dtype="float32")
    return entry


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of an oracle that is given lost inputs
@pytest.mark.parametrize(
    "boundary", [pytest.param(2**31, marks=pytest.mark.slow), 2**32], ids=["int32", "uint32"]
)
@pytest.mark.parametrize("entry", parameters(e for e in ENTRIES if not e.verify))
def test_a_wrap_and_a_lost_tail_change_the_expectation(entry, boundary):
    entry, options = on_a_cpu(entry), {"boundaries": str(boundary), "seed": boundary.bit_length()}
    case = case_of(entry, backend=backend_for(entry), tier="physical", **options)
    expectation = expectation_of(case)
    size = plan_sizes(case).large[0]
    assert size.elements > boundary
    resolved = case.resolved(size.n).arguments
    true = expectation.values(resolved, size.n)
    inputs = [each.tensor for each in leaves(resolved) if isinstance(each, Virtual)]
    outputs = [as_tensor(tensors_in(each.value)) for each in true]

    def is_constant(tensor):
        return all(axis.classes == 1 for axis in tensor.axes)

    read = [each for each in inputs if each.root.size > boundary and not is_constant(each)]
    lost = with_true_tail if entry.op in ("all", "constraint_check") else faults.without_tail
    for fault in (faults.wrapped, lost) if read and Trait.SHAPE_ONLY not in entry.traits else ():
        try:
            faulty = expectation.values(misread(resolved, fault, boundary), size.n)
        except UsageError:
            if entry.op in DERAILED[fault]:
                continue
            raise
        assert any(differs(case, a, b.value) for a, b in zip(true, faulty, strict=True)), fault
    if read or any(each.size > boundary for each in (*inputs, *outputs)):
        return  # an output whose writes wrap or stop keeps its poison

    # Only the index space is large, so it is the offsets themselves that must not wrap.
    offsets = [each for each in (*outputs, *inputs) if each.ndim]
    if (entry.op, entry.variant) == ("unravel_index", "round_trip"):
        offsets = [apply(lambda row, column: row * 50 + column, *outputs)]
    if entry.op == "sparse_coalesce":
        offsets = [apply(lambda row, column: row * WIDTH + column, *outputs[:2])]
    assert max(each.dense().max() for each in offsets) == size.elements - 1
    assert any((each.dense() > boundary).sum() >= max(2, each.size // 400) for each in offsets)


def test_differs_can_say_no():
    case = case_of(ENTRIES[0], seed=0)
    (true,) = expectation_of(case).values(case.resolved(1000).arguments, 1000)
    assert not differs(case, true, true.value.dense())


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: np.resize(x[: 2**17], x.shape), "start again at offset 131072"),
        (lambda x: np.where(np.arange(len(x)) < 2**17, x, 0), "are at most 0.5"),
        (lambda x: np.where(np.arange(len(x)) < len(x) - 256, x, 0), "are at most 0.5"),
        (lambda x: np.append(x[:-1], np.frombuffer(b"\x7d" * 8)), "lie outside 0 to 1"),
        (lambda x: x[: len(x) % 2**17], "shape is"),
    ],
)
def test_a_spoilt_random_stream_is_caught(spoil, words):
    uniform, values = Distribution(0, 1, 0.5), np.random.default_rng(0).random(2**17 + 2**13)
    uniform((values,), (len(values),))
    with pytest.raises(AssertionError, match=words):
        uniform((spoil(values),), (len(values),))

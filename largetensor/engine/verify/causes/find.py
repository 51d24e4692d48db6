"""Names what went wrong, when a known fault reproduces the damaged output at every sample."""

from collections.abc import Sequence

from largetensor.engine.verify.causes.evidence import Evidence, Origin
from largetensor.engine.verify.causes.lanes import stalled_lanes
from largetensor.engine.verify.causes.positions import rounded_length, rounded_positions
from largetensor.engine.verify.causes.reads import faulty_reads
from largetensor.engine.verify.causes.running import running_total
from largetensor.engine.verify.causes.values import (
    narrow_results,
    narrow_total,
    stalled_moments,
    stalled_total,
    wrapped_counts,
)
from largetensor.engine.verify.causes.writes import missing_writes, wrapped_writes
from largetensor.engine.verify.comparison import Comparison
from largetensor.model.nesting import leaves
from largetensor.model.outcome import ONE_OF, OR
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

_FEW = 64


def _virtuals(origin: Origin | None) -> list[Virtual]:
    return [each for each in leaves(origin.inputs if origin else ()) if isinstance(each, Virtual)]


def _readable(inputs: Sequence[Virtual]) -> list[Tensor]:
    roots = dict.fromkeys(each.tensor.root for each in inputs)
    return [root for root in roots if root.ndim and root.size and not root.uninitialised]


def find_misreading(comparison: Comparison, limits: Sequence[int], origin: Origin) -> str:
    """Like `find_cause`, but of faults in reading alone."""
    tensors = _readable(_virtuals(origin))
    if not tensors:
        return ""
    return OR.join(faulty_reads(Evidence(comparison, limits, origin), origin, tensors))


def find_cause(comparison: Comparison, limits: Sequence[int], origin: Origin | None = None) -> str:
    """Empty when no known fault fits."""
    e = Evidence(comparison, limits, origin)
    if cause := wrapped_writes(e):
        return cause
    missing = missing_writes(e)
    was_input = origin is not None and origin.before is not None
    if missing and (was_input or (comparison.blank and comparison.damage.unwritten.count)):
        return missing
    found = list(narrow_results(e)) or list(wrapped_counts(e))
    inputs = _virtuals(origin)
    tensors = _readable(inputs)
    # Where fresh memory is zero, a kernel that read nothing looks like one that wrote nothing.
    if origin and tensors and not (missing and comparison.damage.unwritten.count > _FEW):
        given = [each.tensor for each in inputs]
        found += stalled_total(e, given)
        found += faulty_reads(e, origin, tensors)
        if not found:
            found += narrow_total(e, given)
            found += stalled_moments(e, given)
            found += list(stalled_lanes(e, given)) or running_total(e, given)
            found += rounded_positions(e)
            found += rounded_length(e)
    found = list(dict.fromkeys([*found, *filter(None, [missing])]))
    return (ONE_OF if len(found) > 1 else "") + OR.join(found)

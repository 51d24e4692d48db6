"""Names what went wrong, when a known fault reproduces the damaged output at every sample."""

import math
from collections.abc import Sequence

from largetensor.engine.causes.evidence import Evidence, Origin
from largetensor.engine.causes.reads import faulty_reads
from largetensor.engine.causes.values import narrow_results, stalled_total
from largetensor.engine.causes.writes import missing_writes, wrapped_writes
from largetensor.engine.comparison import Comparison
from largetensor.model.nesting import leaves
from largetensor.model.virtual import Virtual

__all__ = ["Origin", "find_cause"]


def find_cause(comparison: Comparison, limits: Sequence[int], origin: Origin | None = None) -> str:
    """Empty when no known fault fits."""
    e = Evidence(comparison, limits, origin)
    if cause := wrapped_writes(e):
        return cause
    missing = missing_writes(e)
    if missing and comparison.blank and comparison.damage.unwritten.count:
        return missing
    found = list(narrow_results(e))
    inputs = [each for each in leaves(origin.inputs if origin else ()) if isinstance(each, Virtual)]
    roots = dict.fromkeys(each.tensor.root for each in inputs)
    tensors = [root for root in roots if root.ndim and root.size and not root.uninitialised]
    # Zeros are what a kernel that reads nothing would write too; the simpler story wins.
    if origin and tensors and not missing:
        found += stalled_total(e, max(math.prod(each.shape) for each in inputs))
        found += faulty_reads(e, origin, tensors)
    found = list(dict.fromkeys(found)) or ([missing] if missing else [])
    return ("one of: " if len(found) > 1 else "") + "; or ".join(found)

"""Says which fault would pass under the best values that could be chosen."""

import itertools

import numpy as np

from largetensor.engine.values.forecast import Forecast
from largetensor.engine.values.sources import last_limit
from largetensor.engine.values.visibility import FaultVisibility, SimulatedFault
from largetensor.model import faults
from largetensor.model.quantities import format_count
from largetensor.model.tensor import Tensor
from largetensor.model.tolerance import Tolerance

_SAMPLES = 2**12


def _is_constant(tensor: Tensor) -> bool:
    values = tensor.sample(_SAMPLES)
    return bool(Tolerance().accepts(values, values[:1]).all())


def _ends_in_zeros(tensor: Tensor) -> bool:
    return not tensor.at_flat(np.arange(max(0, tensor.size - 256), tensor.size)).any()


def _shows_any_wrap(forecast: Forecast, root: int, shown: set[SimulatedFault]) -> bool:
    if any(f.root == root and f.misreading is faults.main_loop_wraps for f in shown):
        return True
    # Of a long output, even a slight difference is enough: it is looked for after the run.
    return any(
        forecast.may_show(output, faults.wrapped, root)
        if output in forecast.summaries
        else forecast.shows(output, faults.main_loop_wraps, root, exactly=True)
        for output in forecast.outputs
    )


def _hidden_fault(
    visibility: FaultVisibility, forecast: Forecast, shown: set[SimulatedFault]
) -> str:
    limits = visibility.case.limits
    past = [i for i, root in enumerate(forecast.roots) if root.size > limits[0]]
    if not past or any(map(visibility.shows_merged_faults, forecast.outputs)):
        return ""
    limit = format_count(last_limit(forecast.roots[past[0]], limits))
    unseen = [root for root in past if not _shows_any_wrap(forecast, root, shown)]
    # An output that is varied by other means, as by a scatter, still tests the writes.
    long = [forecast.outputs[i] for i in forecast.outputs.keys() - forecast.summaries]
    if unseen == past and all(map(_is_constant, long)):
        return f"reads wrapped at {limit} elements"
    for root, output in itertools.product(unseen, forecast.outputs):
        is_constant = _is_constant(forecast.roots[root])
        if is_constant and forecast.shows(output, faults.main_loop_stops, root):
            return f"reads of its constant input wrapped at {limit} elements"
        if visibility.is_faint(SimulatedFault(output, faults.main_loop_wraps, root)):
            return f"reads of an input wrapped at {limit} elements"
    if long or not all(_ends_in_zeros(forecast.roots[root]) for root in past):
        return ""
    is_loss_shown = any(forecast.may_show(i, faults.without_tail, None) for i in forecast.outputs)
    return "" if is_loss_shown else f"everything past {limit} elements read as zero"


def weakness(visibility: FaultVisibility, forecast: Forecast, shown: set[SimulatedFault]) -> str:
    """A note for a pass, if it needs one."""
    if not (visibility.case.reads_values and (fault := _hidden_fault(visibility, forecast, shown))):
        return ""
    return (
        f"this check would also pass if {fault}: its result hardly depends on the values past "
        "there. Use the default pattern on a whole tensor, a wider range of values, a wider "
        "dtype or a tighter tolerance"
    )

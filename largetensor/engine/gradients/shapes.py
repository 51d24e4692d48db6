"""Learns a kernel's operands and the shapes of its outputs, from small calls in the worker."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.gradients.calls import Operand, forward_of, operands_of, written_places
from largetensor.engine.oracle.forms import OutputForm, output_forms
from largetensor.engine.oracle.slices import Slices
from largetensor.model.errors import UsageError

# Divisible by the usual block sizes, so that slopes come out exact.
_PROBED_ROWS = (2, 4, 12, 96, 768, 3840, 61440)
_PROBED_BYTES = 2**23


class KernelShapes(NamedTuple):
    operands: list[Operand]
    parameters: list[Operand]  # those with no axis along N
    outputs: list[OutputForm]


def restated(
    case: Case, operands: Sequence[Operand], fn: Callable[..., Any], *more: Any, **changes: Any
) -> Case:
    """A case on the same inputs, then the keywords as one dict, then `more`.

    Only what `fn` returns is judged. It may overwrite `more`, as fused backward kernels do.
    """
    count = len(case.inputs)
    buffers = (o.key if isinstance(o.key, int) else count for o in operands if o.is_buffer)
    scratch = {*case.mutates, *case.scratch, *buffers, *range(count + 1, count + 1 + len(more))}
    plain: dict[str, Any] = dict.fromkeys(
        ("expect", "reference", "verify", "combine", "follows", "backward", "gradcheck")
    )
    return dataclasses.replace(
        case,
        fn=fn,
        inputs=(*case.inputs, case.kwargs, *more),
        kwargs={},
        mutates=(),
        scratch=sorted(scratch),
        **{**plain, **changes},
    )


def learn_shapes(case: Case, control: int) -> KernelShapes:
    operands = operands_of(case.resolved(control).arguments)
    larger = operands_of(case.resolved(64 * control).arguments)
    parameters = [a for a, b in zip(operands, larger, strict=True) if a.shape == b.shape]
    forward = forward_of(case.fn, written_places(operands, case.mutates, case.scratch))
    slices = Slices(restated(case, operands, forward))

    most = min(_PROBED_BYTES, case.limits[0]) / max(1, slices.bytes_per_row)
    rows = max((each for each in _PROBED_ROWS if each <= most), default=_PROBED_ROWS[0])
    rows *= 2 * case.halo // rows + 1
    try:
        outputs = output_forms(slices, rows)
    except UsageError:  # too few rows, as for distinct indices
        outputs = output_forms(slices, 2 ** control.bit_length())
    return KernelShapes(operands, parameters, outputs)

"""Learns a kernel's operands and the shapes of its outputs, from small calls in the worker."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.errands import Announce
from largetensor.engine.gradients.calls import Operand, forward_of, operands_of, written_places
from largetensor.engine.oracle.geometry import Growth
from largetensor.engine.oracle.slices import Slices
from largetensor.model.dtypes import DType
from largetensor.model.errors import UsageError
from largetensor.model.sources import POISON
from largetensor.model.symbols import N, Size

# Divisible by the usual block sizes, so that slopes come out exact.
_PROBED_ROWS = (2, 4, 12, 96, 768, 3840, 61440)
_PROBED_BYTES = 2**23


class OutputShape(NamedTuple):
    shape: tuple[int | Size, ...]
    dtype: DType
    axis: int | None  # that follows N


class Survey(NamedTuple):
    operands: list[Operand]
    parameters: list[Operand]  # those with no axis along N
    outputs: list[OutputShape]


def restated(
    case: Case, operands: Sequence[Operand], fn: Callable[..., Any], *more: Any, **changes: Any
) -> Case:
    """A case on the same inputs, then the keywords as one dict, then `more`.

    Only what `fn` returns is judged. It may overwrite `more`, as fused backward kernels do.
    """
    count = len(case.inputs)
    buffers = (o.key if isinstance(o.key, int) else count for o in operands if o.is_buffer)
    scratch = {*case.mutates, *case.scratch, *buffers, *range(count + 1, count + 1 + len(more))}
    plain: dict[str, Any] = dict.fromkeys(("expect", "reference", "verify", "combine"))
    return dataclasses.replace(
        case,
        fn=fn,
        inputs=(*case.inputs, case.kwargs, *more),
        kwargs={},
        mutates=(),
        scratch=sorted(scratch),
        **{**plain, **changes},
    )


def _length(growth: Growth, rows: int, length_at: Callable[[int], int]) -> Size:
    """Where N is no whole number of blocks, a kernel may round either way."""
    above, below = growth.slope.numerator, growth.slope.denominator
    if below == 1:
        return growth.length
    seen = {rows + more: length_at(rows + more) for more in {1, below // 2, below - 1}}
    candidates = itertools.chain.from_iterable(
        ((N * above + shift) // below + growth.extra, (N + shift) // below * above + growth.extra)
        for shift in range(below)
    )
    fitting = (c for c in candidates if all(c.at(n) == length for n, length in seen.items()))
    return next(fitting, growth.length)


def survey(case: Case, control: int, announce: Announce) -> Survey:
    operands = operands_of(case.resolved(control).arguments)
    larger = operands_of(case.resolved(64 * control).arguments)
    parameters = [a for a, b in zip(operands, larger, strict=True) if a.shape == b.shape]
    forward = forward_of(case.fn, written_places(operands, case.mutates, case.scratch))
    slices = Slices(restated(case, operands, forward), announce)

    most = min(_PROBED_BYTES, case.limits[0]) / max(1, slices.bytes_per_row)
    rows = max((each for each in _PROBED_ROWS if each <= most), default=_PROBED_ROWS[0])
    rows *= 2 * case.halo // rows + 1
    try:
        small = slices.run(rows, POISON)
    except UsageError:  # too few rows, as for distinct indices
        rows = 2 ** control.bit_length()
        small = slices.run(rows, POISON)
    large = slices.run(2 * rows, POISON)

    def shape_of(i: int) -> OutputShape:
        values = small[i].values
        growth = Growth.between(f"output {i}", rows, values.shape, large[i].values.shape)
        if growth is None:
            return OutputShape(values.shape, values.dtype, None)
        d = growth.axis
        length = _length(growth, rows, lambda n: slices.run(n, POISON)[i].values.shape[d])
        return OutputShape((*values.shape[:d], length, *values.shape[d + 1 :]), values.dtype, d)

    return Survey(operands, parameters, [shape_of(i) for i in range(len(small))])

"""Which outputs a fault would change, by the expectation alone. Runs in the worker."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.backends import get_backend
from largetensor.engine.arguments import Resolved, virtuals_of, with_roots, written_arguments
from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation, OutputPreview
from largetensor.engine.values.sources import last_limit
from largetensor.engine.verify.comparison import Rules, tolerance_for
from largetensor.model import faults
from largetensor.model.dtypes import DTYPES, ML_FLOATS, Array, is_numeric, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.laws.elementwise import common_axes
from largetensor.model.tensor import Tensor, TooCostly, cell_limit, unravel
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import tensor_of

Misreading = Callable[[Tensor, int], Tensor]  # of a tensor, at a boundary

_SAMPLES = 2**12
_MOST_WATCHED = 2**17
# The kernel's own rounding may use up one tolerance, so a fault is sure to show only from two.
_SURE = 2


def _places(first: Tensor, second: Tensor) -> list[Array]:
    """One place of each kind that the two have, or a sample with both ends of each axis in it."""
    axes = common_axes([first, second])
    counts = [axis.classes for axis in axes]
    if math.prod(counts) <= _SAMPLES:
        classes = unravel(np.arange(math.prod(counts)), counts)
    else:
        rng = np.random.default_rng(0)
        drawn = (rng.integers(-(count // 16) - 1, count * 9 // 8 + 1, _SAMPLES) for count in counts)
        classes = [np.clip(each, 0, count - 1) for each, count in zip(drawn, counts, strict=True)]
    return [axis.first_of(each) for axis, each in zip(axes, classes, strict=True)]


def _differ(
    right: Tensor, other: Tensor, tolerance: Tolerance, with_nans: bool, with_ends: bool = True
) -> bool:
    if right.shape != other.shape or not right.size:
        return right.shape != other.shape
    places = _places(right, other)
    got, wanted = np.atleast_1d(other.at(*places), right.at(*places))
    differs = ~tolerance.accepts(got, wanted)
    if not with_nans:
        differs &= ~(np.isnan(got) | np.isnan(wanted))
    for along, length in zip(places, () if with_ends else right.shape, strict=False):
        differs &= (along < length - 2) | (length < 8)
    return bool(differs.any())


def _numeric(preview: OutputPreview) -> Tensor | None:
    if preview.expected.value is None:
        return None
    tensor = tensor_of(preview.expected.value)
    return tensor if is_numeric(tensor.dtype) else None


class Forecast:
    """Of one case at one N. `dtypes` are those in which the kernel returns its outputs."""

    def __init__(self, case: Case, expectation: Expectation, n: int, dtypes: Sequence[str]) -> None:
        self._case, self._expectation, self._n, self._dtypes = case, expectation, n, dtypes
        self._resolved = case.resolved(n).arguments
        roots = dict.fromkeys(each.tensor.root for _, each in virtuals_of(self._resolved))
        # The inputs that pass a boundary, in elements or in bytes.
        self.roots = [r for r in roots if not r.uninitialised and last_limit(r, case.limits)]
        self._previews = expectation.previews(self._resolved, n)
        found = enumerate(map(_numeric, self._previews))
        self.outputs = {i: tensor for i, tensor in found if tensor is not None}
        self.summaries: set[int] = set()  # the outputs that do not grow with N
        # A NaN that only passes through to these, as through `0 * x`, says nothing of the kernel.
        self.passes_nans_on: set[int] = set()
        self._misread = functools.cache(self._outputs_if)

    def find_summaries(self, small_n: int) -> None:
        small = self._expectation.shapes(self._case.resolved(small_n).arguments, small_n)
        self.summaries = {
            i
            for i, tensor in self.outputs.items()
            if self.is_whole(i)
            and tensor.size
            and (i >= len(small) or getattr(small[i], "shape", tensor.shape) == tensor.shape)
        }

    @functools.cached_property
    def with_nans(self) -> set[int]:
        outputs = self.outputs.items()
        return {i for i, tensor in outputs if np.isnan(tensor.sample(_SAMPLES)).any()}

    def is_whole(self, output: int) -> bool:
        return self._previews[output].is_whole

    def adds_rows(self, output: int) -> bool:
        return self._previews[output].merged_by in ("sum", "mean")

    def dtype_of(self, output: int) -> np.dtype[Any]:
        is_known = output < len(self._dtypes) and self._dtypes[output] in DTYPES + ML_FLOATS
        return parse_dtype(self._dtypes[output]) if is_known else self.outputs[output].dtype

    @functools.cached_property
    def _tolerances(self) -> dict[int, Tolerance]:
        case, found = self._case, {}
        backend = get_backend(case.settings.backend, case.settings.device)
        arithmetic = backend.arithmetic(case.products)
        for i, tensor in self.outputs.items():
            value, between = self._previews[i].expected
            rules = Rules(case.rtol, case.atol, None, True, between, arithmetic)
            own = tolerance_for(self.dtype_of(i), tensor, value, rules)
            found[i] = Tolerance(_SURE * own.rtol, _SURE * own.atol)
        return found

    def _inputs_if(self, misreading: Misreading, root: int | None) -> Resolved:
        chosen = self.roots if root is None else self.roots[root : root + 1]
        misread = {each: misreading(each, last_limit(each, self._case.limits)) for each in chosen}
        return with_roots(self._resolved, misread)

    def _outputs_if(self, misreading: Misreading, root: int | None) -> list[Tensor | None] | None:
        try:
            found = self._expectation.previews(self._inputs_if(misreading, root), self._n)
        except UsageError:  # a function that refuses the misread values shows the fault by itself
            return None
        return list(map(_numeric, found))

    def shows(
        self, output: int, misreading: Misreading, root: int | None, exactly: bool = False
    ) -> bool:
        """Whether the output changes if one of `roots` is misread, or with None, all of them."""
        outputs = self._misread(misreading, root)
        if outputs is None or (faulty := outputs[output]) is None:
            return True
        tolerance = Tolerance() if exactly else self._tolerances[output]
        return _differ(self.outputs[output], faulty, tolerance, output not in self.passes_nans_on)

    def reads_late(self, root: int) -> bool:
        """False if a closed form only picks elements, and none that a main loop reads late."""

        def stop() -> None:
            raise TooCostly

        if not self._case.expect or any(t.size > _MOST_WATCHED for t in self.outputs.values()):
            return True
        with contextlib.suppress(TooCostly, UsageError), cell_limit(_MOST_WATCHED):
            own = self.roots[root]
            resolved = with_roots(self._resolved, {own: faults.watched(own, stop)})
            for tensor in filter(
                None, map(_numeric, self._expectation.previews(resolved, self._n))
            ):
                tensor.dense()
            return False
        return True

    def may_show(self, output: int, misreading: Misreading, root: int | None) -> bool:
        """What is too costly to know is not held against the values."""
        with contextlib.suppress(TooCostly):
            return self.shows(output, misreading, root)
        return True

    def differs_from(self, other: "Forecast", output: int) -> bool:
        with_nans = output not in self.passes_nans_on
        return _differ(self.outputs[output], other.outputs[output], Tolerance(), with_nans)

    def magnitude(self, output: int) -> float:
        """Of its largest finite value."""
        if not (tensor := self.outputs[output]).size:
            return 0.0
        values = np.append(tensor.sample(_SAMPLES), tensor.at_flat(np.array([tensor.size - 1])))
        return float(np.nan_to_num(np.abs(values.astype(np.complex128)), posinf=0).max())

    @functools.cached_property
    def befores(self) -> dict[int, Tensor]:
        """What the outputs that are written in place held before the call."""
        written = written_arguments(self._case, self._resolved)
        found = {}
        for i, argument in enumerate(written, len(self._previews) - len(written)):
            if i in self.outputs and not argument.is_buffer and i not in self.summaries:
                preview = self._previews[i]
                found[i] = tensor_of(argument.value if preview.is_whole else preview.before)
        return found

    def shows_lost_writes(self, output: int) -> bool:
        before, tolerance = self.befores[output], self._tolerances[output]
        # Here a NaN is telling: one that was replaced.
        return _differ(self.outputs[output], before, tolerance, with_nans=True, with_ends=False)

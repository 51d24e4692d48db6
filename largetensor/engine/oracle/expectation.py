"""What the outputs should be, from a closed form. The oracle is the other source."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends.conversion import as_numpy
from largetensor.engine.arguments import Resolved
from largetensor.engine.case import Case, several
from largetensor.engine.poison import unused_poison
from largetensor.engine.worker.inside import blamed_on
from largetensor.model.dtypes import Array, is_inexact
from largetensor.model.errors import UsageError
from largetensor.model.nesting import replaced
from largetensor.model.sources import Shape
from largetensor.model.tensor import TooCostly, cell_limit
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import tensor_of


class Expected(NamedTuple):
    value: Any  # None leaves the output unchecked
    tolerance: Tolerance | None = None  # in place of the dtype's, and then any float dtype will do


class Sample(NamedTuple):
    places: Array | slice  # among those that were asked for
    values: Array


class OutputPreview(NamedTuple):
    """An output, or those of its rows that show whether the late part of the inputs matters."""

    expected: Expected
    is_whole: bool = True
    before: Array | None = None  # what those rows held, if it is written in place
    merged_by: str = ""  # as in `combine`


class Expectation:
    """By itself, it knows nothing of the outputs."""

    # Says, after a mismatch at the control size, what else than the kernel may be at fault.
    advice = ""
    # Some values in `with_poison`, which `samples` never does. No kernel is blamed on those.
    has_guessed = False

    def values(self, resolved: Resolved, n: int) -> list[Expected] | None:
        """One for each output; None where only `verify` judges them."""
        return None

    def samples(
        self, resolved: Resolved, n: int, output: int, shape: Shape, coordinates: Sequence[Array]
    ) -> Iterator[Sample]:
        """One output's values at some of these places, the first of them first. Each sample may
        take a call of the kernel, so a guess that fails is dropped early."""
        tensor = tensor_of((self.values(resolved, n) or [])[output].value)
        if tensor.shape != shape:
            raise UsageError(f"output {output} would have the shape {tensor.shape}")
        yield Sample(slice(None), np.atleast_1d(tensor.at(*coordinates)))

    def second_opinion(
        self, resolved: Resolved, n: int, output: int, coordinates: Sequence[int]
    ) -> Array | None:
        """One element again, by a way that assumes less, if there is one."""
        return None

    def previews(self, resolved: Resolved, n: int) -> list[OutputPreview]:
        """One for each output, where `values` has one. They may cost much less."""
        return [OutputPreview(each) for each in self.values(resolved, n) or ()]

    def shapes(self, resolved: Resolved, n: int) -> list[Any]:
        """For each output, something with its `size` and `nbytes`, if that is known."""
        return [each.value for each in self.values(resolved, n) or ()]

    def sized_outputs(self, resolved: Resolved, n: int) -> dict[int, Any]:
        """By index. Whatever is costly to evaluate reduces to something small, and is left out."""
        with contextlib.suppress(TooCostly), cell_limit(2**22):
            shapes = self.shapes(resolved, n)
            return {i: each for i, each in enumerate(shapes) if hasattr(each, "nbytes")}
        return {}

    @property
    def least_n(self) -> int:
        """Below this, a control run would not put the expectation itself to the test."""
        return 1

    def with_poison(self, resolved: Resolved, n: int) -> tuple[list[Expected] | None, int]:
        """The values, and a byte for unwritten memory that they lack."""
        expected = self.values(resolved, n)
        return expected, unused_poison(each.value for each in expected or ())

    def guess_no_more(self) -> None:
        """For this case, since a guess was wrong."""
        return


def _read_only(leaf: Any) -> Any:
    if not isinstance(array := as_numpy(leaf), np.ndarray):
        return leaf
    view = array.view()
    view.flags.writeable = False
    return view


class ClosedForm(Expectation):
    def __init__(self, case: Case) -> None:
        assert case.expect
        self._expect = case.expect
        # An interpreter can still check the addresses.
        self._is_verified = case.verify is not None or case.settings.target.samples_programs
        self._is_approximate, self._is_promoted = case.is_approximate, bool(case.dtypes)
        self.dtypes: Sequence[Any] = ()  # the library's, for each output

    def _retyped(self, value: Any, dtype: Any) -> Any:
        """Never into an integer that might not hold it: a count is compared with the true one."""
        if dtype in ("", "object") or not hasattr(value, "dtype") or value.dtype == dtype:
            return value
        holds = np.can_cast(
            value.dtype, dtype, "same_kind" if is_inexact(np.dtype(dtype)) else "safe"
        )
        is_count = value.dtype in (np.int64, np.uint64)
        return value.astype(dtype) if self._is_promoted or (holds and not is_count) else value

    def _expected(self, value: Any, dtype: Any) -> Expected:
        value = self._retyped(as_numpy(value), dtype)
        if not (self._is_approximate and hasattr(value, "dtype") and is_inexact(value.dtype)):
            return Expected(value)
        tolerance = Tolerance.between_implementations(value.dtype)
        return Expected(value, tolerance.fitted(tensor_of(value)))

    def values(self, resolved: Resolved, n: int) -> list[Expected]:
        with blamed_on("`expect`"):
            result = several(self._expect(*replaced(resolved[0], _read_only)))
        if all(each is None for each in result) and not self._is_verified:
            raise UsageError("there is no output to check: `expect` returned nothing but None")
        return list(map(self._expected, result, itertools.chain(self.dtypes, itertools.repeat(""))))

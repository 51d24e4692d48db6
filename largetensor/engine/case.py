"""A kernel with its inputs and its expectation. The catalog and `lt.check` both make these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from largetensor.backends.conversion import as_numpy_arguments
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.settings import Settings
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import DType
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.nesting import leaves
from largetensor.model.resolution import Resolution
from largetensor.model.sources import BOUNDARIES
from largetensor.model.symbols import Under, positive_integer
from largetensor.model.tolerance import PRODUCTS, require_tolerances
from largetensor.model.virtual import Virtual, waits_for_n

COMBINATIONS = ("sum", "mean", "min", "max")
# The other words of `combine`, which merge nothing.
REVERSED, CUMSUM, PICKED, POSITION, FLAT_POSITION, UNCHECKED = OTHER_WAYS = (
    *("reversed", "cumsum", "picked", "position", "flat position", "unchecked"),
)


def _listed(values: Any) -> tuple[Any, ...]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(values)
    return (values,)


def _any_values(outputs: Any, inputs: Any) -> bool:
    """As `verify`, it leaves what needs no oracle: crashes, unwritten output and unread input."""
    return True


@dataclass
class Case:
    fn: Callable[..., Any]
    inputs: tuple[Any, ...]
    expect: Callable[..., Any] | None = None
    reference: Callable[..., Any] | None = None
    combine: str | tuple[str | None, ...] | None = None
    halo: int = 0
    # Those words of `combine` that are among OTHER_WAYS are moved here.
    follows: str | tuple[str | None, ...] | None = field(default=None, kw_only=True)
    verify: Callable[..., Any] | None = None
    raises: type[BaseException] | tuple[type[BaseException], ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    mutates: Sequence[int] = ()
    scratch: Sequence[int] = ()
    boundaries: Sequence[int | Under] = BOUNDARIES
    n: Sequence[int] = ()
    follows_hidden_buffers: bool = False  # a buffer inside the kernel gets sizes of its own
    follows_threads: bool = False  # so does each half of the work, if threads share it
    shares_sizes: bool = False  # only the last boundary is passed aligned, and only the first met
    has_one_size: bool = False  # the ragged one past the first boundary, for a first look
    shares_addresses: bool = False  # with another pass, in which an interpreter checks them
    shows_merged_faults: bool = (
        False  # its inputs are known to show a fault in what `combine` merges
    )
    has_flat_period: bool = False  # its patterns leave the ends of most rows unmarked
    gives_up_reads: bool = False  # soon, if they stall, since a flat period will be tried next
    is_paced: bool = False  # a kernel that is slow when small, or advances, outlasts the timeout
    rtol: float | None = None
    atol: float | None = None
    any_integer_dtype: bool = False  # every integer is judged by its value, as an index is
    is_approximate: bool = False  # the kernel takes many rounded steps, so `expect` is only near
    reads_values: bool = True  # or else only shapes, so that no wrapped read can hide
    products: Sequence[str] = PRODUCTS  # that it may compute, and whose factors may be rounded
    # The outputs' dtypes, in place of `expect`'s. With none listed, those of the control run.
    dtypes: Sequence[DType] | None = None
    backward: Gradients | None = None  # the gradients to check at the large sizes
    gradcheck: Gradients | None = None  # and against finite differences
    settings: Settings = field(kw_only=True)
    name: str = ""
    command: str = ""  # repeats the case
    id: str = ""  # in the catalog
    dump: Path | None = None  # the folder for what a failure leaves
    oracle: Callable[..., Any] | None = None  # makes the Expectation, in place of the row oracle
    # What small calls have shown of the kernel. A worker keeps it from one size to the next.
    learnt: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self._require_functions()
        self._require_oracle_options()
        self.inputs, self.kwargs = as_numpy_arguments((self.inputs, self.kwargs))
        if not waits_for_n((self.inputs, self.kwargs)):
            raise UsageError(
                "lt.N is in no input, so nothing can grow. Put it in a shape, as in "
                "lt.virtual((lt.N, 50), 'int8'), and pass n=[...] if you want exact sizes"
            )
        self.boundaries = [
            each if isinstance(each, Under) else positive_integer(each, "a boundary")
            for each in _listed(self.boundaries)
        ]
        self.n = [positive_integer(each, "n") for each in _listed(self.n)]
        if not self.boundaries and not self.n:
            raise UsageError("there is no large size to run: `boundaries` and `n` are both empty")
        self.mutates, self.scratch = self._positions("mutates"), self._positions("scratch")
        if both := set(self.mutates) & set(self.scratch):
            raise UsageError(f"input {min(both)} is in both `mutates` and `scratch`")
        require_tolerances(rtol=self.rtol, atol=self.atol)
        self.name = self.name or name_of(self.fn)

    def _require_functions(self) -> None:
        for name in ("fn", "expect", "reference", "verify"):
            function = getattr(self, name)
            if not callable(function) and (name == "fn" or function is not None):
                raise TypeError(f"{name} must be a function, not {function!r}")
        self.raises = _listed(self.raises)
        if not all(
            isinstance(each, type) and issubclass(each, BaseException) for each in self.raises
        ):
            raise UsageError(f"`raises` takes exception classes, not {self.raises!r}")

    def _require_oracle_options(self) -> None:
        for how in _listed(self.combine):
            if how is not None and how not in COMBINATIONS + OTHER_WAYS:
                raise unknown_choice("way to combine", how, COMBINATIONS + OTHER_WAYS)
        self.halo = self.halo and positive_integer(self.halo, "a halo")
        if self.expect and (self.reference or self.combine or self.halo):
            raise UsageError("`reference`, `combine` and `halo` are for a check without `expect`")
        self._split_combine()
        if self.combine and self.halo:
            raise UsageError("slices that overlap by a `halo` cannot be merged by `combine`")

    def _split_combine(self) -> None:
        words = _listed(self.combine)
        if not any(how in OTHER_WAYS for how in words):
            return
        if isinstance(self.combine, str):
            self.follows, self.combine = self.combine, None
        else:
            self.follows = tuple(how if how in OTHER_WAYS else None for how in words)
            merges = tuple(how if how in COMBINATIONS else None for how in words)
            self.combine = merges if any(merges) else None
        if self.follows == UNCHECKED:
            self.verify = self.verify or _any_values

    def ways(self, count: int) -> list[str | None]:
        """`follows`, for each of this many outputs."""
        if not isinstance(self.follows, tuple):
            return [self.follows] * count
        if len(self.follows) != count:
            raise UsageError(f"`combine` has {len(self.follows)} entries for {count} outputs")
        return list(self.follows)

    def _positions(self, name: str) -> list[int]:
        positions = _listed(getattr(self, name))
        for position in positions:
            if position not in range(len(self.inputs)):
                raise UsageError(
                    f"`{name}` has {position!r}, but the inputs' positions run from 0 to "
                    f"{len(self.inputs) - 1}"
                )
        return [int(position) for position in positions]

    @property
    def input_keys(self) -> list[int | str]:
        """The inputs' positions, and the names in `kwargs`."""
        return [*range(len(self.inputs)), *self.kwargs]

    @property
    def limits(self) -> list[int]:
        """The element counts at which offsets might wrap."""
        own = (each.elements if isinstance(each, Under) else each for each in self.boundaries)
        return sorted({*own, *BOUNDARIES})

    def resolved(self, n: int) -> Resolution:
        settings = self.settings
        resolution = Resolution(
            (self.inputs, self.kwargs),
            n,
            settings.seed,
            self.limits,
            self.has_flat_period or settings.target.aliases_inputs,
        )
        resolution.arguments = as_numpy_arguments(resolution.arguments)  # those from lt.derived
        return resolution


def name_of(fn: Callable[..., Any]) -> str:
    function = getattr(fn, "func", fn)
    own = getattr(function, "_name", None)  # as a custom operator of PyTorch's has
    return getattr(function, "__name__", own if isinstance(own, str) else type(function).__name__)


def several(result: Any) -> list[Any]:
    """One value for each output."""
    if isinstance(result, tuple):
        return list(result)
    if isinstance(result, list) and not all(np.isscalar(each) for each in leaves(result)):
        return result
    return [] if result is None else [result]


def is_tensor(value: Any) -> bool:
    return isinstance(value, Virtual | np.ndarray | DeviceArray)

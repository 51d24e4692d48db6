"""The record that declares a case once, for every backend, tier, dtype and boundary."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from largetensor.model.dtypes import DTYPES

NUMBERS = tuple(name for name in DTYPES if name != "bool")
REALS = tuple(name for name in DTYPES if "complex" not in name)
ORDERED = tuple(name for name in REALS if name != "bool")
INTEGERS = tuple(name for name in DTYPES if "int" in name)
SIGNED = tuple(name for name in ORDERED if "uint" not in name)
FLOATS = ("float32", "float64")
HALVES = ("float16", "bfloat16")
COMPLEX = ("complex64", "complex128")

Inputs = Callable[[str], tuple[Any, ...]]


class Trait(enum.Flag):
    """What sets a case apart from one that only moves data."""

    NONE = 0
    ROUNDS = enum.auto()  # one float operation: the dtype's tolerance applies
    APPROXIMATES = enum.auto()  # many: the tolerance between implementations applies
    PROMOTES = enum.auto()  # the result's dtype follows the library's promotion rules
    SHAPE_ONLY = enum.auto()  # it does not read its inputs' values
    QUICK = enum.auto()  # it is in the quick profile
    FAR = enum.auto()  # it runs past 2^32 too: only there does its count or own axis pass 2^31
    SLOW = enum.auto()  # it stops past 2^31
    HEAVY = enum.auto()  # it takes minutes, so in the quick profile its boundaries share sizes
    MODEL = enum.auto()  # a model form: it runs as it is, with its backward pass if GRADIENTS
    FLOAT_RAMP = enum.auto()  # it counts in floats, which never repeat: only a GPU goes past 2^24
    # These admit a variation in the full profile.
    GRADIENTS = enum.auto()  # rows along N are independent, and it is differentiable
    OUT = enum.auto()
    IN_PLACE = enum.auto()
    BROADCASTS = enum.auto()  # it still shows a fault when rows hold one value each
    INDEXED = enum.auto()  # its int64 inputs fit int32


def _by_name(op: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    return lambda xp, *inputs: getattr(xp, op)(*inputs, **options)


@dataclass(frozen=True)
class Entry:
    """An operator's first entry is the one that the broad profile runs."""

    op: str
    variant: str
    inputs: Inputs  # from a dtype; they hold N
    # Takes the inputs and the options. With None, the operator on small slices is the oracle.
    expect: Callable[..., Any] | None
    options: Mapping[str, Any] = field(default_factory=dict)
    dtype: str = "int8"
    dtypes: Sequence[str] = DTYPES
    traits: Trait = Trait.NONE
    call: Callable[..., Any] | None = None  # takes the backend's operators, then the inputs
    verify: Callable[..., Any] | None = None
    mutates: Sequence[int] = ()
    scratch: Sequence[int] = ()
    differentiated: Sequence[int] | None = None  # the inputs that have a gradient, if not all
    classic_n: int | None = None  # a well-known size past 2^32, run beside that boundary
    physical_only: str = ""  # why mocked memory cannot hold it
    needs: Sequence[str] = ()  # what `call` takes from the backend's operators, besides `op`
    # Takes the inputs and the cotangents. With None, the gradients of small slices are the oracle.
    expect_gradients: Callable[..., Any] | None = None
    in_shape: Callable[[Any], Inputs] | None = None  # an elementwise operator's inputs in any shape

    @property
    def caller(self) -> Callable[..., Any]:
        return self.call or _by_name(self.op, dict(self.options))

    def but(self, traits: Trait = Trait.NONE, **changes: Any) -> "Entry":
        """With more traits, and other fields."""
        return dataclasses.replace(self, traits=self.traits | traits, **changes)

    def of_floats(self, traits: Trait = Trait.APPROXIMATES) -> "Entry":
        return self.but(traits, dtype="float32", dtypes=FLOATS)


def quick(*entries: Entry) -> list[Entry]:
    return [entry.but(Trait.QUICK) for entry in entries]

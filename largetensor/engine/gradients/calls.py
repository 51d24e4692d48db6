"""A kernel as a function that returns all its outputs, and as one that returns its gradients."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from largetensor.backends.base import Backend
from largetensor.backends.operator_call import OperatorCall, lacks_as_unsupported
from largetensor.engine.adapter import NumpyAdapter
from largetensor.engine.arguments import Argument, Resolved, tensor_arguments
from largetensor.engine.case import is_tensor, several
from largetensor.engine.gradient_options import Gradients, Key
from largetensor.model.dtypes import DType, is_float, is_inexact, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.nesting import leaves, replaced


class Operand(NamedTuple):
    name: str
    key: Key
    place: int  # among the leaves of the inputs and then the keywords
    is_buffer: bool
    dtype: DType
    shape: tuple[int, ...]


def operands_of(resolved: Resolved) -> list[Operand]:
    keyed = [
        (key, leaf)
        for key, argument in (*enumerate(resolved[0]), *resolved[1].items())
        for leaf in leaves(argument)
    ]
    places = [(key, place) for place, (key, leaf) in enumerate(keyed) if is_tensor(leaf)]
    first: dict[int, tuple[Argument, tuple[Any, int]]] = {}
    for argument, place in zip(tensor_arguments(resolved), places, strict=True):
        first.setdefault(id(argument.value), (argument, place))
    return [
        Operand(a.name, key, place, a.is_buffer, a.value.dtype, a.value.shape)
        for a, (key, place) in first.values()
    ]


def written_places(
    operands: Sequence[Operand], mutates: Sequence[int], scratch: Sequence[int]
) -> list[int]:
    return [o.place for o in operands if o.key in mutates or (o.is_buffer and o.key not in scratch)]


def differentiable(operands: Sequence[Operand], options: Gradients) -> list[Operand]:
    floats = [each for each in operands if is_float(each.dtype) and not each.is_buffer]
    for key in options.inputs or ():
        if all(each.key != key for each in floats):
            raise UsageError(f"input {key} holds no real floats of its own, so it has no gradient")
    return [each for each in floats if options.inputs is None or each.key in options.inputs]


def differentiable_outputs(dtypes: Sequence[DType], options: Gradients) -> list[int]:
    floats = [i for i, dtype in enumerate(dtypes) if is_float(dtype)]
    for i in options.outputs or ():
        if i not in floats:
            raise UsageError(f"output {i!r} has no gradient: the float outputs are {floats}")
    return [i for i in floats if options.outputs is None or i in options.outputs]


def omissions(
    fn: Callable[..., Any], operands: Sequence[Operand], dtypes: Sequence[DType]
) -> list[str]:
    """What has a gradient that is not checked."""
    named = [(o.name, o.dtype) for o in operands]
    named += [(f"output {i}", dtype) for i, dtype in enumerate(dtypes)]
    notes = [
        f"{name} is complex, and is left out of the gradients"
        for name, dtype in named
        if is_inexact(dtype) and not is_float(dtype)
    ]
    if callable(parameters := getattr(fn, "parameters", None)) and list(parameters()):
        notes.append(
            "the gradients of a module's own parameters are unchecked: pass them as inputs"
        )
    return notes


@dataclass(frozen=True)
class Forward:
    """Takes the inputs and then a dict of the keywords. Returns the written arguments too."""

    fn: Callable[..., Any]
    written: Sequence[int]

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        found = leaves(arguments)
        written = [found[place] for place in self.written]
        returned = several(self.fn(*arguments[:-1], **arguments[-1]))
        return (*(r for r in returned if all(r is not w for w in written)), *written)


@dataclass(frozen=True)
class Backward:
    """Takes what `forward` does, and then a list with a cotangent or None for each output."""

    forward: Forward
    backend: Backend
    places: Sequence[int]
    others: Sequence[int] = ()  # whose gradients the user's call has too, and another pass checks
    computes_others: bool = False  # so that an interpreter sees their addresses too

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        *primals, cotangents = arguments
        wrt, others = ([leaves(primals)[i] for i in each] for each in (self.places, self.others))
        if self.computes_others:
            wrt += others
        else:
            tracked = {id(each): self.backend.requiring_grad(each) for each in others}
            primals = replaced(primals, lambda leaf: tracked.get(id(leaf), leaf))
        outputs, pullback = self.backend.vjp(self.forward, primals, wrt)
        pairs = zip(outputs, cotangents, strict=True)
        fitted = [self._fitted(output, cotangent) for output, cotangent in pairs]
        # A library may lack an operator's derivative. A user's kernel is meant to have one.
        is_operator = isinstance(self.forward.fn, OperatorCall)
        with lacks_as_unsupported(self.backend) if is_operator else contextlib.nullcontext():
            return tuple(pullback(fitted)[: len(self.places)])

    def _fitted(self, output: Any, cotangent: Any) -> Any:
        if cotangent is None:
            return None
        wanted, given = tuple(output.shape), tuple(cotangent.shape)
        if wanted != given:
            raise UsageError(
                f"an output has shape {wanted}, but its cotangent {given}: the shape "
                "does not follow from N alone. Leave it out with lt.Gradients(outputs=[...])"
            )
        if output.dtype == cotangent.dtype:
            return cotangent
        return self.backend.astype(cotangent, parse_dtype(output.dtype))


def forward_of(fn: Callable[..., Any], written: Sequence[int]) -> Callable[..., Any]:
    if isinstance(fn, NumpyAdapter):
        return dataclasses.replace(fn, fn=Forward(fn.fn, written))
    return Forward(fn, written)


def backward_of(
    fn: Callable[..., Any], backend: Backend, written: Sequence[int], **fields: Any
) -> Callable[..., Any]:
    """`fields` are those of `Backward`. A variant is differentiated by its own library, under its
    own settings."""
    if isinstance(fn, NumpyAdapter):
        return dataclasses.replace(fn, fn=backward_of(fn.fn, fn.backend, written, **fields))
    return Backward(Forward(fn, written), backend, **fields)

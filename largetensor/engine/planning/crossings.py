"""The values of N at which something in a case meets a known boundary. Runs in the worker."""

import functools
from typing import NamedTuple

from largetensor.engine.arguments import tensor_arguments
from largetensor.engine.case import Case
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.planning.sizer import first_reaching, past
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.quantities import format_count
from largetensor.model.virtual import Virtual

KNOWN_BOUNDARIES = (FLOAT32_INTEGERS, 2**30, 2**31, 2**32)


class Quantity(NamedTuple):
    owner: str
    unit: str  # empty for N itself

    def worded(self, amount: str) -> str:
        return f"{amount} {self.unit} of {self.owner}" if self.unit else f"N = {amount}"


class Crossing(NamedTuple):
    quantity: Quantity
    boundary: int
    limits: range  # where a kernel may start to fail: just under it, on it, or a row or two above
    window: range  # from well past it to twice it, where a signed overflow shows


def quantities(case: Case, n: int, expectation: Expectation | None = None) -> dict[Quantity, int]:
    """Everything that could overflow, in the order in which it would be blamed."""
    expectation = expectation or expectation_of(case)
    resolution = case.resolved(n)
    arguments = list(tensor_arguments(resolution.arguments))
    tensors = {each.name: each.value for each in arguments}
    for argument in arguments:
        value = argument.value
        if isinstance(value, Virtual) and value.tensor.view_of:
            tensors[f"the parent of {argument.name}"] = Virtual(value.tensor.root)
    for i, output in expectation.sized_outputs(resolution.arguments, n).items():
        tensors[f"output {i}"] = output
    found = {}
    for name, tensor in tensors.items():
        found[Quantity(name, "elements")] = tensor.size
        found[Quantity(name, "bytes")] = tensor.nbytes
    for i, length in enumerate(resolution.index_spaces):
        found[Quantity(f"index space {i}", "elements")] = length
    return found | {Quantity("N", ""): n}


def find_crossings(case: Case, low: int, top: int) -> list[Crossing]:
    measured = functools.cache(
        functools.partial(quantities, case, expectation=expectation_of(case))
    )

    def reaching(quantity: Quantity, amount: int) -> int:
        if measured(top)[quantity] < amount:
            return top + 1
        return first_reaching(lambda n: measured(min(n, top)).get(quantity, 0), amount, low)

    found = []
    for quantity, largest in measured(top).items():
        for boundary in sorted({*KNOWN_BOUNDARIES, *case.limits}):
            if measured(low).get(quantity, largest) < boundary <= largest:
                on, above, clear, twice = (
                    reaching(quantity, amount)
                    for amount in (boundary, boundary + 1, past(boundary), 2 * boundary)
                )
                start = min(top, (clear + 2) | 3)
                window = range(start, max(twice, start + 1))
                found.append(Crossing(quantity, boundary, range(on - 1, above + 2), window))
                # Just past there float32 drops only odd numbers, so an even length, whose last
                # index is odd, needs a run as well.
                if boundary == FLOAT32_INTEGERS and measured(start).get(quantity, 0) % 2:
                    even = min(top, above + measured(min(top, above)).get(quantity, 0) % 2)
                    found.append(found[-1]._replace(window=range(even, even + 1)))
    return found


def _relative_to(boundary: int, amount: int) -> str:
    excess = amount - boundary
    rest = f" {'+' if excess > 0 else '-'} {abs(excess):,}" if excess else ""
    return format_count(boundary) + rest


def meaning(n: int, amounts: dict[Quantity, int], known: list[Crossing]) -> str:
    """Of a limit at this N, where the quantities have these amounts."""
    met = [each for each in known if n in each.limits and each.quantity in amounts]
    if not met:
        largest = max((each for each in amounts if each.unit != "bytes"), key=amounts.__getitem__)
        return f"fails from {largest.worded(f'{amounts[largest]:,}')}, at no known boundary"
    first, *others = met
    text = first.quantity.worded(_relative_to(first.boundary, amounts[first.quantity]))
    for quantity, boundary, *_ in others:
        if quantity == (first.quantity.owner, "bytes") and boundary != first.boundary:
            return f"fails from {text} ({_relative_to(boundary, amounts[quantity])} bytes)"
    return f"fails from {text}"

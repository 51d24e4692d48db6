"""An operator of PyTorch's that has been put off. It runs on the places that are asked for."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from largetensor.backends.triton import clock
from largetensor.backends.triton.buffers import Step, Version, ranges_of, scatter
from largetensor.backends.triton.launcher.lanes import PRODUCTS, REDUCTIONS, Lanes, name_of
from largetensor.backends.triton.launcher.views import View, bits_of
from largetensor.backends.triton.sampling import Sampling, Terms
from largetensor.model import ranges
from largetensor.model.dtypes import Array

MOST_GATHERED = 2**21  # elements
_GATHERED_PER_OPERATION, _REAL_PER_OPERATION = 1000, 100_000


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def views_in(value: Any) -> list[View]:
    return [each for each in tree_leaves(value) if isinstance(each, View)]


class OperatorStep(Step):
    """`arguments` have a view for each tensor. `written` are changed, and `blank` are not read."""

    def __init__(
        self,
        sampling: Sampling,
        number: int,
        func: Any,
        arguments: Mapping[str, Any],
        written: Collection[str],
        blank: Collection[str],
        results: Sequence[View],
        lanes: Lanes,
        line: str,
    ) -> None:
        self._sampling, self.number, self._func, self._line = sampling, number, func, line
        self._arguments, self._written, self._blank = arguments, written, blank
        self._lanes, self._name = lanes, f"the launcher's `{name_of(func)}`"
        self._versions: dict[Version, View] = {}
        for each in views_in(arguments):
            each.buffer.is_frozen = True
        for each in results:
            version = Version(self, each.buffer, (each.start, each.stop))
            each.buffer.versions.append(version)
            self._versions[version] = each

    def _axes_of(self, name: str, view: View) -> tuple[int, ...]:
        return self._lanes.axes if name in self._blank else self._lanes.of_arguments.get(name, ())

    def _is_shared(self, name: str, view: View) -> bool:
        """Whether the operator can be given the tensor itself."""
        is_whole = not self._axes_of(name, view) and name not in self._written
        return is_whole and view.is_real(self.number)

    def _views(self) -> Iterator[tuple[str, View]]:
        for name, value in self._arguments.items():
            yield from ((name, each) for each in views_in(value))

    def _price(self, count: int) -> float:
        """Infinite if too much would be copied."""
        gathered, shared = 0, 0
        results = [(view, self._lanes.axes) for view in self._versions.values()]
        copied = [(v, self._axes_of(n, v)) for n, v in self._views() if not self._is_shared(n, v)]
        for view, axes in (*results, *copied):
            each = math.prod(n for axis, n in enumerate(view.shape) if axis not in axes)
            gathered = max(gathered, each * (count if axes else 1))
        if name_of(self._func) in (*PRODUCTS, *REDUCTIONS):
            shared = sum(view.size for name, view in self._views() if self._is_shared(name, view))
        price = (
            10 + gathered / _GATHERED_PER_OPERATION + (1 + count / 8) * shared / _REAL_PER_OPERATION
        )
        return price if gathered <= MOST_GATHERED else math.inf

    def _give_up(self, version: Version, why: str) -> None:
        version.why = why
        if name_of(self._func) in REDUCTIONS and (terms := views_in(self._arguments)):
            version.why = f"{self._name} needs more rows than can be computed"
            self._sampling.unknown_terms[self._line] = Terms(
                terms[0].array(), self.number, self._line
            )

    def compute(self, version: Version, wanted: Array) -> None:
        clock.require_time()
        result = self._versions[version]
        addresses = np.concatenate(list(ranges.spread(wanted, result.dtype.itemsize)))
        coordinates, is_inside = result.coordinates(addresses)
        version.settle(ranges_of(addresses[~is_inside], result.dtype.itemsize), is_written=False)
        if not is_inside.any():
            return
        lengths = [result.shape[axis] for axis in self._lanes.axes]
        places: tuple[Array, ...] = ()
        if lengths:
            chosen = [coordinates[axis][is_inside] for axis in self._lanes.axes]
            places = np.unravel_index(np.unique(np.ravel_multi_index(chosen, lengths)), lengths)
        price = self._price(len(places[0]) if places else 1)
        if price == math.inf or not self._sampling.affords(price):
            self._give_up(version, f"{self._name} is too much work without a GPU")
            return
        self._sampling.spend(price)
        self._run(version, places)

    def _run(self, version: Version, places: Sequence[Array]) -> None:
        is_known = np.ones(len(places[0]) if places else 1, bool)
        sources: dict[tuple[str, View], Array] = {}
        for name, view in self._views():
            if self._is_shared(name, view):
                continue
            addresses = view.addresses(dict(zip(self._axes_of(name, view), places, strict=False)))
            if name not in self._blank:
                found = view.buffer.locate(addresses.reshape(-1), view.dtype.itemsize, self.number)
                is_known &= found.is_known.reshape(addresses.shape).all(1)
                addresses = found.places.reshape(addresses.shape)
                if found.why:
                    self._give_up(version, found.why)
            sources[name, view] = addresses
            if not is_known.any():
                return

        def tensor_for(name: str, view: View) -> Any:
            if (name, view) not in sources:
                return view.real()
            axes, addresses = self._axes_of(name, view), sources[name, view]
            return view.gathered(addresses[is_known] if axes else addresses, axes)

        with unwatched():
            given = {
                name: tree_map_only(View, lambda view, name=name: tensor_for(name, view), value)
                for name, value in self._arguments.items()
            }
            returned = tree_leaves(call_by_name(self._func, given))
            tensors = tree_leaves([given[name] for name in self._written]) or returned
            for (own, view), tensor in zip(self._versions.items(), tensors, strict=False):
                self._keep(own, view, tensor, [each[is_known] for each in places])

    def _keep(self, version: Version, view: View, tensor: Any, places: Sequence[Array]) -> None:
        axes = self._lanes.axes
        addresses = view.addresses(dict(zip(axes, places, strict=True))).reshape(-1)
        values = bits_of(tensor.movedim(axes, tuple(range(len(axes)))))
        scatter(addresses + version.shadow.shift, values)
        version.settle(ranges_of(addresses, view.dtype.itemsize), is_written=True)


def call_by_name(func: Any, arguments: Mapping[str, Any]) -> Any:
    names = [each.name for each in func._schema.arguments if not each.kwarg_only]
    count = next((i for i, name in enumerate(names) if name not in arguments), len(names))
    others = {name: value for name, value in arguments.items() if name not in names[:count]}
    return func(*(arguments[name] for name in names[:count]), **others)

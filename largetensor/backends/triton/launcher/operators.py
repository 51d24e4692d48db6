"""Decides for each operator that a launcher calls whether it runs now or is put off."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.launcher import lanes
from largetensor.backends.triton.launcher.indexing import IndexingStep
from largetensor.backends.triton.launcher.step import (
    MOST_GATHERED,
    OperatorStep,
    call_by_name,
    unwatched,
)
from largetensor.backends.triton.launcher.views import View
from largetensor.backends.triton.sampling import Sampling, Terms
from largetensor.memory import mocked

aten = torch.ops.aten

_FOR_THE_LAUNCHER = 50_000  # operations, for a value that it reads
_LIGHT, _LIGHT_PRODUCT = 2**18, 2**26  # elements, and multiplications
_LIGHT_PASS = 2**22  # elements of an operator that reads each once
_LIGHT_PASS_OF_INTEGERS = 2**28  # such as labels, which a launcher counts and tests
_MOST_RUN = 2**28  # elements of one that cannot be put off
_FILLS = {"zeros": 0, "ones": 1, "full": None}
_METADATA = ("_unsafe_view", "is_same_size", "is_pinned", "record_stream", "set", "resize")
_INSIDERS = ("torch.", "largetensor.")


def _tensors(value: Any) -> list[Any]:
    found = (each for each in tree_leaves(value) if isinstance(each, torch.Tensor))
    return [x for x in found if x.layout == torch.strided and x.numel() and not x.is_meta]


def _calling_line() -> str:
    frame: Any = sys._getframe(1)
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(_INSIDERS):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _like(tensor: Any, device: str) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _form_of(tensor: Any) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.dtype


def _without_data(func: Any, arguments: Mapping[str, Any]) -> Any:
    """The results' shapes and types, or None where they depend on the values."""
    given = tree_map_only(torch.Tensor, lambda x: _like(x, "meta"), dict(arguments))
    if any(each.name == "device" for each in func._schema.arguments):
        given["device"] = torch.device("meta")
    try:
        result = call_by_name(func, given)
    except (NotImplementedError, RuntimeError):  # a true error is raised again by the real call
        return None
    return result if all(isinstance(x, torch.Tensor) for x in tree_leaves(result)) else None


def _is_light(func: Any, arguments: Mapping[str, Any], tensors: Sequence[Any]) -> bool:
    name, largest = lanes.name_of(func), max((x.numel() for x in tensors), default=0)
    if name in lanes.PRODUCTS:
        right = [value for key, value in arguments.items() if key in ("mat2", "batch2")]
        return bool(arguments[lanes.PRODUCTS[name]].numel() * right[0].shape[-1] <= _LIGHT_PRODUCT)
    if lanes.is_elementwise(func) and tensors:
        largest = math.prod(np.broadcast_shapes(*(x.shape for x in tensors)))
    elif name not in lanes.REDUCTIONS:
        # Nor is there a cheaper way for what makes a tensor from nothing, such as `arange`.
        return largest <= _LIGHT and (name != "embedding" or largest <= math.isqrt(_LIGHT) * 8)
    has_floats = any(x.is_floating_point() for x in tensors)
    return largest <= (_LIGHT_PASS if has_floats else _LIGHT_PASS_OF_INTEGERS)


class Launcher:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling

    def _is_real(self, tensor: Any) -> bool:
        is_watched = tensor.untyped_storage().data_ptr() in self._sampling.buffers
        return not is_watched or View.of(tensor, self._sampling).is_real(math.inf)

    def _is_frozen(self, tensor: Any) -> bool:
        buffer = self._sampling.buffers.get(tensor.untyped_storage().data_ptr())
        return bool(buffer and (buffer.is_frozen or buffer.versions))

    def computed(self, reader: str, tensor: Any) -> Any:
        """The tensor, or a copy with the values that it would have by now."""
        with unwatched(), mocked.not_capturing():
            if not _tensors(tensor) or self._is_real(tensor):
                return tensor
            view, why = View.of(tensor, self._sampling), "it is too large"
            if view.size <= MOST_GATHERED:
                with self._sampling.allowing(_FOR_THE_LAUNCHER):
                    found = view.buffer.locate(view.addresses({})[0], view.dtype.itemsize)
                if not (why := found.why):
                    return view.gathered(found.places, ())
        raise Unsupported(
            f"{_calling_line()}: the launcher's `{reader}` reads what skipped programs would "
            f"write: {why}"
        )

    def call(self, func: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
        name, schema = lanes.name_of(func), func._schema.arguments
        is_about_shapes = func.is_view or torch.Tag.inplace_view in func.tags or "empty" in name
        if is_about_shapes or name in _METADATA:
            return func(*inputs, **options)
        if name == "_local_scalar_dense":
            return self._item(inputs[0])
        if (
            name == "equal" and inputs[0].shape != inputs[1].shape
        ):  # as a cotangent is asked if it is 1
            return False
        arguments = dict(zip((each.name for each in schema), inputs, strict=False)) | dict(options)
        kind = name.removeprefix("new_").removesuffix("_like")
        if kind in _FILLS and "out" not in arguments:
            return self._filled(func, kind, arguments)
        written = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        written = [each for each in written if each in arguments]
        blank = [each.name for each in schema if each.is_out]
        blank += ["self"] if name in lanes.OVERWRITING or name.endswith("_like") else []
        read = _tensors([value for key, value in arguments.items() if key not in blank])
        targets = _tensors([arguments[each] for each in written])
        number = next(self._sampling.step_numbers)
        if name in lanes.REDUCTIONS and read and read[0].is_floating_point():
            self._keep_terms(View.of(read[0], self._sampling), number)
        may_run = all(map(self._is_real, read)) and not any(map(self._is_frozen, targets))
        if may_run and _is_light(func, arguments, _tensors(arguments)):
            return func(*inputs, **options)

        result = self._result_like(func, arguments)
        is_resized = any(not _tensors(arguments[each]) for each in written)
        if result is None or is_resized or not all(x.numel() for x in tree_leaves(result)):
            return self._now(func, arguments, written)
        if not written:
            result = tree_map_only(torch.Tensor, lambda x: _like(x, "cpu"), result)
            if self._fill_by_copies(name, arguments, result):
                return result
            if name == "index" and self._put_off_indexing(number, arguments, result):
                return result
        self._put_off(func, number, arguments, written, blank, targets or _tensors(result))
        returned = [arguments[each] for each in written[: len(func._schema.returns)]]
        return result if not written else tuple(returned) if returned[1:] else (*returned, None)[0]

    def _result_like(self, func: Any, arguments: Mapping[str, Any]) -> Any:
        """A launcher that works in chunks makes the same few calls hundreds of times."""
        known = self._sampling.operator_results
        key = func, repr(tree_map_only(torch.Tensor, _form_of, dict(arguments)))
        if key not in known:
            known[key] = _without_data(func, arguments)
        return known[key]

    def _keep_terms(self, terms: View, number: int) -> None:
        """As they are now, whatever the launcher does to them afterwards."""
        array, line = terms.array(), _calling_line()
        if terms.is_real(number) and terms.size <= _LIGHT_PASS:
            with mocked.not_capturing():
                array = array.copy()
        else:
            terms.buffer.is_frozen = True
        self._sampling.terms[line] = Terms(array, number, line)

    def _item(self, tensor: Any) -> Any:
        """Where a float or a flag is unknown, the call goes on for the sake of its addresses, with
        what it was in a smaller call. An integer may be a length, so none is guessed."""
        line, seen = _calling_line(), self._sampling.items_seen
        try:
            seen[line] = self.computed("item", tensor).item()
        except Unsupported as error:
            if not (tensor.is_floating_point() or (tensor.dtype == torch.bool and line in seen)):
                raise
            self._sampling.guess = self._sampling.guess or str(error)
            return seen.get(line, 1.0)
        return seen[line]

    def _now(self, func: Any, arguments: Mapping[str, Any], written: Sequence[str]) -> Any:
        name = lanes.name_of(func)
        if any(map(self._is_frozen, _tensors([arguments[each] for each in written]))):
            raise Unsupported(f"the launcher's `{name}` changes a tensor of skipped programs")
        if any(x.numel() > _MOST_RUN for x in _tensors(arguments)):
            raise Unsupported(
                f"{_calling_line()}: the launcher's `{name}` is too much work without a GPU, and "
                "cannot be put off, since the shape of its result depends on the values"
            )
        given = tree_map_only(torch.Tensor, lambda x: self.computed(name, x), dict(arguments))
        return call_by_name(func, given)

    def _put_off(
        self,
        func: Any,
        number: int,
        arguments: Mapping[str, Any],
        written: Sequence[str],
        blank: Sequence[str],
        results: Sequence[Any],
    ) -> None:
        rule = lanes.lanes_of(
            func, {k: v for k, v in arguments.items() if k not in blank}, results[0]
        )

        def view_of(tensor: Any) -> Any:
            if rule.is_elementwise and tensor.ndim:
                tensor = tensor.expand(results[0].shape)
            return View.of(tensor, self._sampling) if tensor.numel() else tensor

        views = tree_map_only(torch.Tensor, view_of, dict(arguments))
        targets = [View.of(each, self._sampling) for each in results]
        line = _calling_line()
        OperatorStep(self._sampling, number, func, views, written, blank, targets, rule, line)

    def _put_off_indexing(self, number: int, arguments: Mapping[str, Any], result: Any) -> bool:
        """Where the indices are integers, for axes that are next to each other."""
        given = arguments["indices"]
        axes = [axis for axis, each in enumerate(given) if each is not None]
        if axes[-1] - axes[0] >= len(axes) or any(given[i].dtype.itemsize == 1 for i in axes):
            return False
        with unwatched():
            indices = torch.broadcast_tensors(*(given[axis] for axis in axes))
        source, target, *views = (
            View.of(each, self._sampling) for each in (arguments["self"], result, *indices)
        )
        IndexingStep(number, source, axes[0], views, target)
        return True

    def _fill(self, tensor: Any, value: Any) -> None:
        self.call(aten.fill_.Scalar, (tensor, value), {})

    def _filled(self, func: Any, kind: str, arguments: Mapping[str, Any]) -> Any:
        """Filling gigabytes would take longer than the whole check."""
        size = arguments["size"] if "size" in arguments else arguments["self"].shape
        if math.prod(size) <= _LIGHT_PASS:
            return call_by_name(func, arguments)
        result = _like(_without_data(func, arguments), "cpu")
        self._fill(result, arguments.get("fill_value", _FILLS[kind]))
        return result

    def _fill_by_copies(self, name: str, arguments: Mapping[str, Any], result: Any) -> bool:
        """For the operators that only move their inputs into parts of the result."""
        parts, background = [], None
        if name in ("cat", "stack"):
            axis, tensors = arguments.get("dim", 0), _tensors(arguments["tensors"])
            tensors = [x.unsqueeze(axis) for x in tensors] if name == "stack" else tensors
            targets = result.split([x.shape[axis] for x in tensors], axis)
            parts = list(zip(targets, tensors, strict=True))
        elif name == "constant_pad_nd" and min(arguments["pad"], default=0) >= 0:
            source, inner, background = arguments["self"], result, arguments.get("value", 0)
            for axis, start in enumerate(arguments["pad"][::2]):
                inner = inner.narrow(~axis, start, source.shape[~axis])
            parts = [(inner, source)]
        elif name == "repeat":
            source, counts = arguments["self"], arguments["repeats"]
            lengths = [1] * (len(counts) - source.ndim) + list(source.shape)
            tiles = [n for pair in zip(counts, lengths, strict=True) for n in pair]
            parts = [(result.view(tiles), source.view([n for each in lengths for n in (1, each)]))]
        elif name in ("slice_backward", "select_backward"):
            where = [
                value
                for key, value in arguments.items()
                if key not in ("grad_output", "input_sizes")
            ]
            view = getattr(aten, name.removesuffix("_backward"))
            parts, background = [(view(result, *where), arguments["grad_output"])], 0
        if parts and background is not None:
            self._fill(result, background)
        for target, source in parts:
            self.call(aten.copy_.default, (target, source), {})
        return bool(parts)

"""Follows what a launcher does in PyTorch with tensors that skipped programs left incomplete."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from largetensor.backends import get_backend
from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.buffers import Buffer, bounds_of, span_of
from largetensor.backends.triton.sampling import Sampling, current_sampling
from largetensor.memory import mocked
from largetensor.model import ranges
from largetensor.model.dtypes import Array, parse_dtype
from largetensor.model.nesting import leaves
from largetensor.model.tensor import Tensor

_OVERWRITING = ("fill_", "zero_", "copy_")
_COPYING = ("clone", "_to_copy", "copy_")
_ZEROS = ("zeros", "zeros_like", "new_zeros")
_ESCAPES = ("numpy", "tolist", "__array__", "__dlpack__")
_LARGEST_FOLLOWED = 2**20  # bytes, for which programs are run or which count as written


def _tensors(value: Any) -> list[Any]:
    found = (each for each in leaves(value) if isinstance(each, torch.Tensor))
    return [each for each in found if each.layout == torch.strided and each.numel()]


def _span(tensor: Any) -> Array:
    return span_of(*bounds_of(tensor))


def _is_whole(tensor: Any) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _is_in_python(func: Any) -> bool:
    """Of an operator: such a one is a launcher too, and can be watched from within."""
    prefix = f"{func.namespace}/{func.__name__.removesuffix('.default')}/"
    kinds = ("", "CPU", "CompositeExplicitAutograd")
    return func.namespace != "aten" and any(prefix + k in torch.library._impls for k in kinds)


class _Host:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling

    def _buffer(self, tensor: Any) -> Buffer:
        return self._sampling.buffer_of(tensor.untyped_storage())

    def unknown(self, tensors: list[Any]) -> list[Any]:
        found = []
        for tensor in tensors:
            buffer = self._sampling.buffers.get(tensor.untyped_storage().data_ptr())
            if buffer and not buffer.is_complete and len(missing := buffer.unknown(_span(tensor))):
                found.append(tensor)
                if np.ptp(missing) <= _LARGEST_FOLLOWED:
                    self._sampling.miss(buffer, missing)
        return found

    def note_address(self, tensor: Any) -> None:
        """A kernel may be given it as a number."""
        self._buffer(tensor)

    def reason(self, name: str, tensor: Any) -> str:
        told = f"the launcher's `{name}` reads what skipped programs would write"
        return self._buffer(tensor).spoiled or told

    def _overwritten(self, target: Any) -> None:
        buffer = self._sampling.buffers.get(target.untyped_storage().data_ptr())
        if buffer and _is_whole(target):
            buffer.reset()
        elif buffer and target.is_contiguous() and target.nbytes <= _LARGEST_FOLLOWED:
            buffer.record(_span(target), ranges.NONE, "")

    def _elementwise(self, source: Any, result: Any) -> None:
        """The same elements are known of the result."""
        old, new = self._buffer(source), self._buffer(result)

        def moved(addresses: Any) -> Any:
            return (
                addresses - old.start
            ) // source.element_size() * result.element_size() + new.start

        for name in ("open", "known", "unsure", "doubtful"):
            setattr(new, name, moved(getattr(old, name)))
        new.top = None if old.top is None else moved(old.top)
        for name in ("why_unsure", "spoiled", "has_wrapped_writes"):
            setattr(new, name, getattr(old, name))

    def call(self, func: Any, inputs: Any, options: Any) -> Any:
        name = func.overloadpacket.__name__
        if func.is_view or name == "_unsafe_view" or "_like" in name or name.startswith("new_"):
            return func(*inputs, **options)
        sources = inputs[1:] if name in _OVERWRITING else inputs
        read = _tensors((sources, {**options, "out": None}))
        if not (unknown := self.unknown(read)):
            result = func(*inputs, **options)
            for target in _tensors(inputs[0]) if name in _OVERWRITING else ():
                self._overwritten(target)
            return result
        reason = self.reason(name, unknown[0])
        try:
            result = func(*inputs, **options)
        except RuntimeError as error:
            raise Unsupported(reason) from error
        if not (results := _tensors(result)):
            raise Unsupported(reason)
        is_elementwise = torch.Tag.pointwise in func.tags or name in _COPYING
        for each in results:
            alike = all(_is_whole(x) and x.shape == each.shape for x in (each, *unknown))
            if is_elementwise and alike and len({x.data_ptr() for x in unknown}) == 1:
                self._elementwise(unknown[0], each)
            else:
                self._buffer(each).spoiled = reason
        return result


def _lazy_zeros(name: str, inputs: Any, options: Any) -> Any:
    """Filling gigabytes would take longer than the whole check."""
    like = None if name == "zeros" else inputs[0]
    shape = like.shape if like is not None and name == "zeros_like" else inputs[-1]
    dtype = options.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
    zeros = Tensor.constant(shape, np.zeros((), parse_dtype(dtype)))
    is_plain = name != "zeros_like" or inputs[0].is_contiguous()
    if zeros.nbytes < mocked.LARGE_ALLOCATION or not is_plain or not mocked.is_capturing():
        return None
    return get_backend("torch").from_numpy(mocked.place(zeros))


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, host: _Host) -> None:
        super().__init__()
        self._host = host

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would be imported, which takes seconds

    def __torch_dispatch__(self, func: Any, _: Any, inputs: Any = (), options: Any = None) -> Any:
        name, options = func.overloadpacket.__name__, options or {}
        if name in _ZEROS and (zeros := _lazy_zeros(name, inputs, options)) is not None:
            return zeros
        if _is_in_python(func):
            with _Escapes(self._host), self:
                on_cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return func.redispatch(on_cpu, *inputs, **options)
        return self._host.call(func, inputs, options)


class _Escapes(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, host: _Host) -> None:
        super().__init__()
        self._host = host

    def __torch_function__(self, func: Any, _: Any, inputs: Any = (), options: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        for tensor in _tensors(inputs) if name == "data_ptr" else ():
            self._host.note_address(tensor)
        if name in _ESCAPES and (unknown := self._host.unknown(_tensors(inputs))):
            raise Unsupported(self._host.reason(name, unknown[0]))
        return func(*inputs, **(options or {}))


@contextlib.contextmanager
def skipping_programs(sampling: Sampling) -> Iterator[None]:
    """While open, launches skip programs, and the sampling learns what that leaves unknown."""
    host, token = _Host(sampling), current_sampling.set(sampling)
    try:
        with _Escapes(host), _Operators(host):
            yield
    finally:
        current_sampling.reset(token)

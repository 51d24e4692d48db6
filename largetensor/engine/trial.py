"""One run of a kernel at one size: place the inputs, call it, and verify. Runs in the worker."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends import get_backend, viewed
from largetensor.backends.base import Unsupported
from largetensor.backends.foreign import as_numpy
from largetensor.engine.case import Case, is_tensor, several
from largetensor.engine.causes import Origin, find_cause
from largetensor.engine.comparison import Comparison, Rules, Unlike, holds_only
from largetensor.engine.matching import filler_of
from largetensor.engine.protocol import Buffer, Calling, Preparing, Verifying
from largetensor.engine.sizing import Size
from largetensor.memory import core, mocked, physical
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.laws.elementwise import as_tensor
from largetensor.model.nesting import leaves, replaced
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import KIB, format_bytes
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual, tensors_in

_LEAST_THRESHOLD = 16 * KIB
# The first few are NaN in float16, and huge in every wider type.
_POISONS = (POISON, 0x7E, 0x7F, 0x7C, *range(0x7B, 1, -1), *range(0x80, 0xFF))


class _Argument(NamedTuple):
    name: str
    position: int | None
    value: Virtual | Array

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.value, Virtual) and self.value.tensor.root.uninitialised


def _tensor_arguments(inputs: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[_Argument]:
    for key, argument in (*enumerate(inputs), *kwargs.items()):
        tensors = [leaf for leaf in leaves(argument) if is_tensor(leaf)]
        for i, tensor in enumerate(tensors):
            name = f"input {key}" + ("" if tensor is argument else f" (tensor {i})")
            yield _Argument(name, key if isinstance(key, int) else None, tensor)


def _poison_for(expectations: Sequence[Any]) -> int:
    tensors = (as_tensor(tensors_in(each)) for each in expectations if each is not None)
    samples = [tensor.sample(2**16) for tensor in tensors if is_numeric(tensor.dtype)]
    samples += [np.array([each % 256], np.uint8) for each in expectations if isinstance(each, int)]
    unused = (p for p in _POISONS if not any(holds_only(each, p).any() for each in samples))
    return next(unused, POISON)


def _described(value: Any) -> str:
    def short(leaf: Any) -> Any:
        text = f"{leaf.dtype}{list(leaf.shape)}" if is_tensor(leaf) else repr(leaf)
        return type("Text", (), {"__repr__": lambda _: text})()

    text = repr(replaced(value, short))
    return text if len(text) <= 120 else text[:117] + "..."


class Trial:
    def __init__(self, case: Case, size: Size, announce: Callable[[Any], None]) -> None:
        self._case, self._size, self._announce = case, size, announce
        self._backend = get_backend(case.settings.backend, case.settings.device)
        self._is_mocked = case.settings.tier == "mocked"
        self._inputs, self._kwargs = case.resolved(size.n).arguments
        self._arguments = list(_tensor_arguments(self._inputs, self._kwargs))
        self._roots: dict[Tensor, Array] = {}
        # The kernel gets copies, so the expectation and the check for changes keep the originals.
        dense = (each.value for each in self._arguments if isinstance(each.value, np.ndarray))
        self._copies = {id(array): physical.copy(array) for array in dense}
        shown = [
            *map(_described, self._inputs),
            *(f"{k}={_described(v)}" for k, v in self._kwargs.items()),
        ]
        call = f"{case.name}({', '.join(shown)})"
        self._outcome = SizeOutcome(size.label, size.n, size.elements, Verdict.PASSED, call)

    def run(self) -> SizeOutcome:
        self._announce(Preparing.now(self._outcome.call))
        if self._is_mocked:
            mocked.set_budget(self._case.settings.budget)
        self._expected = self._case.expectations(self._inputs)
        if all(each is None for each in self._expected):
            raise UsageError("there is no output to check: `expect` returned nothing but None")
        self._poison = _poison_for(self._expected)
        inputs, kwargs = replaced((self._inputs, self._kwargs), self._for_kernel)

        self._announce(Calling(self._buffers()))
        self._backend.poison_pool(self._poison)
        started = time.perf_counter()
        try:
            with self._capturing():
                result = self._case.fn(*inputs, **kwargs)
                returned = [as_numpy(each) for each in several(result)]
        except (Exception, SystemExit) as error:
            return self._raised(error)
        finally:
            self._outcome.kernel_seconds = time.perf_counter() - started
        self._announce(Verifying())
        self._verify(returned)
        return self._outcome

    def _capturing(self) -> contextlib.AbstractContextManager[None]:
        if not self._is_mocked:
            return contextlib.nullcontext()
        # With small boundaries, the tensors that pass them must still be mocked.
        threshold = min(mocked.LARGE_ALLOCATION, max(_LEAST_THRESHOLD, self._case.limits[0] // 2))
        return mocked.capturing(self._case.settings.budget, threshold, self._poison)

    def _root_array(self, root: Tensor) -> Array:
        if root not in self._roots:
            self._roots[root] = (mocked if self._is_mocked else physical).place(root, self._poison)
        return self._roots[root]

    def _array(self, value: Virtual | Array) -> Array:
        if isinstance(value, Virtual):
            return viewed(value.tensor, self._root_array)
        return self._copies[id(value)]

    def _for_kernel(self, leaf: Any) -> Any:
        return self._backend.from_numpy(self._array(leaf)) if is_tensor(leaf) else leaf

    def _buffers(self) -> list[Buffer]:
        buffers = []
        for name, _, value in self._arguments:
            array = (
                self._root_array(value.tensor.root)
                if isinstance(value, Virtual)
                else self._array(value)
            )
            buffers.append(Buffer(name, array.ctypes.data, array.nbytes, array.itemsize))
        for i, expected in enumerate(self._expected):
            if is_tensor(expected):
                buffers.append(
                    Buffer(f"output {i}", None, expected.nbytes, expected.dtype.itemsize)
                )
        return buffers

    def _raised(self, error: BaseException) -> SizeOutcome:
        outcome = self._outcome
        summary = "".join(traceback.format_exception_only(error)).strip()
        frames = traceback.format_tb(error.__traceback__)[1:][-3:]
        outcome.verdict = Verdict.REFUSED
        outcome.diagnosis = f"the call raised {summary}\n{''.join(frames)}".strip()
        request = core.status().refused_bytes if self._is_mocked else 0
        if isinstance(error, Unsupported):
            outcome.verdict, outcome.diagnosis = Verdict.UNSUPPORTED, str(error)
        elif request > max(mocked.LARGEST_TENSOR, 64 * self._size.tensor_bytes):
            outcome.cause = f"absurd allocation of {format_bytes(request)}: a size overflowed"
        elif self._backend.is_out_of_memory(error) and (request or not self._is_mocked):
            outcome.verdict = Verdict.NO_ROOM
        return outcome

    def _outputs(self, returned: list[Any]) -> list[tuple[str, Any, _Argument | None]]:
        written = {
            id(each.value): each
            for each in self._arguments
            if each.is_buffer or each.position in self._case.mutates
        }
        arrays = [self._array(each.value) for each in written.values()]
        if len(returned) + len(arrays) != len(self._expected):
            # Like NumPy's `out=`, a kernel may return the buffer that it was given.
            given = [array.__array_interface__ for array in arrays]
            returned = [r for r in returned if getattr(r, "__array_interface__", 0) not in given]
        if len(returned) + len(arrays) != len(self._expected):
            raise Unlike(
                f"the call has {len(returned) + len(arrays)} outputs ({len(returned)} returned, "
                f"then {len(arrays)} in `mutates` or lt.empty), but `expect` gave "
                f"{len(self._expected)}. Give one for each, or None to leave one unchecked"
            )
        outputs = [
            *((each, None) for each in returned),
            *zip(arrays, written.values(), strict=True),
        ]
        return [
            (f"output {i}" + (f" ({argument.name})" if argument else ""), value, argument)
            for i, (value, argument) in enumerate(outputs)
        ]

    def _fail(
        self, lines: list[str], cause: str = "", name: str = "", compared: Comparison | None = None
    ) -> None:
        outcome = self._outcome
        outcome.verdict = Verdict.WRONG
        outcome.diagnosis = "\n".join(filter(None, [outcome.diagnosis, *lines]))
        outcome.cause = outcome.cause or cause
        if compared and not outcome.tensor:
            outcome.tensor = name
            outcome.wrong = compared.damage.wrong.ranges
            outcome.unwritten = compared.damage.unwritten.ranges

    def _verify(self, returned: list[Any]) -> None:
        try:
            outputs = self._outputs(returned)
        except Unlike as difference:
            self._fail([str(difference)])
            return
        for index, (name, value, argument) in enumerate(outputs):
            if self._expected[index] is not None:
                self._verify_output(index, name, value, argument)
        if self._outcome.verdict is Verdict.WRONG:
            dtypes = {each.dtype for each in self._expected if hasattr(each, "dtype")}
            self._fail([line for dtype in dtypes for line in self._backend.caveats(dtype)])
        self._verify_inputs()
        named = [(each.name, self._array(each.value)) for each in self._arguments]
        for name, value in [
            *named,
            *((name, value) for name, value, given in outputs if not given),
        ]:
            region = mocked.describe(value.ctypes.data) if isinstance(value, np.ndarray) else None
            if region and region.overrun:
                self._fail(
                    [f"{name}: byte {region.overrun - 1} after its end was written"],
                    f"write past the end of {name}",
                )

    def _verify_output(self, index: int, name: str, value: Any, argument: _Argument | None) -> None:
        before = None
        if argument is None:
            blank = filler_of(value, self._poison if self._is_mocked else 0)
        elif argument.is_buffer:
            blank = self._poison
        else:
            blank, before = None, as_tensor(tensors_in(argument.value))
        rules = Rules(self._case.rtol, self._case.atol, blank, any_index_dtype=True)
        try:
            comparison = Comparison(value, self._expected[index], rules)
        except Unlike as difference:
            self._fail([f"{name}: {difference}"])
            return
        if comparison.damage.count:
            origin = Origin(
                self._inputs, lambda faulty: self._case.expectations(faulty)[index], before
            )
            first, *rest = comparison.report()
            cause = find_cause(comparison, self._case.limits, origin)
            self._fail([f"{name}: {first}", *rest], cause, name, comparison)

    def _verify_inputs(self) -> None:
        def buffer_of(argument: _Argument) -> int:
            value = argument.value
            return id(value.tensor.root if isinstance(value, Virtual) else value)

        changeable = {*self._case.mutates, *self._case.scratch}
        settled = {buffer_of(a) for a in self._arguments if a.position in changeable or a.is_buffer}
        for argument in self._arguments:
            if buffer_of(argument) in settled or not is_numeric(argument.value.dtype):
                continue
            settled.add(buffer_of(argument))
            original: Virtual | Array = argument.value
            if isinstance(original, Virtual):
                root = original.tensor.root
                region = mocked.describe(self._roots[root].ctypes.data)
                if region and not region.written:
                    continue  # the pager saw no write
                original = Virtual(root)
            comparison = Comparison(self._array(original), original, Rules(rtol=0, atol=0))
            if comparison.damage.count:
                first, *rest = comparison.report()
                hint = "if that is meant, list its position in `mutates` or `scratch`"
                lines = [f"{argument.name} was changed: {first}", *rest, hint]
                self._fail(lines, f"{argument.name} was modified", argument.name, comparison)

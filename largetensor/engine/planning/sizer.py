"""Finds the N at which a case's tensors have a given size."""

import functools
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from largetensor.engine.arguments import tensor_arguments, writable_roots
from largetensor.engine.case import Case
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.size import Size
from largetensor.model.errors import UsageError
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.nesting import leaves
from largetensor.model.outcome import SizeKind
from largetensor.model.quantities import MIB, format_count
from largetensor.model.symbols import Under
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

Found = TypeVar("Found")

_CONTROL_N = 131  # a few periods, and a prime, so that no block size divides it
_LARGEST_CONTROL = 2**23  # below the first limit that real kernels have, float32's 2^24
_LARGEST_N = 2**60
TOP_OF_LADDER = 2**22
_PROBE_BYTES = (24 * MIB, 72 * MIB)
_GPU_PROBE_BYTES = 64 * MIB
_SHORT_AXIS = 64
_MANY_CHUNKS = 2**25  # elements, in which the pager can tell a part from the whole
# From the best: one that fast paths for blocks of 3, 1000 and 16,384 all take.
_ALIGNMENTS = (2**14 * 375, 2**12 * 15, 2**12 * 3, *(2**bits for bits in range(12, 0, -1)))


class _Extents(NamedTuple):
    tensors: dict[tuple[str, int], int]
    shapes: dict[tuple[str, int], Sequence[int]]  # as they lie in memory
    lengths: list[int]  # of the inputs' axes
    index_spaces: list[int]
    input_bytes: int
    tensor_bytes: int
    itemsize: int
    aliased_bytes: int
    input_dtype: str


def _last_plane(shape: Sequence[int], longest_axis: float) -> int:
    """Where the last plane starts: for (3, N), at 2 N. An offset such as `plane * N` overflows only
    once that start is past the boundary. Of several short axes the earliest start counts, unless
    passing it would take over three times the elements."""
    size = stride = math.prod(shape)
    starts: list[int] = []
    for length in (each for each in shape if each > 1):
        stride //= length
        if not starts or (length <= longest_axis and 3.01 * (length - 1) * stride >= size):
            starts.append((length - 1) * stride)
    return min(starts, default=0)


def _measure(case: Case, expectation: Expectation, n: int) -> _Extents:
    resolution = case.resolved(n)
    inputs = [each.tensor for each in leaves(resolution.arguments) if isinstance(each, Virtual)]
    outputs = expectation.sized_outputs(resolution.arguments, n)
    tensors = {("output", i): each.size for i, each in outputs.items()}
    shapes = {("output", i): each.shape for i, each in outputs.items()}
    for i, tensor in enumerate(inputs):
        tensors["input", i], tensors["parent", i] = tensor.size, tensor.root.size
        shapes["parent", i] = tensor.root.shape
    roots = {tensor.root for tensor in inputs}
    aliased: list[Tensor] = []
    if case.settings.target.aliases_inputs:
        read_only = roots - writable_roots(case, resolution.arguments)
        aliased = [root for root in read_only if not root.ramps and root.cells < root.size]
    arguments = tensor_arguments(resolution.arguments)
    input_bytes = sum(root.nbytes for root in roots)
    return _Extents(
        tensors,
        shapes,
        [length for tensor in inputs for length in tensor.shape],
        resolution.index_spaces,
        input_bytes,
        input_bytes + sum(each.nbytes for each in outputs.values()),
        max((*inputs, *outputs.values(), np.int8(0)), key=lambda each: each.size).dtype.itemsize,
        sum(root.nbytes for root in aliased),
        next((str(each.value.dtype) for each in arguments if each.value.shape), ""),
    )


def first_reaching(measure: Callable[[int], int], target: int, low: int, slack: float = 0) -> int:
    """The least N from `low` whose measure reaches `target`, or any that is within `slack`."""
    if measure(low) >= target:
        return low
    high, previous, current = None, low, 2 * low
    for attempt in range(1, 400):
        if target <= measure(current) < target * (1 + slack):
            return current
        low, high = (low, current) if measure(current) >= target else (current, high)
        if high == low + 1:
            return high
        guess = 4 * low if high is None else (low + high) // 2
        # Sizes are powers of N, or near enough that a few secant steps find the answer.
        before, now = measure(previous), measure(current)
        if attempt % 6 and before and (now - before) * (current - previous) > 0 < now:
            power = math.log1p((now - before) / before) / math.log1p(
                (current - previous) / previous
            )
            guess = math.ceil(current * math.exp(min(7, math.log(target / now) / power)))
        previous, current = current, min(max(guess, low + 1), (high or _LARGEST_N) - 1)
        if current == low:
            break
    raise UsageError(f"no N makes a tensor reach {format_count(target)} elements")


def past(boundary: int) -> int:
    """A block-wise kernel goes wrong only once a whole block starts past the boundary."""
    return boundary + max(boundary // 64, min(boundary // 4, 2**13))


def _power_of_two_within(most: int) -> int:
    return 1 << max(0, most.bit_length() - 1)


def ragged(n: int) -> int:
    """The next N that leaves a partial last block, and whose last index float32 cannot hold."""
    n = (n + 2) | 3  # odd, and 3 more than a multiple of 4
    if FLOAT32_INTEGERS < n <= 2 * FLOAT32_INTEGERS:
        return n + 3  # float32 holds every even number here, and the index matters more
    # With its low bits set, the remainder is long and a count of blocks is not round either.
    most = n // 512 if n < FLOAT32_INTEGERS else n // FLOAT32_INTEGERS // 2
    return n | (_power_of_two_within(most) - 1)


def aligned(n: int, is_cheap: bool = False) -> int:
    """The next N that is a multiple of as many block sizes as a small step up allows."""
    # The step may add 1/256 to a large N. A small N needs more, to reach a vector's width at all.
    most = max(2, n // 256, min(n // 4, 16), min(n // 8, 128), n // 4 if is_cheap else 0)
    step = next(each for each in _ALIGNMENTS if each <= most)
    return -(-n // step) * step


def barely_aligned(n: int) -> int:
    """The next N that vectorised paths take, but that is too little round for a float to hold."""
    step = max(16, _power_of_two_within(n // FLOAT32_INTEGERS))
    return (-(-n // step) | 1) * step


class Sizer:
    """Each public method gives the size for one purpose. `least` is the control's N.

    For (N, 4096) past 2^32, `past` adds 1/64 to the boundary, `first_reaching` finds the N with
    that many elements, and `ragged` rounds it up to 1,067,007."""

    def __init__(self, case: Case, expectation: Expectation | None = None) -> None:
        """It may call the kernel to learn the outputs' shapes, so it belongs in the worker."""
        expectation = expectation or expectation_of(case)
        self._case, self._least_n = case, expectation.least_n
        self._extents = functools.cache(functools.partial(_measure, case, expectation))
        self._passed = [each for each in case.boundaries if not isinstance(each, Under)]
        self._start = self._first_valid_n()
        self._before, self._after = self._extents(self._start), self._extents(64 * self._start)

    def _first_valid_n(self) -> int:
        """Small values can be too small, for 1000 distinct indices or a slice at 4096."""
        errors = []
        for n in (_CONTROL_N * 2**doublings | 3 for doublings in range(16)):
            try:
                self._extents(n)
                return n
            except (ValueError, IndexError) as error:
                errors.append(error)
        raise errors[0]

    def _growing(self, n: int) -> list[int]:
        """The sizes that follow N: of tensors, or else of index spaces, or else N itself."""
        now, before, after = self._extents(n), self._before, self._after
        grown = [k for k, size in after.tensors.items() if size > before.tensors.get(k, size)]
        spaces = zip(now.index_spaces, before.index_spaces, after.index_spaces, strict=False)
        tensors = [now.tensors[key] for key in grown if key in now.tensors]
        return tensors or [space for space, small, large in spaces if large > small] or [n]

    def largest(self, n: int) -> int:
        return max(self._growing(n))

    def _least_of_the_large(self, n: int) -> int:
        # Sizes that are a quarter of the largest but for rounding count as such.
        return min(size for size in self._growing(n) if 4.001 * size >= self.largest(n))

    def size(self, label: str, n: int, kind: SizeKind = SizeKind.GIVEN) -> Size:
        extents = self._extents(n)
        return Size(
            label,
            n,
            self.largest(n),
            extents.input_bytes,
            extents.tensor_bytes,
            extents.itemsize,
            extents.aliased_bytes,
            extents.input_dtype,
            kind,
        )

    def given(self, n: int) -> Size:
        return self.size(f"at N = {n:,}", n)

    def _probe(self, n: int) -> Size:
        return self.size("probe", n, SizeKind.PROBE)

    def _near(self, words: str, boundary: int, n: int, kind: SizeKind, unit: str = "") -> Size:
        label = f"{words} {format_count(boundary)} {unit}".rstrip()
        return self.size(label, n, kind)._replace(boundary=boundary)

    def _is_valid(self, n: int) -> bool:
        try:
            return min(self._growing(n)) > 0
        except (ValueError, IndexError):
            return False

    def _spans_periods(self, n: int) -> bool:
        lengths = zip(
            self._extents(n).lengths, self._before.lengths, self._after.lengths, strict=False
        )
        return n >= self._least_n and all(
            length >= _CONTROL_N // 2 for length, small, large in lengths if large > small
        )

    def control(self) -> Size:
        """Small enough for no size bug, but with several periods along each axis that grows."""
        n, most = self._start, min(_LARGEST_CONTROL, self._case.limits[0] // 2)
        while not self._spans_periods(n) and self.largest(2 * n + 1) <= most:
            n = 2 * n + 1
        while n > 3 and self.largest(n) > most and self._is_valid(n // 2 | 1):
            n = n // 2 | 1
        return self.size("control", n, SizeKind.CONTROL)

    def aligned_control(self, control: Size) -> Size:
        return self.size(control.label, aligned(control.n), SizeKind.CONTROL)

    def page_aligned_control(self, control: Size) -> Size:
        """Its tensors end where a page does, so that an access just past them faults, as it does
        at a large aligned size."""
        step = mmap.PAGESIZE // math.gcd(mmap.PAGESIZE, self._bytes_per_n(control.n))
        n = -(-control.n // step) * step
        is_small = self.largest(n) <= min(_MANY_CHUNKS, self._case.limits[0] // 4)
        return self.size(control.label, n if is_small else control.n, SizeKind.CONTROL)

    def _bytes_per_n(self, n: int) -> int:
        return (self.largest(n + 1) - self.largest(n)) * self._extents(n).itemsize

    def _least_last_plane(self, n: int, longest_axis: float = _SHORT_AXIS) -> int:
        now, largest = self._extents(n), self.largest(n)
        starts = [
            _last_plane(shape, longest_axis)
            for key, shape in now.shapes.items()
            if self._after.tensors.get(key, 0) > self._before.tensors.get(key, 0)
            and 4.001 * now.tensors[key] >= largest
        ]
        return min(starts, default=largest)

    def first_past(self, boundary: int, least: int) -> int:
        """The N, not yet rounded, at which every large tensor is well past the boundary."""
        # In a merged result, a few wrong rows among many right ones are lost in the tolerance.
        target = boundary + boundary // 4 if self._case.combine else past(boundary)
        n = first_reaching(self._least_of_the_large, target, least, slack=1e-4)
        far = first_reaching(self._least_last_plane, boundary + 1, n, slack=1e-4)
        # The sizes of the next boundary are far enough, and those between the two must run too.
        beyond = [each for each in self._passed if each > boundary]
        return n if beyond and self.largest(n) < min(beyond) <= self.largest(far) else far

    def _exactly_at(self, boundary: int, least: int) -> int | None:
        """Only there does `<=` differ from `<`, and only some shapes can be there."""
        for measure in (self.largest, self._least_of_the_large):
            if measure(n := first_reaching(measure, boundary, least)) == boundary:
                return n
        return None

    def _is_last(self, boundary: int) -> bool:
        return boundary >= max(self._passed, default=0)

    def under(self, boundary: int, least: int) -> Size:
        """The largest size at which every tensor is still below the boundary."""
        n = first_reaching(self.largest, boundary, least) - 1
        return self._near("under", boundary, max(n, least), SizeKind.UNDER)

    def ragged_past(self, boundary: int, least: int) -> Size:
        """Past the boundary with a partial last block, for the code that handles remainders."""
        n = self.first_past(boundary, least)
        # For (3, N) an index within one plane can overflow too, so N itself passes the boundary.
        # That triples the size, so only the last boundary pays for it.
        if self._is_last(boundary):
            within_a_plane = functools.partial(self._least_last_plane, longest_axis=math.inf)
            n = first_reaching(within_a_plane, boundary + 1, n, slack=1e-4)
        return self._near("past", boundary, ragged(n), SizeKind.RAGGED)

    def aligned_past(self, boundary: int, least: int) -> Size | None:
        """Past the boundary in whole blocks, for vectorised paths. None if the shape has none."""
        n = self.first_past(boundary, least)
        # The last boundary has the widest blocks. Small boundaries stand in for narrower floats.
        is_small = boundary < FLOAT32_INTEGERS
        may_round = n > FLOAT32_INTEGERS or (is_small and n > 2**11)
        if may_round and not self._is_last(boundary):
            whole = barely_aligned(n)
        else:
            whole = aligned(n, is_small)
        if whole == ragged(n) or not self._is_valid(whole):
            return None
        return self._near("aligned past", boundary, whole, SizeKind.ALIGNED)

    def at(self, boundary: int, least: int) -> Size | None:
        """Exactly the boundary. None if no N gives that many elements."""
        n = self._exactly_at(boundary, least)
        return self._near("at", boundary, n, SizeKind.AT) if n else None

    def at_in_bytes(self, boundary: int, least: int) -> Size | None:
        """Only for the first boundary, and where that differs from the size in elements."""
        itemsize = self._extents(self.first_past(boundary, least)).itemsize
        if itemsize == 1 or boundary != min(self._passed, default=0):
            return None
        n = self._exactly_at(boundary // itemsize, least)
        return self._near("at", boundary, n, SizeKind.AT, "bytes") if n else None

    def small_twin(self, size: Size, least: int) -> Size:
        """Far below every boundary, and with the same remainder for any usual block."""
        elements = min(_MANY_CHUNKS, self._case.limits[0] // 8)
        n = first_reaching(self.largest, elements, least, slack=0.1)
        step = next((each for each in _ALIGNMENTS if each <= n), 1)
        return self._probe(min(size.n, n + (size.n - n) % step))

    def twice(self, size: Size) -> Size:
        """In place of a size past a boundary, one whose second half starts past it too."""
        n = first_reaching(self._least_of_the_large, 2 * past(size.boundary), size.n, slack=1e-4)
        return self._near("past twice", size.boundary, ragged(n), size.kind)

    def _footprint(self, n: int) -> int:
        return max(self._extents(n).tensor_bytes, self.largest(n))

    def gpu_probe(self, control: Size, largest: Size) -> Size | None:
        """None if the large sizes are so small that their need hardly matters."""
        wanted = min(_GPU_PROBE_BYTES, self._footprint(largest.n) // 16)
        if wanted < MIB:
            return None
        n = first_reaching(self._footprint, wanted, control.n, slack=1) | 1
        return self._probe(n)._replace(is_verified=False)

    def probes(self, least: int, most: int) -> list[Size]:
        """Small sizes whose use of memory predicts that of the large ones."""
        values = {
            first_reaching(self._footprint, size, least, slack=0.1) | 1 for size in _PROBE_BYTES
        }
        if len(values) == 1:
            values.add(3 * min(values))
        return [self._probe(n) for n in sorted({min(n, most) for n in values})]

    def ladder(self, least: int) -> list[Size]:
        """Small sizes, each eight times the last, that show how a hidden buffer grows."""
        most = min(TOP_OF_LADDER, self._case.limits[0] // 2)
        rungs = [self._probe(least * 8**steps | 1) for steps in range(2)]
        while self.largest(n := rungs[-1].n * 8 | 1) <= most:
            rungs.append(self._probe(n))
        return rungs if rungs[1].elements < self._case.limits[0] else []


def ask_sizer(case: Case, method: Callable[..., Found], *args: Any) -> Found:
    """For `job.call(ask_sizer, Sizer.twice, size)`."""
    return method(Sizer(case), *args)

"""Random generators, judged by properties that a wrapped counter or an unwritten tail breaks."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from largetensor.backends.conversion import as_array
from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.values import filled
from largetensor.memory.cuda import scanning
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.symbols import N

_BLOCK = 2**16
_SIGMAS = 9  # chance passes this in fewer than one of 10^13 runs
_WINDOW = 256
_HUGE = 1e30  # poison is more
_REASON = "random numbers never repeat, so mocked memory cannot shrink them"


@dataclass(frozen=True)
class Distribution:
    """Values lie from `low` to `high`, and `share` of them are at most `point`."""

    low: float
    high: float
    point: float
    share: float = 0.5

    def __call__(self, outputs: tuple[Any, ...], inputs: tuple[Any, ...]) -> None:
        values = as_array(outputs[0])
        count = inputs[0] if isinstance(inputs[0], int) else inputs[0].shape[0]
        assert values.shape == (count,), f"shape is {values.shape}, expected {(count,)}"
        for i, (outside, below) in enumerate(self._tally(values)):
            self._judge(i * _BLOCK, min(count, (i + 1) * _BLOCK), outside, below)
        # The last few alone too, since a short unwritten tail is lost in a whole block.
        start = max(0, count - _WINDOW)
        self._judge(start, count, *next(self._tally(_window(values, start))))
        for wrap in (
            2**bits for bits in range(8, count.bit_length()) if 2**bits + _WINDOW <= count
        ):
            repeats = (_window(values, wrap) == _window(values, 0)).all()
            assert not repeats, f"the values start again at offset {wrap}"

    def _tally(self, values: Any) -> Iterator[Any]:
        """For each block, how many values are out of range, and how many at most `point`."""
        if isinstance(values, DeviceArray):
            yield from scanning.tally(values, _BLOCK, self.low, self.high, self.point).tolist()
            return
        for block in (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK)):
            is_within = self.low <= block.min() <= block.max() <= self.high
            inside = block if is_within else block[(self.low <= block) & (block <= self.high)]
            yield len(block) - len(inside), np.count_nonzero(block <= self.point)

    def _judge(self, start: int, stop: int, outside: int, below: int) -> None:
        where, expected = f"in [{start}, {stop})", (stop - start) * self.share
        assert not outside, f"{outside} values {where} lie outside {self.low:g} to {self.high:g}"
        assert abs(below - expected) <= _SIGMAS * math.sqrt(stop - start) / 2, (
            f"{below} values {where} are at most {self.point:g}, not about {expected:.0f}"
        )


def _window(values: Any, start: int) -> Any:
    part = operator.itemgetter(slice(start, start + _WINDOW))
    return np.asarray(values.viewed(part)) if isinstance(values, DeviceArray) else part(values)


def _entry(
    op: str, inputs: Inputs, distribution: Distribution, dtype: str = "float32", **fields: Any
) -> Entry:
    return Entry(
        op,
        "flat",
        inputs,
        lambda *_: (None,),
        dtype=dtype,
        dtypes=(dtype,),
        traits=Trait.SLOW,
        verify=distribution,
        physical_only=_REASON,
        **fields,
    )


def _draws(name: str, *parameters: Any, within: tuple[float, ...]) -> Entry:
    return _entry(f"random_{name}", lambda _: (N, *parameters), Distribution(*within))


def _halves(d: str) -> tuple[Any, ...]:
    return (filled((N,), d, 1).updated(slice(N // 2, None), 2),)


ENTRIES = [
    _draws("uniform", within=(0, 1, 0.5)),
    *(
        _draws(name, within=(-_HUGE, _HUGE, 0))
        for name in ("normal", "laplace", "logistic", "cauchy")
    ),
    _draws("gumbel", within=(-_HUGE, _HUGE, -math.log(math.log(2)))),
    _draws("lognormal", within=(0, _HUGE, 1)),
    _draws("exponential", within=(0, _HUGE, math.log(2))),
    _draws("gamma", 2.0, within=(0, _HUGE, 2, 1 - 3 / math.e**2)),
    _draws("pareto", 3.0, within=(0, _HUGE, 2 ** (1 / 3) - 1)),  # of the second kind, as NumPy's
    _draws("power", 2.0, within=(0, 1, 0.5**0.5)),
    _draws("rayleigh", within=(0, _HUGE, math.sqrt(2 * math.log(2)))),
    _draws("weibull", 2.0, within=(0, _HUGE, math.sqrt(math.log(2)))),
    _draws("bernoulli", 0.5, within=(0, 1, 0)),
    _draws("randint", 1, 101, within=(1, 100, 50)),
    _draws("choice", 100, within=(0, 99, 49)),
    _draws("multinomial", [0.25, 0.25, 0.5], within=(0, 2, 1)),  # one category for each draw
    _draws("poisson", 0.7, within=(0, 99, 0, math.exp(-0.7))),
    _draws("geometric", 0.5, within=(1, 999, 1)),
    _draws("negative_binomial", 1, 0.5, within=(0, 999, 0)),
    _draws("generalized_negative_binomial", 1.0, 1.0, within=(0, 999, 0)),
    _entry("random_shuffle", _halves, Distribution(1, 2, 1), "int8", scratch=[0]),
    _entry("dropout", lambda d: (filled((N,), d, 1), 0.5), Distribution(0, 2, 0)),
]

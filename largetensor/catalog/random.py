"""Random generators, judged by properties that a wrapped counter or an unwritten tail breaks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from largetensor.backends.foreign import as_numpy
from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.values import filled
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
        values, count = (
            as_numpy(outputs[0]),
            inputs[0] if isinstance(inputs[0], int) else inputs[0].shape[0],
        )
        assert values.shape == (count,), f"shape is {values.shape}, expected {(count,)}"
        # The last few alone too, since a short unwritten tail is lost in a whole block.
        for start in (*range(0, count, _BLOCK), max(0, count - _WINDOW)):
            self._judge(values[start : start + _BLOCK], start)
        for wrap in (
            2**bits for bits in range(8, count.bit_length()) if 2**bits + _WINDOW <= count
        ):
            repeats = (values[wrap : wrap + _WINDOW] == values[:_WINDOW]).all()
            assert not repeats, f"the values start again at offset {wrap}"

    def _judge(self, block: Any, start: int) -> None:
        where = f"in [{start}, {start + len(block)})"
        least, most = block.min(), block.max()
        assert self.low <= least <= most <= self.high, f"values {where} run from {least} to {most}"
        below, expected = np.count_nonzero(block <= self.point), len(block) * self.share
        assert abs(below - expected) <= _SIGMAS * math.sqrt(len(block)) / 2, (
            f"{below} values {where} are at most {self.point:g}, not about {expected:.0f}"
        )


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

"""Kernels that reduce the large axis to a few numbers."""

from typing import Any

import numpy as np

from ..template import Input, N, Output, Template, total

_COUNT = Output((), "int64")


def _extreme(choice: str) -> str:
    """A vector loop, and a remainder loop."""
    return f"""
        T lanes[16], best = x[0];
        for (int j = 0; j < 16; j++) lanes[j] = best;
        int64_t whole = length(size - size % 16);
        for (int64_t i = 0; i < whole; i = counter(i + 16)) {{
            T *from = x + index(i);
            for (int j = 0; j < 16; j++) lanes[j] = {choice}(from[j], lanes[j]);
        }}
        for (int j = 0; j < 16; j++) best = {choice}(lanes[j], best);
        T *rest = x + product(size / 16 * 16);
        for (int j = 0; j < size % 16; j++) best = {choice}(rest[j], best);
        *out = best;
    """


def _any(condition: str) -> str:
    return f"""
        int64_t n = length(size);
        uint8_t found = 0;
        for (int64_t i = 0; i < n; i = counter(i + 1)) {{
            T v = x[index(i)];
            found |= {condition};
        }}
        *out = found;
    """


def _count(condition: str) -> str:
    return f"""
        int64_t n = length(size), count = 0;
        for (int64_t i = 0; i < n; i = counter(i + 1)) {{
            T v = x[index(i)];
            count = accumulator(count + ({condition}));
        }}
        *out = count;
    """


def _histogram(labels: int, dtypes: str) -> Template:
    def counts(x: Any) -> np.ndarray:
        return np.array([(x == label).sum() for label in range(labels)])

    return Template(
        f"histogram_{labels}",
        dtypes,
        """
        int64_t n = length(size);
        for (int64_t i = 0; i < n; i++) {
            T label = x[index(i)];
            out[label] = accumulator(out[label] + 1);
        }
        """,
        counts,
        {"x": Input(labels=labels)},
        Output((labels,), "int64", is_zeroed=True),
        judges="expect sum",
    )


REDUCTIONS = [
    Template(
        "sum",
        "int8 uint8 int64 float16 float32",
        """
        int64_t n = length(size);
        A sum = 0;
        for (int64_t i = 0; i < n; i = counter(i + 1)) sum = accumulator(sum + x[index(i)]);
        *out = sum;
        """,
        total,
        output=Output((), "total"),
        judges="expect sum",
    ),
    Template(
        "column_sums",
        "int8 float64",
        """
        A sums[12] = {0};
        for (int64_t r = 0; r < rows; r = counter(r + 1)) {
            T *row = x + product(r * width);
            for (int j = 0; j < 12; j++) sums[j] = accumulator(sums[j] + row[j]);
        }
        for (int j = 0; j < 12; j++) out[j] = sums[j];
        """,
        lambda x: total(x, 0),
        {"x": Input((N, 12))},
        Output((12,), "total"),
        axes="rows width",
        judges="expect sum",
    ),
    Template(
        "max",
        "int8 uint32",
        _extreme("LARGER"),
        lambda x: x.max(),
        output=Output(()),
        reads_nan=True,
        judges="expect max",
    ),
    Template(
        "min",
        "int16 float64",
        _extreme("SMALLER"),
        lambda x: x.min(),
        output=Output(()),
        reads_nan=True,
        judges="expect min",
    ),
    Template(
        "argmax",
        "int32 float32",
        """
        int64_t n = length(size), place = 0;
        T best = x[0];
        for (int64_t i = 1; i < n; i = counter(i + 1))
            if (BEATS(x[i], best)) best = x[i], place = index(i);
        *out = place;
        """,
        lambda x: x.argmax(),
        output=_COUNT,
        reads_nan=True,
        judges="expect",
    ),
    Template(
        "any",
        "bool",
        _any("v"),
        lambda x: x.max(),
        output=Output((), "bool"),
        judges="expect max",
    ),
    Template(
        "any_negative",
        "int16",
        _any("v < 0"),
        lambda x: (x < 0).max(),
        output=Output((), "bool"),
        judges="expect max",
    ),
    Template(
        "any_nan",
        "float32",
        _any("v != v"),
        lambda x: np.isnan(x).max(),
        output=Output((), "bool"),
        reads_nan=True,
        judges="expect max",
    ),
]

COUNTS = [
    _histogram(2, "uint8 int32"),
    _histogram(3, "int8 int64"),
    _histogram(10, "int16"),
    Template(
        "nonzero",
        "bool int8 float32",
        _count("v != 0"),
        lambda x: (x != 0).sum(),
        output=_COUNT,
        judges="expect sum",
    ),
    Template(
        "positive",
        "int16 float16",
        _count("v > 0"),
        lambda x: (x > 0).sum(),
        output=_COUNT,
        judges="expect sum",
    ),
]

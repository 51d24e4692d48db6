"""Plain loops whose function can hide a fault: it changes little, or gives few values."""

from typing import Any

import numpy as np

from ..template import Input, Output, Template, widened

_TWO = {"x": Input(), "y": Input()}
_MASK = Output(dtype="bool")


def _each(statement: str) -> str:
    return f"""
        int64_t n = length(size);
        for (int64_t i = 0; i < n; i = counter(i + 1)) {{ {statement} }}
    """


def _in_blocks(statement: str) -> str:
    """The statement reads `v` and writes `out[i]`."""
    return f"""
        int64_t blocks = (length(size) + BLOCK - 1) / BLOCK;
        for (int64_t b = 0; b < blocks; b++) {{
            T *from = x + product(b * BLOCK);
            for (int64_t i = b * BLOCK; i < MIN(size, (b + 1) * BLOCK); i++) {{
                T v = *from++;
                {statement}
            }}
        }}
    """


def _saturating_add(x: Any, y: Any) -> Any:
    limits = np.iinfo(x.dtype)
    return np.clip(x.astype("int32") + y.astype("int32"), limits.min, limits.max).astype(x.dtype)


IN_PLACE = [
    Template(
        "increment",
        "uint8 int64",
        _each("x[index(i)] += 1;"),
        lambda x: x + 1,
        output=None,
    ),
    Template(
        "tiny_step",
        "float32 float64",
        _each("x[i] -= (F)1e-4 * y[index(i)];"),
        lambda x, y: x - 1e-4 * y,
        _TWO,
        output=None,
    ),
    Template(
        "decay",
        "float16 float32",
        _each("x[i] = (F)x[i] * (F)0.999;"),
        lambda x: (widened(x) * 0.999).astype(x.dtype),
        output=None,
    ),
    Template(
        "clamp",
        "int16 float32",
        _each("T *at = x + index(i); *at = CLAMP(*at, -6, 6);"),
        lambda x: np.clip(x, -6, 6),
        output=None,
        reads_nan=True,
    ),
    Template(
        "zero_nans",
        "float16 float64",
        _each("if (x[i] != x[i]) x[i] = 0;"),
        lambda x: np.where(np.isnan(x), x.dtype.type(0), x),
        output=None,
        reads_nan=True,
    ),
]

SEVERAL = [
    Template(
        "subtract",
        "int8 uint64",
        _each("out[i] = x[index(i)] - y[index(i)];"),
        np.subtract,
        _TWO,
    ),
    Template(
        "moving_average",
        "float16 float32",
        _each("out[i] = (F)0.99 * x[index(i)] + (F)0.01 * y[index(i)];"),
        lambda x, y: (0.99 * widened(x) + 0.01 * widened(y)).astype(x.dtype),
        _TWO,
    ),
    Template(
        "small_addend",
        "float32 float64",
        "for (int64_t i = 0; i < size; i++) out[i] = x[index(i)] + (F)1e-5 * y[index(i)];",
        lambda x, y: x + 1e-5 * y,
        _TWO,
        Output(is_passed=True),
    ),
    Template(
        "where",
        "int16 float32",
        """
        for (int64_t i = 0; i < size; i++) out[i] = chosen[index(i)] ? x[index(i)] : y[index(i)];
        """,
        np.where,
        {"chosen": Input(dtype="bool"), **_TWO},
    ),
]

MASKS = [
    Template(
        "nonzero",
        "int8 float32",
        _in_blocks("out[i] = v != 0;"),
        lambda x: x != 0,
        output=_MASK,
    ),
    Template(
        "isnan",
        "float16 float64",
        _each("T v = x[index(i)]; out[i] = v != v;"),
        np.isnan,
        output=_MASK,
        reads_nan=True,
    ),
    Template(
        "above_100",
        "uint8 int32",
        _in_blocks("out[i] = v > 100;"),
        lambda x: x > 100,
        output=Output(dtype="bool", is_passed=True),
    ),
    Template(
        "equal",
        "int16 float64",
        "for (int64_t i = 0; i < size; i++) out[i] = x[index(i)] == y[index(i)];",
        np.equal,
        _TWO,
        _MASK,
    ),
    Template(
        "keep_positive",
        "int8 float32",
        """
        int64_t n = length(size), kept = 0;
        for (int64_t i = 0; i < n; i = counter(i + 1))
            if (x[i] > 0) {
                out[kept] = x[i];
                kept = accumulator(kept + 1);
            }
        return kept;
        """,
        lambda x: x[x > 0],
        output=Output(is_trimmed=True),
        most_bits=16,  # a mask as a key has no period, so `expect` is evaluated at every element
        judges="expect",
    ),
]

SATURATING = [
    Template(
        "add",
        "int8 int16",
        """
        const int high = (1 << (8 * sizeof(T) - 1)) - 1;
        for (int64_t i = 0; i < size; i = counter(i + 1)) {
            int sum = x[index(i)] + y[index(i)];
            out[i] = CLAMP(sum, -high - 1, high);
        }
        """,
        _saturating_add,
        _TWO,
    ),
    Template(
        "to_uint8",
        "int32 int64",
        _in_blocks("out[i] = CLAMP(v, 0, 255);"),
        lambda x: np.clip(x, 0, 255).astype("uint8"),
        output=Output(dtype="uint8"),
    ),
    Template(
        "hard_sigmoid",
        "float16 float32",
        _each("F v = (F)x[index(i)] / 6 + (F)0.5; out[i] = CLAMP(v, 0, 1);"),
        lambda x: np.clip(widened(x) / 6 + 0.5, 0, 1).astype(x.dtype),
        reads_nan=True,
    ),
    Template(
        "sign",
        "uint16 float64",
        _in_blocks("out[i] = v != v ? v : (T)((v > 0) - (v < 0));"),
        np.sign,
        reads_nan=True,
    ),
    Template(
        "excess_over_50",
        "uint8 float32",
        _in_blocks("out[i] = LARGER(v, (T)50) - 50;"),
        lambda x: np.maximum(x, 50) - 50,
        reads_nan=True,
    ),
]

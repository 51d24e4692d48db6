"""Kernels in which an element's place matters: scans, gathers and scatters."""

from typing import Any

import numpy as np

from largetensor.model import closed_forms

from ..template import Input, N, Output, Template

_IDS = Input((48,), "int64", is_index=True)


def _updated(x: np.ndarray, key: np.ndarray, values: Any) -> np.ndarray:
    result = x.copy()
    result[key] = values
    return result


SCANS = [
    Template(
        "cumsum",
        "int8 int32",
        """
        int64_t n = length(size);
        A sum = 0;
        for (int64_t i = 0; i < n; i = counter(i + 1)) {
            sum = accumulator(sum + x[index(i)]);
            out[i] = sum;
        }
        """,
        np.cumsum,
        output=Output(dtype="total"),
        judges="expect",
        closed_form=closed_forms.cumsum,
    ),
    Template(
        "blocked_cumsum",
        "float32 float64",
        """
        A carry = 0;
        for (int64_t start = 0; start < size; start = counter(start + BLOCK)) {
            int64_t left = length(size - start);
            T *from = x + index(start), *to = out + index(start);
            for (int j = 0; j < MIN(left, BLOCK); j++) to[j] = carry += from[j];
        }
        """,
        lambda x: x.cumsum(dtype="float64").astype(x.dtype),
        judges="expect",
        closed_form=lambda x: closed_forms.cumsum(x.astype("float64")).astype(x.dtype),
    ),
    Template(
        "row_cummax",
        "uint16 float16",
        """
        for (int64_t r = 0; r < rows; r = counter(r + 1)) {
            T *from = x + product(r * width), *to = out + product(r * width), best = *from;
            for (int64_t j = 0; j < width; j++) to[j] = best = LARGER(from[j], best);
        }
        """,
        lambda x: np.maximum.accumulate(x, axis=1),
        {"x": Input((N, 14))},
        axes="rows width",
        reads_nan=True,
        judges="rows",
    ),
]

GATHERS = [
    Template(
        "take",
        "uint32 float64",
        "for (int k = 0; k < 48; k++) out[k] = x[index(ids[k])];",
        lambda x, ids: x[ids],
        {"x": Input(), "ids": _IDS},
        Output((48,)),
        judges="expect",
    ),
    Template(
        "embed",
        "int16 float16",
        """
        for (int k = 0; k < 48; k++) {
            int64_t row = index(ids[k]), start = product(row * width);
            for (int64_t j = 0; j < width; j++) out[k * width + j] = x[start + j];
        }
        """,
        lambda x, ids: x[ids],
        {"x": Input((N, 12)), "ids": _IDS},
        Output((48, 12)),
        axes="rows width",
        judges="expect",
    ),
    Template(
        "pick",
        "int32 float32",
        """
        for (int64_t r = 0; r < rows; r = counter(r + 1)) {
            int64_t start = product(r * width);
            out[r] = x[index(start + labels[r])];
        }
        """,
        lambda x, labels: x[np.arange(len(x)), labels],
        {"x": Input((N, 10)), "labels": Input((N,), "int32", labels=10)},
        Output((N,)),
        axes="rows width",
        closed_form=closed_forms.pick,
    ),
    Template(
        "reverse",
        "uint8 int64",
        """
        int64_t last = length(size - 1);
        for (int64_t i = 0; i < size; i = counter(i + 1)) out[i] = x[index(last - i)];
        """,
        lambda x: x[::-1],
        judges="expect",
    ),
]

SCATTERS = [
    Template(
        "put",
        "uint8 float32",
        "for (int k = 0; k < 48; k++) x[index(ids[k])] = values[k];",
        _updated,
        {"x": Input(), "ids": _IDS, "values": Input((48,))},
        output=None,
        judges="expect",
        closed_form=lambda x, ids, values: x.updated(ids, values),
    ),
    Template(
        "add_rows",
        "int16 float64",
        """
        for (int k = 0; k < 48; k++) {
            int64_t row = index(ids[k]), start = product(row * width);
            for (int64_t j = 0; j < width; j++) x[start + j] += values[k * width + j];
        }
        """,
        lambda x, ids, values: _updated(x, ids, x[ids] + values),
        {"x": Input((N, 12)), "ids": _IDS, "values": Input((48, 12))},
        output=None,
        axes="rows width",
        judges="expect",
        closed_form=lambda x, ids, values: x.updated(ids, x[ids] + values),
    ),
    Template(
        "one_hot",
        "uint8 int32",
        """
        for (int64_t r = 0; r < size; r = counter(r + 1)) {
            int64_t start = product(r * 10);
            out[index(start + x[r])] = 1;
        }
        """,
        lambda x: x[:, None] == np.arange(10),
        {"x": Input(labels=10)},
        Output((N, 10), "bool", is_zeroed=True),
    ),
]

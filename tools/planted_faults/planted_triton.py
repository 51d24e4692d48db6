"""Triton kernels with a 32-bit fault, which `WIDE=True` turns into their correct twins."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl

import largetensor as lt


@triton.jit
def offset_type(index, WIDE: tl.constexpr):
    return index.to(tl.int64) if WIDE else index


@triton.jit
def rms_norm_kernel(x, out, stride, width, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    row = offset_type(tl.program_id(0), WIDE)
    columns = tl.arange(0, BLOCK)
    start = row * stride  # rows
    values = tl.load(x + start + columns, mask=columns < width, other=0.0)
    scale = tl.rsqrt(tl.sum((values * values).to(tl.float32)) / width + 1e-6)
    tl.store(out + start + columns, values * scale.to(values.dtype), mask=columns < width)


def rms_norm(x, wide):
    out = torch.empty_like(x)
    block = triton.next_power_of_2(x.shape[1])
    rms_norm_kernel[(len(x),)](x, out, x.stride(0), x.shape[1], wide, block)
    return out


@triton.autotune(
    [triton.Config({"ROWS": n, "COLUMNS": 2048 // n}) for n in (16, 32)], key=["width"]
)
@triton.jit
def add_bias_kernel(
    x, bias, out, rows, width, WIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    i = offset_type(tl.program_id(0), WIDE) * ROWS + tl.arange(0, ROWS)
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    offsets = i[:, None] * width + j[None, :]  # tiles
    inside = (i[:, None] < rows) & (j[None, :] < width)
    values = tl.load(x + offsets, mask=inside) + tl.load(bias + j, mask=j < width)[None, :]
    tl.store(out + offsets, values, mask=inside)


def add_bias(x, bias, wide):
    out, (rows, width) = torch.empty_like(x), x.shape

    def grid(meta):
        return triton.cdiv(rows, meta["ROWS"]), triton.cdiv(width, meta["COLUMNS"])

    add_bias_kernel[grid](x, bias, out, rows, width, wide)
    return out


@triton.jit
def embed_kernel(table, ids, out, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    token, columns = tl.program_id(0), tl.arange(0, WIDTH)
    start = offset_type(tl.load(ids + token), WIDE) * WIDTH  # indirect
    tl.store(out + token * WIDTH + columns, tl.load(table + start + columns))


def embed(table, ids, wide):
    out = table.new_empty(len(ids), table.shape[1])
    embed_kernel[(len(ids),)](table, ids, out, wide, table.shape[1])
    return out


@triton.jit
def negate_kernel(x, out, count, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(0).to(tl.int64 if WIDE else tl.uint32)
    offsets = block * BLOCK + tl.arange(0, BLOCK)  # unsigned
    tl.store(out + offsets, -tl.load(x + offsets, mask=offsets < count), mask=offsets < count)


def negate(x, wide):
    out = torch.empty_like(x)
    negate_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), wide, 1024)
    return out


@triton.jit
def double_kernel(x, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    for row in tl.range(offset_type(tl.program_id(0), WIDE), rows, tl.num_programs(0)):
        places = x + row * WIDTH + tl.arange(0, WIDTH)  # persistent
        tl.store(places, 2 * tl.load(places))


def double(x, wide):
    double_kernel[(132,)](x, len(x), wide, x.shape[1])


class Planted(NamedTuple):
    launcher: Callable
    inputs: tuple
    options: dict
    verdicts: str  # of the faulty one, past 2^31 and past 2^32

    def check(self, wide, **options):
        options = {"backend": "torch", "kwargs": {"wide": wide}, **self.options, **options}
        return lt.check(self.launcher, *self.inputs, **options)


# Each is named in a comment on the line that overflows.
PLANTED = {
    "rows": Planted(rms_norm, (lt.virtual((lt.N, 4096), "bfloat16"),), {}, "crashed crashed"),
    "tiles": Planted(
        add_bias,
        (lt.virtual((lt.N, 1000), "float16"), lt.virtual((1000,), "float16")),
        {"expect": lambda x, bias: x + bias},
        "crashed crashed",
    ),
    "indirect": Planted(
        embed,
        (lt.virtual((lt.N, 512), "float16"), lt.indices((64,), "int32", into=lt.N)),
        {"expect": lambda table, ids: table[ids]},
        "crashed crashed",
    ),
    "unsigned": Planted(
        negate, (lt.virtual((lt.N,), "int8"),), {"expect": lambda x: -x}, "passed wrong"
    ),
    "persistent": Planted(
        double,
        (lt.virtual((lt.N, 256), "float16"),),
        {"expect": lambda x: 2 * x, "mutates": [0]},
        "crashed crashed",
    ),
}

"""Compiles a kernel's twin and mutants into one library, and calls them."""

import ctypes
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .mutation import Kernel, Mutant, body_of

_PRELUDE = Path(__file__).with_name("prelude.h")
# Without contraction, floats round as NumPy's do.
_FLAGS = ["-march=native", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC", "-pthread"]
_OPTIMISATION = {16: "-O1", 32: "-O3"}  # at 16 bits, compiling takes longer than running
_C_TYPES = {"float16": "_Float16", "float32": "float", "float64": "double", "bool": "uint8_t"}


def _c_type(dtype: Any) -> str:
    return _C_TYPES.get(str(dtype), f"{dtype}_t")


def _function(symbol: str, kernel: Kernel, mutant: Mutant | None) -> str:
    template = kernel.template
    tensors = [
        f"{_c_type(kernel.dtype_of(each))} *restrict {name}"
        for name, each in template.inputs.items()
    ]
    if template.output:
        tensors.append(f"{_c_type(kernel.output_dtype)} *restrict out")
    lengths = [f"int64_t {name}" for name in ("size", *template.axes.split())]
    arguments = [f"tensors[{i}]" for i in range(len(tensors))]
    arguments += [f"lengths[{i}]" for i in range(len(lengths))]
    return f"""
static int64_t {symbol}_body({", ".join(tensors + lengths)}, int64_t thread) {{
    const int64_t threads = {template.threads};
    {body_of(kernel, mutant)}
    return 0;
}}
static int64_t {symbol}_part(void **tensors, const int64_t *lengths, int64_t thread) {{
    return {symbol}_body({", ".join(arguments)}, thread);
}}
int64_t {symbol}(void **tensors, const int64_t *lengths) {{
    return launch({symbol}_part, tensors, lengths, {template.threads});
}}"""


def build(kernel: Kernel, mutants: Sequence[Mutant], bits: int, folder: str) -> list[Any]:
    """The twin's function, then each mutant's."""
    symbols = ["twin", *(f"mutant_{i}" for i in range(len(mutants)))]
    source = [
        _PRELUDE.read_text(),
        f"typedef {_c_type(kernel.dtype)} T;",
        f"typedef {'double' if kernel.dtype == 'float64' else 'float'} F;",
        f"typedef {'double' if kernel.dtype.startswith('float') else 'int64_t'} A;",
        *(_function(s, kernel, m) for s, m in zip(symbols, [None, *mutants], strict=True)),
    ]
    path = Path(tempfile.mkdtemp(dir=folder), f"{kernel}.so")
    compiler = ["cc", _OPTIMISATION[bits], f"-DBITS={bits}", *_FLAGS]
    command = [*compiler, "-xc", "-", "-o", str(path), "-lm"]
    subprocess.run(command, input="\n".join(source), text=True, check=True)
    library = ctypes.CDLL(str(path))
    functions = [library[symbol] for symbol in symbols]
    for function in functions:
        function.restype = ctypes.c_int64
    return functions


def call(function: Any, tensors: Sequence[np.ndarray]) -> int:
    pointers = (ctypes.c_void_p * len(tensors))(*(each.ctypes.data for each in tensors))
    lengths = (tensors[0].size, *tensors[0].shape)
    return function(pointers, (ctypes.c_int64 * len(lengths))(*lengths))

"""Inline PTX that only computes with float32 registers, or only waits."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.arithmetic import as_tensor, elementwise
from largetensor.backends.triton.libdevice import FUNCTIONS
from largetensor.backends.triton.tags import source_line
from largetensor.model.dtypes import Array

_IGNORED = (".reg", "bar.sync", "barrier.sync", "griddepcontrol.", "membar.", "fence.")
_HARMLESS = {"approx", "full", "ftz", "rn", "f32"}
_COMPARISONS = {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in ("add", "sub", "mul", "div", "fma", "rcp", "abs")},
    **{name: FUNCTIONS[name] for name in ("sqrt", "rsqrt", "sin", "cos", "tanh")},
    **{f"setp.{name}": compare for name, compare in _COMPARISONS.items()},
    "setp.ge": np.greater_equal,
    "setp.ne": lambda a, b: (a < b) | (a > b),
    "selp": lambda a, b, is_first: np.where(is_first, a, b),
    "mov": lambda a: a,
    "mov.b32": lambda a: a,
    "neg": np.negative,
    "min": np.fmin,
    "max": np.fmax,
    "ex2": np.exp2,
    "lg2": np.log2,
    "cvt.rna.tf32": lambda a: ((a.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32),
}
_STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.]+)\s+([^{}\[]+)")


class _Instruction(NamedTuple):
    operation: Callable[..., Any]
    target: str
    sources: list[str | Array]  # registers, and constants
    guard: str | None
    is_negated: bool


def _refused(what: str) -> Unsupported:
    return Unsupported(f"{source_line()} has inline assembly that needs a GPU: {what}")


def _operand(text: str) -> str | Array:
    if re.fullmatch("0[fF][0-9a-fA-F]{8}", text):
        return np.array(int(text[2:], 16), np.uint32).view(np.float32)
    return np.array(text, np.float32) if re.fullmatch(r"-?\d*\.\d*([eE][-+]?\d+)?", text) else text


@functools.cache
def _parsed(assembly: str) -> list[_Instruction]:
    statements = (each.strip("{} \t\n") for each in re.sub("//.*", "", assembly).split(";"))
    instructions = []
    for statement in statements:
        if not statement or statement.startswith(_IGNORED):
            continue
        if not (found := _STATEMENT.fullmatch(statement)):
            raise _refused(f"`{statement}`")
        negation, guard, opcode, operands = found.groups()
        name = ".".join(part for part in opcode.split(".") if part not in _HARMLESS)
        if name not in _OPERATIONS:
            raise _refused(f"`{statement}`")
        target, *sources = (each.strip() for each in operands.split(","))
        operation = _OPERATIONS[name]
        instructions.append(
            _Instruction(operation, target, [*map(_operand, sources)], guard, bool(negation))
        )
    return instructions


def _run(instructions: list[_Instruction], outputs: int, wanted: int, *inputs: Array) -> Array:
    registers = {f"${i}": values for i, values in enumerate(inputs, outputs)}
    for operation, target, sources, guard, is_negated in instructions:
        if unknown := [x for x in (*sources, guard) if isinstance(x, str) and x not in registers]:
            raise _refused(f"it reads `{unknown[0]}`")
        result = np.asarray(operation(*(registers[x] if type(x) is str else x for x in sources)))
        if result.dtype != bool:
            result = result.astype(np.float32)
        if guard:
            result = np.where(registers[guard] != is_negated, result, registers.get(target, result))
        registers[target] = result
    return registers.get(f"${wanted}", np.zeros(1))


def inline_asm_elementwise(
    asm: Any, constraints: Any, args: Sequence[Any], dtype: Any, is_pure: Any, pack: Any, **_: Any
) -> Any:
    asm, dtype, pack = (x.value if isinstance(x, tl.constexpr) else x for x in (asm, dtype, pack))
    instructions, tensors = _parsed(asm), [as_tensor(each) for each in args]
    is_single = isinstance(dtype, tl.dtype)
    kinds = [dtype] if is_single else list(dtype)
    if instructions and (pack != 1 or {*kinds, *(x.dtype for x in tensors)} != {tl.float32}):
        raise _refused("its operands are not single float32 values")
    results = tuple(
        elementwise(functools.partial(_run, instructions, len(kinds), i), tensors, kind)
        for i, kind in enumerate(kinds)
    )
    return results[0] if is_single else results


def install() -> None:
    tl.inline_asm_elementwise = tl.core.inline_asm_elementwise = inline_asm_elementwise

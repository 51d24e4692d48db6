"""A kernel's loops: counters that wrap as on a GPU, and a sample of a long one."""

import ast
import functools
import itertools
import random
from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.program import Program, running
from largetensor.backends.triton.tags import Tag, source_line, tag_of_all, tagged

_FOR, _WHILE = "_largetensor_for", "_largetensor_while"
_LONGEST_WHOLE = 128
_LONGEST_WHOLE_IN_TURNS = 32  # of a loop that steps by the grid, and takes a whole row each time
_LONGEST_CARRIED = 4096
_SAMPLE = 4


def _assigned(nodes: list[Any]) -> set[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _is_range(node: ast.expr) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and not ast.unparse(node.func).endswith("static_range")


def _rewrite(statements: list[ast.stmt], defined: set[str]) -> None:
    """As in Triton, a loop carries just the variables that it assigns and that exist before it."""
    defined = set(defined)
    for node in statements:
        if isinstance(node, ast.For) and _is_range(call := node.iter):
            carries = bool(_assigned(node.body) & defined - _assigned([node.target]))
            call.func = ast.Name(_FOR, ast.Load())
            call.keywords.append(ast.keyword("carries", ast.Constant(carries)))
            _rewrite(node.body, defined | _assigned([node.target]))
            continue
        for block in ("body", "orelse"):
            _rewrite(getattr(node, block, []), defined)
        defined |= _assigned([node])


class Rewriter(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        parameters = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
        _rewrite(node.body, {each.arg for each in parameters})
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> Any:
        """Its iterations must be counted."""
        counted: Any = ast.parse(f"for {_WHILE}_ in {_WHILE}():\n if not _: break").body[0]
        for each in ast.walk(counted):
            ast.copy_location(each, node.test)
        self.generic_visit(node)
        counted.body[0].test.operand = node.test
        counted.body += node.body
        return counted


def _longest_whole(step: int) -> int:
    is_in_turns = step > 1 and step in interpreter.interpreter_builder.grid_dim
    return _LONGEST_WHOLE_IN_TURNS if is_in_turns else _LONGEST_WHOLE


def _chosen(count: int, program: Program) -> list[int]:
    """A loop this long runs through a tensor, and meets its boundaries in proportion."""
    if program.is_probe:
        return [0, count - 1]
    sampling = program.sampling
    size = max(buffer.stop - buffer.start for buffer in sampling.buffers.values())
    marks = [count * limit * unit // size for limit in sampling.limits for unit in (1, 2, 4, 8)]
    near = [mark + step for mark in (0, count - 1, *marks) for step in (-1, 0, 1)]
    drawn = random.Random(f"{sampling.seed} {program.index}").sample(range(count), _SAMPLE)
    return sorted({each for each in (*near, *drawn) if 0 <= each < count})


def _sampled(values: range, program: Program) -> Iterator[int]:
    program.has_skipped = program.has_company = True
    before = {buffer: len(stores) for buffer, stores in program.stores.items()}
    outer = program.earlier_iterations
    for place in _chosen(len(values), program):
        yield values[place]
        changed = [b for b, stores in program.stores.items() if len(stores) != before.get(b)]
        program.earlier_iterations = outer | {each: program.written(each) for each in changed}
    program.holes |= program.earlier_iterations.keys()
    program.earlier_iterations = outer


def _too_long(count: str) -> Unsupported:
    return Unsupported(
        f"{source_line()} makes {count} iterations that depend on each other, "
        f"and the interpreter takes on at most {_LONGEST_CARRIED:,}. It needs a GPU"
    )


def _while() -> Iterator[int]:
    program = running.get()
    for count in itertools.count():
        if program:
            program.sampling.require_time()
            if count > _LONGEST_CARRIED:
                raise _too_long("more")
        yield count


def _for(
    arg1: Any, arg2: Any = None, step: Any = None, *, carries: bool, **_: Any
) -> Iterator[Any]:
    """Takes the arguments of `tl.range`."""
    semantic = interpreter.interpreter_semantic
    given = (*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step)
    bounds = [semantic.to_tensor(each) for each in given]
    kind = functools.reduce(semantic.integer_promote_impl, (each.dtype for each in bounds))
    tag, dtype = tag_of_all(each.handle for each in bounds), interpreter._get_np_dtype(kind)
    values = range(*bounds)
    chosen: Iterator[int] = iter(values)
    if program := running.get():
        if tag.unsure:
            chosen = iter(values[:1])
        elif len(values) > _longest_whole(values.step) and not carries:
            chosen = _sampled(values, program)
        elif len(values) > _LONGEST_CARRIED:
            raise _too_long(f"{len(values):,}")

    def counter(value: int, tag: Tag) -> Any:
        handle = interpreter.TensorHandle(np.array([value]).astype(dtype), kind)
        return tl.tensor(tagged(handle, tag), kind)

    for value in chosen:
        if program:
            program.sampling.require_time()
        yield counter(value, tag)
    # Compiled code adds the step before it compares, so a counter that wraps there goes on.
    beyond = values[-1] + values.step if values else 0
    if program and not tag.unsure and kind.is_int32() and not -(2**31) <= beyond < 2**31:
        overflow = f"int32 overflow at {source_line()}"
        yield counter(beyond, tag.merged(Tag(overflow)))
        raise Unsupported(f"after an {overflow}, that loop goes on, and may never end")


GLOBALS = {_FOR: _for, _WHILE: _while}

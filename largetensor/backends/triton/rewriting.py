"""Rewrites a kernel's source, so that its loops can be traced and sampled."""

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from largetensor.backends.triton.loops import WholeLoop
from largetensor.backends.triton.watching import watcher

_PREFIX = "_largetensor_"
_numbers = itertools.count()


def _assigned(nodes: Sequence[ast.AST]) -> set[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    found = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return {name for name in found if not name.startswith(_PREFIX)}


def _is_loop(node: ast.stmt) -> bool:
    """Other loops are unrolled."""
    if isinstance(node, ast.For) and isinstance(node.iter, ast.Call):
        return ast.unparse(node.iter.func).rpartition(".")[2] == "range"
    return isinstance(node, ast.While)


def _parsed(source: str, place: ast.AST) -> list[Any]:
    statements = ast.parse(source).body
    for each in (node for statement in statements for node in ast.walk(statement)):
        ast.copy_location(each, place)
    return statements


def _watched(node: Any, carried: list[str]) -> list[ast.stmt]:
    number = next(_numbers)
    loop, changed = f"{_PREFIX}loop_{number}", f"{_PREFIX}changed"
    branches = [each for each in ast.walk(node) if isinstance(each, ast.If)]
    under_if = sorted(_assigned(branches) & set(carried))
    place: Any = node.iter if isinstance(node, ast.For) else node.test

    def calling(method: str) -> list[ast.stmt]:
        lines = [f"if {name!r} in {changed}: {name} = {changed}[{name!r}]" for name in carried]
        return _parsed(
            "\n".join([f"{changed} = {loop}.{method}({_PREFIX}locals())", *lines]), place
        )

    source = f"{loop} = {_PREFIX}loop({number}, {carried}, {under_if})\nfor {loop}_ in {loop}: pass"
    start, counted = _parsed(source, place)
    counted.body = calling("enter")
    if isinstance(node, ast.For):
        start.value.args += place.args
        start.value.keywords, counted.target = place.keywords, node.target
    else:
        (test,) = _parsed(f"if not {loop}.goes_on(): break", place)
        test.test.operand.args = [node.test]
        counted.body.append(test)
    counted.body += node.body
    return [start, counted, *calling("leave")]


def _with_watched_loops(statements: list[Any], defined: set[str]) -> list[ast.stmt]:
    """As in Triton, a loop carries just the variables that it assigns and that exist before it."""
    defined, result = set(defined), list[ast.stmt]()
    for node in statements:
        own = _assigned([node.target]) if isinstance(node, ast.For) else set()
        carried = sorted(_assigned(getattr(node, "body", [])) & defined - own)
        assigned = _assigned([node])
        for block in ("body", "orelse"):
            if getattr(node, block, None):
                setattr(node, block, _with_watched_loops(getattr(node, block), defined | own))
        result += _watched(node, carried) if _is_loop(node) else [node]
        defined |= set() if _is_loop(node) else assigned
    return result


class LoopRewriter(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self.generic_visit(node)
        parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        node.body = _with_watched_loops(node.body, parameters)
        return node


class _Loop:
    """What the rewritten source calls. It takes the arguments of `tl.range`, or none."""

    def __init__(
        self, number: int, carried: Sequence[str], under_if: Sequence[str], *ends: Any, **named: Any
    ) -> None:
        self._carried, self._under_if, bounds = carried, under_if, None
        given = dict(zip(("arg1", "arg2", "step"), ends, strict=False)) | named
        if given:
            first, second, step = given["arg1"], given.get("arg2"), given.get("step")
            values = (
                *((0, first) if second is None else (first, second)),
                1 if step is None else step,
            )
            bounds = [_tensor(each).handle for each in values]
        own = watcher.get()
        self._loop = own.loop(number, bounds) if own else WholeLoop(bounds)

    def __iter__(self) -> Iterator[Any]:
        for handle in self._loop:
            yield None if handle is None else tl.tensor(handle, handle.dtype)

    def _variables(self, scope: Mapping[str, Any]) -> dict[str, Any]:
        return {name: scope[name] for name in self._carried if name in scope}

    def goes_on(self, test: Any) -> bool:
        return self._loop.goes_on(_tensor(getattr(test, "condition", test)).handle)

    def enter(self, scope: Mapping[str, Any]) -> dict[str, Any]:
        return self._loop.enter(self._variables(scope))

    def leave(self, scope: Mapping[str, Any]) -> dict[str, Any]:
        return self._loop.leave(self._variables(scope), self._under_if)


def _tensor(value: Any) -> Any:
    return interpreter.interpreter_semantic.to_tensor(value)


GLOBALS = {f"{_PREFIX}loop": _Loop, f"{_PREFIX}locals": locals}

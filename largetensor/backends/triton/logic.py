"""Python's words mean something else when compiled.

`and`, `or`, `not`, `min` and `max` work on each element, every constant has a `.value`, and a
number that is assigned becomes a tensor, even among several.
"""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def _truth(tensor: Any) -> Any:
    return tensor if tensor.dtype.is_int1() else tensor != 0


def _joined(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts it short."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    if len(tensors) < 2:
        return tensors[0] if tensors else value
    return functools.reduce(operator.and_ if is_and else operator.or_, map(_truth, tensors))


def _negated(value: Any) -> Any:
    return _truth(value) ^ True if isinstance(value, tl.tensor) else not value


def _extreme(fn: Callable[..., Any], *values: Any, **options: Any) -> Any:
    if fn not in (min, max) or not any(isinstance(each, tl.tensor) for each in values):
        return fn(*values, **options)
    return functools.reduce(
        functools.partial(tl.minimum if fn is min else tl.maximum, **options), values
    )


def _value(constant: Any) -> Any:
    return getattr(constant, "value", constant)


def _assigned(value: Any) -> Any:
    return interpreter.interpreter_semantic.to_tensor(value, check_type=False)


_HELPERS = (_joined, _negated, _extreme, _value, _assigned)
GLOBALS = {f"_largetensor{each.__name__}": each for each in _HELPERS}


def _call(fn: Callable[..., Any], at: ast.AST, *inputs: ast.expr) -> ast.Call:
    name = ast.Name(f"_largetensor{fn.__name__}", ast.Load())
    return ast.copy_location(ast.Call(name, [*inputs], []), at)


class Rewriter(ast.NodeTransformer):
    def __init__(self, then: ast.NodeTransformer) -> None:
        self._then = then

    def visit_Module(self, node: ast.Module) -> Any:
        return self._then.visit(ast.fix_missing_locations(self.generic_visit(node)))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = (ast.copy_location(ast.Lambda(nothing, each), each) for each in node.values)
        return _call(_joined, node, ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call(_negated, node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        is_read = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call(_value, node, node.value) if is_read else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            parts = node.value.elts
            parts[:] = [_call(_assigned, x, x) if isinstance(x, ast.Constant) else x for x in parts]
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in ("min", "max")):
            return node
        call = _call(_extreme, node, node.func, *node.args)
        call.keywords = node.keywords
        return call

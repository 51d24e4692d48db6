"""The source of a function, with what it takes from its surroundings written in."""

import ast
import inspect
import linecache
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.repro.arrays import NotPortable
from largetensor.model.nesting import leaves

Definition = ast.Lambda | ast.FunctionDef
ToSource = Callable[[Any], str]


class OperatorNames(NamedTuple):
    """Stands for a backend's operators, and writes each by its name."""

    to_source: Callable[[str], str]


def _is_source_of(node: Definition, code: CodeType) -> bool:
    first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    names = tuple(each.arg for each in (*node.args.posonlyargs, *node.args.args))
    return (first_line, getattr(node, "name", "<lambda>"), names) == (
        code.co_firstlineno,
        code.co_name,
        code.co_varnames[: code.co_argcount],
    )


def _definition(function: FunctionType) -> Definition:
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError:
        tree = ast.parse("")
    found = [n for n in ast.walk(tree) if isinstance(n, Definition) and _is_source_of(n, code)]
    if len(found) > 1:  # lambdas on one line; from Python 3.11, code knows its columns
        spans = set(getattr(code, "co_positions", tuple)())
        found = [
            node
            for node in found
            if isinstance(body := node.body, ast.expr)
            and (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in spans
        ]
    if len(found) != 1:
        raise NotPortable(f"the source of {function.__qualname__} is not available")
    return found[0]


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _Inliner(ast.NodeTransformer):
    def __init__(self, outside: dict[str, Any], to_source: ToSource) -> None:
        self._outside, self._to_source = outside, to_source

    def _is_outside(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self._outside

    def _value(self, node: Any) -> Any:
        return self._outside[node.id]

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _parsed(self._to_source(self._value(node))) if self._is_outside(node) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self._is_outside(node.value) and isinstance(
            owner := self._value(node.value), OperatorNames
        ):
            return _parsed(owner.to_source(node.attr))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("getattr"), [owner, name]) if self._is_outside(name):
                return self.visit(ast.Attribute(owner, self._value(name), ast.Load()))
        spread = [k for k in node.keywords if k.arg is None and self._is_outside(k.value)]
        spread = [k for k in spread if all(map(str.isidentifier, self._value(k.value)))]
        node.keywords = [keyword for keyword in node.keywords if keyword not in spread]
        self.generic_visit(node)
        node.keywords += [
            ast.keyword(key, _parsed(self._to_source(value)))
            for keyword in spread
            for key, value in self._value(keyword.value).items()
        ]
        return node


def source_of(
    function: FunctionType,
    name: str,
    to_source: ToSource,
    operators: OperatorNames | None = None,
    decorators: Sequence[str] = (),
) -> str:
    """A `def` under this name. `to_source` gives an expression for each value from outside.

    With `operators`, the first parameter is that namespace, and gives way to what it holds.
    """
    node = _definition(function)
    parameters = node.args
    body = node.body if isinstance(node, ast.FunctionDef) else [ast.Return(node.body)]
    inner = [each for part in (parameters, *body) for each in ast.walk(part)]
    if any(isinstance(each, ast.Global | ast.Nonlocal) for each in inner):
        raise NotPortable(f"{function.__qualname__} assigns to variables outside itself")
    own = {each.arg for each in inner if isinstance(each, ast.arg)}
    own |= {e.id for e in inner if isinstance(e, ast.Name) and not isinstance(e.ctx, ast.Load)}
    own |= {each.name for each in inner if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    own |= {each.asname or each.name for each in inner if isinstance(each, ast.alias)}
    around = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    outside = {key: value for key, value in around.items() if key not in own}
    if operators is not None:
        outside[parameters.args.pop(0).arg] = operators
    for each in inner:
        if isinstance(each, ast.arg):
            # Triton compiles a kernel by them.
            kind = function.__annotations__.get(each.arg) if decorators else None
            each.annotation = _parsed(to_source(kind)) if kind else None
    given = function.__kwdefaults__ or {}
    if any(isinstance(each, np.ndarray) for each in leaves((function.__defaults__, given))):
        raise NotPortable(f"{function.__qualname__} has an array as a default")
    parameters.defaults = [_parsed(to_source(each)) for each in function.__defaults__ or ()]
    parameters.kw_defaults = [
        _parsed(to_source(given[each.arg])) if each.arg in given else None
        for each in parameters.kwonlyargs
    ]
    written: Any = ast.parse(f"def {name}(): pass").body[0]
    written.decorator_list = [*map(_parsed, decorators)]
    inliner = _Inliner(outside, to_source)
    written.args, written.body = parameters, [inliner.visit(each) for each in body]
    return ast.unparse(ast.fix_missing_locations(written))

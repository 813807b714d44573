"""The names that a function binds, declares and remembers things in, read from its syntax tree."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__", "__setstate__"})
_FILLING_METHODS = frozenset({"append", "update", "extend", "setdefault", "insert"})


class Bindings(NamedTuple):
    """What one of Python's scopes binds and declares."""

    node: ast.AST
    bound: set[str]
    declared: dict[str, str]


def names_of(scope: Any) -> Bindings:
    if isinstance(scope, COMPREHENSIONS):
        targets = (node for part in scope.generators for node in ast.walk(part.target))
        return Bindings(scope, {node.id for node in targets if isinstance(node, ast.Name)}, {})
    names = Bindings(scope, set(), {})
    if not isinstance(scope, ast.ClassDef):
        arguments = scope.args
        every = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg)
        names.bound.update(argument.arg for argument in every if argument)
    otherwise_bound = set()
    for node in own_nodes(scope.body if isinstance(scope.body, list) else [scope.body]):
        if isinstance(node, ast.Global | ast.Nonlocal):
            names.declared.update(dict.fromkeys(node.names, type(node).__name__))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.bound.add(node.id)
        elif isinstance(node, ast.NamedExpr):
            otherwise_bound.add(node.target.id)
        elif isinstance(node, ast.alias):
            otherwise_bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            otherwise_bound.add(name)
    if not otherwise_bound.isdisjoint(names.declared):
        raise SyntaxError("an outer variable is bound by a statement that takes no hook")
    names.bound.update(otherwise_bound)
    return names


def own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)


def assigned_in(function: Any) -> set[str]:
    """The attributes and outer variables that a function assigns to or fills, and so may remember something in.

    An attribute is written `.name`, and a parameter that is filled under a string key `=name`.
    """
    names: set[str] = set()
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    for node in ast.walk(function) if getattr(function, "name", "") not in _CONSTRUCTORS else ():
        if isinstance(node, ast.Global | ast.Nonlocal):
            names.update(node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(f".{node.attr}")
        elif (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)) or (
            isinstance(node, ast.Attribute) and node.attr in _FILLING_METHODS
        ):
            if isinstance(node.value, ast.Attribute):
                names.add(f".{node.value.attr}")
            elif isinstance(node.value, ast.Name):
                is_by_name = isinstance(getattr(getattr(node, "slice", None), "value", None), str)
                names.add(f"={node.value.id}" if is_by_name and node.value.id in parameters else node.value.id)
    return names


@functools.lru_cache(maxsize=64)
def assigned_by_methods(kind: ast.ClassDef) -> set[str]:
    methods = (node for node in kind.body if isinstance(node, ast.FunctionDef))
    return {name for method in methods for name in assigned_in(method) if name.startswith(".")}


def mentioned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                yield part.id

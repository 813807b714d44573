"""The form of a function, or of one loop in it, whose branches and loops may be traced.

Each block becomes a nested function that shares the frame's variables, and returns how it ended in place of jumping.
This form runs only while a loop is being rolled. Whatever goes wrong in it, the ordinary form runs in its stead.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from tracer.functions.routing.bindings import names_of, own_nodes
from tracer.functions.routing.liveness import LOOK_AT_FRAMES, Liveness
from tracer.functions.routing.syntax import Router, at, hook, lambda_of, named

_BRANCHING = (ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Assert, ast.Not, ast.Try)
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def needs_staging(definition: Any) -> bool:
    """Whether its staged form would differ, and could be made."""
    nodes = list(own_nodes(definition.body if isinstance(definition.body, list) else [definition.body]))
    if any(isinstance(x, ast.Yield | ast.YieldFrom | ast.Await) for x in nodes) or isinstance(
        definition, ast.AsyncFunctionDef
    ):
        return False
    return any(isinstance(x, _BRANCHING) or len(getattr(x, "comparators", ())) > 1 for x in nodes)


def _has_jump(node: ast.AST, kinds: Any = _JUMPS) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(_has_jump(x, ast.Return) for x in node.body) or any(_has_jump(x, kinds) for x in node.orelse)
    inner = (
        ()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr)
        else ast.iter_child_nodes(node)
    )
    return isinstance(node, kinds) or any(_has_jump(x, kinds) for x in inner)


def _surely_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, _JUMPS) or (
        isinstance(last, ast.If) and _surely_jumps(last.body) and _surely_jumps(last.orelse)
    )


def function_of(name: str, parameters: Sequence[str], body: list[Any], like: ast.AST) -> ast.FunctionDef:
    definition: Any = ast.parse("def _(): pass").body[0]
    definition.name, definition.body = name, body
    definition.args.args = [at(like, ast.arg(parameter)) for parameter in parameters]
    return at(like, definition)  # type: ignore[no-any-return]


def _load(name: str, like: ast.AST) -> ast.Name:
    return at(like, ast.Name(name, ast.Load()))


class Stager(Router):
    def __init__(
        self, definition: Any, free_names: Collection[str], scopes: Sequence[ast.AST], instance: str | None = None
    ) -> None:
        """`instance` names what a bare `super()` stands on, if that is not the first parameter."""
        super().__init__(definition, free_names, scopes)
        if isinstance(definition.body, ast.expr):
            definition.body = [at(definition.body, ast.Return(definition.body))]
        self._definition, self._serial = definition, itertools.count()
        self.scopes.append(names := names_of(definition))
        self._variables = names.bound - names.declared.keys()
        self._liveness = Liveness(definition.body, self._variables)
        self._depth, self._instance = len(self.scopes), instance or self.first_parameter

    def function(self) -> ast.FunctionDef:
        """The whole function."""
        definition, last = self._definition, self._definition.body[-1]
        declared = [x for x in own_nodes(definition.body) if isinstance(x, ast.Global | ast.Nonlocal)]
        given = {x.arg for x in ast.walk(definition.args) if isinstance(x, ast.arg)}
        own = [
            at(last, ast.AnnAssign(ast.Name(x, ast.Store()), ast.Constant(None), None, 1))
            for x in sorted(self._variables - given)
        ]
        definitions, body = self._nested(definition.body, self._liveness.dead_at_return())
        result = at(last, ast.Return(hook("result", last, at(last, ast.Call(body, [], [])))))
        staged = function_of(
            getattr(definition, "name", "<lambda>"), [], [*declared, *own, *definitions, result], definition
        )
        staged.args = definition.args
        return staged

    def loop(self, node: ast.For | ast.While) -> ast.FunctionDef:
        """A function that gives the body and the test of one loop."""
        definitions, staged = self._staged(node)
        return function_of("<loop>", [], [*definitions, at(node, ast.Return(staged))], node)

    # Blocks

    def _nested(
        self, block: Sequence[ast.stmt], dead: frozenset[str], *parameters: str
    ) -> tuple[list[ast.stmt], ast.expr]:
        """The definition of a function that runs a block, and its name. `dead` is what nothing reads after it."""
        like, name = block[0], f"<block {next(self._serial)}>"
        shared = sorted(self._assigned_by(block))
        body = [at(like, ast.Nonlocal(shared))] * bool(shared) + self._block(block, dead)
        return [function_of(name, parameters, body, like)], _load(name, like)

    def _assigned_by(self, block: Sequence[ast.AST]) -> frozenset[str]:
        return frozenset(names_of(function_of("_", [], list(block), block[0])).bound & self._variables)

    def _block(self, block: Sequence[ast.stmt], dead: frozenset[str]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for position, node in enumerate(block):
            rest = list(block[position + 1 :])
            if rest and isinstance(node, ast.If) and _surely_jumps(node.body) != _surely_jumps(node.orelse):
                (node.orelse if _surely_jumps(node.body) else node.body).extend(rest)
                return done + self._statement(node, dead)
            if not _has_jump(node):
                done += self._statement(node, self._liveness.dead_after(node))
            elif not rest or isinstance(node, _JUMPS):
                return done + self._statement(node, dead)
            else:
                (first, run), (second, then) = (
                    self._nested([node], self._liveness.dead_after(node)),
                    self._nested(rest, dead),
                )
                return [
                    *done,
                    *first,
                    *second,
                    at(node, ast.Return(hook("then", node, at(node, ast.Call(run, [], [])), then, dead))),
                ]
        return done

    def _statement(self, node: Any, dead: frozenset[str]) -> list[ast.stmt]:
        ending = ast.Return if _has_jump(node) else ast.Expr
        if isinstance(node, _JUMPS):
            value = [self.visit(node.value or at(node, ast.Constant(None)))] if isinstance(node, ast.Return) else []
            return [
                at(node, ast.Return(hook(f"jump{type(node).__name__}", node, self._liveness.dead_after(node), *value)))
            ]
        if isinstance(node, ast.If):
            test = self.condition(node.test)
            (yes, on_true), (no, on_false) = (
                self._nested(node.body, dead),
                self._nested(node.orelse or [self._pass(node)], dead),
            )
            return [*yes, *no, at(node, ending(hook("branch", node, test, on_true, on_false, dead)))]
        if isinstance(node, ast.For | ast.While):
            items = self.items_of(node.iter) if isinstance(node, ast.For) else None
            definitions, staged = self._staged(node)
            more, orelse = self._nested(node.orelse, dead) if node.orelse else ([], None)
            run = hook("nested_loop", node, items, staged, orelse, dead, self._liveness.dead_at_return())
            return [*definitions, *more, at(node, ending(run))]
        if isinstance(node, ast.Assert):
            failure = at(node, ast.Raise(at(node, ast.Call(named("AssertionError", node), [], []))))
            self._liveness.add(failure, dead)
            return self._statement(at(node, ast.If(at(node, ast.UnaryOp(ast.Not(), node.test)), [failure], [])), dead)
        if isinstance(node, ast.AnnAssign) and node.value is not None:
            node = at(node, ast.Assign([node.target], node.value))
        if isinstance(node, ast.Global | ast.Nonlocal | ast.AnnAssign):
            return [at(node, ast.Pass())]
        return self._with_blocks(node, dead)

    def _pass(self, like: ast.AST) -> ast.stmt:
        self._liveness.add(node := at(like, ast.Pass()), frozenset())
        return node

    def _with_blocks(self, node: Any, dead: frozenset[str]) -> list[ast.stmt]:
        """Any other statement. The blocks of `with`, `try` and `match` stay where they are."""
        holders = (
            []
            if hasattr(node, "decorator_list")
            else [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        )
        blocks = [
            (x, field, getattr(x, field))
            for x in holders
            for field in ("body", "orelse", "finalbody")
            if getattr(x, field, None)
        ]
        if _has_jump(node) and (getattr(node, "orelse", None) or any(map(_has_jump, getattr(node, "finalbody", ())))):
            raise SyntaxError("it jumps out of a `try` that has an `else`, or out of a `finally`")
        for holder, field, _ in blocks:
            setattr(holder, field, [])
        visited = self.visit(node)
        for holder, field, block in blocks:
            caught = [at(holder, ast.Expr(hook("caught", holder)))] * isinstance(holder, ast.ExceptHandler)
            setattr(
                holder,
                field,
                caught
                + self._block(
                    block,
                    self._liveness.dead_after(block[-1]) & dead if not isinstance(block[-1], _JUMPS) else frozenset(),
                ),
            )
        return visited if isinstance(visited, list) else [visited]

    def _staged(self, node: ast.For | ast.While) -> tuple[list[ast.stmt], ast.expr]:
        dead, first = self._liveness.dead_between_trips(node), []
        if isinstance(node, ast.For):
            first = [at(node.target, ast.Assign([node.target], _load("<item>", node.target)))]
            self._liveness.add(first[0], frozenset())
        test = getattr(node, "test", None)
        assigned = self._assigned_by([*first, *node.body, *filter(None, [test])])
        definitions, trip = self._nested([*first, *node.body], dead, "<item>")
        if test is not None:
            shared = sorted(self._assigned_by([test]))
            body = [at(test, ast.Nonlocal(shared))] * bool(shared) + [at(test, ast.Return(self.condition(test)))]
            definitions.append(function_of(name := f"<test {next(self._serial)}>", [], body, test))
            test = _load(name, test)
        return definitions, hook("Staged", node, trip, test, assigned, dead)

    # Expressions

    @property
    def _is_own(self) -> bool:
        """Whether what is being visited belongs to this function. A nested one is staged when it is called."""
        return not any(
            isinstance(x.node, ast.FunctionDef | ast.Lambda | ast.ClassDef | ast.AsyncFunctionDef)
            for x in self.scopes[self._depth :]
        )

    def _can_defer(self, *parts: ast.AST) -> bool:
        return self._is_own and not any(isinstance(x, ast.NamedExpr) for part in parts for x in ast.walk(part))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id.startswith("<") else super().visit_Name(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if getattr(node.func, "id", "") == "<emit>":
            return self.generic_visit(node)  # type: ignore[return-value]
        if (
            self._is_own
            and (name := getattr(node.func, "id", None)) in LOOK_AT_FRAMES
            and (name != "vars" or not node.args)
        ):
            raise SyntaxError(f"it calls `{name}`")
        if self._is_own and getattr(node.func, "id", None) == "super" and not node.args and self._instance:
            node.args = [_load("__class__", node), _load(self._instance, node)]
        return super().visit_Call(node)

    def condition(self, node: ast.expr) -> ast.expr:
        if not self._is_own:
            return super().condition(node)
        if isinstance(node, ast.BoolOp) and self._can_defer(*node.values[1:]):
            return hook(f"{type(node.op).__name__}Tests", node, *self._lazily(list(map(self.condition, node.values))))
        return hook("condition", node, self.visit(node))

    def _lazily(self, values: list[ast.expr]) -> list[ast.expr]:
        return [values[0], *map(lambda_of, values[1:])]

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not self._can_defer(*node.values[1:]):
            return super().visit_BoolOp(node)
        return hook(f"{type(node.op).__name__}Values", node, *self._lazily(list(map(self.visit, node.values))))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not) and self._is_own:
            return hook("negated", node, self.condition(node.operand))
        return super().visit_UnaryOp(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_defer(node.body, node.orelse):
            return super().visit_IfExp(node)
        return hook(
            "either", node, self.condition(node.test), *(lambda_of(self.visit(x)) for x in (node.body, node.orelse))
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) == 1 or not self._can_defer(*node.comparators):
            return super().visit_Compare(node)
        operators = at(node, ast.Tuple([named(type(op).__name__, node) for op in node.ops], ast.Load()))
        return hook("chained", node, operators, *self._lazily(list(map(self.visit, [node.left, *node.comparators]))))


def comprehension_trip(node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    """One trip of a comprehension's first loop, as a function of the item and of what takes each element."""
    body: list[Any] = [at(node.elt, ast.Expr(at(node.elt, ast.Call(_load("<emit>", node), [node.elt], []))))]
    for part in reversed(node.generators):
        for test in reversed(part.ifs):
            body = [at(test, ast.If(test, body, []))]
        if part is node.generators[0]:
            body = [at(node, ast.Assign([part.target], _load("<item>", node))), *body]
        else:
            body = [at(part.iter, ast.For(part.target, part.iter, body, []))]
    return function_of("<trip>", ["<item>", "<emit>"], body, node)

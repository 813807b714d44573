"""Putting hooks into a function's syntax tree, around all that looks at an object or changes one."""

from __future__ import annotations

import ast
import types
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from tracer.functions.routing.bindings import (
    COMPREHENSIONS,
    FUNCTIONS,
    Bindings,
    assigned_by_methods,
    assigned_in,
    mentioned,
    names_of,
    own_nodes,
)

HOOKS = "<tracer hooks>"
"""A constant that stands for the module of hooks, so that no name is added to the function's scopes."""

Node = TypeVar("Node", bound=ast.AST)

_SEQUENCES = frozenset({"range", "prange", "enumerate", "zip", "reversed", "product", "ndindex"})
_MAY_MEET_A_CACHE = (ast.Eq, ast.NotEq, ast.Sub)


def with_hooks(definition: Node, scopes: Sequence[ast.AST], free_names: Collection[str]) -> Node:
    """`definition`, changed in place. Raises `SyntaxError` for what cannot be given a hook."""
    return Router(definition, free_names, scopes).visit(definition)  # type: ignore[no-any-return]


def at(like: ast.AST, node: Node) -> Node:
    return ast.copy_location(node, like)


def named(name: str, like: ast.AST) -> ast.expr:
    found = at(like, ast.Attribute(ast.Constant(HOOKS), name, ast.Load()))
    found.end_lineno, found.end_col_offset = found.lineno, found.col_offset
    return found


def hook(name: str, like: ast.AST, *args: Any) -> ast.expr:
    given = [arg if isinstance(arg, ast.AST) else ast.Constant(arg) for arg in args]
    return at(like, ast.Call(named(name, like), given, []))  # type: ignore[arg-type]


def lambda_of(body: ast.expr) -> ast.expr:
    return at(body, ast.Lambda(ast.arguments([], [], None, [], [], None, []), body))


def shape_of(target: ast.AST) -> Any:
    """How a target unpacks: a tuple of shapes, `...` for a starred part, or `None`."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(shape_of, target.elts))
    return ... if isinstance(target, ast.Starred) else None


def _with_mappings(call: ast.Call) -> ast.Call:
    """A call, with a hook around each `**` argument."""
    for keyword in call.keywords:
        keyword.value = keyword.value if keyword.arg else hook("mapping", keyword, keyword.value)
    return call


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _only_identifies(pattern: ast.AST, is_outermost: bool = True) -> bool:
    """Whether a pattern for a tuple asks no more of its parts than if they are `None`."""
    if isinstance(pattern, ast.MatchOr) or (isinstance(pattern, ast.MatchSequence) and is_outermost):
        return all(_only_identifies(x, is_outermost and isinstance(pattern, ast.MatchOr)) for x in pattern.patterns)
    is_name = isinstance(pattern, ast.MatchAs) and pattern.pattern is None
    return is_name or (isinstance(pattern, ast.MatchSingleton) and pattern.value is None)


class Router(ast.NodeTransformer):
    """`f(x)` becomes `route(f)(x)`, and likewise for attributes, subscripts, operators and outer names."""

    def __init__(self, definition: ast.AST, free_names: Collection[str], scopes: Sequence[ast.AST]) -> None:
        classes = [scope for scope in scopes if isinstance(scope, ast.ClassDef)]
        self._free_names, self._class_name = free_names, classes[-1].name if classes else ""
        self._assigned = assigned_in(definition) | (assigned_by_methods(classes[-1]) if classes else set())
        self.scopes: list[Bindings] = []

    @property
    def first_parameter(self) -> str | None:
        """That of the innermost function, which a bare `super()` stands on."""
        arguments = next((x.node.args for x in reversed(self.scopes) if isinstance(x.node, FUNCTIONS)), None)
        return next((x.arg for x in (*arguments.posonlyargs, *arguments.args)), None) if arguments else None

    # Scopes and names

    def _within(self, node: Any, *fields: str) -> None:
        self.scopes.append(names_of(node))
        self._visit_fields(node, *fields)
        self.scopes.pop()

    def _visit_fields(self, node: Any, *fields: str) -> None:
        part: Any = types.SimpleNamespace(_fields=fields, **{field: getattr(node, field) for field in fields})
        self.generic_visit(part)
        for field in fields:
            setattr(node, field, getattr(part, field))

    def visit_FunctionDef(self, node: Any) -> ast.AST:
        if self.scopes:  # the outermost one's were evaluated long ago
            self._visit_fields(node.args, "defaults")
            node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]
            self._route_decorators(node)
        self._within(node, "body")
        return node  # type: ignore[no-any-return]

    visit_Lambda = visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        self._visit_fields(node, "bases", "keywords")
        node.bases = [x if isinstance(x, ast.Starred) else hook("subclassed", x, x) for x in node.bases]
        self._route_decorators(node)
        outer, self._class_name = self._class_name, node.name
        self._within(node, "body")
        self._class_name = outer
        return node

    def _route_decorators(self, node: Any) -> None:
        node.decorator_list = [hook("route", x, self.visit(x)) for x in getattr(node, "decorator_list", ())]

    def visit_ListComp(self, node: Any) -> ast.AST:
        first, is_list = node.generators[0], isinstance(node, ast.ListComp)
        can_roll = is_list or isinstance(node, ast.GeneratorExp)
        can_roll &= not any(isinstance(x, ast.NamedExpr) or getattr(x, "is_async", 0) for x in ast.walk(node))
        site = can_roll and self._site(node, [node], set(mentioned(x.target for x in node.generators)))
        outermost = self._iteration(first, site)  # which is evaluated in the enclosing scope
        first.iter = ast.Constant(None)
        self._within(node, *node._fields)
        first.iter = outermost
        return hook("collected", node, node) if site and is_list else node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _kind_of(self, name: str) -> str:
        """`"Local"`, `"Global"` or `"Nonlocal"`."""
        crossed = False
        for node, bound, declared in reversed(self.scopes):
            if not (crossed and isinstance(node, ast.ClassDef)):
                if name in declared:
                    return declared[name]
                if name in bound:
                    return "Nonlocal" if crossed else "Local"
            crossed |= not isinstance(node, COMPREHENSIONS)
        return "Nonlocal" if self._mangled(name) in self._free_names else "Global"

    def _mangled(self, name: str) -> str:
        is_private = self._class_name.strip("_") and name.startswith("__") and not name.endswith("__")
        return f"_{self._class_name.lstrip('_')}{name}" if is_private else name

    def visit_Name(self, node: ast.Name) -> ast.expr:
        kind = "Local" if node.id in ("super", "__class__", "__debug__") else self._kind_of(node.id)
        if kind == "Local":
            is_cache = isinstance(node.ctx, ast.Load) and f"={node.id}" in self._assigned
            return hook("recalled", node, node.id, node) if is_cache else node
        where = self._mangled(node.id) if kind == "Global" else lambda_of(at(node, ast.Name(node.id, ast.Load())))
        if not isinstance(node.ctx, ast.Load):
            return at(node, ast.Attribute(hook(f"{kind}Target", node, where), "value", node.ctx))
        read = hook(f"read{kind}", node, where, node)
        return hook("recalled", node, node.id, read) if node.id in self._assigned else read

    def visit_Import(self, node: ast.Import) -> list[ast.AST]:
        return [node, *(at(node, ast.Expr(hook("imported", node, alias.name, 0))) for alias in node.names)]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.AST]:
        def again(alias: ast.alias) -> ast.stmt:
            value = hook("attribute", node, hook("imported", node, node.module or "", node.level), alias.name)
            return at(node, ast.Assign([ast.Name(alias.asname or alias.name, ast.Store())], value))

        return [node, *map(again, node.names)]

    # Calls, attributes and subscripts

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = node.func
        self.generic_visit(node)
        node.func = hook("route", callee, node.func)
        return _with_mappings(node)

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        node.values = [x if key else hook("mapping", x, x) for key, x in zip(node.keys, node.values, strict=True)]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        label = ast.unparse(node) if isinstance(node.ctx, ast.Load) and f".{node.attr}" in self._assigned else None
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            target = hook("AttributeTarget", node, node.value, self._mangled(node.attr))
            return at(node, ast.Attribute(target, "value", node.ctx))
        read = hook("attribute", node, node.value, self._mangled(node.attr))
        return read if label is None else hook("recalled", node, label, read)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return hook("item", node, node.value, node.slice)
        return at(node, ast.Attribute(hook("ItemTarget", node, node.value, node.slice), "value", node.ctx))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        operation = f"InPlace{type(node.op).__name__}"
        self.generic_visit(node)
        if isinstance(node.target, ast.Attribute):
            loaded = hook("loaded", node, node.target.value)
            return at(node, ast.Expr(hook("update", node, loaded, named(operation, node), node.value)))
        old = at(node.target, ast.Name(node.target.id, ast.Load()))  # type: ignore[union-attr]
        return at(node, ast.Assign([node.target], hook(operation, node, old, node.value)))

    # Operators and conditions

    def _operation(self, node: ast.expr, op: ast.AST, left: ast.expr, right: ast.expr) -> ast.expr:
        is_test = isinstance(op, _MAY_MEET_A_CACHE) and not (_is_literal(left) or _is_literal(right))
        return hook(type(op).__name__ + "OfVariables" * is_test, node, self.visit(left), self.visit(right))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self._operation(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            node.operand = self.condition(node.operand)
            return node
        return node if _is_literal(node) else hook(type(node.op).__name__, node, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        operands, op = [node.left, *node.comparators], node.ops[0]
        is_settled = any(_is_literal(x) and type(getattr(x, "value", None)) is not bool for x in operands)
        if len(node.ops) == 1 and not (isinstance(op, ast.Is | ast.IsNot) and is_settled):
            return self._operation(node, op, *operands)
        self.generic_visit(node)
        if not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            node.left, *node.comparators = (hook("Compared", x, x) for x in (node.left, *node.comparators))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        node.values[:-1] = [hook("Tested", value, value) for value in node.values[:-1]]
        return hook("untested", node, node)

    def condition(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.BoolOp):
            node.values = list(map(self.condition, node.values))
            return node
        is_settled = isinstance(node, ast.Constant) or isinstance(getattr(node, "op", None), ast.Not)
        return self.visit(node) if is_settled else hook("truth", node, self.visit(node))

    def visit_If(self, node: Any) -> ast.AST:
        node.test = self.condition(node.test)
        self._visit_fields(node, *node._fields[1:])
        return node  # type: ignore[no-any-return]

    visit_IfExp = visit_Assert = visit_If

    def visit_While(self, node: ast.While) -> Any:
        site, ending = self._site(node, [node.test, *node.body]), self._ending(node)
        self.visit_If(node)
        if not site:
            return node
        node.test = at(node.test, ast.IfExp(node.test, hook("unrolls", node, site[0]), hook("has_failed", node)))
        node.orelse = ending(node.orelse)
        return [at(node, ast.Expr(hook("entering", node, *site))), node]

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("joined", node, *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return hook("formatted", node, self.visit(node.value), node.conversion, spec)

    # Iteration and unpacking

    def _site(self, loop: Any, parts: Sequence[ast.AST], own: Collection[str] = ()) -> tuple[Any, ...]:
        """What finds a loop again if it is to be rolled: its position, and a closure over its variables."""
        nodes = list(own_nodes(parts))
        is_in_class = isinstance(
            next(x.node for x in self.scopes[::-1] if not isinstance(x.node, COMPREHENSIONS)), ast.ClassDef
        )
        if is_in_class or any(isinstance(x, ast.Yield | ast.YieldFrom | ast.Await) for x in nodes):
            return ()
        names = {*mentioned(parts), *names_of(at(loop, ast.Lambda(lambda_of(loop).args, list(parts)))).bound} - {*own}  # type: ignore[arg-type, attr-defined]
        if "super" in names and self._class_name and self.first_parameter:
            names |= {"__class__", self.first_parameter}
        shared = [
            at(loop, ast.Name(x, ast.Load())) for x in sorted(names) if x == "__class__" or self._kind_of(x) != "Global"
        ]
        kind = "ends" if isinstance(loop, ast.stmt) else "list" if isinstance(loop, ast.ListComp) else "generator"
        return (loop.lineno, loop.col_offset, kind), lambda_of(at(loop, ast.Tuple(shared, ast.Load())))  # type: ignore[arg-type]

    def _ending(self, loop: ast.For | ast.While) -> Any:
        """What gives a loop its `else` block. That also runs after a rolled loop, and must find out how it ended."""
        returns = any(isinstance(x, ast.Return) for x in own_nodes(loop.body))

        def block(orelse: list[ast.stmt]) -> list[ast.stmt]:
            orelse = orelse and [at(loop, ast.If(hook("ran_out", loop), orelse, []))]
            result = [at(loop, ast.Return(hook("returned", loop)))]
            return [at(loop, ast.If(hook("returns", loop), result, orelse))] if returns else orelse  # type: ignore[arg-type]

        return block

    def items_of(self, node: ast.expr) -> ast.expr:
        """An iterable, which is left as a description of its items if it is a call of `range`, `zip` or their kin."""
        callee = getattr(node, "func", None)
        if getattr(callee, "id", getattr(callee, "attr", None)) not in _SEQUENCES or not isinstance(node, ast.Call):
            return self.visit(node)  # type: ignore[no-any-return]
        node.args = list(map(self.items_of, node.args))
        self._visit_fields(node, "func", "keywords")
        node.func = hook("describing", node.func, node.func)
        return _with_mappings(node)

    def _iteration(self, node: ast.For | ast.comprehension, site: Any = ()) -> ast.expr:
        shape = shape_of(node.target)
        source = hook("looped", node.iter, self.items_of(node.iter), shape, *site) if site else self.visit(node.iter)
        if getattr(node, "is_async", False) or site:
            return source
        return hook("iterated", source, source) if shape is None else hook("each_unpacked", source, source, shape)

    def visit_For(self, node: ast.For) -> ast.AST:
        site, ending = self._site(node, [node.target, *node.body]), self._ending(node)
        node.iter = self._iteration(node, site)
        self._visit_fields(node, "target", "body", "orelse")
        node.orelse = ending(node.orelse) if site else node.orelse
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter = node.iter if isinstance(node.iter, ast.Constant) else self._iteration(node)
        node.target, node.ifs = self.visit(node.target), list(map(self.condition, node.ifs))
        return node

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.AST:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            node.value = hook("iterated", node.value, node.value)
        return node

    visit_YieldFrom = visit_Starred

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        shapes = list(map(shape_of, node.targets))
        self.generic_visit(node)
        if len(shapes) > 1 and any(shapes):
            node.value = hook("inspected", node.value, node.value)
        elif shapes[0] and (any(shapes[0]) or not isinstance(node.value, ast.Tuple)):
            node.value = hook("unpacked", node.value, node.value, shapes[0])
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = hook("entered", item.context_expr, item.context_expr)
        return node

    # Patterns and annotations look like expressions, but must stay as they are written.

    def visit_Match(self, node: ast.Match) -> ast.AST:
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        named = (getattr(part, "cls", None) or getattr(part, "value", None) for part in patterns)
        used = [self.visit(ast.parse(ast.unparse(x), mode="eval").body) for x in named if isinstance(x, ast.expr)]
        for part in (part for expression in used for part in ast.walk(expression)):
            at(node.subject, part)
        node.subject = self.visit(node.subject)
        if not (isinstance(node.subject, ast.Tuple) and all(_only_identifies(case.pattern) for case in node.cases)):
            node.subject = hook("inspected", node.subject, node.subject, *used)
        for case in node.cases:
            case.guard = case.guard and self.condition(case.guard)
            self._visit_fields(case, "body")
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self._visit_fields(node, "target", "value")
        node.simple = node.simple and isinstance(node.target, ast.Name)
        return node

"""Compiling a function again from its source, with hooks around what NumPy's protocols cannot see.

Control flow, names, file and line numbers all stay as they were.
"""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

# The hooks are reached through a constant, so that no name is added to the function's scopes.
_HOOKS = "<tracer hooks>"

Definition = ast.FunctionDef | ast.Lambda
Scopes = tuple[ast.AST, ...]


def recompile(code: CodeType, module_globals: dict[str, Any], hooks: ModuleType) -> CodeType | None:
    """The routed form of `code`, or `None` if no source that compiles to `code` can be found."""
    if code.co_filename == "<dynamic-code>":  # cloudpickle drops the file's name from code, but not from its globals
        code = code.replace(co_filename=module_globals.get("__file__", code.co_filename))
    text = "".join(linecache.getlines(code.co_filename, module_globals))
    for definition, scopes in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        try:
            if not _is_same(_compile(definition, scopes, code), code, definition):
                continue
            classes = [scope.name for scope in scopes if isinstance(scope, ast.ClassDef)]
            router = _Router(_outer_names(code), classes[-1] if classes else "")
            routed = _compile(router.visit(copy.deepcopy(definition)), scopes, code)
        except (SyntaxError, RecursionError):
            continue
        if routed.co_freevars == code.co_freevars:
            return _bind(routed, hooks).replace(co_qualname=code.co_qualname)
    return None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[Definition, Scopes]]]:
    """Every function in a file, by name and first line, with the functions and classes around it."""
    found: dict[tuple[str, int], list[tuple[Definition, Scopes]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, Scopes]] = [(ast.parse(text), ())]
    except (SyntaxError, ValueError, RecursionError):
        return found
    while pending:
        node, scopes = pending.pop()
        if isinstance(node, Definition):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).append((node, scopes))
        if isinstance(node, Definition | ast.ClassDef):
            scopes = (*scopes, node)
        pending += ((child, scopes) for child in ast.iter_child_nodes(node))
    return found


def _compile(definition: Definition, scopes: Scopes, like: CodeType) -> CodeType:
    """Compile one function inside a skeleton that gives it its class and its free variables."""
    bare = copy.copy(definition)
    bare.args = copy.copy(definition.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(bare.args.kwonlyargs)
    if isinstance(bare, ast.FunctionDef):
        bare.decorator_list = [ast.copy_location(ast.Name("_", ast.Load()), d) for d in bare.decorator_list]
    lines = [f"class {scope.name}:" for scope in scopes if isinstance(scope, ast.ClassDef)][-1:]
    lines.append(f"{' ' * len(lines)}def _({', '.join(name for name in like.co_freevars if name != '__class__')}):")
    # Unless it is free in the function, the function's own name is a global there.
    is_global = isinstance(bare, ast.FunctionDef) and bare.name not in like.co_freevars
    module = ast.parse("\n".join([*lines, f"  global {like.co_name}" if is_global else "  pass"]))
    outer: Any = module.body[0].body[0] if len(lines) == 2 else module.body[0]  # type: ignore[attr-defined]
    outer.body.append(ast.Expr(bare) if isinstance(bare, ast.Lambda) else bare)
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, dont_inherit=True)
    candidates = (
        c for c in nested_code(compiled) if c.co_name == like.co_name and c.co_firstlineno == like.co_firstlineno
    )
    arguments = like.co_varnames[: like.co_argcount]
    return next((c for c in candidates if c.co_varnames[: c.co_argcount] == arguments), compiled)


_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME", "MAKE_CELL", "COPY_FREE_VARS", "JUMP_FORWARD"})


def _is_same(fresh: CodeType, loaded: CodeType, definition: Definition) -> bool:
    """Whether two code objects do the same things at the same places in the source.

    Their bytes may differ: how a method call compiles depends on the module's imports, which a
    notebook compiles apart, and pytest rewrites `assert`.
    """
    if fresh.co_code == loaded.co_code and fresh.replace(co_flags=loaded.co_flags) == loaded:
        return True
    ignored: set[int] = set()
    if any("@pytest_ar" in code.co_names for code in nested_code(loaded)):
        asserts = (node for node in ast.walk(definition) if isinstance(node, ast.Assert))
        ignored = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return _actions(fresh, ignored) == _actions(loaded, ignored)


def _actions(code: CodeType, ignored_lines: set[int]) -> set[Any]:
    actions: set[Any] = set()
    for part in nested_code(code):
        if part is not code and part.co_firstlineno in ignored_lines:
            continue
        actions.add((part.co_varnames[: part.co_argcount + part.co_kwonlyargcount], part.co_posonlyargcount))
        steps = [step for step in dis.get_instructions(part) if step.opname not in _INCIDENTAL]
        for line, on_line in itertools.groupby(steps, lambda step: step.positions and step.positions.lineno):
            if line and line not in ignored_lines:
                actions.update(_actions_on_line(part, line, list(on_line)))
    return actions


def _actions_on_line(code: CodeType, line: int, steps: list[dis.Instruction]) -> Iterator[Any]:
    names = ["", *(step.opname.replace("LOAD_METHOD", "LOAD_ATTR") for step in steps), ""]
    variables: list[str] = []
    for previous, name, following, step in zip(names, names[1:], names[2:], steps, strict=False):
        if "_FAST" in name:  # two of these may be fused into one, so only their order counts
            variables += step.argval if type(step.argval) is tuple else [step.argval]
            continue
        argument = None if step.opcode in dis.hasjrel or isinstance(step.argval, CodeType) else step.argval
        if isinstance(argument, str) and previous == "STORE_NAME":  # a nested class's qualified name
            argument = argument.rpartition(".")[2]
        where = step.positions and (step.positions.end_lineno, step.positions.end_col_offset)
        if name == "KW_NAMES" or following == "CALL_KW":  # the place of keywords depends on how the callee was loaded
            argument, where = code.co_consts[step.arg or 0], None
        yield name, argument if isinstance(argument, frozenset) else repr(argument), where, len(variables)
    yield line, tuple(variables)


def _outer_names(code: CodeType) -> set[str]:
    """The names that mean a global or a captured variable, wherever they stand in this function."""
    parts = list(nested_code(code))
    outer = {name for part in parts for name in part.co_names}.union(code.co_freevars)
    return outer - {name for part in parts for name in (*part.co_varnames, *part.co_cellvars)} - {"super", "__class__"}


def _bind(code: CodeType, hooks: ModuleType) -> CodeType:
    constants = (
        _bind(c, hooks) if isinstance(c, CodeType) else hooks if isinstance(c, str) and c == _HOOKS else c
        for c in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))


def _hook(name: str, at: ast.AST, *args: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Attribute(ast.Constant(_HOOKS), name, ast.Load()), at)
    function.end_lineno, function.end_col_offset = function.lineno, function.col_offset
    return ast.copy_location(ast.Call(function, list(args), []), at)


class _Router(ast.NodeTransformer):
    """`f(x)` becomes `route(f)(x)`, and likewise for attributes, subscripts, operators and outer names."""

    def __init__(self, outer_names: set[str], class_name: str) -> None:
        self._outer_names, self._class_name = outer_names, class_name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = node.func
        self.generic_visit(node)
        node.func = _hook("route", callee, callee if isinstance(callee, ast.Name) else node.func)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load) and node.id in self._outer_names:
            return _hook("variable", node, ast.Constant(node.id), node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = _hook("assigned", node.value, node.value)
        if not isinstance(node.ctx, ast.Load):
            return node
        private = self._class_name.strip("_") and node.attr.startswith("__") and not node.attr.endswith("__")
        name = f"_{self._class_name.lstrip('_')}{node.attr}" if private else node.attr
        return _hook("attribute", node, node.value, ast.Constant(name))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = _hook("subscripted", node.value, node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return _hook(type(node.op).__name__, node, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return node
        return _hook(type(node.op).__name__, node, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) > 1 or isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return node
        return _hook(type(node.ops[0]).__name__, node, node.left, node.comparators[0])

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        new = _hook(f"InPlace{type(node.op).__name__}", node, old, node.value)
        return ast.copy_location(ast.Assign([node.target], new), node)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        return self._through("iterated", node, "iter")

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        return self._through("iterated", node, "value") if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        unpacks = len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List)
        return self._through("iterated", node, "value") if unpacks else self.generic_visit(node)

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        return self._through("entered", node, "context_expr")

    def visit_Match(self, node: ast.Match) -> list[ast.AST]:
        """A pattern cannot hold a call, so each class goes through a variable that no source can name."""
        patterns = [part for case in node.cases for part in ast.walk(case.pattern) if isinstance(part, ast.MatchClass)]
        steps: list[ast.AST] = []
        for pattern in patterns:
            name, value = f"<{ast.unparse(pattern.cls)}>", _hook("pattern_class", pattern.cls, pattern.cls)
            steps.append(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), node.subject))
            pattern.cls = ast.copy_location(ast.Name(name, ast.Load()), pattern.cls)
        return [*steps, self.generic_visit(node)]

    def _through(self, hook: str, node: ast.AST, field: str) -> ast.AST:
        self.generic_visit(node)
        setattr(node, field, _hook(hook, getattr(node, field), getattr(node, field)))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        outer, self._class_name = self._class_name, node.name
        self.generic_visit(node)
        self._class_name = outer
        return node

    # Patterns and annotations look like expressions, but must stay as they are written.

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        return self._except(node, "pattern")

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self._except(node, "annotation")

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return self._except(node, "returns")

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def _except(self, node: ast.AST, field: str) -> ast.AST:
        kept = getattr(node, field)
        setattr(node, field, None)
        self.generic_visit(node)
        setattr(node, field, kept)
        return node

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
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any

from tracer.functions.routing.staging import Stager, comprehension_trip, needs_staging
from tracer.functions.routing.syntax import HOOKS, with_hooks
from tracer.functions.state.names import nested_code
from tracer.threads import process_lock

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Scopes = tuple[ast.AST, ...]

_LONG_FILE = 20_000  # characters
_parsing = process_lock()  # Python 3.11 counts the depth of a tree in one place for all threads


def recompile(code: CodeType, module_globals: dict[str, Any], hooks: ModuleType) -> CodeType | None:
    """The routed form of `code`, or `None` if no source that compiles to `code` can be found."""
    if code.co_filename == "<dynamic-code>":  # cloudpickle drops the file's name from code, but not from its globals
        code = code.replace(co_filename=module_globals.get("__file__", code.co_filename))
    file = module_globals.get("__file__", "") if code.co_filename.startswith("<frozen ") else code.co_filename
    has_loader = getattr(module_globals.get("__spec__"), "loader", None) is not None  # or `linecache` warns
    text = "".join(linecache.getlines(file, module_globals if has_loader else None))
    for part in (_statement_at(text, code.co_firstlineno), text) if len(text) > _LONG_FILE else (text,):
        if (routed := _recompile_from(part, code, hooks)) is not None:
            return routed
    return None


def _statement_at(text: str, line: int) -> str:
    """The top-level definition around a line, in its place, since a library's file can take long to parse whole.

    This is a guess from the margin alone. What is compiled from it is checked like anything else.
    """
    lines = text.split("\n")
    starts = [i for i, x in enumerate(lines) if x.startswith(("def ", "class ", "@"))]
    starts = [i for i in starts if not (i and lines[i - 1].startswith("@"))]
    first = max((i for i in starts if i < line), default=0)
    return "\n" * first + "\n".join([*lines[first : min((i for i in starts if i >= line), default=None)], ""])


def _recompile_from(text: str, code: CodeType, hooks: ModuleType) -> CodeType | None:
    for definition, scopes in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        try:
            if not _is_same(_compile(definition, scopes, code), code, definition):
                continue
            routed = _compile(with_hooks(copy.deepcopy(definition), scopes, code.co_freevars), scopes, code)
        except (SyntaxError, RecursionError):
            continue
        if routed.co_freevars == code.co_freevars:
            return _bound(routed.replace(co_qualname=code.co_qualname), hooks, text)
    return None


texts: dict[int, str] = {}
"""By the id of each piece of routed code that is alive, the text that it was compiled from."""


def _bound(code: CodeType, hooks: ModuleType, text: str) -> CodeType:
    code = _bind(code, hooks)
    for part in nested_code(code):
        texts[id(part)] = text
        weakref.finalize(part, texts.pop, id(part), None)
    return code


def _spans(node: Any, line: int, column: int) -> bool:
    return bool((node.lineno, node.col_offset) <= (line, column) <= (node.end_lineno, node.end_col_offset))


def _innermost(candidates: Iterable[tuple[Definition, Scopes]], positions: Sequence[Any]) -> tuple[Definition, Scopes]:
    fitting = (x for x in candidates if all(_spans(x[0], *position) for position in positions))
    return max(fitting, key=lambda candidate: len(candidate[1]))


def staged_function(code: CodeType, hooks: ModuleType) -> CodeType:
    """The staged form of routed code, which is the same if it has no branches."""
    candidates = _definitions(text := texts[id(code)]).get((code.co_name, code.co_firstlineno), [])
    if len(candidates) > 1:  # lambdas on one line
        positions = [(line, column) for line, _, column, end in code.co_positions() if line and column and end]
        candidates = [_innermost(candidates, positions)]
    if not candidates or not needs_staging(candidates[0][0]):
        return code
    definition, scopes = candidates[0]
    staged = Stager(copy.deepcopy(definition), code.co_freevars, scopes).function()
    return _bound(_compile(staged, scopes, code.replace(co_firstlineno=staged.lineno)), hooks, text)


def staged_loop(closure: CodeType, line: int, column: int, kind: str, hooks: ModuleType) -> CodeType:
    """The staged form of the loop at a position. `closure` is the routed code that holds its variables."""
    everything = itertools.chain.from_iterable(_definitions(text := texts[id(closure)]).values())
    within = (x for x in everything if (x[0].lineno, x[0].col_offset) != (line, column))
    definition, scopes = _innermost(within, [(line, column)])
    definition, kinds = copy.deepcopy(definition), {"list": ast.ListComp, "generator": ast.GeneratorExp}
    nodes = (x for x in ast.walk(definition) if isinstance(x, kinds.get(kind, ast.For | ast.While)))
    loop: Any = next(x for x in nodes if (x.lineno, x.col_offset) == (line, column))  # type: ignore[attr-defined]
    if kind in kinds:
        first = Stager(definition, (), scopes).first_parameter
        staged = Stager(comprehension_trip(loop), closure.co_freevars, scopes, first).function()
    else:
        staged = Stager(definition, closure.co_freevars, scopes).loop(loop)
    names = tuple(x.arg for x in staged.args.args)
    like = closure.replace(
        co_name=staged.name, co_firstlineno=line, co_varnames=names, co_nlocals=len(names), co_argcount=len(names)
    )
    return _bound(_compile(staged, scopes, like), hooks, text)


@functools.lru_cache(maxsize=256)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[Definition, Scopes]]]:
    """Every function in a file, by name and first line, with the functions and classes around it."""
    found: dict[tuple[str, int], list[tuple[Definition, Scopes]]] = {}
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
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
    if not isinstance(bare, ast.Lambda):
        bare.decorator_list = [ast.copy_location(ast.Name("_", ast.Load()), d) for d in bare.decorator_list]
    lines = [f"class {scope.name}:" for scope in scopes if isinstance(scope, ast.ClassDef)][-1:]
    lines.append(f"{' ' * len(lines)}def _({', '.join(name for name in like.co_freevars if name != '__class__')}):")
    # Unless it is free in the function, the function's own name is a global there.
    is_global = not isinstance(bare, ast.Lambda) and bare.name not in like.co_freevars
    is_global &= like.co_name.isidentifier()
    module = ast.parse("\n".join([*lines, f"  global {like.co_name}" if is_global else "  pass"]))
    outer: Any = module.body[0]
    outer = outer.body[0] if len(lines) == 2 else outer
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


def _bind(code: CodeType, hooks: ModuleType) -> CodeType:
    constants = (
        _bind(c, hooks) if isinstance(c, CodeType) else hooks if isinstance(c, str) and c == HOOKS else c
        for c in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))

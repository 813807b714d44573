"""Which of a function's variables may still be read at each point. A loop carries, and a branch merges, only those."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tracer.functions.routing.bindings import COMPREHENSIONS, mentioned

Names = frozenset[str]

_LATER = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)
LOOK_AT_FRAMES = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe", "breakpoint"})


def _reads(node: ast.AST | None) -> set[str]:
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    found = set().union(*map(_reads, ast.iter_child_nodes(node))) if node else set()
    if isinstance(node, COMPREHENSIONS):
        return found - set(mentioned(part.target for part in node.generators)) | _reads(node.generators[0].iter)
    return found | set(mentioned([node.target])) if isinstance(node, ast.AugAssign) else found


def _surely_bound(targets: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for target in targets:
        found |= {target.id} if isinstance(target, ast.Name) else _surely_bound(getattr(target, "elts", ()))
    return found


def _read_later(node: ast.AST) -> set[str]:
    """The names in nested functions, which may run at any time. A generator is used up by the call that gets it."""
    if isinstance(node, _LATER):
        own = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)} if hasattr(node, "args") else set()
        return set(mentioned([node])) - own | _reads(getattr(node, "args", None))
    used_up = (
        [x for x in getattr(node, "args", ()) if isinstance(x, ast.GeneratorExp)] if isinstance(node, ast.Call) else []
    )
    parts = (
        part
        for child in ast.iter_child_nodes(node)
        for part in (ast.iter_child_nodes(child) if child in used_up else [child])
    )
    return set().union(*map(_read_later, parts))


class _Targets(NamedTuple):
    """What is live where `break` and `continue` lead, and where an exception may."""

    broken: Names = frozenset()
    continued: Names = frozenset()
    caught: Names = frozenset()


class Liveness:
    def __init__(self, body: Sequence[ast.stmt], variables: Iterable[str]) -> None:
        self._variables = frozenset(variables)
        self._always = frozenset().union(*map(_read_later, body))
        names = (getattr(x, "id", None) or getattr(x, "attr", None) for node in body for x in ast.walk(node))
        if not LOOK_AT_FRAMES.isdisjoint(names):
            self._always = self._variables
        self._after: dict[ast.AST, Names] = {}
        self._between: dict[ast.AST, Names] = {}
        self._has_finally = False
        self._block(body, frozenset(), _Targets())

    def add(self, statement: ast.AST, dead: Names) -> None:
        """Enter a statement that has been made since."""
        self._after[statement] = self._variables - dead

    def dead_after(self, statement: ast.AST) -> Names:
        """After a jump, that is where it leads."""
        return self._variables - self._always - self._after[statement]

    def dead_between_trips(self, loop: ast.AST) -> Names:
        return self._variables - self._always - self._between[loop]

    def dead_at_return(self) -> Names:
        return self._variables - self._always if not self._has_finally else frozenset()

    def _block(self, block: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        for statement in reversed(block):
            jump = {ast.Break: targets.broken, ast.Continue: targets.continued, ast.Return: frozenset()}
            self._after[statement] = live = jump.get(type(statement), live) | targets.caught
            live = self._before(statement, live, targets)
        return live

    def _before(self, node: Any, live: Names, targets: _Targets) -> Names:
        if isinstance(node, ast.If):
            return self._block(node.body, live, targets) | self._block(node.orelse, live, targets) | _reads(node.test)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, targets)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            return live - _surely_bound(node.targets if isinstance(node, ast.Assign) else [node.target]) | _reads(node)
        blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        blocks += [part.body for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))]
        if isinstance(node, _LATER) or not any(blocks):
            return live | _reads(node)
        # An exception may lead from anywhere in it to its other blocks, or past it.
        self._has_finally |= bool(getattr(node, "finalbody", None))
        caught = live.union(*map(_reads, (x for block in blocks[1:] for x in block)), targets.broken, targets.continued)
        heads = (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt))
        return caught.union(
            *map(_reads, heads), *(self._block(x, caught, targets._replace(caught=caught)) for x in blocks)
        )

    def _loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        test, target = getattr(node, "test", None), getattr(node, "target", None)
        is_endless = isinstance(test, ast.Constant) and bool(test.value)
        ended = self._block(node.orelse, live, targets)
        head = (frozenset() if is_endless else ended) | _reads(test) | _reads(target)
        while True:
            within = self._block(node.body, head, _Targets(live, head, targets.caught))
            within -= _surely_bound(filter(None, [target]))
            if within <= head:
                self._between[node] = head | targets.caught
                return head | _reads(getattr(node, "iter", None))
            head |= within

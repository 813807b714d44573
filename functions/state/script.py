"""The Python that a replay runs around its graph: the journal's reads, guards, host calls and stores, in order.

Host calls cut it into segments. The first runs before the graph, the last after it, and each other one is the
kernel of a host op. Only names made here enter the source; all else is bound in its namespace.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from tracer.errors import TracerError
from tracer.functions.state import accesses
from tracer.spec import Shaped

Replay = Callable[..., Any]
"""`(run, log, args, kwargs, *inputs)`: the function's result, where `run` executes the graph."""

_VARIABLE = re.compile(r"\bv\d+\b")
_frame: ContextVar[dict[str, Any]] = ContextVar("frame")
"""The variables of the running replay that more than one segment uses."""


class Changed(Exception):
    """Something that the trace read is not as it was. The argument says what."""


class Segment:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self.lines: list[str] = []
        self.results: list[str] = []
        """The variables whose values go into the graph."""
        self.specs: list[Shaped] = []
        self.function: Any = None

    def run(self, r: Sequence[Any]) -> Any:
        if (frame := _frame.get(None)) is None:
            raise TracerError("this graph makes a host call, which only its own function can do.", "Call that.")
        return self.function(frame, r)

    def __repr__(self) -> str:
        return self.name


class Script:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = accesses.NAMESPACE | {"Changed": Changed, "frame": _frame}
        self.segments = [Segment()]
        self.parameters: list[str] = []
        self._bound: dict[int, str] = {}
        self._count = itertools.count()

    def bind(self, thing: Any) -> str:
        if id(thing) not in self._bound:
            self._bound[id(thing)] = f"c{len(self._bound)}"
            self.namespace[self._bound[id(thing)]] = thing
        return self._bound[id(thing)]

    def variable(self) -> str:
        return f"v{next(self._count)}"

    def parameter(self) -> str:
        self.parameters.append(self.variable())
        return self.parameters[-1]

    def may_vary(self, expression: str) -> bool:
        """Whether it starts from a variable, and not from an object that is bound for good."""
        return _VARIABLE.match(expression) is not None

    def do(self, statement: str, segment: int = -1) -> None:
        self.segments[segment].lines.append(statement)

    def let(self, expression: str, segment: int = -1) -> str:
        self.do(f"{(name := self.variable())} = {expression}", segment)
        return name

    def call(self, function: Any, *args: str) -> str:
        return f"{self.bind(function)}({', '.join(args)})"

    def require(self, condition: str, label: str, segment: int = -1) -> None:
        self.do(f"if not ({condition}): raise Changed({self.bind(label)})", segment)

    def load(self, result: str) -> Replay:
        """The last segment is the one that follows the graph."""
        first, *hosts, last = self.segments
        run = f"r = run({', '.join([*self.parameters[2:], *first.results])})"
        main, end = [*first.lines, run], [*last.lines, f"return {result}"]
        functions = [[*host.lines, f"return ({''.join(f'{x}, ' for x in host.results)})"] for host in hosts]
        if hosts:
            parts = [[*self.parameters, *main], *functions, end]
            uses = collections.Counter(x for lines in parts for x in set(_VARIABLE.findall(" ".join(lines))))

            def shared(line: str) -> str:
                return _VARIABLE.sub(lambda name: f"f[{name[0]!r}]" if uses[name[0]] > 1 else name[0], line)

            given = "".join(f", {name!r}: {name}" for name in self.parameters if uses[name] > 1)
            main = [f"f = {{'log': log{given}}}", *map(shared, first.lines), "token = frame.set(f)"]
            main += [f"try: {shared(run)}", "finally: frame.reset(token)"]
            end, functions = list(map(shared, end)), [list(map(shared, lines)) for lines in functions]
        definitions = [[f"def replay(run, log, {', '.join(self.parameters)}):", *main, *end]]
        definitions += ([f"def host_{i}(f, r):", *lines] for i, lines in enumerate(functions))
        exec(compile("\n".join(map("\n    ".join, definitions)), "<tracer script>", "exec"), self.namespace)
        for i, host in enumerate(hosts):
            host.function, host.lines = self.namespace.pop(f"host_{i}"), []
        return self.namespace.pop("replay")  # type: ignore[no-any-return]

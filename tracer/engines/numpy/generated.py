"""The `graph` engine: straight-line NumPy source, generated from the optimised graph.

Only names made here enter the source. Kernels, constants and attributes are bound in its
namespace, so no text from a user or a file is ever compiled.
"""

from __future__ import annotations

import functools
import itertools
import linecache
import re
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Engine, Executable
from tracer.engines.numpy.buffers import Buffers
from tracer.engines.numpy.lengths import with_lengths
from tracer.graph import Constant, Graph, Node, Value
from tracer.passes import optimise
from tracer.values.sizes import at_most

_WORTH_REUSING = 4096  # bytes; NumPy allocates smaller arrays faster than it parses `out=`
_PART = 1000  # ops; Python takes time in proportion to a function's length to find a line in it
_serial = itertools.count()


class GraphEngine(Engine):
    name = "graph"
    runs_effects = True

    def compile(self, graph: Graph) -> Executable:
        return compile_for_numpy(graph)


def compile_for_numpy(graph: Graph, donated: Sequence[int] = ()) -> Executable:
    """The arguments at the `donated` positions are the function's to overwrite or return."""
    return Program(optimise(graph, GraphEngine.name), donated).load()


def numpy_source(graph: Graph) -> str:
    """The source that the `graph` engine runs for `graph`."""
    return Program(optimise(graph, GraphEngine.name)).source


class Program:
    """The source and the namespace of one generated function."""

    def __init__(self, graph: Graph, donated: Sequence[int] = ()) -> None:
        graph = with_lengths(graph)
        self.namespace: dict[str, Any] = {"errstate": np.errstate, "copy": np.array}
        self._bound: dict[int, str] = {}
        self._variables: dict[Value, str] = {value: f"x{i}" for i, value in enumerate(graph.parameters)}
        self._free: list[str] = []
        self._count = itertools.count()
        self._buffers = Buffers([graph.parameters[i] for i in donated])
        self._lines = [f"def run({', '.join(self._variables.values())}):"]
        self._here = dict.fromkeys(graph.parameters)  # the live values that the function being written holds
        self._indent = " " * 4
        is_long, errstate = len(graph.nodes) > 4 * _PART, None
        if is_long:
            self._lines += [
                "    live = {}",
                *self._handed_on(),
                "    for part in parts:",
                "        results = part(live)",
            ]
            self._lines.append("    return results")
        for number, (node, dead) in enumerate(zip(graph.nodes, graph.last_uses(), strict=True)):
            if is_long and number % _PART == 0:
                self._lines += [*self._handed_on(), f"def part_{number // _PART}(live):"]
                errstate = None
            if node.errstate != errstate and node.errstate:
                self._lines.append(f"    with errstate(**{self._bind(node.errstate, 'state')}):")
            errstate, self._indent = node.errstate, " " * (8 if node.errstate else 4)
            self._write(node, dead)
        self._indent = " " * 4
        self._lines.append(f"    return ({''.join([self._result(value) + ', ' for value in graph.results])})")
        if is_long:
            self._lines.append(f"parts = [{', '.join(f'part_{i}' for i in range(number // _PART + 1))}]")
        self.source = "\n".join(self._lines) + "\n"

    def _handed_on(self) -> list[str]:
        """The lines that end one part of a long program."""
        names, self._here = [self._variables[value] for value in self._here], {}
        return [f"    live[{name!r}] = {name}" for name in names]

    def load(self) -> Executable:
        keep_freed_memory()
        file = f"<tracer graph {next(_serial)}>"
        lines_before = 0
        for piece in re.split(r"(?m)^(?=def )", self.source):  # other threads wait while Python compiles
            exec(compile("\n" * lines_before + piece, file, "exec"), self.namespace)
            lines_before += piece.count("\n")
        run: Executable = self.namespace.pop("run")
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(keepends=True), file)
        weakref.finalize(run, linecache.cache.pop, file, None)
        return run

    def _write(self, node: Node, dead: list[Value]) -> None:
        expression = self._expression(node, dead)
        self._buffers.define(node)
        # A variable is reused once its value is dead, which also frees that value.
        self._release([value for value in dead if value not in node.outputs])
        for value in node.outputs:
            self._variables[value] = self._free.pop() if self._free else f"v{next(self._count)}"
            self._here[value] = None
        names = [self._variables[value] for value in node.outputs]
        targets = f"({', '.join(names)},) = " if node.op.multiple and names else "".join(f"{n} = " for n in names)
        origin = f"  # {_comment(str(node.source))}" if node.source else ""
        self._lines.append(f"{self._indent}{targets}{expression}{origin}")
        large = [
            self._variables[v] for v in dead if _is_large(v) and (v in node.outputs or self._variables[v] not in names)
        ]
        self._release([value for value in dead if value in node.outputs])
        if large:
            self._lines.append(f"{self._indent}del {', '.join(large)}")

    def _release(self, values: list[Value]) -> None:
        for value in values:
            self._buffers.drop(value)
            del self._here[value]
            self._free.append(self._variables[value])

    def _expression(self, node: Node, dead: list[Value]) -> str:
        op, first = node.op, node.inputs[0] if node.inputs else None
        if op.ufunc is not None and not op.multiple and node.outputs[0].shape:
            args = [self._operand(value, node) for value in node.inputs]
            out = node.outputs[0]
            for value in dead if _is_large(out) else ():
                if (value.shape, value.dtype) == (out.shape, out.dtype) and self._buffers.is_exclusive(value):
                    return f"{self._bind(op.ufunc, op.name)}({', '.join(args)}, out={self._variables[value]})"
        else:
            args = list(map(self._name, node.inputs))
        if code := node.asked(op.code):
            return str(code).format(*args, **{key: self._bind(attr, "attr") for key, attr in node.attrs.items()})
        kernel, attrs = op.kernel, node.attrs
        if op.in_place and first and self._may_take(first, node, dead):
            kernel = op.in_place
        elif op.takes_over:
            attrs = attrs | {"given": tuple(i for i, x in enumerate(node.inputs) if self._may_take(x, node, dead))}
        if attrs:
            kernel = functools.partial(kernel, **attrs)
        return f"{self._bind(kernel, op.name)}({', '.join(args)})"

    def _may_take(self, value: Value, node: Node, dead: list[Value]) -> bool:
        """Whether a node may overwrite an operand. Small views of it, which would stand in the way, are copied."""
        if value not in dead or not value.shape or node.inputs.count(value) > 1:
            return False
        for view in self._buffers.small_views(value):
            name = self._name(view)
            if not view.weak:
                self._lines.append(f"{self._indent}{name} = copy({name})" + "[()]" * (not view.shape))
            self._buffers.renew(view)
        return self._buffers.is_exclusive(value)

    def _operand(self, value: Value, node: Node) -> str:
        """A ufunc takes a 0-d array faster than a scalar, which it would convert on every call."""
        if isinstance(value, Constant) and not value.shape and value.dtype.kind == "f" and node.op.name != "power":
            dtype = node.outputs[0].dtype
            if all(x is value or (x.dtype == dtype and not x.weak) for x in node.inputs) and dtype.kind == "f":
                with np.errstate(over="ignore"):
                    return self._bind(np.array(value.data, dtype), "c")
        return self._name(value)

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self._bind(value.data, "c")
        name = self._variables[value]
        if value not in self._here:
            self._here[value] = None
            self._lines.append(f"{self._indent}{name} = live.pop({name!r})")
        return name

    def _result(self, value: Value) -> str:
        name = self._name(value)
        if self._buffers.give_away(value) or value.weak:
            return name
        return f"copy({name})" if value.shape else f"{name}[()]"

    def _bind(self, thing: Any, hint: str) -> str:
        if id(thing) not in self._bound:
            stem = hint if hint.isascii() and hint.isidentifier() else "op"
            name = self._bound[id(thing)] = f"{stem}_{len(self._bound)}"
            self.namespace[name] = thing
        return self._bound[id(thing)]


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, to be faulted in again on the next call, unless it has
    seen a larger block freed. This one is the largest that counts, and its pages are never touched."""
    np.empty(31 << 20, np.uint8)


def _is_large(value: Value) -> bool:
    return bool(value.shape) and at_most(value.size) * value.dtype.itemsize >= _WORTH_REUSING


@functools.lru_cache(maxsize=1024)
def _comment(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)

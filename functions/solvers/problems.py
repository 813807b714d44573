"""One call of a solver: its callbacks, and finding its value.

If every callback is a pure graph, the call is an op. If not, SciPy is given the Python itself, so that effects and
errors are what they would have been, and the function is not replayed.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tracer.context import Attrs, floor
from tracer.engines import current_engine
from tracer.errors import TracerError
from tracer.functions.loops.branching import forgetting_refusals
from tracer.functions.solvers.callbacks import Callback, Route
from tracer.functions.solvers.equations import implicit, slack_for
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.journal import Journal
from tracer.functions.state.scope import scopes
from tracer.handles.plain import adopt
from tracer.ops.primitives.assumptions import assume_op
from tracer.ops.primitives.casts import asarray, stop_gradient_op
from tracer.ops.primitives.control.bodies import sharing_captures
from tracer.ops.primitives.solvers import calls
from tracer.ops.primitives.solvers.calls import SOLVERS, leaves_of, with_leaves
from tracer.ops.primitives.solvers.solutions import underived_op
from tracer.ops.primitives.subgraphs import cast_like, is_being_traced, run
from tracer.ops.scipy.sparse import is_sparse, with_data
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import Tensor, detach, has_derivative, is_traced, peek, reveal

_SPEAKING = frozenset({"disp", "verbose", "iprint", "printmessg", "ixpr", "callback"})
_PRINTING = ("fmin",)  # to the others, `disp` is whether to raise


class Unsuited(Exception):
    """No derivative is at stake, and the call is better made like any other call of a library."""


class Problem:
    def __init__(self, name: str, route: Route, carries_derivative: Callable[[], bool]) -> None:
        self.name, self.route, self.carries_derivative = name, route, carries_derivative
        self.solver = name.rpartition(".")[2]
        self.callbacks: list[Callback] = []
        self._has_run = False
        self._latest: tuple[Attrs, list[Array]] | None = None
        self._anchors: list[Array] = []
        scope = scopes.get()
        engine = scope.context.engine if isinstance(scope, Journal) else current_engine()
        self.engine = engine.name if engine.name in ("auto", "native") else "graph"

    def callback(
        self, function: Any, args: Any, *specs: Shaped, call: Callable[..., Any] | None = None, named: Any = None
    ) -> Any:
        """Trace `function(*arguments, *args, **named)`, or `call` of that. What is not callable is an option."""
        if not callable(function) or isinstance(function, type):
            return function
        extra = list(scopes.get().contents(args) if isinstance(args, tuple | list) else args)

        def bound(routed: Any, *given: Array) -> Any:
            def with_extra(*arguments: Array) -> Any:
                return routed(*arguments, *extra, **named or {})

            return with_extra(*given) if call is None else call(with_extra, *given)

        self.callbacks.append(Callback(self.route, function, bound, specs, (extra, call, named)))
        return self.callbacks[-1]

    # Values

    def solve(self, arguments: Attrs, like: Any = None, is_whole: bool = False, solver: str | None = None) -> Any:
        """SciPy's result, with no derivative. `like` has its form, with specs for its numbers, or as much of it as
        is known without values."""
        solver, leaves = solver or self.solver, leaves_of(arguments, (dict, list))
        callbacks = {path: x for path, x in leaves.items() if type(x) is Callback}
        data = {path: _as_data(x) for path, x in leaves.items() if path not in callbacks}
        is_first, self._has_run = not self._has_run, True
        if (obstacle := _obstacle(solver, callbacks, data, is_first)) is None:
            graphs, captures = sharing_captures(*(x.body for x in callbacks.values() if x.body))
            given = with_leaves(arguments, data | dict(zip(callbacks, graphs, strict=True)))
            operands, attrs = calls.described(solver, given, self.engine)
            self._anchors += [*operands, *captures]
            try:
                with forgetting_refusals():
                    return self._by_op([*operands, *captures], attrs, like, is_whole)
            except Exception as error:
                if floor.get() is not None:
                    raise
                obstacle = f"raises {type(error).__name__}"
        if not self.carries_derivative() and is_first:
            raise Unsuited
        scopes.get().hinder(f"it hands `{self.name}` something that {obstacle}")
        values = {path: _value_of(x) for path, x in data.items()}
        values |= {path: functools.partial(self._on_values, x) for path, x in callbacks.items()}
        values |= {path: self.route(x) for path, x in data.items() if inspect.isfunction(x) or inspect.ismethod(x)}
        self._anchors += [x for x in data.values() if type(x) is Tensor]
        return _adopted(SOLVERS[solver](**with_leaves(arguments, values)))

    def _by_op(self, args: list[Array], attrs: Attrs, like: Any, is_whole: bool) -> Any:
        self._latest = attrs, args
        if is_whole or not _has_values(args):
            return _adopted(calls.solved(args, attrs, like)[0])
        real = calls.call_solver(list(map(peek, args)), attrs)
        if not is_being_traced(args):
            return _adopted(real)
        with calls.answered(real):
            result, text = calls.solved(args, attrs, real, text=True)
        for path, leaf in leaves_of(real).items():
            if type(leaf) is str:
                reveal(text)
            elif not (_is_number(leaf) or _is_plain(leaf)):
                self.stands_for(leaf, path)
        return result

    def stands_for(self, value: Any, path: calls.Path) -> None:
        """Learn that an object is this part of the latest result. A replay that needs it then solves again."""
        if isinstance(scope := scopes.get(), Journal) and self._latest is not None:
            attrs, args = self._latest
            scope.recipes[id(value)] = value, _Remaking(attrs, path), tuple(args), {}

    def _on_values(self, callback: Callback, *args: Any) -> Any:
        """What the callback stores of its arguments must not pass for constants."""
        reason = f"a value that the callback of `{self.name}` has kept has no derivative. Compute it from the result."
        last = underived_op(args[-1], *self._anchors[-1:], reason=reason) if self._anchors else args[-1]
        before, results = getattr(last, "_spec", None), callback.in_python(*args[:-1], last)
        self._anchors[-1:] = [x for x in (*self._anchors[-1:], *results) if has_derivative(x)][-1:]
        values = list(map(_value_of, results))
        is_same = True
        if callback.body is not None and callback.obstacle is None and np.shape(args[-1]) == callback.specs[-1].shape:
            try:
                with np.errstate(all="ignore"):
                    traced = run(callback.graph, [*args, *map(_value_of, callback.body.captures)])
                is_same = all(_is_close(*pair) for pair in zip(traced, values, strict=True))
            except Exception as error:
                callback.give_up(getattr(error, "reason", f"it catches {type(error).__name__}").rpartition(": ")[2])
        if type(last) is Tensor and last._spec is not before:
            is_same, args[-1][...] = is_same and _is_close(args[-1], _value_of(last)), _value_of(last)
        if not is_same:
            callback.give_up("its answer depends on its earlier calls")
        return values[0] if len(values) == 1 else tuple(values)

    # Derivatives

    def require_no_derivative(self, what: str) -> NoReturn:
        if not self.carries_derivative():
            raise Unsuited
        raise TracerError(f"`{self.name}` cannot be differentiated with {what}.", "Leave that out.")

    def require_graph(self, callback: Callback, *near: Array) -> None:
        """A root needs the graph only `near` itself."""
        if callback.body is None and near:
            callback.trace_near(*(cast_like(_value_of(x), like) for x, like in zip(near, callback.specs, strict=True)))
        elif callback.body is None:
            raise TracerError(
                f"the derivative of `{self.name}` needs its callback as a graph, but that {callback.why_not}.",
                "Keep the callback to NumPy on its arguments, or put tracer.numerical around the whole call.",
                getattr(callback.obstacle, "source", None),
            ) from None

    def root(self, residual: Callable[[Array], Array], x: Array, success: Array, independent: bool = False) -> Array:
        return implicit(residual, x, slack_for(success), independent)

    def underived(self, result: Any, *kept: calls.Path) -> Any:
        """`result`, in which the floats at other paths than these refuse to be differentiated."""
        captures = [x for callback in self.callbacks if callback.body for x in callback.body.captures]
        anchors = [x for x in (*captures, *self._anchors) if is_traced(x)]
        reason = f"in the result of `{self.name}` has no derivative. Compute it from the solution."
        changed = {
            path: underived_op(x, *anchors, reason=f"`{_name_of(path)}` {reason}")
            for path, x in leaves_of(result).items()
            if anchors and path and path not in kept and _is_number(x) and shaped(x).dtype.kind in "fc"
        }
        return with_leaves(result, changed)


def decided(value: Array, usual: int, otherwise: str) -> int:
    """The value of a count or a status, under a guard. Where it has none yet, it is taken to be the usual one."""
    if _has_values([value]):
        return int(reveal(value))
    assume_op(np.equal(value, usual), reason=otherwise)
    return usual


def _has_values(args: Sequence[Array]) -> bool:
    scope = scopes.get()
    if isinstance(scope, Journal) and floor.get() is None:
        scope.context.catch_up()
    return all(peek(x) is not None for x in args) and (floor.get() is None or not any(map(is_traced, args)))


@dataclass
class _Remaking:
    attrs: Attrs
    path: calls.Path

    def __call__(self, *args: Array) -> Any:
        return leaves_of(calls.call_solver(args, self.attrs))[self.path]


def _obstacle(
    solver: str, callbacks: dict[calls.Path, Callback], data: dict[calls.Path, Any], is_first: bool
) -> str | None:
    """Effects belong to the first solve. Any later one only asks it for more."""
    for callback in callbacks.values():
        if callback.body is None or (callback.has_effects and is_first):
            return callback.why_not
    for path, x in data.items():
        if not (_is_number(x) or _is_plain(x)):
            return f"is a {type(x).__name__}"
        if path[-1] in _SPEAKING and x and (path != ("disp",) or solver in _PRINTING):
            return f"sets `{path[-1]}`"
    return None


def _name_of(path: calls.Path) -> str:
    return str(path[-1]) if type(path[-1]) is str else "".join(f"[{key!r}]" for key in path)


def _is_number(x: Any) -> bool:
    return type(x) is Tensor or calls.is_numeric(x)


def _is_plain(x: Any) -> bool:
    return x is None or type(x) is str or (type(x) in (list, dict) and not x) or (type(x) is tuple and is_atom(x))


def _as_data(x: Any) -> Any:
    if type(x) is tuple and not is_atom(x):
        x = asarray(x)
    return detach(x)


def _value_of(x: Any) -> Any:
    if is_sparse(x) and type(getattr(x, "data", None)) is Tensor:
        return with_data(x, _value_of(x.data))
    return reveal(stop_gradient_op(x)) if type(x) is Tensor else x


def _adopted(result: Any) -> Any:
    arrays = {path: adopt(x) for path, x in leaves_of(result).items() if type(x) is np.ndarray and _is_number(x)}
    return with_leaves(result, arrays)


def _is_close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=1e-6, atol=1e-6 * np.max(np.abs(b), initial=0), equal_nan=True))

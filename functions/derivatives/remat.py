"""`remat`: trade memory for a second run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tracer.context import active, floor
from tracer.functions.boundary import name_of
from tracer.functions.calling.callbacks import route_body
from tracer.functions.calling.wrappers import passing_arguments_on, result_of
from tracer.functions.control.outer_state import OuterState
from tracer.handles.plain import BORROWED
from tracer.handles.views import rebind
from tracer.interop import overrides
from tracer.ops.primitives.casts import exported
from tracer.ops.primitives.control.bodies import body_of
from tracer.ops.primitives.subgraphs import call_op, is_being_traced
from tracer.spec import Array, shaped
from tracer.tensor import Tensor, detach
from tracer.values import trees

P = ParamSpec("P")
R = TypeVar("R")


def remat(fun: Callable[P, R]) -> Callable[P, R]:
    """Make a function whose gradient keeps only its inputs, and computes the rest again.

    Where Python looks at a value in `fun`, what leads to that value is computed once more.

    Parameters
    ----------
    fun : callable
        It may branch on its data and write into its arguments.
    """

    @passing_arguments_on
    @result_of(remat, fun)
    def recomputed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not active.get():
            return fun(*args, **kwargs)
        outer = OuterState(fun, args, kwargs)
        targets: list[Array] = []
        stored: list[Tensor] = []

        # Its arguments reach it as captures, so those that are not traced stay as they are.
        def with_writes() -> tuple[Any, list[Array], list[Array]]:
            try:
                result = trees.map_leaves(detach, route_body(fun)(*args, **kwargs))
            finally:
                writes = outer.undo_traced_writes()
            targets.extend(target for _, target, _ in writes)
            stored.extend(outer.stored_from(floor.get()))
            return result, [value for _, _, value in writes], list(map(detach, stored))

        body = body_of(with_writes, trees.flatten(())[1], [], name_of(fun))
        engine = "graph" if is_being_traced(body.captures) else "eager"
        results = exported(call_op(*body.captures, graph=body.graph, engine=engine))
        result, values, kept = body.structure.unflatten(results)
        for tensor, value in zip(stored, kept, strict=True):
            _revive(tensor, value)
        for target, value in zip(targets, values, strict=True):
            overrides.write(target, ..., value)
        return result

    return recomputed


def _revive(tensor: Tensor, value: Array) -> None:
    """Give a tensor that the body left in the user's objects its value out here."""
    tensor._view = None
    rebind(tensor, value if type(value) is Tensor else Tensor(BORROWED, value, shaped(value)))

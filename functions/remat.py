"""`remat`: trade memory for a second run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tracer import trees
from tracer.context import active
from tracer.functions.boundary import exported, name_of, wraps
from tracer.functions.capture.routing import route
from tracer.functions.control.bodies import body_of
from tracer.functions.subgraphs import call_op, is_being_traced

P = ParamSpec("P")
R = TypeVar("R")


def remat(fun: Callable[P, R]) -> Callable[P, R]:
    """Make a function whose gradient keeps only its inputs, and computes the rest again.

    Like a control-flow body, `fun` is traced without values, so Python cannot branch on them there.
    """

    @wraps(fun, "remat")
    def recomputed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not active.get():
            return fun(*args, **kwargs)
        # Its arguments reach it as captures, so those that are not traced stay as they are.
        body = body_of(lambda: route(fun)(*args, **kwargs), trees.flatten(())[1], [], name_of(fun))
        engine = "graph" if is_being_traced(body.captures) else "eager"
        return body.structure.unflatten(exported(call_op(*body.captures, graph=body.graph, engine=engine)))

    return recomputed

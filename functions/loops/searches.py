"""Telling a bisection, whose derivative deserves a warning, from other loops that choose by comparisons."""

from __future__ import annotations

import numpy as np

from tracer.context import active
from tracer.functions.loops.obstacles import Unrollable
from tracer.grads.rules.control.activity import varying
from tracer.graph import Graph, Value


def refuse_search(body: Graph) -> None:
    """A bisection lacks the derivative that its answer has. Only its trips, one by one, can show that it is one."""
    if any(context.differentiates for context in active.get()):
        bounds = {x for x in body.parameters[: len(body.results) - 1] if x.dtype.kind == "f"}
        while bounds != (settled := bounds & _made_from(body, bounds)):
            bounds = settled
        chosen = {x for node in body.nodes if node.op.name in ("where", "cond") for x in node.outputs}
        follow = {x: node.inputs[0] for node in body.nodes if node.op.name in ("astype", "item") for x in node.outputs}
        ends = [follow.get(y, y) for x, y in zip(body.parameters, body.results, strict=False) if x in bounds]
        if len(bounds) > 1 and sum(follow.get(x, x) in chosen for x in ends) > 1 and _may_stay_closed(body, bounds):
            raise Unrollable("it searches by comparisons")


def _made_from(body: Graph, sources: set[Value]) -> set[Value]:
    """The parameters whose next values have no derivative but through `sources`, and come from another of those."""
    others = varying(body, [x not in sources and x.dtype.kind in "fc" for x in body.parameters])
    mixes = {x: varying(body, [y in sources and y is not x for y in body.parameters]) for x in sources}
    return {x for i, x in enumerate(body.parameters) if x in sources and not others[i] and mixes[x][i]}


def _may_stay_closed(body: Graph, bounds: set[Value]) -> bool:
    """Whether bounds that have met stay where they are. A time and its step do not."""
    if any(node.op.name == "loop" for node in body.walk()):  # on made-up values it might not end
        return True
    try:
        given = [np.broadcast_to(x.dtype.type(1.5 if x in bounds else 1), x.shape) for x in body.parameters]
        with np.errstate(all="ignore"):
            ends = body.interpret([y.item() if x.weak else y for x, y in zip(body.parameters, given, strict=True)])
    except Exception:
        return True
    return not any(np.any(abs(y - 1.5) > 1e-6) for x, y in zip(body.parameters, ends, strict=False) if x in bounds)

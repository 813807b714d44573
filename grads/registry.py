"""The registry from op to gradient."""

from __future__ import annotations

import re
import sys

from tracer.errors import Source, TracerError, TracerValueError
from tracer.grads.families import Gradient
from tracer.op import Op, op_named
from tracer.ops.primitives.subgraphs import replacements

GRADIENTS: dict[Op, Gradient] = {}
FOR_CLASSES: dict[type, Gradient] = {}
"""For the kinds of op of which each call makes a new one."""


def define(op: Op | str, gradient: Gradient) -> None:
    """Give an op its gradient."""
    op = op_named(op) if isinstance(op, str) else op
    if op in GRADIENTS:
        raise TracerValueError(
            f"the op `{op.name}` already has a gradient.",
            "Pass replace=True to replace it for good, or scoped=True to replace it within a `with` block.",
        )
    GRADIENTS[op] = gradient


def gradient_of(op: Op) -> Gradient | None:
    replaced = replacements.get()
    return (replaced and dict(replaced).get(op)) or GRADIENTS.get(op) or FOR_CLASSES.get(type(op))


def missing_rule(op: Op, source: Source | None = None) -> TracerError:
    return TracerError(
        f"the op `{op.name}` has no gradient.",
        "Give it one with tracer.register_gradient, or wrap the function that uses it in tracer.numerical.",
        source,
    )


_FOR_SOLVERS = (
    "Give the solver its numbers through tracer.stop_gradient, and then pass the solution to tracer.implicit with the "
    "equation that it satisfies."
)


def lost_derivative(escape: str) -> TracerError:
    remedy = (
        "Find a function around it that takes and returns only numbers, and takes as few as possible. Wrap that in "
        "tracer.numerical, or give it a tracer.custom_vjp."
    )
    if escape.startswith("`scipy.optimize."):
        remedy = f"{_FOR_SOLVERS} Or f{remedy[1:]}"
    elif (name := _function_in(escape)) is not None:
        remedy += f" If it is such a function itself, call tracer.substitute({name}, tracer.numerical({name}))."
    return TracerError(f"a traced value cannot leave for {escape}: its gradient would be lost.", remedy)


def _function_in(escape: str) -> str | None:
    """The function that it names, if that can be imported. A class's own would take or give objects."""
    name = match[1] if (match := re.match(r"`([\w.]+)`", escape)) else ""
    module, *attributes = name.split(".")
    path = [sys.modules.get(module)]
    for attribute in attributes:
        path.append(getattr(path[-1], attribute, None))
    return name if callable(path[-1]) and not any(isinstance(x, type) for x in path) else None

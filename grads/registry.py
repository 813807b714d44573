"""The registry from op to gradient."""

from __future__ import annotations

from tracer.errors import Source, TracerError, TracerValueError
from tracer.grads.families import Gradient
from tracer.op import Op, op_named
from tracer.ops.primitives.subgraphs import replacements

GRADIENTS: dict[Op, Gradient] = {}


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
    return (replaced and dict(replaced).get(op)) or GRADIENTS.get(op)


def missing_rule(op: Op, source: Source | None = None) -> TracerError:
    return TracerError(
        f"the op `{op.name}` has no gradient.",
        "Give it one with tracer.register_gradient, or pass its inputs through tracer.stop_gradient.",
        source,
    )


def lost_derivative(escape: str) -> TracerError:
    return TracerError(
        f"a traced value cannot leave for {escape}: its gradient would be lost.",
        "Give the call a gradient with tracer.custom_vjp, or pass tracer.stop_gradient(x).",
    )

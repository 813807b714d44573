"""The ops that say which equation a value satisfies. Each gives its first operand, and matters only to derivatives.

The graphs that they hold take their own arguments, and then the op's last operands: the *captures*.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.control.loops import one_by_one
from tracer.ops.primitives.shapes import batch_leading
from tracer.ops.primitives.solvers.calls import check_captures
from tracer.spec import Array, Shaped, Spec


def _first(value: Array, *_: Array, **attrs: Any) -> Array:
    return value


def _solution(name: str, operands: int, batch: Callable[..., Any] = one_by_one) -> Op:
    def infer(*specs: Shaped, **attrs: Any) -> Spec:
        if len(specs) < operands:
            raise TypeError(f"`{name}` takes at least {operands} operands")
        for attr in attrs.values():
            if type(attr) is Graph:
                check_captures(attr, specs[operands:])
        return specs[0].spec

    return primitive(name, _first, infer=infer, batch=batch, xla=_first, only_for_derivatives=True)


root_op = _solution("implicit", 2)
"""Takes `x` and a slack. The graph `residual` is zero at `x`, to within a step of that slack times the size of `x`.
If the elements are `independent`, each is the root of its own equation."""

minimum_op = _solution("minimum_value", 3)
"""Takes a minimum, the unknowns that reach it, and a slack. The graph `lagrangian` takes the unknowns, and gives the
objective less what holds it back, and then the conditions that are zero there."""

trajectory_op = _solution("trajectory", 6)
"""Takes a row of states for each of some times, the start time, the first state, those times, `rtol` and `atol`.

The graph `rates` takes a time and a state. The times lead away from the start. `method`, `max_step` and `engine` say
how to solve for a derivative. If the system is that of another one's derivative, it has copies of that one's
`jacobian` along its diagonal, and `levels` and `reset` say where its state may jump, and to what.
`jumps` says that it really can.
"""

adjoint_op = _solution("adjoint", 8)
"""Takes the VJP of a `trajectory` as one vector, the cotangent that it is for, and that op's operands.
The vector holds the cotangents of the first state and of the `asked` captures."""

integral_op = _solution("integral", 4)
"""Takes the integral of the graph `integrand`, its limits, and any break points. `options` are those of `quad`."""

same_value_op = _solution("same_value", 2, batch_leading)
"""Takes a value from SciPy, and a formula's value for the same thing, which has the derivative."""

underived_op = _solution("underived", 1)
"""Takes a value that depends on the other operands in a way that has no derivative, for the given `reason`."""

"""`jacobian` and `hessian` with `sparse=True`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.errors import TracerTypeError
from tracer.functions.boundary import exported_tree
from tracer.functions.derivatives.reverse import Recording, unit_cotangent
from tracer.functions.routing.adapters.scipy.sparse.matrices import holding
from tracer.grads.sparsity.colouring import Plan, entries_of, hessian_plan, jacobian_plan
from tracer.grads.sparsity.patterns import hessian_pattern, jacobian_pattern
from tracer.ops.primitives.casts import exported
from tracer.spec import shaped
from tracer.values.sizes import is_symbolic


def _checked(recording: Recording) -> Recording:
    if any(is_symbolic(shaped(x).shape) for x in (*recording.slots, *recording.outputs)):
        raise TracerTypeError(
            "a sparse derivative needs fixed sizes.", "Trace it with an example, or with whole numbers."
        )
    return recording


def _matrix(plan: Plan, recording: Recording, has_aux: bool) -> Any:
    entries = entries_of(plan, recording.tape, recording.slots, recording.outputs)
    matrix = holding(plan.pattern, exported([entries])[0])
    return (matrix, exported_tree(recording.aux)) if has_aux else matrix


def sparse_jacobian(recording: Recording, has_aux: bool, is_forward: bool | None) -> Any:
    """`is_forward` says which mode complex numbers call for, if any."""
    pattern = jacobian_pattern(_checked(recording).tape, recording.slots, recording.outputs)
    return _matrix(jacobian_plan(pattern, is_forward), recording, has_aux)


def sparse_hessian(function: Callable[[Any], Any], primal: Any, has_aux: bool) -> Any:
    plans = []

    def gradient(x: Any) -> Any:
        inner = _checked(Recording(function, x, has_aux, keep_all=True))
        if any(slot.dtype.kind == "c" for slot in inner.slots):
            raise TracerTypeError("a sparse Hessian needs real arguments.", "Split real and imaginary parts.")
        seed = unit_cotangent(inner, holomorphic=False)
        plans.append(hessian_plan(hessian_pattern(inner.tape, inner.slots, inner.outputs)))
        return inner.gradient([seed], keep=False), inner.aux

    recording = Recording(gradient, primal, True, keep_all=True)
    return _matrix(plans[0], recording, has_aux)

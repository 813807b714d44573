"""Forward-mode derivatives: `jvp` and `hvp`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerTypeError
from tracer.functions.boundary import checked_callable, exported_tree, split_aux
from tracer.functions.calling.callbacks import in_class_of, output_of, primal_of, returned_as, route_body
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import entry_point, result_of
from tracer.functions.derivatives.reverse import grad, matching
from tracer.functions.state.scope import scoped
from tracer.grads.forward import ForwardContext
from tracer.ops.primitives.casts import exported
from tracer.ops.primitives.shapes import zeros_for
from tracer.spec import shaped
from tracer.values import trees


@entry_point
@accepts_foreign(after=1)
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Run `fun(*primals)`, and find how its result changes along `tangents`.

    Parameters
    ----------
    fun : callable
    primals, tangents : tuple
        One pytree for each argument, alike in structure and shapes.
    has_aux : bool
        `fun` returns `(result, aux)`.

    Returns
    -------
    result, tangent[, aux]
    """
    checked_callable(fun, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TracerTypeError("jvp takes tuples of primals and tangents.", "Write jvp(f, (x,), (v,)).")
    leaves, structure = trees.flatten(tuple(primals))
    values = [primal_of(leaf, "a primal") for leaf in leaves]
    directions = matching(tuple(tangents), structure, values, "the tangent")
    with scoped(), ForwardContext() as context:
        inputs = map(in_class_of, leaves, map(context.pair, values, directions))
        result, aux = split_aux(route_body(fun)(*structure.unflatten(inputs)), has_aux)
        outputs, out_structure = trees.flatten(result)
        pairs = [context.split(output_of(leaf)) for leaf in outputs]
    context.searches.warn_if_any(is_flat=all(tangent is None for _, tangent in pairs))
    pushed = [zeros_for(shaped(value)) if tangent is None else tangent for value, tangent in pairs]
    pushed = [t[()] if type(t) is np.ndarray and not t.shape else t for t in pushed]
    results = exported([*(value for value, _ in pairs), *pushed], held=directions)
    value = out_structure.unflatten(map(returned_as, outputs, results))
    return value, out_structure.unflatten(results[len(pairs) :]), *([exported_tree(aux)] if has_aux else [])


def hvp(fun: Callable[..., Any], primals: Any = None, tangents: Any = None) -> Any:
    """The product of the Hessian of a scalar function with a vector, without forming the Hessian.

    `hvp(fun)` is a function `(x, v, *args)`, as SciPy's `hessp` expects.
    `hvp(fun, primals, tangents)` gives the product at once; its arguments are those of `jvp`.

    Parameters
    ----------
    fun : callable
        Returns a real scalar.
    primals, tangents : tuple, optional
        The point and the vector. Give both or neither.
    """
    checked_callable(fun, "hvp")
    if (primals is None) != (tangents is None):
        raise TracerTypeError("hvp takes tuples of both primals and tangents.", "Write hvp(f, (x,), (v,)).")
    if primals is not None:
        if not isinstance(primals, tuple):
            primals, tangents = (primals,), (tangents,)
        return jvp(grad(fun, 0 if len(primals) == 1 else range(len(primals))), primals, tangents)[1]
    gradient = grad(fun)

    @result_of(hvp, fun)
    def product(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        return jvp(lambda point: gradient(point, *args, **kwargs), (x,), (v,))[1]

    # It takes other arguments than `fun`.
    product.__signature__ = inspect.signature(lambda x, v, *args, **kwargs: None)  # type: ignore[attr-defined]
    return product

"""Values as they enter and leave a transform."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer.errors import Source, TracerTypeError
from tracer.handles.layouts import faithful_copy
from tracer.handles.subclassed import Subclassed, assembled
from tracer.ops.primitives.casts import exported, number
from tracer.spec import Array, shaped
from tracer.tensor import Tensor, detach
from tracer.values import trees

F = TypeVar("F", bound=Callable[..., Any])


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def origin_of(function: Any) -> Source | None:
    """The line at which a function is defined, beneath any decorators."""
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return Source(code.co_filename, code.co_firstlineno) if code else None


def checked_callable(function: F, transform: str) -> F:
    if not callable(function):
        raise TracerTypeError(f"{transform} takes a function, not {type(function).__name__}.")
    return function


def differentiable(leaf: Any, what: str) -> Array:
    """A private copy of a leaf that a derivative is taken with respect to."""
    value = number(leaf, what)
    if (dtype := shaped(value).dtype).kind not in "fc":
        raise TracerTypeError(
            f"{what} has dtype {dtype}, but only floating-point and complex values can be differentiated.",
            "Convert it to floats (write 3.0 for 3), or choose other arguments with argnums.",
        )
    return faithful_copy(value) if type(value) is np.ndarray else value


def exported_tree(tree: Any) -> Any:
    """A pytree with the tensors in it exported. Its other leaves are left as they are."""

    def export(leaf: Any) -> Any:
        if type(leaf) is Subclassed:
            return assembled(leaf._kind_, export(leaf._bare_), {name: export(x) for name, x in vars(leaf).items()})
        return exported([leaf], [detach(leaf)])[0] if type(leaf) is Tensor else leaf

    return trees.map_leaves(export, tree)


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TracerTypeError("with has_aux=True the function must return a pair, (result, aux).")
    return result[0], result[1]

"""Library callables that no name can register: methods of SciPy's objects, and modules that need real values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.handles.plain import call_on_values
from tracer.interop import overrides
from tracer.ops.scipy.interpolate import traced_interpolator
from tracer.ops.scipy.sparse import is_sparse_matrix, sparse_product
from tracer.tensor import is_traced, reveal
from tracer.values import trees


def scipy_form(function: Any) -> Callable[[Any], Any] | None:
    """The traced form of a call with one argument. It gives `None` where SciPy itself should answer."""
    owner = getattr(function, "__self__", None)
    if is_sparse_matrix(owner) and function.__name__ == "dot":
        return lambda x: sparse_product(owner, x) if is_traced(x) and x.shape else None
    curve = traced_interpolator(function)
    return curve and (lambda x: curve(x) if overrides.any_traced([x]) else None)


def on_real_values(function: Any, module: str) -> Callable[..., Any] | None:
    """A form of `function` that never sees a tensor, if it would mistake one for something else."""
    if module.startswith(("numpy.ma.", "statistics")):
        return lambda *args, **kwargs: call_on_values(function, args, kwargs, f"`{overrides.dotted_name(function)}`")
    if module == "json" or module.startswith("numpy.testing"):  # no derivative flows into a text or an assertion
        return lambda *args, **kwargs: function(*trees.map_leaves(reveal, args), **kwargs)
    return None

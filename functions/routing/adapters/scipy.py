"""SciPy's objects, which only hold the parameters of a function, and its solvers, which must not be differentiated."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.adapters.draws import is_transformed
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.operators import OPERATORS
from tracer.functions.routing.routing import ADAPTERS, call_on_real_arrays, read, route, usual_treatment
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.handing import GUARDS, VOUCHERS, guard_whole
from tracer.functions.state.hosts import Kind
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import module_of
from tracer.functions.state.purity import has_form
from tracer.functions.state.scope import scopes
from tracer.handles.plain import arrays_in
from tracer.interop import overrides
from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.interpolate import traced_interpolator
from tracer.ops.scipy.sparse import is_sparse_matrix, sparse_product
from tracer.tensor import has_derivative, is_traced, reveal

_SOLVERS = ("scipy.optimize", "scipy.integrate")
"""The derivative of a search or of adaptive steps is not that of their answer."""


def _thawed(frozen: Any) -> tuple[Any, tuple[str, ...]]:
    """The member of `scipy.stats` that was frozen, or `None`, and the attributes that hold its arguments."""
    stats = sys.modules.get("scipy.stats")
    if type(frozen).__name__ == "multivariate_normal_frozen" and not frozen.allow_singular:
        return stats and stats.multivariate_normal, ("mean", "cov")
    if stats is not None and isinstance(frozen, stats.distributions.rv_frozen):
        family = getattr(stats, frozen.dist.name, None)
        if type(family) is type(frozen.dist):  # a user's distribution may bear any name
            return family, ("args", "kwds")
    return None, ()


def _of_frozen(method: Any) -> Callable[..., Any] | None:
    """A method of a frozen distribution, as a call of the one that has a traced form."""
    frozen = getattr(method, "__self__", None)
    family, held = _thawed(frozen)
    if not has_form(unfrozen := getattr(family, getattr(method, "__name__", ""), None)):
        return None

    def call(*given: Any, **named: Any) -> Any:
        scopes.get().pin(read(frozen, "dist")) if held[0] == "args" else None
        first, second = (read(frozen, name) for name in held)
        args, kwargs = (first, scopes.get().contents(second)) if held[0] == "args" else ((first, second), {})
        return route(unfrozen)(*inspect.signature(method).bind(*given, **named).args, *args, **kwargs)

    return call


def _drawing(method: Any) -> Callable[..., Any] | None:
    """`rvs` of a continuous distribution: the standard draw, shifted and scaled."""
    owner, stats = getattr(method, "__self__", None), sys.modules.get("scipy.stats")
    family: Any = owner if _is_family(owner) else _thawed(owner)[0]
    if getattr(method, "__name__", "") != "rvs" or stats is None or not isinstance(family, stats.rv_continuous):
        return None

    def draw(*args: Any, **kwargs: Any) -> Any:
        given, named = args, kwargs
        if owner is not family:
            given = read(owner, "args")
            named = (
                scopes.get().contents(read(owner, "kwds"))
                | dict(zip(("size", "random_state"), args, strict=False))
                | kwargs
            )
        named = dict(zip(("loc", "scale", "size"), given[family.numargs :], strict=False)) | named
        loc, scale = named.pop("loc", 0.0), named.pop("scale", 1.0)
        if not is_transformed([loc, scale]):
            return usual_treatment(method)(*args, **kwargs)
        if named.get("size") is None:
            shapes = (
                *given[: family.numargs],
                *(x for name, x in named.items() if name not in ("size", "random_state")),
            )
            named["size"] = np.broadcast_shapes(*map(np.shape, (loc, scale, *shapes))) or None
        insist(np.greater_equal(scale, 0), "Domain error in arguments: the `scale` parameter must be positive.")
        source = named.pop("random_state", None) or read(owner, "random_state")
        return (
            usual_treatment(family.rvs)(*given[: family.numargs], **named, random_state=source) * asarray(scale) + loc
        )

    return draw


def _is_family(value: Any) -> bool:
    stats = sys.modules.get("scipy.stats")
    return stats is not None and getattr(stats, str(getattr(value, "name", "")), None) is value


def _of_one_argument(function: Any) -> Callable[[Any], Any] | None:
    """The traced form of a call with one argument. It gives `None` where SciPy itself should answer."""
    owner = getattr(function, "__self__", None)
    if is_sparse_matrix(owner) and function.__name__ == "dot":
        return lambda x: sparse_product(owner, x) if is_traced(x) and x.shape else None
    curve = traced_interpolator(function)
    return curve and (lambda x: curve(x) if overrides.any_traced([x]) else None)


def _call_object(function: Any, form: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = form(*args) if len(args) == 1 and not kwargs else None
    return call_on_real_arrays(function, *args, **kwargs) if result is None else result


def _call_solver(solver: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    def watched(callback: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = route(callback)(*args, **kwargs)
            for value in filter(has_derivative, arrays_in(result)):
                reveal(value, f"`{overrides.dotted_name(solver)}`")
            return result

        return functools.wraps(callback)(call) if callable(callback) and not isinstance(callback, type) else callback

    is_first = bool(args)
    return run(*map(watched, args[:1]), *args[1:], **{k: v if is_first else watched(v) for k, v in kwargs.items()})


def _adapt(function: Any) -> Any:
    if has_form(function):
        return None
    if (unfrozen := _of_frozen(function) or _drawing(function)) is not None:
        return unfrozen
    if (form := _of_one_argument(function)) is not None:
        return Callee(
            function, functools.partial(_call_object, function, form), Kind.PURE, takes_tensors=True, knows_objects=True
        )
    if _is_family(function):  # freezing only keeps the arguments
        return Callee(function, function, Kind.PURE, takes_tensors=True, knows_objects=True)
    usual, inner = usual_treatment(function), getattr(function, "__func__", function)
    if module_of(function).startswith(_SOLVERS):
        return dataclasses.replace(usual, run=functools.partial(_call_solver, function, usual.run))
    if type(inner) is types.FunctionType and not module_of(function).startswith("scipy.sparse"):
        owner = () if inner is function else (function.__self__,)
        return dataclasses.replace(usual, follow=lambda: functools.partial(route_function(inner), *owner))
    return None


def _operate(native: Any, a: Any, b: Any) -> Any:
    sparse, dense = (a, b) if is_traced(b) else (b, a)
    if not (is_traced(dense) and dense.shape and is_sparse_matrix(sparse)):
        return NotImplemented
    is_product = native in (operator.matmul, operator.imatmul)
    is_product |= native in (operator.mul, operator.imul) and hasattr(sparse, "getrow")  # the older kind's `*`
    return sparse_product(a, b) if is_product else NotImplemented


def _guard(journal: Journal, value: Any) -> bool:
    if _is_family(value):
        journal.pin(value)
        return True
    family, held = _thawed(value)
    guard_whole(journal, [(read(value, name), name) for name in held])
    return family is not None


ADAPTERS["scipy"], GUARDS["scipy"] = _adapt, _guard
VOUCHERS["scipy"] = lambda f: _is_family(f) or _of_frozen(f) is not None or _of_one_argument(f) is not None
OPERATORS.append(_operate)

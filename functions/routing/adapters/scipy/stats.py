"""The distributions of `scipy.stats`, which only hold the parameters of a function."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.adapters.draws import is_transformed
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import read, route, usual_treatment
from tracer.functions.state.handing import VOUCHERS, guard_whole
from tracer.functions.state.hosts import Kind
from tracer.functions.state.journal import Journal
from tracer.functions.state.purity import has_form
from tracer.functions.state.scope import scopes
from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.validity import insist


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


def adapt(function: Any) -> Any:
    if _is_family(function):  # freezing only keeps the arguments
        return Callee(function, function, Kind.PURE, takes_tensors=True, knows_objects=True)
    return _of_frozen(function) or _drawing(function)


def guard(journal: Journal, value: Any) -> bool:
    if _is_family(value):
        journal.pin(value)
        return True
    family, held = _thawed(value)
    guard_whole(journal, [(read(value, name), name) for name in held])
    return family is not None


VOUCHERS["scipy.stats"] = lambda f: _is_family(f) or _of_frozen(f) is not None

"""The distributions of `scipy.stats`, and users' subclasses of them, traced through their own formulas."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import active
from tracer.errors import TracerError
from tracer.functions.routing.adapters.scipy.stats import formulas, objects, slopes  # noqa: F401
from tracer.functions.routing.adapters.scipy.stats.draws import drawing
from tracer.functions.routing.adapters.scipy.stats.methods import METHODS
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import read
from tracer.functions.state.handing import VOUCHERS, guard_whole, with_stand_ins
from tracer.functions.state.hosts import Kind
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import is_followed, module_of
from tracer.functions.state.scope import scopes
from tracer.handles.plain import call_on_values
from tracer.interop.labelled import Labelled
from tracer.interop.naming import dotted_name
from tracer.interop.overrides import any_traced
from tracer.ops.primitives.distributions import stats
from tracer.values.strictness import leniently

_GENERIC = "scipy.stats._distn_infrastructure"
_FORMULAS = (_GENERIC, "scipy.stats._continuous_distns", "scipy.stats._discrete_distns")
_FOLLOWED_HELPERS = ("scipy.stats._finite_differences",)
_NOT_FORMULAS = ("__", "_rvs", "_fit", "_argcheck_rvs")


def _is_family(value: Any) -> bool:
    return isinstance(value, stats.rv_continuous | stats.rv_discrete)


def _is_frozen(value: Any) -> bool:
    return isinstance(value, stats.distributions.rv_frozen)


def _is_scipys(value: Any) -> bool:
    """Whether it is one of the families that `scipy.stats` names, which are taken never to change."""
    name = value.name if _is_family(value) else type(value).__name__.removesuffix("_gen")
    return type(value).__name__.endswith("_gen") and getattr(stats, str(name), None) is value


def _original(family: Any) -> Any:
    """A frozen distribution holds a copy of its family, whose attributes would each need a guard."""
    name = formulas.scipys_name(family)
    return family if name is None or not np.isnan(read(family, "badvalue")) else getattr(stats, name)


def _traced(method: Any, family: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    if not active.get() or (_is_scipys(family) and not any_traced(given) and Labelled not in map(type, given)):
        return call_on_values(method, args, kwargs, "")
    bound = inspect.signature(method).bind(*args, **kwargs)
    with np.errstate(all="ignore"):  # formulas are also computed where they do not apply
        try:
            return leniently(METHODS[method.__name__], family, *bound.args, **bound.kwargs)
        except TracerError as refusal:  # it names the private formula, which the user has not called
            name = dotted_name(method)
            formula = re.compile(re.escape(name.rpartition(".")[0]) + r"\.\w+")
            refusal.cause, refusal.remedy = formula.sub(name, refusal.cause), formula.sub(name, refusal.remedy)
            raise


def _of_family(method: Any) -> Callable[..., Any]:
    run = functools.partial(_traced, method, family := method.__self__)
    return Callee(method, run, Kind.PURE, takes_tensors=True, knows_objects=True) if _is_scipys(family) else run


def _of_frozen(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    frozen, bound = method.__self__, inspect.signature(method).bind(*args, **kwargs)
    bound.apply_defaults()
    given, named = (scopes.get().contents(read(frozen, name)) for name in ("args", "kwds"))
    first, own = ((), bound.arguments) if method.__name__ == "stats" else (bound.args, {})
    return formulas.call(_original(read(frozen, "dist")), method.__name__, *first, *given, **{**named, **own})


def _freeze(family: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy would find the support of traced shapes unseen, so it freezes the family with others."""
    shapes = family._parse_args(*args, **kwargs)[0]
    if not any_traced(shapes) or type(family).__call__ is not stats.rv_continuous.__call__:
        return family(*args, **kwargs)
    with np.errstate(all="ignore"):
        frozen = family(*np.ones(len(shapes)))
        frozen.args, frozen.kwds = args, kwargs
        frozen.a, frozen.b = formulas.call(family, "_get_support", *shapes)
    return frozen


def _freezing(family: Any) -> Callable[..., Any]:
    freeze = Callee(family, functools.partial(_freeze, family), Kind.PURE, takes_tensors=True, knows_objects=True)
    if _is_scipys(family):
        return freeze

    def call(*args: Any, **kwargs: Any) -> Any:
        """A user's family holds caches that change with use, so only what makes the frozen copy is guarded."""
        scope, (args, kwargs) = scopes.get(), with_stand_ins((args, kwargs))
        settings = [(read(family, name), name) for name in ("a", "b", "badvalue", "shapes")]
        makers = (type(family).__init__, type(family)._updated_ctor_param)
        guard_whole(scope, [*settings, *((maker, maker.__name__) for maker in makers if is_followed(maker))])
        frozen = _freeze(family, *args, **kwargs)
        if isinstance(scope, Journal):
            scope.recipes[id(frozen)] = frozen, family, args, kwargs
        return frozen

    return call


def adapt(function: Any) -> Any:
    if "scipy.stats" not in sys.modules:
        return None
    owner: Any = getattr(function, "__self__", None)
    inner = getattr(function, "__func__", function)
    module, name = module_of(function), getattr(function, "__name__", "")
    if _is_family(function) or (name == "freeze" and module == _GENERIC):
        return _freezing(owner or function)
    if module.startswith("scipy.stats.") and (routed := objects.adapt(function)) is not None:
        return routed
    if type(inner) is not types.FunctionType:
        return None
    if name == "rvs" and (_is_family(owner) or _is_frozen(owner)):
        family = getattr(stats, str(owner.dist.name), None) if _is_frozen(owner) else owner
        is_known = _is_scipys(family) and type(family) is type(getattr(owner, "dist", owner))
        return drawing(function, family) if is_known and not formulas.is_discrete(family) else None
    if name in METHODS and module == _GENERIC and owner is not None:
        return functools.partial(_of_frozen, function) if _is_frozen(owner) else _of_family(function)
    is_private = inner.__qualname__.rpartition(".")[2].startswith("_") or "<locals>" in inner.__qualname__
    if (module in _FORMULAS and is_private and not name.startswith(_NOT_FORMULAS)) or module in _FOLLOWED_HELPERS:
        return functools.partial(formulas.followed(inner), *(() if owner is None else (owner,)))
    return formulas.helper(inner) if module.startswith(("scipy._lib.", "scipy._external.")) else None


def guard(journal: Journal, value: Any) -> bool:
    if "scipy.stats" not in sys.modules:
        return False
    if _is_scipys(value):
        journal.pin(value)
        return True
    if _is_frozen(value) and _is_scipys(_original(read(value, "dist"))):
        guard_whole(journal, [(read(value, name), name) for name in ("args", "kwds")])
        return True
    if (found := objects.held_by(value)) is not None:
        guard_whole(journal, [(part, name) for name, part in found[1].items()])
    return found is not None


def _is_pure(function: Any) -> bool:
    if "scipy.stats" not in sys.modules:
        return False
    owner: Any = getattr(function, "__self__", None)
    family = _original(owner.dist) if _is_frozen(owner) else owner
    is_known = _is_scipys(family) or objects.held_by(owner) is not None
    return _is_scipys(function) or (is_known and function.__name__ in METHODS)


VOUCHERS["scipy.stats"] = _is_pure

"""Library objects that only hold the parameters of a function: frozen distributions and series."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from tracer.interop.overrides import call, override_for
from tracer.ops.numpy.polynomials import SERIES_CLASSES, series_value


def unbound(function: Any) -> Callable[..., Any] | None:
    """A series, or a method of a frozen distribution, as a call of the function that has a traced form."""
    if str(type(function).__module__).startswith("numpy.polynomial.") and type(function).__name__ in SERIES_CLASSES:
        return functools.partial(series_value, function)
    frozen = getattr(function, "__self__", None)
    if not str(type(frozen).__module__).startswith("scipy.stats."):
        return None
    family, args, kwargs = _thawed(frozen)
    method = getattr(family, function.__name__, None)
    if method is None or override_for(method) is None:
        return None
    bind = inspect.signature(function).bind
    return lambda *given, **named: call(method, (*bind(*given, **named).args, *args), kwargs)


def _thawed(frozen: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The member of `scipy.stats` that was frozen, or `None`, and the arguments that it was given."""
    stats = sys.modules["scipy.stats"]
    if type(frozen).__name__ == "multivariate_normal_frozen" and not frozen.allow_singular:
        return stats.multivariate_normal, (frozen.mean, frozen.cov), {}
    if isinstance(frozen, stats.distributions.rv_frozen):
        family = getattr(stats, frozen.dist.name, None)
        if type(family) is type(frozen.dist):  # a user's distribution may bear any name
            return family, frozen.args, frozen.kwds
    return None, (), {}

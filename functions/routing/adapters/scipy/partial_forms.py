"""The filters and interpolators, whose traced forms leave some calls to SciPy.

A call that a form cannot honour is no obstacle while no derivative goes through it: each replay makes it again.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import call_on_real_arrays, usual_treatment
from tracer.functions.state.hosts import Handover, Kind
from tracer.functions.state.scope import scopes
from tracer.interop import overrides
from tracer.interop.surrogates import Surrogate, unlabelled

_PACKAGES = ("scipy.signal.", "scipy.ndimage.", "scipy.interpolate.")


def _call(override: overrides.Override, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    on_host = Callee(function, functools.partial(call_on_real_arrays, function))
    args, kwargs = unlabelled(args), unlabelled(kwargs)
    given = [*args, *kwargs.values()]
    if not overrides.any_traced([*given, *(x.recipe() for x in given if issubclass(type(x), Surrogate))]):
        may_write = "output" in (override.accepted[1] or ())
        output = inspect.signature(function).bind(*args, **kwargs).arguments.get("output") if may_write else None
        return (on_host if isinstance(output, np.ndarray) else usual_treatment(function).run)(*args, **kwargs)
    try:
        return overrides.call_form(override, function, args, kwargs)
    except overrides.Unsupported as refusal:
        handover = Handover(scopes.get(), args, kwargs)
        if handover.has_derivative or not handover.has_values():
            raise
        refusal.withdraw()
    return on_host(*args, **kwargs)


def adapt(function: Any) -> Any:
    """For a callable that has a traced form."""
    override = overrides.override_for(function)
    if override is None or not override.name.startswith(_PACKAGES):
        return None
    run = functools.partial(_call, override, function)
    return Callee(function, run, Kind.PURE, takes_tensors=True, knows_objects=True)

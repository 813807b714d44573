"""`rvs` of a continuous distribution: the standard draw, shifted and scaled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.adapters.draws import is_transformed
from tracer.functions.routing.routing import read, usual_treatment
from tracer.functions.state.scope import scopes
from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.validity import insist


def drawing(method: Any, family: Any) -> Callable[..., Any]:
    """`method` is that of `family`, or of a frozen member of it."""
    owner = method.__self__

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
        if (source := named.pop("random_state", None)) is None:
            source = read(owner, "random_state")
        return (
            usual_treatment(family.rvs)(*given[: family.numargs], **named, random_state=source) * asarray(scale) + loc
        )

    return draw

"""pandas. Its operations are host calls, but `Labelled` takes a derivative through the simplest."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.functions.routing.operators import OPERATORS
from tracer.functions.state.handing import GUARDS
from tracer.functions.state.journal import Journal
from tracer.interop import labelled, overrides
from tracer.interop.exchange import is_pandas


def _operate(native: Any, a: Any, b: Any) -> Any:
    """These operators of pandas never give way."""
    if is_pandas(a) and (type(b) is labelled.Labelled or overrides.any_traced([b])):
        if native is operator.matmul:
            return labelled.call(np.matmul, (a, b), {})
        if native.__name__.startswith("i") and type(a) is not labelled.Labelled:
            return labelled.call(native, (a, b), {})
    return NotImplemented


def _same_data(value: Any, copy: Any) -> bool:
    axes = zip(getattr(value, "axes", ()), getattr(copy, "axes", ()), strict=True)
    has_same_name = value.ndim > 1 or repr(getattr(value, "name", None)) == repr(getattr(copy, "name", None))
    return bool(value.equals(copy)) and has_same_name and all(a.identical(b) for a, b in axes)


def _guard(journal: Journal, value: Any) -> bool:
    """Its own attributes are caches and compiled blocks."""
    if not is_pandas(value) or not hasattr(value, "equals"):
        return False
    if (place := journal.places.get(id(value))) is not None:
        script = journal.script
        script.require(script.call(_same_data, place.variable, script.bind(value.copy())), place.label)
    return True


GUARDS["pandas"] = _guard
OPERATORS.append(_operate)

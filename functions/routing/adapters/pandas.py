"""pandas. Its operations are host calls, but `Labelled` takes a derivative through the commonest."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.functions.routing.containers import inspected
from tracer.functions.routing.operators import OPERATORS
from tracer.functions.routing.routing import ADAPTERS, usual_treatment
from tracer.functions.state.handing import GUARDS
from tracer.functions.state.journal import Journal
from tracer.interop import labelled, overrides
from tracer.interop.exchange import is_pandas
from tracer.ops.primitives.casts import asarray
from tracer.tensor import Tensor


def _operate(native: Any, a: Any, b: Any) -> Any:
    """These operators of pandas never give way."""
    if is_pandas(a) and (type(b) is labelled.Labelled or overrides.any_traced([b])):
        if native is operator.matmul:
            return labelled.call(np.matmul, (a, b), {})
        if native.__name__.startswith("i") and type(a) is not labelled.Labelled:
            return labelled.call(native, (a, b), {})
    return NotImplemented


def _as_labelled(kind: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
    """Traced numbers as a Series or a DataFrame, whose labels pandas makes from the other arguments."""
    values = asarray(data)
    if not values.ndim:
        return data
    shell = kind(np.zeros(values.shape, values.dtype), *inspected(args), **inspected(kwargs))
    dtype = shell.to_numpy().dtype
    is_kept = shell.shape[: values.ndim] == values.shape and shell.size == values.size and dtype.kind in "fc"
    return labelled.with_labels(shell, values.astype(dtype).reshape(shell.shape)) if is_kept else data


def _as_column(data: Any, index: Any) -> Any:
    return _as_labelled(sys.modules["pandas"].Series, np.broadcast_to(asarray(data), len(index)), index)


def _concat(concat: Any, /, objs: Any, *args: Any, **kwargs: Any) -> Any:
    return labelled.moved(concat, list(objs) if isinstance(objs, Iterator) else objs, *args, **kwargs)


def _construct(kind: Any, /, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    data = inspected(data)
    if _is_traced_array(data):
        if (made := _as_labelled(kind, data, *args, **kwargs)) is not data:
            return made
    elif type(data) is dict and kind is sys.modules["pandas"].DataFrame:
        # A bare column takes the rows' labels, which depend on the other columns.
        blank = {key: np.zeros(np.shape(x)) if _is_traced_array(x) else labelled.shell_of(x) for key, x in data.items()}
        index = kind(blank, *inspected(args), **inspected(kwargs)).index
        data = {key: _as_column(x, index) if _is_traced_array(x) else x for key, x in data.items()}
    return labelled.moved(kind, data, *args, **kwargs)


def _is_traced_array(data: Any) -> bool:
    parts = data if type(data) in (list, tuple) else [data]
    has_labels = any(is_pandas(x) or type(x) in (labelled.Labelled, dict, str) for x in parts)
    return type(data) in (Tensor, list, tuple) and not has_labels and overrides.any_traced([data])


def _arithmetic(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs:
        return labelled.call(labelled.ARITHMETIC[method.__name__], (method.__self__, *args), {})
    return usual_treatment(method).run(*args, **kwargs)


def _adapt(function: Any) -> Any:
    """The calls by which a derivative enters pandas' objects. Without one they are host calls like the rest."""
    pandas = sys.modules["pandas"]
    form: Any
    if function is pandas.Series or function is pandas.DataFrame:
        form = _construct
    elif function is pandas.concat:
        form = _concat
    elif type(getattr(function, "__self__", None)) in (pandas.Series, pandas.DataFrame):
        form = _arithmetic if function.__name__ in labelled.ARITHMETIC else None
    else:
        form = None
    return form and dataclasses.replace(usual_treatment(function), follow=lambda: functools.partial(form, function))


def _same_data(value: Any, copy: Any) -> bool:
    axes = zip(getattr(value, "axes", ()), getattr(copy, "axes", ()), strict=True)
    has_same_name = value.ndim > 1 or repr(getattr(value, "name", None)) == repr(getattr(copy, "name", None))
    return bool(value.equals(copy)) and has_same_name and all(a.identical(b) for a, b in axes)


def _same_time(value: Any, other: Any) -> bool:
    return value is other or (repr(value) == repr(other) and bool(value == other))


def _guard(journal: Journal, value: Any) -> bool:
    """Its own attributes are caches and compiled blocks."""
    is_time = type(value).__name__ in ("Timestamp", "Timedelta", "Period")
    if not is_time and not (is_pandas(value) and hasattr(value, "equals")):
        return False
    if (place := journal.places.get(id(value))) is not None:
        script, (same, copy) = journal.script, (_same_time, value) if is_time else (_same_data, value.copy())
        script.require(script.call(same, place.variable, script.bind(copy)), place.label)
    return True


ADAPTERS["pandas"], GUARDS["pandas"] = _adapt, _guard
labelled.LABELLED_HOOKS["inspected"] = inspected
OPERATORS.append(_operate)

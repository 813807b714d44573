"""Between SciPy's sparse matrices and what the traced forms take and give.

The user's code always holds SciPy's own objects, so `isinstance` and the index arrays need no imitation. Only their
`data` may be a tensor, as any attribute of any object may.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.functions.routing.adapters.scipy.sparse.drafts import Draft, draft_of
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import read, route
from tracer.functions.state.accesses import ATTRIBUTE
from tracer.functions.state.atoms import NUMBERS
from tracer.functions.state.hosts import Kind
from tracer.functions.state.scope import scopes
from tracer.handles.plain import adopt, arrays_in, call_on_values
from tracer.ops.primitives.casts import stacked_rows
from tracer.ops.scipy.sparse import IN_LISTS, AsMatrix, Sparse, is_sparse, static, with_data
from tracer.tensor import Tensor, detach, is_traced

_INDICES = {"coo": ("coords",), "dia": ("offsets",)}


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Arguments, with `convert` applied to all in them that is not a list, a tuple or a dict."""
    if type(value) is np.ndarray and value.dtype == object:  # a grid of blocks
        value = value.tolist()
    if type(value) is dict:
        return {name: mapped(convert, part) for name, part in scopes.get().contents(value).items()}
    if type(value) not in (list, tuple):
        return convert(value)
    parts = scopes.get().contents(value)
    if (rows := stacked_rows(parts)) is not None:  # a rolled loop has filled it
        return convert(rows)
    return parts if NUMBERS.issuperset(map(type, parts)) else type(value)(mapped(convert, part) for part in parts)


def local(value: Any) -> Any:
    """An argument as the running call sees it. A matrix from outside gives way to a twin, and is guarded."""
    scope = scopes.get()
    if not is_sparse(value) or not scope.is_outer(value):
        return scope.memory.live_array(value)
    if value.format in IN_LISTS:  # guarding each of its lists would take longer than converting it on every call
        twin = local(Callee(value.tocsr, value.tocsr, Kind.PURE)())
        return closed(Sparse(twin, twin.data, type(value), value.format))
    data, shape = read(value, "data"), static(read(value, "shape"))
    indices = [static(read(value, name)) for name in _INDICES.get(value.format, ("indices", "indptr"))]
    is_real = type(data) is np.ndarray
    twin = type(value)((data if is_real else np.zeros(data.shape, data.dtype), *indices), shape=shape)
    if value.format not in _INDICES and not twin.has_canonical_format:
        return with_data(twin, data.copy())  # SciPy would put the arrays in order where they are
    twin.data = data
    return twin


def holds_traced(matrix: Any) -> bool:
    if matrix.format in IN_LISTS:
        return draft_of(matrix) is not None
    return is_traced(scopes.get().memory.live_array(matrix.data))


def opened(matrix: Any) -> Sparse:
    if matrix.format not in IN_LISTS:
        return Sparse.like(matrix, lambda _: scopes.get().memory.live_array(matrix.data))
    draft = draft_of(matrix)
    found = Sparse.like(matrix, lambda x: x.data) if draft is None else Sparse.at(draft.positions, draft.pool)
    return found.holding(adopt(found.data))


def closed(result: Any) -> Any:
    """What SciPy would have given, for the result of a traced form."""
    if type(result) is tuple:
        return tuple(map(closed, result))
    if type(result) is AsMatrix:
        return route(np.asmatrix)(adopt(result.values))
    if type(result) is not Sparse:
        return adopt(np.array(result)) if type(result) is np.ndarray else result
    if result.format not in IN_LISTS:
        return holding(with_data(result.structure, None), _as_handle(result.data))
    if not is_traced(result.data):
        return result.real(detach(result.data))
    Draft(matrix := result.kind(result.shape, dtype=result.dtype), result)
    return matrix


def _as_handle(data: Any) -> Any:
    is_fresh = type(data) is np.ndarray and not scopes.get().is_outer(data)
    return adopt(np.array(data)) if is_fresh else data


def holding(matrix: Any, data: Any) -> Any:
    matrix.data = data
    scopes.get().touch(matrix, ATTRIBUTE, "data", data)
    return matrix


def before_change(matrix: Any) -> None:
    """A loop cannot be rolled if it changes the structure of a matrix that was made before it."""
    if (watcher := scopes.get().watcher) is not None:
        watcher.before_change(matrix)


def become(matrix: Any, new: Sparse) -> None:
    """Change a matrix in place."""
    before_change(matrix)
    if new.format in IN_LISTS:
        Draft(matrix, new)
        return
    made = with_data(new.structure, _as_handle(new.data))
    for flag in ("has_sorted_indices", "has_canonical_format"):  # so that no answer of the old matrix's is left
        getattr(made, flag, None)
    for name, part in vars(made).items():
        scopes.get().store(matrix, ATTRIBUTE, name, part)


def on_values(function: Any, args: Sequence[Any], kwargs: dict[str, Any], matrices: Sequence[Any]) -> Any:
    """Let SciPy itself work on matrices that hold nothing traced."""
    stored = [x for x in matrices if x.format not in IN_LISTS]
    sources = [*(x.data for x in stored), *arrays_in([*args, *kwargs.values()])]
    if (watcher := scopes.get().watcher) is not None:
        watcher.before_real_use(sources)
    with _with_real_data(stored, sources):
        result = call_on_values(function, args, kwargs, "")
    if is_sparse(result) and result.format not in IN_LISTS and all(result is not x for x in matrices):
        holding(result, _related(result.data, sources))
    return result


@contextlib.contextmanager
def _with_real_data(matrices: Sequence[Any], sources: Sequence[Any]) -> Iterator[None]:
    handled = [x for x in matrices if type(x.data) is Tensor]
    for matrix in handled:
        matrix.data = detach(matrix.data)
    try:
        yield
    finally:
        for matrix in handled:
            matrix.data = _related(matrix.data, sources)


def _related(data: Any, sources: Sequence[Any]) -> Any:
    """A handle on a matrix's entries, so that traced values can be written into them, or into an array that they are
    a view of. Without a journal that works for any array, and compiled code that is given the matrix needs a real one.
    """
    held = call_on_values(lambda *_: data, sources, {}, "")
    is_new = type(held) is Tensor and held._view is None and all(held is not x for x in sources)
    return data if is_new and not scopes.get().records else held

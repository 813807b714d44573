"""The functions and methods of sparse matrices: run by a traced form, by SciPy once, or by SciPy on each replay."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import Attrs, active, floor
from tracer.errors import TracerError
from tracer.functions.routing.adapters.scipy.sparse.drafts import Draft, draft_of
from tracer.functions.routing.adapters.scipy.sparse.matrices import (
    become,
    before_change,
    closed,
    holds_traced,
    local,
    mapped,
    on_values,
    opened,
)
from tracer.functions.routing.adapters.scipy.sparse.zeros import Kept, dropped, kept_by, left_in, note
from tracer.functions.routing.adapters.subclasses.instances import bare_of
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import call_on_real_arrays, usual_treatment
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.hosts import Handover, Kind
from tracer.functions.state.scope import scopes
from tracer.handles.subclassed import Subclassed, is_subclassed
from tracer.interop.naming import dotted_name
from tracer.interop.overrides import Unsupported
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.ops.primitives.sparse_factors import scipy_sparse
from tracer.ops.scipy.sparse import IN_LISTS, AsMatrix, Sparse, converted, is_sparse, static, with_dtype
from tracer.ops.scipy.sparse_methods import CHANGING, METHODS, positions_in
from tracer.tensor import Tensor, is_traced
from tracer.values.strictness import lenient

_PRODUCTS = frozenset({"dot", "__matmul__", "__rmatmul__", "__mul__", "__rmul__"})
_OF_TWO = _PRODUCTS | {"__add__", "__radd__", "__sub__", "__rsub__", "multiply", "maximum", "minimum"}
_FROM_DIAGONALS = ("diags", "diags_array", "spdiags")
_COMPACT = ("csr", "csc", "coo", "bsr")
"""The formats that hold a zero only if they are told to. The others drop theirs when they are converted."""


def on_host(function: Any, kind: Kind = Kind.PURE) -> Callee:
    """SciPy's own code, on real values, and again on each replay. It refuses a value with a derivative."""
    return Callee(function, functools.partial(call_on_real_arrays, function), kind)


class Arguments:
    """Those of one call, and what is among them."""

    def __init__(self, args: Any, kwargs: Attrs) -> None:
        self.matrices: list[Any] = []
        self.has_traced = self.has_strangers = False
        self.args, self.kwargs = mapped(self._note, (tuple(args), kwargs))
        self._opened: list[tuple[Sparse, Any]] = []

    def _note(self, given: Any) -> Any:
        if is_sparse(value := local(given)):
            self.matrices.append(value)
            self.has_traced |= holds_traced(value)
        elif type(value) is Tensor:
            self.has_traced |= is_traced(value)
        elif is_subclassed(value):
            self.has_traced |= is_traced(bare_of(value))
            self.has_strangers |= type(value) is Subclassed
        elif not (is_atom(value) or isinstance(value, np.ndarray | slice | type)):
            self.has_strangers = True
        return value

    def _open(self, value: Any) -> Any:
        if not is_sparse(value):
            return bare_of(value)
        self._opened.append((found := opened(value), value))
        return found

    @lenient
    def given_to(self, form: Callable[..., Any]) -> Any:
        args, kwargs = mapped(self._open, (self.args, self.kwargs))
        return form(*args, **kwargs)

    def is_first(self, result: Any) -> bool:
        """Whether a form has given back its first argument as it was."""
        return any(found is result and matrix is self.args[0] for found, matrix in self._opened[: len(self.args)])


def may_leave(*values: Any) -> bool:
    """Whether SciPy could be given these on each replay, with no derivative lost."""
    handed = Handover(scope := scopes.get(), None, values)
    return scope.records and floor.get() is None and not handed.has_derivative and handed.has_values()


def call(function: Any, form: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
    """A call that changes nothing. Without a form, traced values must be able to leave for SciPy."""
    if not active.get():
        return function(*args, **kwargs)
    given = Arguments(args, kwargs)
    if not (given.has_traced or given.has_strangers):
        result = on_values(function, given.args, given.kwargs, given.matrices)
        return args[0] if args and result is given.args[0] else result
    is_from_dense = isinstance(function, type) and bool(args) and not (is_sparse(args[0]) or isinstance(args[0], tuple))
    if form is None or not given.has_traced or (is_from_dense and may_leave(args)):
        return on_host(function)(*args, **kwargs)
    try:
        result = given.given_to(form)
    except Unsupported as refusal:
        if not may_leave(args, kwargs):
            raise
        refusal.withdraw()
        return on_host(function)(*args, **kwargs)
    if given.is_first(result):
        return args[0]
    if is_sparse(result := closed(result)):
        kept = kept_by(given.matrices)
        if kept is not Kept.ALL and result.format in _COMPACT and _drops_zeros(function, given.matrices):
            if (kept := left_in(result.data)) is Kept.SOME and may_leave(args, kwargs):
                return on_host(function)(*args, **kwargs)  # without a derivative there is no reason to keep them
        note(result, Kept.ALL if is_from_dense else kept)
    return result


def _drops_zeros(function: Any, matrices: list[Any]) -> bool:
    name = getattr(function, "__name__", "")
    is_of_two = len(matrices) > 1 and name in _OF_TWO
    return is_of_two or name in _FROM_DIAGONALS or any(x.format not in _COMPACT for x in matrices)


def call_method(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name == "__getitem__":
        args = static(mapped(local, args))
        if (draft := draft_of(matrix)) is not None:
            found = draft.positions[args[0]]
            return closed(Sparse.at(found, draft.pool) if is_sparse(found) else draft.pool.at(found))
    form = METHODS[name]
    is_of_entries = name == "power" or (name == "__pow__" and not scipy_sparse.isspmatrix(matrix))
    if is_of_entries and kept_by([matrix]) is not Kept.NONE:
        form = functools.partial(METHODS["power"], skips_zeros=True)
    if name in _PRODUCTS and scipy_sparse.isspmatrix(matrix) and args and isinstance(args[0], np.matrix):
        return call(getattr(type(matrix), name), lambda *given: AsMatrix(form(*given)), matrix, *args)
    return call(getattr(type(matrix), name), form, matrix, *args, **kwargs)


def without_derivative(value: Any) -> Any:
    """An argument for SciPy's own code, of a call that gives only indices or counts."""
    if not is_sparse(value := local(value)):
        return stop_gradient_op(value) if is_traced(value) else value
    if not holds_traced(value):
        return value
    found = opened(value)
    note(stopped := closed(found.holding(stop_gradient_op(found.data))), kept_by([value]))
    return as_scipy_would(stopped)


def as_scipy_would(value: Any) -> Any:
    """An argument without the zeros that SciPy would have dropped, which a graph algorithm would take for edges."""
    is_padded = is_sparse(value) and kept_by([value]) is not Kept.NONE
    return on_host(dropped)(value) if is_padded and not Handover(scopes.get(), None, value).has_derivative else value


def call_unknown(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One that has no traced form. SciPy's compiled code must not meet a matrix whose entries are a tensor."""
    owner = getattr(function, "__self__", None)
    matrices = list(filter(is_sparse, (owner, *args, *kwargs.values())))
    if matrices and active.get() and Handover(scopes.get(), None, matrices).has_derivative:
        name = f"{type(owner).__name__}.{function.__name__}" if is_sparse(owner) else dotted_name(function)
        raise TracerError(
            f"`{name}` has no traced form for a sparse matrix with a derivative.",
            "For a small matrix, use the dense counterpart on `.toarray()`. Or wrap the computation, from the entries "
            "to the result, in tracer.custom_vjp.",
        )
    result = usual_treatment(function)(*map(as_scipy_would, args), **{k: as_scipy_would(x) for k, x in kwargs.items()})
    if result is None and is_sparse(owner) and not (scope := scopes.get()).is_outer(owner):
        scope.hinder(f"`{function.__name__}` may change a sparse matrix that it has made")
    return result


def call_flat(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method that gives indices, counts or truth values, so that no derivative is lost in it."""
    return call(getattr(type(matrix), name), None, *mapped(without_derivative, (matrix, *args)), **kwargs)


def change(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method that changes the matrix in place."""
    scope, function = scopes.get(), getattr(type(matrix), name)
    if not active.get():
        return function(matrix, *args, **kwargs)
    if name == "__setitem__":
        args = static(mapped(local, args[0])), args[1]
    is_outer, is_listed = scope.is_outer(matrix), matrix.format in IN_LISTS
    values = Arguments(args, kwargs)
    if not (values.has_traced or holds_traced(matrix if is_listed else local(matrix))):
        if is_outer or values.has_strangers:
            return on_host(getattr(matrix, name), Kind.UNKNOWN)(*args, **kwargs)
        before_change(matrix)
        return on_values(function, (matrix, *values.args), values.kwargs, [matrix, *values.matrices])
    if is_listed:
        if is_outer:
            scope.hinder(f"it puts traced values into a `{type(matrix).__name__}` that was made outside it")
        result = values.given_to(functools.partial(_change_draft, name, matrix))
    else:
        before = opened(local(matrix))
        result = values.given_to(functools.partial(CHANGING[name], before))
        is_twins_own = is_outer and not getattr(before.structure, "has_canonical_format", True)
        if result is not NotImplemented and (result is not before or is_twins_own):
            become(matrix, result)
    if name == "eliminate_zeros":
        _after_elimination(matrix)
    note(matrix, kept_by(values.matrices))
    return result if result is NotImplemented else matrix if name.startswith("__i") else None


def _after_elimination(matrix: Any) -> None:
    if (kept := left_in(local(matrix).data)) is Kept.SOME and may_leave(matrix):
        become(matrix, opened(local(on_host(dropped)(matrix))))
    else:
        note(matrix, kept)


def _change_draft(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    before_change(matrix)
    if name.startswith("__i"):
        if name in CHANGING and type(args[0]) is Sparse:
            return NotImplemented
        new = METHODS[name.replace("__i", "__")](opened(matrix), *args)
        if type(new) is Sparse:
            become(matrix, with_dtype(converted(new, type(matrix), matrix.format), matrix.dtype))
            return None
        name, args = "__setitem__", ((slice(None),) * matrix.ndim, new.values if type(new) is AsMatrix else new)
    if (draft := draft_of(matrix)) is None:
        draft = Draft(matrix, opened(matrix))
    if name == "__setitem__":
        draft.positions[args[0]] = positions_in(draft.pool, args[1])
    elif name == "resize":
        raise Unsupported(f"a `{type(matrix).__name__}` with traced entries cannot be resized.", "Convert it to CSR.")
    else:
        _set_diagonal(draft, *args, **kwargs)
    return None


def _set_diagonal(draft: Draft, values: Any, k: Any = 0) -> None:
    draft.positions.setdiag(positions_in(draft.pool, values), static(k))

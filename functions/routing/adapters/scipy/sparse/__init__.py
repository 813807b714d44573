"""Sparse matrices, their solvers, and linear operators."""

from __future__ import annotations

import functools
import types
import warnings
from typing import Any

import numpy as np

from tracer.errors import TracerError, describe, user_source
from tracer.functions.routing.adapters.scipy.sparse import calls, solvers
from tracer.functions.routing.adapters.scipy.sparse.drafts import draft_of
from tracer.functions.routing.adapters.scipy.sparse.matrices import holds_traced, local, opened
from tracer.functions.routing.adapters.scipy.sparse.zeros import Kept, kept_by
from tracer.functions.routing.attributes import attribute, look_up
from tracer.functions.routing.routing import route
from tracer.functions.state.handing import VOUCHERS
from tracer.functions.state.libraries import class_attribute, module_of
from tracer.functions.state.purity import has_form, is_pure
from tracer.functions.state.scope import scopes
from tracer.handles.plain import adopt
from tracer.interop.overrides import override_for
from tracer.ops.primitives.krylov import METHODS as ITERATIVE
from tracer.ops.primitives.sparse_factors import sparse_linalg
from tracer.ops.scipy.sparse import IN_LISTS, INDEX_ARRAYS, is_sparse
from tracer.ops.scipy.sparse_methods import ATTRIBUTES, CHANGING, METHODS

_FLAT = frozenset("argmax argmin count_nonzero nonzero __eq__ __ne__ __lt__ __le__ __gt__ __ge__".split())
_OF_STRUCTURE = frozenset("check_format get_shape getformat getmaxprint getnnz".split())
_STORAGE = frozenset({"data", "row", "col", *INDEX_ARRAYS})
_CALLED_BY_NUMPY = {
    **{f"numpy.{name}": name for name in "sum mean max min transpose conjugate sqrt sin tanh log1p expm1".split()},
    "numpy.absolute": "__abs__",
    "numpy.negative": "__neg__",
}
_OF_OPERATORS = {"T": "transpose", "H": "adjoint"}


def _method(matrix: Any, name: str) -> Any:
    if name in CHANGING or (name in ("__iadd__", "__isub__") and matrix.format == "lil"):
        return functools.partial(calls.change, name, matrix)
    if name in METHODS or name in _FLAT:
        return functools.partial(calls.call_flat if name in _FLAT else calls.call_method, name, matrix)
    if name in _OF_STRUCTURE and not scopes.get().is_outer(matrix):
        return functools.partial(_of_structure, name, matrix)
    return None


def _of_structure(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name == "getnnz" and kept_by([matrix]) is Kept.ALL and holds_traced(matrix):
        return calls.call_flat(name, matrix, *args, **kwargs)
    found = opened(matrix)
    return adopt(getattr(found.real(np.ones(found.data.shape, found.dtype)), name)(*args, **kwargs))


def _attribute(matrix: Any, name: str) -> Any:
    if name in ATTRIBUTES and hasattr(type(matrix), name):
        return calls.call(functools.partial(_plain_attribute, name), ATTRIBUTES[name], matrix)
    if name in ("nnz", "size") or name in _STORAGE:
        if kept_by([matrix]) is Kept.ALL and holds_traced(matrix) and matrix.format not in IN_LISTS:
            count = np.count_nonzero(opened(matrix).data)
            if name not in _STORAGE:
                return int(count)
            if count != matrix.data.size:
                raise TracerError(
                    f"a sparse matrix made from a traced array keeps its zeros, so `.{name}` would not be SciPy's.",
                    "Build the matrix from `(values, (rows, columns))`, or use its methods and operators.",
                )
        elif kept_by([matrix]) is Kept.SOME and matrix.format not in IN_LISTS and holds_traced(matrix):
            _warn_of_zeros(name)
        elif name not in _STORAGE and (draft := draft_of(matrix)) is not None:
            return getattr(draft.positions, name)
    if name in ("dtype", "nnz", "size") and matrix.format not in IN_LISTS and scopes.get().has_stores(matrix):
        return getattr(local(matrix), name)
    return look_up(matrix, name)


def _warn_of_zeros(name: str) -> None:
    """Not a refusal, because most such code only scales or clears entries, and needs their derivatives."""
    message = describe(
        f"this sparse matrix keeps zeros that SciPy would have dropped, so `.{name}` counts more entries than SciPy's.",
        user_source(),
        remedy="That is harmless if entries are only scaled or cleared. Otherwise mask them with `.data != 0`.",
    )
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _plain_attribute(name: str, matrix: Any) -> Any:
    return getattr(matrix, name)


def _attribute_of_operator(operator: Any, name: str) -> Any:
    return route(attribute(operator, _OF_OPERATORS[name]))() if name in _OF_OPERATORS else look_up(operator, name)


def _with_operand(method: Any, other: Any) -> Any:
    return NotImplemented if solvers.is_operator(other) else method(other)


def special_method(owner: Any, name: str) -> Any:
    if name in _CALLED_BY_NUMPY:
        return _method(owner, _CALLED_BY_NUMPY[name]) if is_sparse(owner) else None
    if (found := class_attribute(type(owner).__mro__, name)) is None:
        return None
    if not is_sparse(owner):
        if not solvers.is_operator(owner):
            return None
        if name == "__getattribute__":
            return functools.partial(_attribute_of_operator, owner)
        is_followed = type(found) is types.FunctionType and name != "__repr__"
        return solvers.followed(types.MethodType(found, owner)) if is_followed else None
    if name == "__getattribute__":
        return functools.partial(_attribute, owner)
    if name == "__iter__" and owner.format != "dok":
        return lambda: (calls.call_method("__getitem__", owner, row) for row in range(attribute(owner, "shape")[0]))
    if (method := _method(owner, name)) is None and name in ("__iadd__", "__isub__"):
        return lambda _: NotImplemented
    return functools.partial(_with_operand, method) if name in ("__matmul__", "__mul__") else method


def adapt(function: Any) -> Any:
    module, name = module_of(function), getattr(function, "__name__", "")
    if not module.startswith("scipy.sparse"):
        return None
    owner = getattr(function, "__self__", None)
    if is_sparse(owner):
        return _method(owner, name) or functools.partial(calls.call_unknown, function)
    if module.startswith("scipy.sparse.linalg"):
        if type(owner) is sparse_linalg.SuperLU and name == "solve":
            return functools.partial(solvers.solve, owner)
        if module == sparse_linalg.LinearOperator.__module__:
            return solvers.followed(function)
    if name.startswith(("issparse", "isspmatrix", "is_pydata_spmatrix")):
        return function
    if not has_form(function):
        return (
            functools.partial(calls.call, function, None)
            if is_pure(function)
            else functools.partial(calls.call_unknown, function)
        )
    is_factorisation = name in ("splu", "spilu", "factorized")
    caller = solvers.iterate if name in ITERATIVE else solvers.factorise if is_factorisation else calls.call
    return functools.partial(caller, function, override_for(function).form)  # type: ignore[union-attr]


VOUCHERS["scipy.sparse"] = lambda f: is_sparse(getattr(f, "__self__", None)) and f.__name__ in METHODS

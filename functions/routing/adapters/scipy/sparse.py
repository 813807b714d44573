"""Sparse matrices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tracer.functions.routing.calls import Callee
from tracer.functions.routing.operators import OPERATORS
from tracer.functions.routing.routing import call_on_real_arrays, usual_treatment
from tracer.functions.state.handing import VOUCHERS
from tracer.functions.state.hosts import Kind
from tracer.functions.state.libraries import module_of
from tracer.ops.scipy.sparse import is_sparse_matrix, sparse_product
from tracer.tensor import is_traced


def _of_one_argument(function: Any) -> Callable[[Any], Any] | None:
    owner = getattr(function, "__self__", None)
    if is_sparse_matrix(owner) and function.__name__ == "dot":
        return lambda x: sparse_product(owner, x) if is_traced(x) and x.shape else None
    return None


def _call_object(function: Any, form: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = form(*args) if len(args) == 1 and not kwargs else None
    return call_on_real_arrays(function, *args, **kwargs) if result is None else result


def adapt(function: Any) -> Any:
    if (form := _of_one_argument(function)) is None:
        return usual_treatment(function) if module_of(function).startswith("scipy.sparse") else None
    return Callee(
        function, functools.partial(_call_object, function, form), Kind.PURE, takes_tensors=True, knows_objects=True
    )


def _operate(native: Any, a: Any, b: Any) -> Any:
    sparse, dense = (a, b) if is_traced(b) else (b, a)
    if not (is_traced(dense) and dense.shape and is_sparse_matrix(sparse)):
        return NotImplemented
    is_product = native in (operator.matmul, operator.imatmul)
    is_product |= native in (operator.mul, operator.imul) and hasattr(sparse, "getrow")  # the older kind's `*`
    return sparse_product(a, b) if is_product else NotImplemented


VOUCHERS["scipy.sparse"] = lambda f: _of_one_argument(f) is not None
OPERATORS.append(_operate)

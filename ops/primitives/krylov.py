"""SciPy's iterative solvers as one op.

Its operands are the right-hand side, the start, those of the matrix, and those of the preconditioner. A matrix is
either sparse, with the three operands of `sparse.py`, or a graph from a vector and its operands to their product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.engines import executable
from tracer.graph import Graph
from tracer.ops.primitives import primitive
from tracer.ops.primitives.sparse import check_matrix
from tracer.ops.primitives.sparse_factors import Settings, scipy_sparse, sparse_linalg
from tracer.ops.primitives.subgraphs import any_may_raise
from tracer.spec import Array, Shaped, Spec

METHODS = ("bicg", "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "qmr", "tfqmr")

_LOOSEST = 1e-5  # SciPy's default `rtol`


def split_operands(operands: Sequence[Any], matrix: Graph | None) -> tuple[Sequence[Any], Sequence[Any]]:
    """Those of the matrix, and those of the preconditioner."""
    count = 3 if matrix is None else len(matrix.parameters) - 1
    return operands[:count], operands[count:]


def _operator(graph: Graph | None, operands: Sequence[Array], b: Array) -> Any:
    shape = (len(b), len(b))
    if graph is None:
        return scipy_sparse.csr_array((operands[0], tuple(operands[1:])), shape=shape)
    run = executable(graph, "graph")
    return sparse_linalg.LinearOperator(
        shape, lambda v: np.array(run(np.asarray(v, b.dtype).ravel(), *operands)[0]), dtype=b.dtype
    )


def _to_tolerance(method: str, a: Any, b: Array, options: dict[str, Any]) -> tuple[Array, int]:
    """A solve for a derivative. Its scale has nothing to do with the user's, so only a relative tolerance applies."""
    epsilon, scale = np.finfo(b.dtype).eps, np.max(abs(b), initial=0)
    if not scale:
        return np.zeros_like(b), 0
    rtol = max(min(options.get("rtol", _LOOSEST) or epsilon**0.75, _LOOSEST), 4 * epsilon)
    preconditioner = {"M": options["M"]} if "M" in options else {}
    options = {name: x for name, x in options.items() if name not in ("atol", "callback_type")} | {"rtol": rtol}
    options["maxiter"] = max(options.get("maxiter", 0), 10 * len(b))
    # A method may break down, or stop by a measure of its own, on a right-hand side that it was not chosen for.
    for name, given in ((method, options), ("lgmres", {"rtol": rtol, **preconditioner})) if np.isfinite(scale) else ():
        with np.errstate(all="ignore"):
            x, _ = getattr(sparse_linalg, name)(a, b / scale, **given)
            if np.linalg.norm(a @ x - b / scale) <= max(10 * rtol, epsilon**0.5) * np.linalg.norm(b / scale):
                return x * scale, 0
    return np.full_like(b, np.nan), 1


def iterate_on_values(
    b: Array,
    start: Array,
    *operands: Array,
    method: str,
    settings: Settings,
    matrix: Graph | None,
    preconditioner: Graph | None,
    for_derivative: bool,
    **more: Any,
) -> tuple[Array, Array]:
    of_matrix, of_preconditioner = split_operands(operands, matrix)
    a, options = _operator(matrix, of_matrix, b), dict(settings)
    if preconditioner is not None:
        options["M"] = _operator(preconditioner, of_preconditioner, b)
    if for_derivative:
        x, info = _to_tolerance(method, a, b, options)
    else:
        x, info = getattr(sparse_linalg, method)(a, np.array(b), start, **options, **more)
    return np.asarray(x, b.dtype), np.int64(info)


def _infer(
    b: Shaped, start: Shaped, *operands: Shaped, method: str, matrix: Any, preconditioner: Any, **_: Any
) -> tuple[Spec, Spec]:
    if method not in METHODS or b.ndim != 1 or b.dtype.char not in "fdFD" or start.spec != b.spec:
        raise ValueError(f"there is no iterative solver {method!r} for a right-hand side {b} and a start {start}")
    for graph, given in zip((matrix, preconditioner), split_operands(operands, matrix), strict=True):
        if graph is not None and [x.spec for x in (*graph.parameters, *graph.results)] != [
            x.spec for x in (b, *given, b)
        ]:
            raise ValueError("a linear operator does not fit its operands")
    if matrix is None:
        check_matrix(*operands[:3])
    return b.spec, Spec((), np.int64)


krylov_op = primitive("krylov", iterate_on_values, infer=_infer, multiple=True, raises=any_may_raise, fresh=True)
"""The solution and SciPy's `info`. With `for_derivative`, a solve that does not converge gives NaN."""

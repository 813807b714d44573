"""Gradients of sparse products and solves. That of a solve is another solve, with the same factors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.errors import TracerError
from tracer.grads.families import FLAT, Gradient, Multilinear, Parents
from tracer.grads.registry import define
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.sparse import sampled_product, sparse_product, sparse_solve_op
from tracer.spec import Array


def _refuse_incomplete(attrs: Attrs) -> None:
    if dict(attrs["settings"]).get("incomplete"):
        raise TracerError(
            "the factors of `scipy.sparse.linalg.spilu` have no derivative in the matrix's entries.",
            "Use them as the preconditioner `M` of an iterative solver, or use `splu`.",
        )


def _for_entries(g: Array, x: Array, entries: Array, _b: Array, rows: Array, columns: Array) -> None:
    """What the cotangent of the entries reads."""


def _for_right_side(g: Array, _x: Array, entries: Array, _b: Array, rows: Array, columns: Array) -> None:
    """What that of the right-hand side reads. Steps with a constant matrix keep no solutions."""


class _Solve(Gradient):
    def apply(self, g: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        entries, _, *pattern = inputs
        adjoint = {**attrs, "transposed": not attrs["transposed"], "warns": False}
        pulled = sparse_solve_op(entries, cast(g, entries.dtype), *pattern, **adjoint)

        def for_entries() -> Array:
            _refuse_incomplete(attrs)
            rows, columns = pattern[::-1] if attrs["transposed"] else pattern
            return sampled_product(-pulled, out, rows, columns)

        return [pulled if position else for_entries() for position, _ in parents]


def _tangent(tangents: Sequence[Array], x: Array, entries: Array, _b: Array, *pattern: Array, **attrs: Any) -> Array:
    change, residual = tangents[:2]
    if change is not None:
        _refuse_incomplete(attrs)
        rows, columns = pattern[::-1] if attrs["transposed"] else pattern
        moved = sparse_product(change, rows, columns, x, len(x))
        residual = -moved if residual is None else residual - moved
    return sparse_solve_op(entries, residual, *pattern, **{**attrs, "warns": False})


define("sparse_solve", _Solve(_for_entries, _for_right_side, jvp=_tangent))
define("sparse_factorise", FLAT)
define(
    "sparse_matmul",
    Multilinear(
        lambda g, _out, _entries, x, rows, columns, *, length: sampled_product(g, x, rows, columns),
        lambda g, _out, entries, _x, rows, columns, *, length: sparse_product(entries, columns, rows, g, _x.shape[0]),
    ),
)
define(
    "sampled_matmul",
    Multilinear(
        lambda g, _out, _a, b, rows, columns: sparse_product(g, rows, columns, b, _a.shape[0]),
        lambda g, _out, a, _b, rows, columns: sparse_product(g, columns, rows, a, _b.shape[0]),
    ),
)

"""The gradient of an iterative solve comes from `A @ x = b`, not from the iterations: it solves with the transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.subgraphs import pull_back_through, pull_through
from tracer.graph import Graph
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.krylov import krylov_op, split_operands
from tracer.ops.primitives.shapes import zeros_for
from tracer.ops.primitives.sparse import sparse_product
from tracer.ops.primitives.subgraphs import derive, run
from tracer.spec import Array


def _transposed(graph: Graph) -> Graph:
    def product(v: Array, *operands: Array) -> Array:
        (pulled,) = pull_through(graph, [zeros_for(v), *operands], [v], {0: False})
        return zeros_for(v) if pulled is None else dense(pulled, v)

    return derive(graph, "transposed", product, tuple(value.spec for value in graph.parameters))


def _reads_all(g: Any, out: Any, *inputs: Array, **attrs: Any) -> None:
    """The rule reads the solution and every input."""


class _Krylov(Gradient):
    def apply(self, g: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        (x, info), matrix = out, attrs["matrix"]
        of_matrix, others = split_operands(inputs[2:], matrix)
        swapped = of_matrix if matrix is not None else (of_matrix[0], of_matrix[2], of_matrix[1])
        graphs = {name: _transposed(attrs[name]) for name in ("matrix", "preconditioner") if attrs[name] is not None}
        # Without convergence the equation does not hold, and there is no derivative to give.
        seed = cast(g[0], x.dtype) * cast(np.where(info == 0, 1.0, np.nan), x.dtype)
        pulled, _ = krylov_op(seed, zeros_for(x), *swapped, *others, **{**attrs, **graphs, "for_derivative": True})

        def product(*operands: Array) -> list[Array]:
            if matrix is None:
                return [sparse_product(operands[0], operands[1], operands[2], x, len(x))]
            return run(matrix, [x, *operands])

        wanted = {i - 2: False for i, _ in parents if 2 <= i < 2 + len(of_matrix)}
        found = dict(zip(wanted, pull_back_through(product, of_matrix, [-pulled], wanted), strict=True))
        return [pulled if i == 0 else found.get(i - 2) for i, _ in parents]


define("krylov", _Krylov(joint=_reads_all))

"""The derivative of an integral over a spline, or anything else that looks its variable up in a table.

It jumps at every entry, in every coefficient, where an adaptive rule would need dozens of halvings for each. So the
range is cut at the entries, and all the pieces are summed at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tracer.context import Attrs
from tracer.grads.rules.solvers.solutions import graph_from, joined
from tracer.graph import Graph
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.control.bodies import values_reached
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import broadcast, flattened, reshape
from tracer.ops.primitives.solvers.quadrature import HALVINGS
from tracer.ops.primitives.sorting import searchsorted_op
from tracer.ops.primitives.subgraphs import run
from tracer.ops.rewrites.solvers.kronrod import TOLERANCE, gauss_kronrod
from tracer.passes.dead_code import remove_dead_code
from tracer.spec import Array

Total = Callable[[Array, Array, Sequence[Array]], Array]
"""From nodes, their weights and an integrand's captures to the weighted sum of its values."""

_EVEN_PIECES = 32
_MARGIN = 2.0**-40  # of the range, since an integrand need not be defined at its limits
_MOST_VALUES = 2**24


def weighted_sum(integrand: Graph, nodes: Array, weights: Array, captures: Sequence[Array]) -> Array:
    (heights,) = map_flat(lambda x: run(integrand, [x, *captures]), [nodes], [True])
    return np.tensordot(weights, cast(heights, float), 1)


def _lookups(integrand: Graph) -> list[Graph]:
    """For each search for one number in a fixed table, the graph of the table and the number."""
    moving = values_reached(integrand, [i == 0 for i in range(len(integrand.parameters))])
    searches = dict.fromkeys(node.inputs for node in integrand.nodes if node.op is searchsorted_op)
    return [
        remove_dead_code(integrand.replace(results=(table, key)), keeps_errors=False)
        for table, key in searches
        if key in moving and table not in moving and key.size == 1 and table.size and key.dtype.kind == "f"
    ]


def _entries(lookup: Graph, low: Array, high: Array, captures: Sequence[Array]) -> Array:
    """A point between these two at which each entry of the table is looked up, or else their middle."""
    (table, first), (_, last) = (run(lookup, [x, *captures]) for x in (low, high))
    table, first, last = flattened(table), reshape(first, ()), reshape(last, ())

    def halve(ends: tuple[Array, Array], _: Array) -> tuple[tuple[Array, Array], Array]:
        middle = (ends[0] + ends[1]) / 2
        (keys,) = map_flat(lambda x: run(lookup, [x, *captures])[1:], [middle], [True])
        is_early = (flattened(keys) < table) == (first < table)
        return (select(is_early, middle, ends[0]), select(is_early, ends[1], middle)), np.True_

    _, found = loop(halve, (broadcast(low, table.shape), broadcast(high, table.shape)), HALVINGS, HALVINGS)
    return select((first < table) != (last < table), found, (low + high) / 2)


def by_pieces(
    integrand: Graph, limits: Sequence[Array], captures: Sequence[Array], options: Attrs, total: Total, width: int
) -> Attrs:
    """More arguments for the solver: `points` to cut at, and an `estimate` that is NaN unless it is good enough.

    `total` holds `width` numbers for each node.
    """
    if "weight" in options or not (lookups := integrand.derived("lookups", lambda: _lookups(integrand))):
        return {}
    nodes, kronrod, gauss = gauss_kronrod(10)

    def estimate(limits: Sequence[Array], captures: Sequence[Array]) -> list[Array]:
        a, b, given = limits
        is_finite = np.isfinite(a) & np.isfinite(b)
        inside = select(np.isfinite(a), a + np.sign(b), select(np.isfinite(b), b + np.sign(a), 0.0))
        low, high = (select(is_finite, end(a, b), inside) for end in (np.minimum, np.maximum))
        margin = _MARGIN * (high - low)
        found = [_entries(lookup, low + margin, high - margin, captures) for lookup in lookups]
        points = joined([*found, low + (high - low) * (np.arange(1, _EVEN_PIECES) / _EVEN_PIECES), given])
        if (points.size + 1) * nodes.size * width > _MOST_VALUES:
            return [points]
        cuts = np.sort(joined([low, select((low < points) & (points < high), points, (low + high) / 2), high]))
        halves = np.diff(cuts)[:, None] / 2
        places = flattened(cuts[:-1, None] + halves * (1 + nodes))
        fine, coarse = (total(places, flattened(halves * weights), captures) for weights in (kronrod, gauss))
        bound = np.maximum(options.get("epsabs", TOLERANCE), options.get("epsrel", TOLERANCE) * abs(fine))
        is_good = np.all(abs(fine - coarse) <= bound + 50 * np.finfo(float).eps * np.max(abs(fine), initial=0))
        return [points, select(is_finite & is_good, np.sign(b - a) * fine, np.nan)]

    graph = graph_from(integrand, ("pieces", *options.items()), estimate, limits, captures)
    found = run(graph, list(map(stop_gradient_op, (*limits, *captures))))
    return dict(zip(("points", "estimate"), found, strict=False))

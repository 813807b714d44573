"""Derivatives of integrals and ODEs over a spline, or anything else that looks their variable up in a table.

The integrand jumps at every entry, where an adaptive rule would need dozens of halvings for each. So the
range is cut at the entries, and all the pieces are summed at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.grads.rules.solvers.solutions import graph_from, joined
from tracer.graph import Graph, Node
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.control.bodies import values_reached
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import ARRAY, gathered, getitem_op
from tracer.ops.primitives.shapes import broadcast, flattened
from tracer.ops.primitives.solvers.quadrature import HALVINGS
from tracer.ops.primitives.subgraphs import run
from tracer.ops.rewrites.solvers.kronrod import TOLERANCE, gauss_kronrod
from tracer.passes.dead_code import remove_dead_code
from tracer.spec import Array

Total = Callable[[Array, Array, Sequence[Array]], Array]
"""From nodes, their weights and an integrand's captures to the weighted sum of its values."""

_EVEN_PIECES = 32
_MARGIN = 2.0**-40  # of the range, since an integrand need not be defined at its limits
_MOST_VALUES = 2**24
_STEPS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "searchsorted": lambda _, table, x: (table, x),
    **dict.fromkeys(("floor", "ceil", "trunc", "int", "astype"), lambda n, x: (np.arange(n + 1.0), x)),
    "rint": lambda n, x: (np.arange(n) + 0.5, x),
    "floor_divide": lambda n, x, divisor: (np.arange(n + 1.0), x / divisor),
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal"), lambda _, a, b: (np.zeros(1), a - b)),
}
"""From the length of the longest table, and an op's operands, to the entries at which it steps and its key."""


def weighted_sum(integrand: Graph, nodes: Array, weights: Array, captures: Sequence[Array]) -> Array:
    (heights,) = map_flat(lambda x: run(integrand, [x, *captures]), [nodes], [True])
    return np.tensordot(weights, cast(heights, float), 1)


class _Site(NamedTuple):
    node: Node
    moves: list[bool]
    """For each operand, whether it depends on the variable."""
    stages: tuple[Graph, ...]
    """Run in turn, they give its operands. Each but the last gives those of a `cond`."""

    def operands(self, args: Sequence[Array]) -> Sequence[Array]:
        for stage in self.stages[:-1]:
            args = run(stage, args)[1:]
        return run(self.stages[-1], args)


def _sites(graph: Graph, variable: Sequence[bool], unknown: Sequence[bool]) -> Iterator[_Site]:
    """The reads of tables and the decisions that depend on the flagged variable, and on nothing that is unknown."""
    moving, hidden = values_reached(graph, variable), values_reached(graph, unknown)
    for node in graph.nodes:
        moves, hides = ([x in group for x in node.inputs] for group in (moving, hidden))
        if not any(moves) or node.op.name not in (*_STEPS, "getitem", "cond"):
            continue
        operands = remove_dead_code(graph.replace(results=node.inputs), keeps_errors=False)
        if node.op.name != "cond" and not any(hides):
            yield _Site(node, moves, (operands,))
        for arm in node.subgraphs:
            for site in _sites(arm, moves[1:], hides[1:]):
                # They are run where the arm is not taken, too.
                if site.node.op.name == "getitem" or not any(x.may_raise for stage in site.stages for x in stage.nodes):
                    yield site._replace(stages=(operands, *site.stages))


def _is_step(site: _Site) -> bool:
    name, inputs = site.node.op.name, site.node.inputs
    if name == "searchsorted":
        return not site.moves[0] and inputs[1].size == 1 and inputs[1].dtype.kind == "f"
    is_number = all(x.size == 1 and x.dtype.kind != "c" for x in inputs) and any(x.dtype.kind == "f" for x in inputs)
    return name in _STEPS and is_number and (name != "astype" or site.node.outputs[0].dtype.kind in "iu")


class Tables:
    """Where a callback moves from one entry of a table to the next, as its first argument goes on."""

    def __init__(self, graph: Graph, unknown: int) -> None:
        places = range(len(graph.parameters))
        sites = list(_sites(graph, [i == 0 for i in places], [0 < i <= unknown for i in places]))
        self.reads = [site for site in sites if site.node.op.name == "getitem" and any(site.moves[1:])]
        self._longest = max((n for site in self.reads for n in site.node.inputs[0].shape), default=0)
        self._steps = list(filter(_is_step, sites)) if self.reads else []

    @staticmethod
    def of(graph: Graph, unknown: int = 0) -> Tables | None:
        """`None` if it reads none. So many arguments after the first have no fixed value."""
        found: Tables = graph.derived(("tables", unknown), lambda: Tables(graph, unknown))
        return found if found._steps else None

    def _lookups(self, args: Sequence[Array]) -> tuple[list[Array], Array]:
        """Some tables, and a key for each. Something changes whenever a key passes an entry of its table."""
        with np.errstate(all="ignore"):
            operands = ([cast(x, float) for x in site.operands(args)] for site in self._steps)
            pairs = [_STEPS[x.node.op.name](self._longest, *xs) for x, xs in zip(self._steps, operands, strict=True)]
        return [table for table, _ in pairs], joined([key for _, key in pairs])

    def cuts(self, low: Array, high: Array, rest: Sequence[Array]) -> Array:
        """For each entry, a point between these two at which it is passed, or else their middle. They are only hints:
        a key that turns back passes an entry more than once."""
        low, high = low + _MARGIN * (high - low), high - _MARGIN * (high - low)
        (tables, first), (_, last) = (self._lookups([x, *rest]) for x in (low, high))
        entries, owners = joined(tables), np.repeat(np.arange(len(tables)), [table.size for table in tables])
        starts_below, ends_below = (gathered(keys, owners) < entries for keys in (first, last))

        def halve(ends: tuple[Array, Array], _: Array) -> tuple[tuple[Array, Array], Array]:
            middle = (ends[0] + ends[1]) / 2
            (keys,) = map_flat(lambda x: [self._lookups([x, *rest])[1]], [middle], [True])
            is_early = (getitem_op(keys, np.arange(owners.size), owners, index=(ARRAY,) * 2) < entries) == starts_below
            return (select(is_early, middle, ends[0]), select(is_early, ends[1], middle)), np.True_

        _, found = loop(halve, (broadcast(low, owners.shape), broadcast(high, owners.shape)), HALVINGS, HALVINGS)
        return select(starts_below != ends_below, found, (low + high) / 2)


def by_pieces(
    integrand: Graph, limits: Sequence[Array], captures: Sequence[Array], options: Attrs, total: Total, width: int
) -> Attrs:
    """More arguments for the solver: `points` to cut at, and an `estimate` that is NaN unless it is good enough.

    `total` holds `width` numbers for each node.
    """
    if "weight" in options or (tables := Tables.of(integrand)) is None:
        return {}
    nodes, kronrod, gauss = gauss_kronrod(10)

    def estimate(limits: Sequence[Array], captures: Sequence[Array]) -> list[Array]:
        a, b, given = limits
        is_finite = np.isfinite(a) & np.isfinite(b)
        inside = select(np.isfinite(a), a + np.sign(b), select(np.isfinite(b), b + np.sign(a), 0.0))
        low, high = (select(is_finite, end(a, b), inside) for end in (np.minimum, np.maximum))
        even = low + (high - low) * (np.arange(1, _EVEN_PIECES) / _EVEN_PIECES)
        points = joined([tables.cuts(low, high, captures), even, given])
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

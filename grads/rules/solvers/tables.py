"""Derivatives of integrals and ODEs over a spline, or any other table of parameters that their variable reads.

What is integrated then jumps at every entry, where an adaptive rule would need dozens of halvings for each. So the
range is cut at the entries, and all the pieces are summed at once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.grads.rules.solvers.solutions import joined
from tracer.graph import Graph, Node
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.control.bodies import values_reached
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import ARRAY, gathered, getitem_op
from tracer.ops.primitives.shapes import broadcast, filled, flattened
from tracer.ops.primitives.solvers.quadrature import HALVINGS, SLIVER
from tracer.ops.primitives.subgraphs import run
from tracer.ops.rewrites.solvers.kronrod import TOLERANCE, gauss_kronrod
from tracer.passes.dead_code import remove_dead_code
from tracer.spec import Array, Shape
from tracer.values.sizes import at_most

Total = Callable[[Array, Array, Sequence[Array]], Array]
"""From nodes, their weights and an integrand's captures to the weighted sum of its values."""

MOST_VALUES = 2**23  # in one array, for all the nodes that are evaluated at once
_EVEN_PIECES = 32
_ROUNDING = 2.0**-48
_DECISIONS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "searchsorted": lambda _, table, x: (table, x),
    **dict.fromkeys(("floor", "ceil", "trunc", "int", "astype"), lambda n, x: (np.arange(n + 1.0), x)),
    "rint": lambda n, x: (np.arange(n) + 0.5, x),
    "floor_divide": lambda n, x, divisor: (np.arange(n + 1.0), x / divisor),
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal"), lambda _, a, b: (np.zeros(1), a - b)),
}
"""From the length of the longest table, and an op's operands, to some entries and a key. The op's result changes
whenever the key passes one of the entries."""


class _Sources(NamedTuple):
    """For each of some values, what it depends on."""

    variable: Sequence[bool]
    state: Sequence[bool]
    parameter: Sequence[bool]


class _Site(NamedTuple):
    node: Node
    sources: _Sources
    around: tuple[tuple[Graph, Node], ...]
    """Each `cond` that it lies in and then the node itself, with the graphs that hold them."""

    def stages(self) -> list[Graph]:
        """For each of those, the graph of its operands."""
        return [remove_dead_code(graph.replace(results=node.inputs), keeps_errors=False) for graph, node in self.around]


def _sites(graph: Graph, given: _Sources) -> Iterator[_Site]:
    """The nodes that depend on the variable or the state, in branches too."""
    reached = [values_reached(graph, flags) for flags in given]
    for node in graph.nodes:
        sources = _Sources(*([x in group for x in node.inputs] for group in reached))
        if any(sources.variable) or any(sources.state):
            yield _Site(node, sources, ((graph, node),))
            for arm in node.subgraphs if node.op.name == "cond" else ():
                for site in _sites(arm, _Sources(*(flags[1:] for flags in sources))):
                    yield site._replace(around=((graph, node), *site.around))


def _reads_parameters(site: _Site) -> bool:
    variable, state, parameter = site.sources
    return site.node.op.name == "getitem" and parameter[0] and any(variable[1:]) and not any(state)


def _decides(site: _Site) -> bool:
    name, inputs = site.node.op.name, site.node.inputs
    if name not in _DECISIONS or any(site.sources.state) or (name == "searchsorted" and site.sources.variable[0]):
        return False
    keys = inputs[1:] if name == "searchsorted" else inputs
    if any(x.size != 1 or x.dtype.kind == "c" for x in keys) or all(x.dtype.kind != "f" for x in keys):
        return False
    # A key is computed where its branch is not taken, too.
    may_raise = any(node.may_raise for stage in site.stages()[1:] for node in stage.nodes)
    return not may_raise and (name != "astype" or site.node.outputs[0].dtype.kind in "iu")


class Tables:
    """Where a callback moves from one entry of a table to the next, as its first argument goes on."""

    def __init__(self, graph: Graph, parameters: Collection[int], state: Collection[int]) -> None:
        places = range(len(graph.parameters))
        sites = list(_sites(graph, _Sources(*([i in group for i in places] for group in ([0], state, parameters)))))
        self._longest = max(
            (n for site in filter(_reads_parameters, sites) for n in site.node.inputs[0].shape), default=0
        )
        self._decisions = [(x.node.op.name, x.stages()) for x in sites if self._longest and _decides(x)]
        self._arguments = len(places)
        self.width = max((at_most(value.size) for site in sites for value in site.node.outputs), default=1)
        """The most numbers that any op gives for one node."""

    @staticmethod
    def of(graph: Graph, parameters: Collection[int], state: Collection[int] = ()) -> Tables | None:
        """`None` unless it reads one that depends on the arguments at the positions of the `parameters`."""
        found: Tables = graph.derived(("tables", *parameters, None, *state), lambda: Tables(graph, parameters, state))
        return found if found._decisions else None

    def _keys(self, x: Array, rest: Sequence[Array]) -> tuple[list[Array], Array]:
        """The entries of each decision, and all their keys."""
        pairs = []
        with np.errstate(all="ignore"):
            for name, stages in self._decisions:
                args = [x, *rest][: self._arguments]
                for stage in stages[:-1]:
                    args = run(stage, args)[1:]
                pairs.append(_DECISIONS[name](self._longest, *(cast(arg, float) for arg in run(stages[-1], args))))
        return [entries for entries, _ in pairs], joined([key for _, key in pairs])

    def cuts(self, low: Array, high: Array, rest: Sequence[Array]) -> Array:
        """For each entry, a point between these two at which it is passed, or else `low`. They are only hints, since
        a key that turns back passes an entry more than once."""
        # The callback need not be defined at the limits, nor at the round numbers that even margins would lead to.
        step = _ROUNDING * np.maximum(abs(low), abs(high))
        margin = np.minimum(SLIVER * (high - low) + step, (high - low) / 4)
        start, end = low + margin, high - 0.618 * margin
        (tables, first), (_, last) = self._keys(start, rest), self._keys(end, rest)
        entries, owners = joined(tables), np.repeat(np.arange(len(tables)), [table.size for table in tables])
        first, last = gathered(first, owners), gathered(last, owners)
        is_passed = (first < entries) != (last < entries)
        with np.errstate(all="ignore"):
            guess = start + (end - start) * ((entries - first) / (last - first))

        def narrowed(ends: tuple[Array, Array], trip: Array) -> tuple[tuple[Array, Array], Array]:
            """The first two trips try each side of the guess, which settles a key that is linear."""
            tried = guess + select(np.equal(trip, 0), -step, step)
            tried = select(np.less(trip, 2) & (ends[0] < tried) & (tried < ends[1]), tried, (ends[0] + ends[1]) / 2)
            (keys,) = map_flat(lambda x: [self._keys(x, rest)[1]], [tried], [True])
            keys = getitem_op(keys, np.arange(owners.size), owners, index=(ARRAY,) * 2)
            is_early = is_passed & ((keys < entries) == (first < entries))
            ends = select(is_early, tried, ends[0]), select(is_early | ~is_passed, ends[1], tried)
            return ends, np.not_equal(trip, 1) | np.any(is_passed & (ends[1] - ends[0] > 3 * step))

        ends = loop(narrowed, (broadcast(start, owners.shape), broadcast(end, owners.shape)), HALVINGS, HALVINGS)
        return select(is_passed, (ends[0] + ends[1]) / 2, low)


def weighted_sum(integrand: Graph, nodes: Array, weights: Array, captures: Sequence[Array]) -> Array:
    (heights,) = map_flat(lambda x: run(integrand, [x, *captures]), [nodes], [True])
    return np.tensordot(weights, cast(heights, float), 1)


def by_pieces(
    tables: Tables, total: Total, size: int, options: Attrs, limits: Sequence[Array], captures: Sequence[Array]
) -> list[Array]:
    """The cuts, and an estimate of an integral of `size` numbers. That is NaN unless it is good enough."""
    (a, b, points), (nodes, kronrod, gauss) = limits, gauss_kronrod(10)
    low, high, nothing = np.minimum(a, b), np.maximum(a, b), filled((size,), np.nan, float)
    shapes: list[Shape] = []  # the branch that is traced first tells the other

    def estimated() -> list[Array]:
        even = low + (high - low) * (np.arange(_EVEN_PIECES) / _EVEN_PIECES)
        cuts = joined([tables.cuts(low, high, captures), even])
        shapes.append(cuts.shape)
        if (cuts.size + points.size) * nodes.size * tables.width > MOST_VALUES:
            return [cuts, nothing]
        ends = np.sort(joined([cuts, np.clip(points, low, high), high]))
        widths = np.diff(ends)
        places = ends[:-1, None] + widths[:, None] * (1 + nodes) / 2
        # The nodes of a sliver could fall on a singularity, so it borrows others and gets no weight.
        counts = (widths > SLIVER * abs(ends[1:]))[:, None]
        places = flattened(select(counts, places, gathered(places, np.argmax(widths))))
        fine, coarse = (total(places, flattened(counts * widths[:, None] * x / 2), captures) for x in (kronrod, gauss))
        bound = np.maximum(options.get("epsabs", TOLERANCE), options.get("epsrel", TOLERANCE) * abs(fine))
        is_good = np.all(abs(fine - coarse) <= bound + _ROUNDING * np.max(abs(fine), initial=0))
        is_good &= np.sum(select(counts[:, 0], 0.0, widths)) <= TOLERANCE * (high - low)
        return [cuts, select(is_good, np.sign(b - a) * fine, np.nan)]

    is_ordinary = np.isfinite(low) & np.isfinite(high) & (low < high)
    return branch(is_ordinary, estimated, lambda: [filled(shapes[0], np.nan, float), nothing])  # type: ignore[no-any-return]

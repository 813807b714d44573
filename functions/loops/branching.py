"""Branching on data within a loop: both arms are traced, and what they leave is merged, so n decisions cost n."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.context import active
from tracer.errors import TracerError
from tracer.functions.loops.capture import Capture, open_capture
from tracer.functions.loops.joining import ANYTHING, Joint, Picture, join, picture, picture_at
from tracer.functions.loops.obstacles import Again, Mismatch
from tracer.functions.loops.regions import (
    Cells,
    Gains,
    Location,
    Region,
    Surroundings,
    built_body,
    cells_of,
    changed_in,
)
from tracer.functions.state.accesses import MISSING
from tracer.graph import Graph
from tracer.ops.primitives.casts import asarray, item_op, strong
from tracer.ops.primitives.control.bodies import sharing_captures
from tracer.ops.primitives.control.branching import cond_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array
from tracer.tensor import Tensor, detach

_DEEPEST = 32
_HARMLESS = frozenset(
    """
    less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not bitwise_and bitwise_or
    negative absolute astype item where
    """.split()
)
"""Ops that cost next to nothing on scalars, and can neither fail nor warn. Arms of these alone need no branch."""


class Flow(NamedTuple):
    """How a block has ended. Each flag is a bool or a traced one."""

    jumped: Any = False
    """By `continue`, `break` or `return`."""
    left: Any = False
    """By `break` or `return`."""
    returned: Any = False
    value: Any = ANYTHING
    dead: frozenset[str] | None = None
    """The variables that nothing reads where it has jumped to."""
    parting: Mapping[str, tuple[Any, Any]] = {}
    """For a variable that `break` leaves with another type than later trips have: whether it has, and that value."""

    def unread(self, otherwise: frozenset[str]) -> frozenset[str]:
        """The variables that nothing reads, given those if it has not jumped."""
        return otherwise if self.dead is None else self.dead if self.jumped is True else self.dead & otherwise


Arm = Callable[[], Flow | None]


@contextlib.contextmanager
def forgetting_refusals() -> Iterator[None]:
    """A refusal within the block, which the caller deals with, is not to end the transforms around it."""
    refusals = active.get()[0].refusals
    before = len(refusals)
    try:
        yield
    finally:
        for refusal in refusals[before:]:
            refusal.withdraw()


def cause_of(error: Exception) -> str:
    if isinstance(error, TracerError):
        return error.cause.removesuffix(".")
    return f"it raises {type(error).__name__}" + "".join(f" ({x})" for x in error.args[:1] if type(x) is str)


def branch(condition: Any, yes: Arm, no: Arm, dead: frozenset[str], cells: Cells | None = None, *others: Any) -> Flow:
    """`dead` are the variables that nothing reads after it. `cells` are all that the arms name, if they are not the
    user's own blocks. They may also reach `others`."""
    if type(condition) is not Tensor or (capture := open_capture()) is None:
        return (yes if condition else no)() or Flow()
    if len(capture.open) > _DEEPEST:
        raise Mismatch(f"its branches nest over {_DEEPEST} deep, as in a recursion on data")
    around = Surroundings(capture, cells_of(yes, no) if cells is None else cells, *others)
    regions, flows = [], []
    for arm, other, name in ((yes, no, "true_branch"), (no, yes, "false_branch")):
        regions.append(region := Region(capture, around, name))
        try:
            with forgetting_refusals(), region.running():
                flows.append(arm() or Flow())
        except (Mismatch, Again):
            raise
        except Exception as error:
            holds = np.logical_not(condition) if arm is yes else condition
            capture.assume(holds, f"it takes a branch in which {cause_of(error)}")
            return other() or Flow()
    return _merged(capture, condition, regions, flows, dead)


def _merged(
    capture: Capture, condition: Tensor, regions: list[Region], flows: list[Flow], dead: frozenset[str]
) -> Flow:
    around, locations = regions[0].around, list(changed_in(regions).values())
    sides: list[list[Picture]] = []
    endings: list[Picture] = []
    for region, flow in zip(regions, flows, strict=True):
        with region.running():
            sides.append([ANYTHING if x.name in flow.unread(dead) else picture_at(x, around) for x in locations])
            endings.append(flow_picture(flow, around))
    if sum(breaks := [flow.left is True and flow.returned is False for flow in flows]) == 1:
        leaving = breaks.index(True)
        for k, location in enumerate(locations):
            if location.name and not _can_join([side[k] for side in sides]):
                parts = {0: picture(True, around), 1: sides[leaving][k]}
                endings[leaving].parts[location.name] = Picture((), False, parts=parts)  # type: ignore[index]
                sides[leaving][k] = ANYTHING
    for side, ending in zip(sides, alike(endings, around), strict=True):
        side.append(ending)
    places: list[Location | None] = [*locations, None]
    joints = {x: join(pair, x.label if x else "the result") for x, *pair in zip(places, *sides, strict=True)}
    leaves = [leaf for joint in joints.values() for leaf in joint.leaves()]
    results = dict(zip(leaves, _chosen(condition, regions, leaves), strict=True))
    gains = _gains(*(region.appends for region in regions))
    capture.open[-1].count_appends(gains, 1, surely=True)
    lengths = {x: x.length + int(n) for key, (n, is_sure) in gains.items() if is_sure and (x := capture.lists.get(key))}
    deads = [flow.dead for flow in flows if flow.dead is not None]
    merged = flow_from(capture.enter(joints, results.__getitem__, around))
    for shadow, length in lengths.items():  # which so does not depend on the condition
        shadow.length = length
    return merged._replace(dead=frozenset.intersection(*deads) if deads else None)


def _gains(yes: Gains, no: Gains) -> Gains:
    pairs = {key: (yes.get(key, (0, True)), no.get(key, (0, True))) for key in {**yes, **no}}
    return {key: (max(a[0], b[0]), a == b and a[1]) for key, (a, b) in pairs.items()}


def _can_join(sides: Sequence[Picture]) -> bool:
    try:
        join(sides, "")
    except Mismatch as mismatch:
        mismatch.withdraw()
        return False
    return True


def flow_picture(flow: Flow, around: Surroundings) -> Picture:
    parts = {k: ANYTHING if x is ANYTHING else picture(x, around) for k, x in enumerate(flow[:4])}
    return Picture({}, False, parts=parts | {name: picture(pair, around) for name, pair in flow.parting.items()})


def alike(endings: Sequence[Picture], around: Surroundings) -> list[Picture]:
    """Pictures of flows, each with every variable that any parts with."""
    keys = {key: None for ending in endings for key in ending.parts or ()}
    unset = Picture((), False, parts={0: picture(False, around), 1: ANYTHING})
    return [Picture({}, False, parts={key: (x.parts or {}).get(key, unset) for key in keys}) for x in endings]


def flow_from(parts: dict[Any, Any]) -> Flow:
    jumped, left, returned, value = (parts.pop(k) for k in range(4))
    return Flow(jumped, left, returned, ANYTHING if value is MISSING else value, None, parts)


def _chosen(condition: Tensor, regions: Sequence[Region], leaves: Sequence[Joint]) -> list[Array]:
    """The value of each leaf in the arm that is taken."""
    # A flag that is true in just one arm is the condition, or its opposite.
    flags = {leaf: leaf.sides[0].value for leaf in leaves if all(type(side.value) is bool for side in leaf.sides)}
    settled = {holds: item_op(condition if holds else np.logical_not(condition)) for holds in set(flags.values())}
    wanted, leaves, arms = leaves, [leaf for leaf in leaves if leaf not in flags], []
    for side, region in enumerate(regions):
        with region.running():
            values = [leaf.value_on(side) for leaf in leaves]
        arms.append(built_body(region, values))
    if all(_is_harmless(arm.graph) for arm in arms):
        pairs = zip(leaves, *(arm.graph.interpret(arm.captures) for arm in arms), strict=True)
        results = [cast_like(select(condition, strong(a), strong(b)), leaf.spec) for leaf, a, b in pairs]
    else:
        graphs, captures = sharing_captures(*arms)
        results = cond_op(condition, *captures, on_true=graphs[0], on_false=graphs[1])
    found = dict(zip(leaves, results, strict=True))
    return [found[leaf] if leaf in found else settled[flags[leaf]] for leaf in wanted]


def _is_harmless(graph: Graph) -> bool:
    values = (*graph.results, *(value for node in graph.nodes for value in (*node.inputs, *node.outputs)))
    is_plain = not any(value.shape or value.dtype not in (bool, int, float) for value in values)
    is_exact = not any(
        node.op.name == "astype" and node.inputs[0].dtype == float != node.outputs[0].dtype for node in graph.nodes
    )
    return is_plain and is_exact and all(node.op.name in _HARMLESS for node in graph.nodes)


def then(flow: Flow | None, rest: Arm, dead: frozenset[str], cells: Cells | None = None) -> Flow:
    """Run the rest of a block, unless its first part has jumped."""
    if flow is None or type(flow.jumped) is not Tensor:
        return flow if flow is not None and flow.jumped else rest() or Flow()
    sure: dict[str, Any] = {name: True for name in Flow._fields[:3] if _is_same_flag(getattr(flow, name), flow.jumped)}
    taken = flow._replace(**sure)
    return branch(
        condition_of(flow.jumped),
        lambda: taken,
        rest,
        dead,
        cells_of(rest) if cells is None else cells,
        flow.value,
        flow.parting,
    )


def _is_same_flag(a: Any, b: Tensor) -> bool:
    return type(a) is Tensor and a._spec is b._spec


def either(condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """`yes() if condition else no()`."""
    if type(condition) is not Tensor:
        return yes() if condition else no()
    return branch(condition, lambda: Flow(value=yes()), lambda: Flow(value=no()), frozenset(), {}, yes, no).value


def condition_of(tensor: Tensor) -> Tensor:
    """The truth of a traced value with one element."""
    return reshape(asarray(detach(tensor) if tensor.dtype == bool else np.not_equal(tensor, 0)), ())  # type: ignore[no-any-return]

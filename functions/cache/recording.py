"""One traced run of a `function`: the real call, with its effects, that also leaves a graph if it can."""

from __future__ import annotations

import types
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.context import Attrs, Handle
from tracer.engines import Engine
from tracer.errors import Source, user_source
from tracer.functions.boundary import name_of
from tracer.functions.cache.signatures import Fixed, Signature, Watched
from tracer.functions.cache.traces import Slot, Trace, layouts_of, write_refusal
from tracer.functions.graphs import leaf_names, parameter_of
from tracer.functions.routing.routing import route
from tracer.functions.routing.users_code import is_routed
from tracer.functions.state import observing
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.effects import Obstacle, random_state
from tracer.functions.state.leaks import Containers, settle
from tracer.functions.state.libraries import is_users_function
from tracer.functions.state.reach import Survey
from tracer.graph import Graph
from tracer.interop import overrides
from tracer.op import Op
from tracer.ops.primitives.subgraphs import closed_graph
from tracer.spec import Array
from tracer.tensor import Tensor, current, detach, peek
from tracer.tracing import TracingContext
from tracer.values import trees


class CallContext(TracingContext, observing.Observer):
    """A trace that never stops the call. What it cannot replay, it notes as an obstacle."""

    needs_values = True

    def __init__(self, name: str, survey: Survey, engine: Engine) -> None:
        super().__init__(name)
        self.survey, self.engine = survey, engine
        self.inputs: list[Array] = []
        self.lifted: list[Tensor] = []
        self.lent: dict[tuple[str, int], Any] = {}
        """What routed code gets for each of the survey's lifts."""
        self._handed_on: dict[Any, None] = {}  # the functions that were read as values, and not routed since
        self.obstacle: Obstacle | None = None
        self.escapes: dict[int, str] = {}
        self.uses_layout = self.tells_floats_apart = False

    def hinder(self, cause: str, source: Source | None = None) -> None:
        self.obstacle = self.obstacle or Obstacle(cause, source or user_source())

    def compute(self, op: Op, values: Sequence[Array], attrs: Attrs) -> Any:
        try:
            loops = op.multiple and any(isinstance(attr, Graph) for attr in attrs.values())
            if loops and self.engine.prefers_to_run(op) and Tensor not in map(type, values):
                # A long loop would take far longer on NumPy than it takes to compile.
                alone = closed_graph(lambda *args: op(*args, **attrs), tuple(values), op.name)
                return self.engine.compile(alone)(*values)
            return super().compute(op, values, attrs)
        except Exception as error:
            self.hinder(f"it catches {type(error).__name__}")
            raise

    def on_escape(self, escape: str) -> None:
        self.escapes[len(self.guards)] = escape

    def on_print(self) -> None:
        self.hinder("it turns a traced value into text")

    def on_layout_use(self) -> None:
        self.uses_layout = True

    def before_write(self, tensor: Handle) -> None:
        if not self.closed and tensor._spec in self.parameters:
            position = self.parameters.index(tensor._spec)
            if error := write_refusal(position, self.inputs, self.survey.watch.arrays(self.survey.objects)):
                raise error

    def on_effect(self, cause: str) -> None:
        self.hinder(cause)

    def on_float_test(self) -> None:
        self.tells_floats_apart = True

    def on_call(self, function: Any, routed: bool) -> None:
        self._handed_on.pop(function, None)
        self.survey.include(function, routed)
        if not routed:
            self.pin(self.lifted)

    def on_state(self, value: Any, label: str) -> None:
        self.survey.include_value(value, label)

    def on_assumption(self, question: Callable[[Any], Any], argument: Any, label: str) -> None:
        self.survey.assume(question, argument, label)

    def on_read(self, owner: Any, name: str, value: Any) -> Any:
        lift = self.survey.lifts.get((name, id(value)))
        if lift is None:
            if self.lent and type(value) in (types.FunctionType, types.MethodType):
                self._handed_on[getattr(value, "__func__", value)] = None
            return value
        if lift.owner is owner:
            return self.lent[name, id(value)]
        self.pin([self.lifted[position] for position in lift.inputs.values()])  # it may have been copied from there
        return value

    def pin_unseen(self) -> None:
        """Python or a library may have called, unrouted, a function that the code handed to it."""
        for function in self._handed_on:
            if type(function) is types.FunctionType and is_users_function(function) and not is_routed(function):
                self.survey.include(function, routed=False)
        for lift in self.survey.unsafe_lifts():
            self.pin([self.lifted[position] for position in lift.inputs.values()])

    def pin(self, tensors: Sequence[Tensor]) -> None:
        """Guard lifted values that code may also read without our seeing it."""
        for tensor in tensors:
            if self.owns(tensor):
                self.reveal(tensor, "code that is not routed")


@dataclass
class Outcome:
    result: Any
    """What the call returns, if it is not run again on the engine."""
    trace: Trace | None
    obstacle: Obstacle | None
    inputs: list[Array]
    commit: Callable[[], None]
    """Passes the call's writes on to its arguments."""


def record(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Attrs,
    signature: Signature,
    volatile: Collection[str],
    engine: Engine,
    context_type: type[CallContext] = CallContext,
) -> Outcome:
    leaves, structure = trees.flatten((args, kwargs))
    names = leaf_names(function, args, kwargs)
    roles = [type(part) for part in signature.key]
    survey = Survey(
        function, signature.objects, [n for n, r in zip(names, roles, strict=True) if r is Watched], volatile
    )
    context = context_type(name_of(function), survey, engine)
    context.inputs = [*signature.inputs, *survey.lifted_values]
    stand_ins = [
        leaf if role in (Fixed, Watched) else context.add_parameter(leaf, parameter_of(name))
        for leaf, role, name in zip(leaves, roles, names, strict=True)
    ]
    context.lifted = [context.add_parameter(value, "captured") for value in survey.lifted_values]
    context.lent = {key: lift.stand_in(context.lifted) for key, lift in survey.lifts.items()}
    tensors = [x for x, role in zip(stand_ins, roles, strict=True) if role not in (Fixed, Watched)] + context.lifted
    call = structure.unflatten(stand_ins)
    containers = Containers(
        (args, kwargs, *(lift.value for lift in survey.lifts.values())), (*call, *context.lent.values())
    )
    originals = {
        id(tensor): leaf for tensor, leaf in zip(tensors, context.inputs, strict=True)
    } | containers.originals()

    def written() -> list[int]:
        return [i for i, tensor in enumerate(tensors) if tensor._spec is not context.parameters[i]]

    def commit() -> None:
        for i in written():
            overrides.write(context.inputs[i], ..., detach(tensors[i]))
        containers.pass_on_changes(originals)
        for owner in survey.owners_of_changes():
            settle(owner, originals)

    before = random_state()
    try:
        with context, observing.observed_by(context):
            result = route(function)(*call[0], **call[1])
            context.pin_unseen()
            trace = _conclude(context, result, tensors, written())
    except BaseException:
        commit()
        raise
    if containers.changed():
        context.hinder("it changes a list or a dict that holds its inputs", survey.origin)
    if before is not None and before != random_state():
        context.hinder("it draws from NumPy's global random generator", survey.origin)
    obstacle = context.obstacle or survey.obstacle_after_run()
    replayable = obstacle is None and not context.captures and not survey.meets_traced
    return Outcome(settle([result], originals)[0], trace if replayable else None, obstacle, context.inputs, commit)


def _conclude(context: CallContext, result: Any, tensors: list[Tensor], written: list[int]) -> Trace:
    leaves, structure = trees.flatten(result)
    returned = {id(tensors[i]): i for i in written}
    outputs: list[Array] = []
    template = []
    for leaf in leaves:
        if id(leaf) in returned:
            template.append(Slot(returned[id(leaf)], "input"))
        elif type(leaf) is Tensor or (type(leaf) is np.ndarray and leaf.dtype.kind in "fciub"):
            zero_d = not leaf.shape and type(peek(leaf)) is np.ndarray
            template.append(Slot(len(outputs), "0-d array" if zero_d else "result"))
            outputs.append(current(leaf))
        else:
            template.append(leaf)
            if not is_atom(leaf):
                context.hinder(
                    f"it returns a {type(leaf).__name__}, which is not a pytree of arrays", context.survey.origin
                )
    graph = context.build([*outputs, *(tensors[i] for i in written)])
    simple = not written and all(type(x) is Slot and x.kind == "result" for x in template)
    return Trace(
        graph,
        context.survey.watch,
        [(node.source, np.asarray(node.inputs[1].data).tobytes()) for node in context.guards],  # type: ignore[attr-defined]
        context.escapes,
        layouts_of(context.inputs) if context.uses_layout else None,
        written,
        structure,
        None if simple else template,
        context.tells_floats_apart,
    )

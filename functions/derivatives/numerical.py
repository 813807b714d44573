"""`numerical`: a derivative by central differences, for a function that cannot be followed."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tracer.context import Attrs, dispatch
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.boundary import name_of
from tracer.functions.calling.wrappers import result_of
from tracer.functions.routing.adapters.subclasses.instances import bare_of
from tracer.functions.routing.calls import Callee
from tracer.functions.state.accesses import STORED
from tracer.functions.state.handing import attributes_of
from tracer.functions.state.hosts import Handover
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import slots_of
from tracer.functions.state.scope import scopes
from tracer.functions.state.signatures import is_traceable
from tracer.functions.user_ops import UserOp
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import FOR_CLASSES
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import assembled, class_of, is_subclassed
from tracer.op import Op
from tracer.ops.primitives.casts import asarray, cast
from tracer.spec import Array, Spec, shaped
from tracer.tensor import Tensor, is_traced, reveal
from tracer.values import trees
from tracer.values.snapshots import same_bytes

P = ParamSpec("P")
R = TypeVar("R")
Flat = Callable[..., Sequence[Array]]


def numerical(fun: Callable[P, R], step: float | None = None) -> Callable[P, R]:
    """Make a function that calls `fun` on real arrays, and has a derivative by central differences.

    A first derivative takes two calls for each number that is differentiated, and is good to about ten digits.
    It takes more, with shorter steps, where the function bends sharply within a step.
    A second takes four for each pair, and is good to about seven. `function` keeps the calls in its graph.

    Parameters
    ----------
    fun : callable
        Takes real numbers and arrays, in any pytree, and other arguments that have no derivative. Returns numbers and
        arrays, whose shapes follow from those of the arguments. It must give the same result for the same arguments,
        and leave them as they are.
    step : float, optional
        How far each number is moved. By default that is in proportion to the number, as suits a function that is
        exact to rounding. One that is solved to a tolerance needs about the cube root of that.
    """
    if step is not None and not (isinstance(step, int | float) and 0 < step < np.inf):
        raise TracerValueError(f"the step of numerical must be a positive number, not {step!r}.")

    @result_of(numerical, fun, step)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        if not any(is_traced(bare_of(leaf)) for leaf in leaves):
            return Callee(fun, functools.partial(_call_on_values, fun))(*args, **kwargs)
        box = _BlackBox(fun, leaves, structure)
        results = _Differenced(name_of(fun), box, step)(*(bare_of(leaves[i]) for i in box.positions))
        box.hold_locals()
        return box.out_structure.unflatten(results)

    return call


def _call_on_values(fun: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_on_values(fun, args, kwargs, f"`{name_of(fun)}`")


def _remainder(leaf: Any) -> Any:
    """What is left of an argument without its numbers: of a subclass of ndarray, the class and the attributes."""
    if not is_traceable(bare_of(leaf)):
        return leaf
    if not is_subclassed(leaf):
        return None
    attributes = attributes_of(scopes.get(), leaf).items()
    return class_of(leaf), {name: reveal(x, f"the attribute `{name}` in tracer.numerical") for name, x in attributes}


def _is_changeable(value: Any) -> bool:
    if type(value) is Tensor:
        return not is_traced(value)
    is_namespace = type(value) is dict and "__builtins__" in value  # a module's variables are guarded one by one
    is_container = isinstance(value, np.ndarray | list | dict | set | types.CellType)
    return (is_container and not is_namespace) or bool(slots_of(value))


class _BlackBox:
    """One call, as a function from the numbers among its arguments to those of its result."""

    def __init__(self, function: Any, leaves: list[Any], structure: trees.Structure) -> None:
        self.function, self.structure = function, structure
        self.positions = [i for i, leaf in enumerate(leaves) if is_traceable(bare_of(leaf))]
        self.others = list(map(_remainder, leaves))
        self.out_structure: trees.Structure
        self._locals: list[Any] = []
        self._hold_others()

    def _hold_others(self) -> None:
        """The graph keeps these very objects, and shows them as they were when the replay began."""
        scope, name = scopes.get(), name_of(self.function)
        held = Handover(scope, self.function, self.others)
        if held.has_derivative:
            raise TracerError(
                f"`{name}` reads a value with a derivative from an object or a closure, not as an argument.",
                "Give tracer.numerical a function further out, which takes that value as an argument.",
            )
        if isinstance(scope, Journal):
            if any(map(is_traced, held.tensors)) or any(held.includes(x.stand_in) for x in scope.changed):
                scope.hinder(f"`{name}` is differentiated numerically, and reads what the call has changed")
            for value in filter(scope.is_outer, (self.function, *self.others, *(held.reached or {}).values())):
                if not isinstance(value, tuple | type(self.__call__)):  # what they hold is among the others
                    scope.pin(value)
            scope.check_held()
            reached = (held.reached or {}).values()
            outer = {id(part) for x in filter(scope.is_outer, reached) for part in (x, STORED.get(x, "__dict__"))}
            self._locals = [x for x in reached if _is_changeable(x) and id(x) not in outer]

    def hold_locals(self) -> None:
        """After the call, since the black box may keep notes of its own in them."""
        if isinstance(scope := scopes.get(), Journal) and self._locals:
            scope.context.catch_up()
            scope.hold(self._locals, name_of(self.function))

    def __call__(self, *numbers: Array) -> list[Array]:
        given = dict(zip(self.positions, (x.copy() if type(x) is np.ndarray else x for x in numbers), strict=True))
        leaves = list(self.others)
        for i, x in given.items():
            leaves[i] = x if leaves[i] is None else assembled(leaves[i][0], x, leaves[i][1])
        call: Any = self.structure.unflatten(leaves)
        results, self.out_structure = trees.flatten(self.function(*call[0], **call[1]))
        if not all(same_bytes(np.asarray(a), np.asarray(b)) for a, b in zip(numbers, given.values(), strict=True)):
            raise TracerError(
                f"`{name_of(self.function)}` writes into an argument, which tracer.numerical would lose.",
                "Give it a function that makes the array, calls this one, and returns the array.",
            )
        return [np.array(x) for x in results]


class _Differenced(UserOp):
    """A black box, or its derivative with respect to some of its inputs in turn."""

    def __init__(self, name: str, box: Flat, step: float | None, path: tuple[int, ...] = (), infer: Any = None) -> None:
        self._box, self._step_size, self._path = box, step, path
        self._derivatives: dict[int, _Differenced] = {}
        function = box
        for position in path:
            function = functools.partial(_differences, function, position, len(path), step)
        super().__init__(name, lambda *numbers: tuple(function(*numbers)), infer, None, None)

    def slopes(self, position: int, inputs: Sequence[Array]) -> Sequence[Array]:
        """For each result its derivative, with the axes of the input after its own."""
        if shaped(inputs[position]).dtype.kind == "c":
            raise TracerTypeError(
                f"`{self.name}` is differentiated numerically, which takes real arguments.",
                "Pass the real and the imaginary part.",
            )

        def infer(*specs: Spec) -> tuple[Spec, ...]:
            results = self._specs(*specs)
            return tuple(Spec((*x.shape, *specs[position].shape), np.result_type(x.dtype, 1.0)) for x in results)

        if position not in self._derivatives:
            path = (*self._path, position)
            self._derivatives[position] = _Differenced(self.name, self._box, self._step_size, path, infer)
        return dispatch(self._derivatives[position], inputs, {})  # type: ignore[no-any-return]


def _differences(function: Flat, position: int, order: int, step: float | None, *numbers: Array) -> list[Array]:
    """`order` is that of the whole derivative which this is a part of. A higher one needs a longer step."""
    point = np.asarray(numbers[position])
    middle = function(*numbers) if order == 1 and step is None else None

    def across(index: tuple[int, ...], distance: float) -> tuple[list[Array], bool, bool]:
        """The slopes; whether rounding has left them at least half their digits; whether the step is too long."""
        ends: Array = np.array([point, point])
        ends[(slice(None), *index)] += np.array([distance, -distance])
        moved = (x.item() if type(numbers[position]) is float else x for x in ends)
        above, below = (function(*numbers[:position], x, *numbers[position + 1 :]) for x in moved)
        changes = [a * 1.0 - b for a, b in zip(above, below, strict=True)]
        is_clear = any(
            np.any(abs(x) > np.finfo(x.dtype).eps ** 0.5 * abs(a)) for x, a in zip(changes, above, strict=True)
        )
        is_bent = middle is not None and any(map(_is_bent, below, middle, above))
        return [np.asarray(x / float(ends[0][index] - ends[1][index])) for x in changes], is_clear, is_bent

    def columns() -> Iterator[list[Array]]:
        share = float(np.finfo(point.dtype).eps) ** (1 / (2 + order))
        for index in np.ndindex(point.shape):
            size = abs(float(point[index])) or 1.0
            slopes, is_clear, is_bent = across(index, step or share * size)
            if is_clear and is_bent:  # it is very sensitive to this number, as a nearly singular system is
                shorter = (across(index, share * size / 30**n) for n in (1, 2, 3))
                slopes = next((found for found, is_clear, is_bent in shorter if is_clear and not is_bent), slopes)
            elif not (step or is_clear) and size < 1:  # the number may be small by chance, and not for its unit
                with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
                    wider = across(index, share)[0]
                    slopes = wider if all(np.isfinite(x).all() for x in wider) else slopes
            yield slopes

    if not point.size:
        return [np.zeros((*x.shape, *point.shape), np.result_type(x.dtype, 1.0)) for x in function(*numbers)]
    return [np.stack(parts, -1).reshape(parts[0].shape + point.shape) for parts in zip(*columns(), strict=True)]


def _is_bent(below: Array, middle: Array, above: Array) -> bool:
    """Whether three values are so far from a line that the slope of the outer two may have under eight digits."""
    if middle.dtype not in (np.float64, np.complex128):
        return False
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(above - 2 * middle + below) > 2e-4 * np.linalg.norm(above - below))


class _ByDifferences(Gradient):
    """The differences are taken along with the value, since the black box's objects may change before the pullback."""

    def __init__(self) -> None:
        super().__init__(joint=lambda g, out, *inputs: None)

    def run(self, op: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> tuple[Any, Any]:
        return dispatch(op, inputs, attrs), tuple(
            op.slopes(i, inputs) if i in dict(parents) else () for i in range(len(inputs))
        )

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        def pulled(position: int, parent: Any) -> Array:
            pairs = ((dense(c, s), slope) for c, s, slope in zip(g, slot, out[position], strict=True) if c is not None)
            return cast(asarray(sum(np.tensordot(c, slope, np.ndim(c)) for c, slope in pairs)), parent.dtype)

        return [pulled(*parent) for parent in parents]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        moving = {i: np.broadcast_to(t, np.shape(inputs[i])) for i, t in enumerate(tangents) if t is not None}
        is_saved = type(out[0]) is tuple
        slopes = [out[i] if is_saved else op.slopes(i, inputs) for i in moving]  # type: ignore[attr-defined]
        return tuple(
            sum(np.tensordot(slope, t, t.ndim) for slope, t in zip(row, moving.values(), strict=True))
            for row in zip(*slopes, strict=True)
        )


FOR_CLASSES[_Differenced] = _ByDifferences()

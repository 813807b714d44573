"""`custom_vjp`: a function with a derivative of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import tracer.grads.rules.control  # noqa: F401
from tracer.context import Context, active
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.boundary import name_of
from tracer.functions.calling.callbacks import route_body
from tracer.functions.calling.wrappers import Wrapper
from tracer.functions.control.outer_state import OuterState
from tracer.functions.derivatives.reverse import stop_gradient
from tracer.functions.derivatives.user_gradients import fitted, lent
from tracer.functions.state.handing import guard_whole
from tracer.functions.state.scope import scopes
from tracer.functions.state.signatures import is_traceable
from tracer.grads.cotangents import conjugated
from tracer.grads.forward import ForwardContext
from tracer.grads.tape import TapeContext
from tracer.ops.primitives.casts import exported, number
from tracer.ops.primitives.control.custom_vjp import Pullback, attach_op
from tracer.spec import Array, shaped
from tracer.tensor import contexts_of, current, is_traced
from tracer.values import trees
from tracer.values.strictness import lenient

P = ParamSpec("P")
R = TypeVar("R")


class custom_vjp(Wrapper, Generic[P, R]):
    """Make a function whose derivative is given by `defvjp`, with JAX's signatures.

    The function and its rules get copies of the arguments.

    Parameters
    ----------
    fun : callable
    nondiff_argnums : sequence of int
        The arguments that have no derivative. They are passed to `bwd` first.

    Examples
    --------
    >>> clipped = custom_vjp(lambda x: x)
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    """

    __wrapped__: Callable[P, R]

    def __init__(self, fun: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(fun, "custom_vjp")
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.fwd: Any = None
        self.bwd: Any = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns `(result, residuals)`. `bwd(*nondiff, residuals, cotangent)` returns a tuple
        with the cotangent of each other argument, or `None` for zero."""
        self.fwd, self.bwd = fwd, bwd

    def _recipe(self) -> tuple[Any, ...]:
        return custom_vjp, (self.__wrapped__, self.nondiff_argnums), {"fwd": self.fwd, "bwd": self.bwd}

    def _refuse_captured_derivatives(self) -> None:
        """Where the result is computed from constant arguments, mixed derivatives with what it captures are lost."""

        def derivatives(contexts: Iterable[Context]) -> int:
            return sum(isinstance(context, TapeContext | ForwardContext) for context in contexts)

        if derivatives(active.get()) > 1 and any(derivatives(contexts_of(x)) for x in OuterState(self).tensors):
            raise TracerError(
                f"`{name_of(self)}` has a custom_vjp, and captures a value that is differentiated to second order.",
                "Pass that value as an argument.",
            )

    def _guard_rules(self) -> None:
        """They may run after the trace has ended, and their results are then kept with it."""
        if (scope := scopes.get()).records:
            if any(map(is_traced, OuterState((self.fwd, self.bwd)).tensors)):
                scope.hinder(f"the rules of `{name_of(self)}` capture a traced value")
            else:
                guard_whole(scope, [(self.fwd, "fwd"), (self.bwd, "bwd")], whole=False)

    @lenient
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        bound = (
            inspect.signature(self.__wrapped__).bind(*args, **kwargs)
            if kwargs or getattr(self.__wrapped__, "__defaults__", None)
            else None
        )
        if bound is not None:
            bound.apply_defaults()
            if bound.kwargs:
                raise TracerTypeError(f"`{name_of(self)}` has a custom_vjp, so it cannot have keyword-only parameters.")
        call = _Call(self, bound.args if bound else args)
        traced = [current(x) for x in call.inputs if is_traced(x)]
        if not traced:
            return route_body(self.__wrapped__)(*call.arguments(lent(call.inputs)))
        if self.bwd is None:
            raise TracerError(f"`{name_of(self)}` is a custom_vjp without rules.", "Call its defvjp(fwd, bwd) first.")
        top = max((x._context for x in traced), key=lambda context: context.level)
        on_tape = isinstance(top, TapeContext) and active.get()[-1:] == (top,)
        if on_tape:
            below = lent([current(x)._data if top.owns(current(x)) else x for x in call.inputs])
            result, residuals = call.forward(below)
            pullback: Pullback = lambda _, g: call.backward(below, residuals, g)
        else:
            self._refuse_captured_derivatives()
            result = route_body(self.__wrapped__)(*call.arguments(lent(stop_gradient(call.inputs))))
            pullback = lambda inputs, g: call.backward(inputs, call.forward(lent(inputs))[1], g)
            self._guard_rules()
        leaves, call.out_structure = trees.flatten(result)
        outputs = [number(leaf, f"the result of `{name_of(self)}`") for leaf in leaves]
        attached = attach_op(*outputs, *call.inputs, results=len(outputs), pullback=pullback, one_level=on_tape)
        return call.out_structure.unflatten(exported(attached, held=outputs))


class _Call:
    """The arguments of one call: its numbers are the op's inputs, and the rest is remembered here."""

    def __init__(self, function: custom_vjp[..., Any], args: Sequence[Any]) -> None:
        self.function = function
        leaves, self.structure = trees.flatten(tuple(args))
        self.positions = [i for i, leaf in enumerate(leaves) if is_traceable(leaf)]
        self.inputs = [number(leaves[i], "an argument") for i in self.positions]
        self.others = [None if is_traceable(leaf) else leaf for leaf in leaves]
        self.out_structure: trees.Structure

    def arguments(self, inputs: Sequence[Array]) -> Any:
        given = dict(zip(self.positions, inputs, strict=True))
        return self.structure.unflatten(given.get(i, other) for i, other in enumerate(self.others))

    def forward(self, inputs: Sequence[Array]) -> tuple[Any, Any]:
        pair = route_body(self.function.fwd)(*self.arguments(inputs))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TracerTypeError(f"{self._named('fwd')} must return a pair, (result, residuals).")
        leaves, structure = trees.flatten(pair[1])
        return pair[0], structure.unflatten(lent(leaves))

    def backward(self, inputs: Sequence[Array], residuals: Any, g: Sequence[Array]) -> list[Array]:
        args, skipped, who = self.arguments(inputs), self.function.nondiff_argnums, self._named("bwd")
        cotangent = self.out_structure.unflatten(lent(list(map(conjugated, g))))
        returned = route_body(self.function.bwd)(*(args[i] for i in skipped), residuals, cotangent)
        if not isinstance(returned, tuple | list) or len(returned) != len(args) - len(skipped):
            count = len(returned) if isinstance(returned, tuple | list) else "a single value"
            raise TracerValueError(
                f"{who} must return a tuple of {len(args) - len(skipped)} cotangents, but returned {count}."
            )
        remaining = iter(returned)
        flat: list[Any] = []
        for i, part in enumerate(self.structure.children()):
            tree = None if i in skipped else next(remaining)
            flat += (
                [None] * part.num_leaves if tree is None else trees.flatten_like(part, tree, f"a cotangent from {who}")
            )
        return [
            fitted(flat[i], shaped(x), f"a cotangent from {who}") for i, x in zip(self.positions, inputs, strict=True)
        ]

    def _named(self, rule: str) -> str:
        return f"`{name_of(getattr(self.function, rule))}`, the {rule} rule of `{name_of(self.function)}`,"

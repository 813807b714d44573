"""`custom_vjp`: a function with a derivative of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

from tracer.context import Attrs, Context, active, dispatch
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.batching import map_flat
from tracer.functions.boundary import exported, name_of, number
from tracer.functions.cache.signatures import is_traceable
from tracer.functions.control.outer_state import OuterState
from tracer.functions.derivatives.reverse import stop_gradient
from tracer.functions.derivatives.user_gradients import fitted, lent
from tracer.functions.routing.routing import route
from tracer.functions.state.observing import observers, report_effect
from tracer.functions.state.reach import Survey
from tracer.functions.subgraphs import reads_inputs
from tracer.functions.wrappers import Wrapper
from tracer.grads.cotangents import conjugated
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.forward import ForwardContext
from tracer.grads.registry import define
from tracer.grads.tape import TapeContext
from tracer.op import Op, primitive
from tracer.ops.reductions import sum_op
from tracer.ops.shapes import Batched, all_batched, zeros_for
from tracer.spec import Array, shaped
from tracer.tensor import contexts_of, current, is_traced
from tracer.values import trees

P = ParamSpec("P")
R = TypeVar("R")

Pullback = Callable[[Sequence[Array], Sequence[Array]], list[Array]]
"""From the flat arguments and the flat cotangents of the result, to a cotangent for each argument."""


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
            return route(self.__wrapped__)(*call.arguments(lent(call.inputs)))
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
            result = route(self.__wrapped__)(*call.arguments(lent(stop_gradient(call.inputs))))
            pullback = lambda inputs, g: call.backward(inputs, call.forward(lent(inputs))[1], g)
            if observers.get() and Survey((self.fwd, self.bwd), [], [], ()).meets_traced:
                report_effect(f"the rules of `{name_of(self)}` capture a traced value")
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
        pair = route(self.function.fwd)(*self.arguments(inputs))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TracerTypeError(f"{self._named('fwd')} must return a pair, (result, residuals).")
        leaves, structure = trees.flatten(pair[1])
        return pair[0], structure.unflatten(lent(leaves))

    def backward(self, inputs: Sequence[Array], residuals: Any, g: Sequence[Array]) -> list[Array]:
        args, skipped, who = self.arguments(inputs), self.function.nondiff_argnums, self._named("bwd")
        cotangent = self.out_structure.unflatten(lent(list(map(conjugated, g))))
        returned = route(self.function.bwd)(*(args[i] for i in skipped), residuals, cotangent)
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


def _batch(op: Op, batched: Batched, *args: Array, results: int, pullback: Pullback, one_level: bool) -> Any:
    flags = batched[results:]

    def mapped(inputs: Sequence[Array], g: Sequence[Array]) -> list[Array]:
        def one(*values: Array) -> list[Array]:
            pulled = pullback(values[results:], values[:results])
            return [zeros_for(shaped(x)) if c is None else c for c, x in zip(pulled, values[results:], strict=True)]

        pulled = map_flat(one, [*g, *inputs], [*[True] * results, *flags])
        return [c if has else sum_op(c, axis=(0,), keepdims=False) for c, has in zip(pulled, flags, strict=True)]

    return op(*all_batched(batched, args)[:results], *args[results:], results=results, pullback=mapped, one_level=False)


attach_op = primitive(
    "custom_vjp",
    lambda *args, results, **_: args[:results],
    infer=lambda *specs, results, **_: tuple(spec.spec for spec in specs[:results]),
    batch=_batch,
    xla=lambda *args, results, **_: args[:results],
    multiple=True,
)
"""Takes a function's results, computed without derivatives, and then its arguments. Gives those results."""


class _Attached(Gradient):
    def run(self, op: Op, inputs: Sequence[Array], attrs: Attrs) -> tuple[Any, Any]:
        # The contexts below this tape have already followed `fwd`.
        return inputs[: attrs["results"]] if attrs["one_level"] else dispatch(op, inputs, attrs), None

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        full = [zeros_for(s) if c is None else dense(c, s) for c, s in zip(g, slot, strict=True)]
        # A result has a cotangent of its own only through values that the function captured.
        pulled = [*full, *attrs["pullback"](inputs[len(g) :], full)]
        return [pulled[i] for i, _ in parents]


define(attach_op, _Attached(joint=reads_inputs))

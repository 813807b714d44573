"""`define_op`: any NumPy-in, NumPy-out function as an op."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tracer.grads.rules.control  # noqa: F401
from tracer.context import Attrs, dispatch
from tracer.engines.xla.lowering import LOWERINGS
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.boundary import checked_callable, name_of
from tracer.functions.calling.callbacks import route_body
from tracer.op import Op
from tracer.ops.primitives.casts import exported, number, operand
from tracer.ops.primitives.control.scanning import scan
from tracer.ops.primitives.families import batch_by_loop
from tracer.ops.primitives.shapes import Batched
from tracer.passes.common_subexpressions import key_of
from tracer.settings import config
from tracer.spec import PYTHON_TYPES, Array, Shape, Shaped, Spec, shape_of, shaped
from tracer.tensor import detach, is_traced
from tracer.tracing import innermost_trace
from tracer.values import trees
from tracer.values.sizes import Size
from tracer.values.strictness import lenient, strict


class UserOp(Op):
    """An op around a user's function. Underneath, its result is always a flat tuple."""

    def __init__(self, name: str, function: Callable[..., Any], infer: Any, xla: Any, batch: Any) -> None:
        self._function, self._infer, self._xla, self._batch = function, infer, xla, batch
        self._structures: dict[int, trees.Structure] = {}  # by the number of results, which keywords may change
        self._seen: dict[Any, tuple[Spec, ...]] = {}
        self.__doc__, self.__name__ = function.__doc__, name
        super().__init__(name, self._run, infer=self._specs, batch=self._mapped, multiple=True, raises=True, fresh=True)
        self._enter_lowering()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._enter_lowering()

    def _enter_lowering(self) -> None:
        proxy = weakref.proxy(self)  # or the entry would keep its own key alive
        if self._xla is not None:
            LOWERINGS[self] = lambda *args, **attrs: proxy._lower(*args, **attrs)

    @lenient
    def __call__(self, *args: Array, **attrs: Any) -> Any:
        if any(map(is_traced, trees.leaves(attrs))):
            raise TracerTypeError(
                f"the keywords of `{self.name}` are static, but one is traced.", "Pass it by position."
            )
        if any(arg is None or isinstance(arg, str) or callable(arg) for arg in args):
            raise TracerTypeError(
                f"the positional arguments of `{self.name}` must be numbers or arrays.", "Pass the others by keyword."
            )
        inputs = list(map(operand, args))
        if (context := innermost_trace()) and inputs and not any(map(is_traced, inputs)):
            inputs[0] = context.constant(detach(inputs[0]))  # so that every replay runs it
        return self.packed(exported(dispatch(self, inputs, attrs)))

    def packed(self, results: Sequence[Array]) -> Any:
        """Flat results, as the user's function returns them."""
        return self._structures[len(results)].unflatten(results)

    def _unpacked(self, result: Any) -> list[Any]:
        leaves, structure = trees.flatten(result)
        self._structures[len(leaves)] = structure
        return leaves

    def _lower(self, *args: Array, **attrs: Any) -> list[Array]:
        results = trees.leaves(self._xla(*args, **attrs))
        self._check_rule("xla", results, [x.shape for x in args], attrs, ())
        return results

    def _mapped(self, op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
        size = args[batched.index(True)].shape[0]
        if self._batch is not None:
            results = trees.leaves(route_body(self._batch)(batched, *args, **attrs))
            shapes = [shape_of(x)[has:] for x, has in zip(args, batched, strict=True)]
            self._check_rule("batch", results, shapes, attrs, (size,))
            return results
        if type(size) is not Size:
            return batch_by_loop(op, batched, *args, **attrs)

        def one(_: None, example: Sequence[Array]) -> tuple[None, Any]:
            return None, dispatch(op, [x if e is None else e for x, e in zip(args, example, strict=True)], attrs)

        return scan(one, None, [x if has else None for x, has in zip(args, batched, strict=True)], size)[1]

    def _check_rule(self, rule: str, results: Sequence[Array], shapes: list[Shape], attrs: Attrs, batch: Shape) -> None:
        """Hold a rule's results to what the function is known to give for arguments of these shapes."""
        found, keywords = list(map(shape_of, results)), key_of(list(attrs.items()))
        expected = [(*batch, *shape[len(batch) :]) for shape in found]
        for (inputs, key), outputs in list(self._seen.items()):
            if [spec.shape for spec in inputs] == shapes and key == keywords:
                expected = [(*batch, *spec.shape) for spec in outputs]
        if found != expected:
            raise TracerValueError(f"the `{rule}` rule of `{self.name}` returned shapes {found}, not {expected}.")

    def _run(self, *args: Array, **attrs: Any) -> tuple[Array, ...]:
        # Copies both ways: the function may overwrite its arguments, or return a buffer that it reuses.
        result = self._function(*(np.array(x) if type(x) is np.ndarray else x for x in args), **attrs)
        leaves = self._unpacked(np.asarray(result) if isinstance(result, list) else result)
        results = tuple(np.array(number(leaf, f"the result of `{self.name}`"))[()] for leaf in leaves)
        found = tuple(shaped(x).spec for x in results)
        expected = self._known(list(map(shaped, args)), attrs, found)
        if found != expected:
            raise TracerValueError(
                f"`{self.name}` returned {', '.join(map(str, found))}, but was known to return "
                f"{', '.join(map(str, expected))} for arguments of these shapes.",
                "The shapes and dtypes of an op's results must follow from those of its arguments.",
            )
        return results

    def _specs(self, *specs: Shaped, **attrs: Any) -> tuple[Spec, ...]:
        return self._known(specs, attrs, None)

    def _known(self, specs: Sequence[Shaped], attrs: Attrs, found: tuple[Spec, ...] | None) -> tuple[Spec, ...]:
        key = tuple(spec.spec for spec in specs), key_of(list(attrs.items()))
        if (known := self._seen.get(key)) is not None:
            return known
        if self._infer is not None:
            found = tuple(
                Spec(leaf.shape, leaf.dtype) for leaf in self._unpacked(strict(self._infer)(*key[0], **attrs))
            )
        elif found is None:
            found = self._probe(specs, attrs)
        if len(self._seen) >= 4 * config.cache_size:
            self._seen.clear()
        return self._seen.setdefault(key, found)

    def _probe(self, specs: Sequence[Shaped], attrs: Attrs) -> tuple[Spec, ...]:
        try:
            ones = [PYTHON_TYPES[s.dtype.kind](1) if s.weak else np.ones(s.shape, s.dtype)[()] for s in specs]
            with np.errstate(all="ignore"):
                return tuple(shaped(x).spec for x in self._run(*ones, **attrs))
        except Exception as error:
            raise TracerError(
                f"the shape of the result of `{self.name}` is needed without values, and trying it on ones failed.",
                "Give define_op an `infer` function, from the Specs of the arguments to the Spec of the result.",
            ) from error


def define_op(
    function: Any = None,
    kernel: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    infer: Callable[..., Any] | None = None,
    xla: Callable[..., Any] | None = None,
    batch: Callable[..., Any] | None = None,
) -> Any:
    """Make a NumPy-in, NumPy-out function into an op that works on every engine and under `vmap`.

    Use it as `define_op(f)`, `define_op("name", f)` or a decorator. Positional arguments are arrays,
    keywords are static, and the result is an array or a tuple of them. Give the op a derivative with
    `register_gradient`.

    Parameters
    ----------
    function : callable
        It always gets real arrays, and must give the same result for the same arguments.
    name : str, optional
    infer : callable, optional
        From the `Spec`s of the arguments to that of the result. Without it, where there are no
        values, `function` is tried on arrays of ones.
    xla : callable, optional
        The same function in `jax.numpy`. Without it, XLA calls back to the host.
    batch : callable, optional
        `(batched, *args)`: the result with a leading batch axis, given which args have one.
        Without it, `vmap` loops.
    """
    if isinstance(function, str):
        name, function = function, kernel
    if function is None:
        return functools.partial(define_op, name=name, infer=infer, xla=xla, batch=batch)
    return UserOp(name or name_of(function), checked_callable(function, "define_op"), infer, xla, batch)
